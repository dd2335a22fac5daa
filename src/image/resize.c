/* Bicubic resizing, one axis after the other. Models were trained on Pillow's results, so this has
 * its arithmetic: weights in fixed point, and bytes between the two passes. */
#include "image/image.h"

#include "support/bytes.h"
#include "support/try.h"

#include <math.h>
#include <stdlib.h>

enum { FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1), REACH = 2, STRIP = 64 };

/* The source pixels that make one new pixel along an axis. */
typedef struct taps {
    int first, count;
    int32_t *weights;
} taps;

/* Keys' kernel, with a = -0.5. */
static double cubic(double x) {
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < REACH ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Shrinking stretches the kernel, which is what antialiases. */
static void find_taps(int from, int to, int index, taps *t) {
    double step = (double)from / to, stretch = fmax(step, 1), centre = (index + 0.5) * step;
    t->first = (int)fmax(centre - REACH * stretch + 0.5, 0);
    t->count = (int)fmin(centre + REACH * stretch + 0.5, from) - t->first;
    double total = 0, inverse = 1 / stretch;
    for (int i = 0; i < t->count; i++)
        total += cubic((t->first + i - centre + 0.5) * inverse);
    for (int i = 0; i < t->count; i++)
        t->weights[i] = (int32_t)lround(cubic((t->first + i - centre + 0.5) * inverse) / total *
                                        (1 << FRACTION_BITS));
}

/* One block from malloc, with the weights after the `to` entries; or NULL. */
static taps *plan_axis(int from, int to) {
    size_t most = 2 * (size_t)ceil(REACH * fmax((double)from / to, 1)) + 1;
    taps *plan = calloc((size_t)to, sizeof *plan + most * sizeof(int32_t));
    for (int i = 0; plan && i < to; i++) {
        plan[i].weights = (int32_t *)(plan + to) + i * most;
        find_taps(from, to, i, &plan[i]);
    }
    return plan;
}

static uint8_t to_byte(int32_t sum) {
    return sum < 0 ? 0 : sum >> FRACTION_BITS > 255 ? 255 : (uint8_t)(sum >> FRACTION_BITS);
}

static void resize_across(const pln_image *source, const taps *plan, pln_image *target) {
    uint8_t *out = target->pixels;
    for (size_t y = 0; y < (size_t)target->height; y++) {
        for (const taps *t = plan; t < plan + target->width; t++) {
            const uint8_t *in = source->pixels + (y * source->width + t->first) * PLN_RGB;
            int32_t red = HALF, green = HALF, blue = HALF;
            for (int i = 0; i < t->count; i++, in += PLN_RGB) {
                red += in[0] * t->weights[i];
                green += in[1] * t->weights[i];
                blue += in[2] * t->weights[i];
            }
            *out++ = to_byte(red);
            *out++ = to_byte(green);
            *out++ = to_byte(blue);
        }
    }
}

static inline void mix_rows(const uint8_t *in, size_t stride, const taps *t, size_t count,
                            uint8_t *out) {
    int32_t sums[STRIP] = {0};
    for (int i = 0; i < t->count; i++, in += stride)
        for (size_t x = 0; x < count; x++)
            sums[x] += in[x] * t->weights[i];
    for (size_t x = 0; x < count; x++)
        out[x] = to_byte(sums[x] + HALF);
}

static void resize_down(const pln_image *source, const taps *plan, pln_image *target) {
    size_t stride = (size_t)target->width * PLN_RGB, whole = stride - stride % STRIP;
    for (size_t y = 0; y < (size_t)target->height; y++) {
        const uint8_t *in = source->pixels + plan[y].first * stride;
        uint8_t *out = target->pixels + y * stride;
        for (size_t x = 0; x < whole; x += STRIP) /* a fixed width lets the compiler vectorise */
            mix_rows(in + x, stride, &plan[y], STRIP, out + x);
        mix_rows(in + whole, stride, &plan[y], stride - whole, out + whole);
    }
}

/* At most one of the sizes may differ from the image's. */
static pln_status resize_axis(pln_image *image, int width, int height, pln_image **resized) {
    bool across = width != image->width;
    if (!across && height == image->height) {
        *resized = pln_image_retain(image);
        return PLN_OK;
    }
    taps *plan = across ? plan_axis(image->width, width) : plan_axis(image->height, height);
    pln_status status = plan ? pln_image_allocate(width, height, resized) : pln_out_of_memory();
    if (!status)
        (across ? resize_across : resize_down)(image, plan, *resized);
    free(plan);
    return status;
}

pln_status pln_image_resize(pln_image *image, int width, int height, pln_image **resized) {
    pln_image *between = NULL;
    *resized = NULL;
    bool down_first = image->height > 100 * image->width && height < image->height; /* as Pillow */
    PLN_TRY(resize_axis(image, down_first ? image->width : width,
                        down_first ? height : image->height, &between));
    pln_status status = resize_axis(between, width, height, resized);
    pln_image_free(between);
    return status;
}
