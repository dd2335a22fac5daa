#include "engine/tower.h"

#include "support/buffer.h"
#include "support/try.h"

#include <stdlib.h>

void pln_tower_init(pln_tower *tower, const pln_vision *vision, const pln_context_options *options,
                    int image_tokens, bool on_host) {
    *tower = (pln_tower){
        .vision = vision,
        .patching = vision->patching,
        .budget = image_tokens ? image_tokens : PLN_DEFAULT_IMAGE_TOKENS,
        .options = {.precision = options->precision, .no_fusion = options->no_fusion},
        .attention_dtype = options->precision == PLN_FAST && !on_host ? PLN_BF16 : PLN_F32,
    };
    if (tower->budget > PLN_MAX_IMAGE_TOKENS)
        tower->budget = PLN_MAX_IMAGE_TOKENS;
    if (image_tokens) /* the caller's limit replaces the checkpoint's */
        tower->patching.max_pixels = INT64_MAX;
}

static void forget_image(pln_tower *tower) {
    pln_image_free(tower->image);
    tower->image = NULL;
}

void pln_tower_release(pln_tower *tower) {
    forget_image(tower);
    pln_program_free(tower->program);
    pln_tensor_free(tower->patches);
    for (int plane = 0; plane < PLN_MAX_PLANES; plane++)
        pln_tensor_free(tower->planes[plane]);
    free(tower->host_patches);
    *tower = (pln_tower){.vision = tower->vision,
                         .patching = tower->patching,
                         .budget = tower->budget,
                         .options = tower->options,
                         .attention_dtype = tower->attention_dtype};
}

pln_grid pln_tower_measure(const pln_tower *tower, const pln_image *image) {
    return pln_fit_grid(&tower->patching, image->width, image->height, tower->budget);
}

static pln_status add_tensor(pln_tower *tower, pln_dtype dtype, pln_shape shape,
                             pln_tensor **tensor) {
    PLN_TRY(pln_tensor_new(tower->vision->weights.device, dtype, shape, NULL, tensor));
    tower->device_bytes += pln_tensor_bytes(*tensor);
    return PLN_OK;
}

static pln_status compile(pln_tower *tower, size_t patches) {
    int32_t *places = malloc(2 * patches * sizeof *places);
    if (!places)
        return pln_out_of_memory();
    pln_place_patches(&tower->patching, tower->grid, places);
    pln_graph *g = pln_graph_new(tower->vision->weights.device);
    pln_vision_pass pass = {.g = g,
                            .vision = tower->vision,
                            .grid = tower->grid,
                            .attention_dtype = tower->attention_dtype,
                            .patches = pln_input(g, tower->patches),
                            .places = pln_constant(g, PLN_I32, PLN_SHAPE(2, patches), places)};
    free(places);
    pln_value planes[PLN_MAX_PLANES];
    pln_vision_record(&pass, planes);
    for (int plane = 0; plane < tower->vision->planes; plane++)
        pln_output(g, tower->planes[plane], planes[plane]);
    pln_status status = pln_compile(g, &tower->options, &tower->program);
    pln_graph_free(g);
    if (!status)
        tower->device_bytes += pln_program_arena_bytes(tower->program);
    return status;
}

static pln_status build(pln_tower *tower) {
    const pln_vision *vision = tower->vision;
    size_t tokens = pln_grid_tokens(tower->grid),
           patches = pln_grid_patches(&tower->patching, tower->grid);
    PLN_TRY(
        add_tensor(tower, PLN_BF16, PLN_SHAPE(patches, pln_patch_size(vision)), &tower->patches));
    for (int plane = 0; plane < vision->planes; plane++)
        PLN_TRY(add_tensor(tower, PLN_F32, PLN_SHAPE(tokens, vision->output_size),
                           &tower->planes[plane]));
    tower->host_patches = malloc(pln_tensor_bytes(tower->patches));
    return tower->host_patches ? compile(tower, patches) : pln_out_of_memory();
}

pln_status pln_tower_prepare(pln_tower *tower, const pln_image *image) {
    pln_grid grid = pln_tower_measure(tower, image);
    if (grid.height == tower->grid.height && grid.width == tower->grid.width)
        return PLN_OK;
    pln_tower_release(tower);
    tower->grid = grid;
    pln_status status = build(tower);
    if (status)
        pln_tower_release(tower);
    return status;
}

pln_status pln_tower_run(pln_tower *tower, pln_image *image) {
    if (tower->image && pln_image_equal(tower->image, image))
        return PLN_OK;
    forget_image(tower);
    PLN_TRY(pln_cut_patches(&tower->patching, image, tower->grid, tower->host_patches));
    PLN_TRY(
        pln_tensor_write(tower->patches, tower->host_patches, pln_tensor_bytes(tower->patches)));
    PLN_TRY(pln_run(tower->program));
    tower->image = pln_image_retain(image);
    return PLN_OK;
}
