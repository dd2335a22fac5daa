#include "image/patches.h"

#include "support/try.h"

#include <math.h>
#include <string.h>

enum { RUN = 16 };

/* Halves go to the even neighbour, as with Python's round(): 720 over 32 is 22. */
static int divide_to_nearest(int size, int side) {
    int quotient = size / side, twice_left = 2 * (size % side);
    return quotient + (twice_left > side || (twice_left == side && quotient % 2));
}

/* transformers' smart_resize, with its divisions in its order so that they round alike. */
static pln_grid fit_area(int width, int height, int side, double least, double most) {
    pln_grid grid = {divide_to_nearest(height, side), divide_to_nearest(width, side)};
    double area = (double)width * height, rounded = (double)pln_grid_tokens(grid) * side * side;
    if (rounded > most) {
        double shrink = sqrt(area / most);
        return (pln_grid){(int)fmax(1, floor(height / shrink / side)),
                          (int)fmax(1, floor(width / shrink / side))};
    }
    if (rounded < least) {
        double grow = sqrt(least / area);
        return (pln_grid){(int)ceil(height * grow / side), (int)ceil(width * grow / side)};
    }
    return grid;
}

/* Gemma's rule. An image too thin for that is one token wide. */
static pln_grid fill_budget(int width, int height, int side, int budget) {
    double factor = sqrt((double)budget * side * side / ((double)width * height));
    pln_grid grid = {(int)floor(factor * height / side), (int)floor(factor * width / side)};
    if (grid.height == 0)
        return (pln_grid){1, (int)fmin(fmax(floor((double)width / height), 1), budget)};
    return grid.width ? grid : (pln_grid){(int)fmin(floor((double)height / width), budget), 1};
}

pln_grid pln_fit_grid(const pln_patching *patching, int width, int height, int budget) {
    int side = patching->patch * patching->merge;
    if (patching->usual_tokens)
        return fill_budget(width, height, side, budget);
    double most = fmin((double)patching->max_pixels, (double)budget * side * side);
    pln_grid grid = fit_area(width, height, side, fmin((double)patching->min_pixels, most), most);
    /* Rounding up, for a small image or the short side of a thin one, can pass the budget. */
    while (pln_grid_tokens(grid) > (size_t)budget) {
        bool too_wide = (int64_t)grid.width * height > (int64_t)grid.height * width;
        if (grid.height == 1 || (too_wide && grid.width > 1))
            grid.width--;
        else
            grid.height--;
    }
    return grid;
}

static void find_patch(const pln_patching *patching, pln_grid grid, size_t index, size_t *row,
                       size_t *column) {
    size_t merge = (size_t)patching->merge, token = index / (merge * merge);
    *row = token / grid.width * merge + index / merge % merge;
    *column = token % grid.width * merge + index % merge;
}

static inline void widen(const uint8_t *restrict bytes, size_t count, uint16_t *restrict values) {
    for (size_t i = 0; i < count; i++) {
        float value = bytes[i];
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        values[i] = (uint16_t)(bits >> 16);
    }
}

pln_status pln_cut_patches(const pln_patching *patching, pln_image *image, pln_grid grid,
                           uint16_t *values) {
    int side = patching->patch * patching->merge;
    pln_image *fitted;
    PLN_TRY(pln_image_resize(image, grid.width * side, grid.height * side, &fitted));
    size_t size = (size_t)patching->patch, line = size * PLN_RGB, whole = line - line % RUN;
    for (size_t i = 0, row, column; i < pln_grid_patches(patching, grid); i++) {
        find_patch(patching, grid, i, &row, &column);
        for (size_t y = row * size; y < (row + 1) * size; y++, values += line) {
            const uint8_t *bytes = fitted->pixels + y * fitted->width * PLN_RGB + column * line;
            for (size_t x = 0; x < whole; x += RUN) /* a fixed width lets the compiler vectorise */
                widen(bytes + x, RUN, values + x);
            widen(bytes + whole, line - whole, values + whole);
        }
    }
    pln_image_free(fitted);
    return PLN_OK;
}

void pln_place_patches(const pln_patching *patching, pln_grid grid, int32_t *places) {
    size_t count = pln_grid_patches(patching, grid);
    for (size_t i = 0, row, column; i < count; i++) {
        find_patch(patching, grid, i, &row, &column);
        places[i] = (int32_t)row;
        places[count + i] = (int32_t)column;
    }
}
