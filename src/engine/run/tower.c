#include "engine/run/tower.h"

#include "common/arithmetic.h"
#include "engine/run/context.h"
#include "support/try.h"

#include <stdlib.h>

/* A prompt's chunk takes a CPU about as long as this many blocks over as many tokens, or longer. */
enum { BLOCKS_A_CHUNK = 4 };

static void forget_image(pln_tower *tower) {
    pln_image_free(tower->image);
    tower->image = NULL;
}

static void drop_program(pln_context *context) {
    pln_tower *tower = &context->tower;
    context->budget.tower -= pln_arena_bytes(tower->program);
    pln_program_free(tower->program);
    tower->program = NULL;
}

void pln_tower_release(pln_context *context) {
    pln_tower *tower = &context->tower;
    context->budget.tower = 0;
    forget_image(tower);
    pln_program_free(tower->program);
    pln_tensor_free(tower->patches);
    pln_tensor_free(tower->stream);
    for (int plane = 0; plane < PLN_MAX_PLANES; plane++)
        pln_tensor_free(tower->planes[plane]);
    free(tower->host_patches);
    *tower = (pln_tower){0};
}

int pln_tower_budget(const pln_context *context) {
    const pln_patching *patching = &context->model->vision.patching;
    int given = context->options.image_tokens;
    if (patching->usual_tokens)
        return pln_min(given ? given : patching->usual_tokens, patching->most_tokens);
    return given ? pln_min(given, PLN_MAX_IMAGE_TOKENS) : PLN_DEFAULT_IMAGE_TOKENS;
}

pln_grid pln_tower_measure(const pln_context *context, const pln_image *image) {
    pln_patching patching = context->model->vision.patching;
    if (context->options.image_tokens) /* the caller's limit replaces the checkpoint's */
        patching.max_pixels = INT64_MAX;
    return pln_fit_grid(&patching, image->width, image->height, pln_tower_budget(context));
}

static int blocks_a_program(const pln_context *context) {
    size_t blocks =
        BLOCKS_A_CHUNK * (size_t)context->options.chunk / pln_grid_tokens(context->tower.grid);
    return !context->model->on_host ? context->model->vision.depth : blocks ? (int)blocks : 1;
}

static pln_status add_tensor(pln_context *context, pln_dtype dtype, pln_shape shape,
                             pln_tensor **tensor) {
    PLN_TRY(pln_tensor_new(context->model->device, dtype, shape, NULL, tensor));
    context->budget.tower += pln_tensor_bytes(*tensor);
    return PLN_OK;
}

static pln_status allocate(pln_context *context, pln_grid grid) {
    const pln_vision *vision = &context->model->vision;
    pln_tower *tower = &context->tower;
    size_t patches = pln_grid_patches(&vision->patching, grid);
    pln_tower_release(context);
    tower->grid = grid;
    PLN_TRY(
        add_tensor(context, PLN_BF16, PLN_SHAPE(patches, pln_patch_size(vision)), &tower->patches));
    if (blocks_a_program(context) < vision->depth)
        PLN_TRY(
            add_tensor(context, PLN_F32, PLN_SHAPE(patches, vision->hidden_size), &tower->stream));
    for (int plane = 0; plane < vision->planes; plane++)
        PLN_TRY(add_tensor(context, PLN_F32, PLN_SHAPE(pln_grid_tokens(grid), vision->output_size),
                           &tower->planes[plane]));
    tower->host_patches = malloc(pln_tensor_bytes(tower->patches));
    return tower->host_patches ? pln_budget_check(&context->budget, 0) : pln_out_of_memory();
}

static void record(pln_graph *g, const pln_context *context, int first, const int32_t *places) {
    const pln_vision *vision = &context->model->vision;
    const pln_tower *tower = &context->tower;
    int end = first + blocks_a_program(context);
    bool rounds = context->options.precision == PLN_FAST && !context->model->on_host;
    pln_shape two_axes = PLN_SHAPE(2, pln_grid_patches(&vision->patching, tower->grid));
    pln_vision_pass pass = {.g = g,
                            .vision = vision,
                            .grid = tower->grid,
                            .attention_dtype = rounds ? PLN_BF16 : PLN_F32,
                            .first = first,
                            .end = pln_min(end, vision->depth),
                            .input = pln_input(g, first ? tower->stream : tower->patches),
                            .places = pln_constant(g, PLN_I32, two_axes, places)};
    pln_value planes[PLN_MAX_PLANES];
    pln_value stream = vision->kind->record(&pass, planes);
    for (int plane = 0; plane < vision->planes; plane++)
        if (vision->plane_blocks[plane] >= first && vision->plane_blocks[plane] < end)
            pln_output(g, tower->planes[plane], planes[plane]);
    if (end < vision->depth)
        pln_output(g, tower->stream, stream);
}

/* Compiles the program that starts at block `first`. */
static pln_status compile(pln_context *context, int first) {
    const pln_patching *patching = &context->model->vision.patching;
    pln_tower *tower = &context->tower;
    int32_t *places = malloc(2 * pln_grid_patches(patching, tower->grid) * sizeof *places);
    if (!places)
        return pln_out_of_memory();
    pln_place_patches(patching, tower->grid, places);
    pln_graph *g = pln_graph_new(context->model->device);
    record(g, context, first, places);
    free(places);
    pln_compile_options options = {.precision = context->options.precision,
                                   .no_fusion = context->options.no_fusion};
    pln_status status = pln_compile(g, &options, &tower->program);
    pln_graph_free(g);
    if (status)
        return status;
    context->budget.tower += pln_arena_bytes(tower->program);
    return pln_budget_check(&context->budget, 0);
}

static pln_status run_programs(pln_context *context, pln_image *image) {
    const pln_vision *vision = &context->model->vision;
    pln_tower *tower = &context->tower;
    pln_grid grid = pln_tower_measure(context, image);
    if (grid.height != tower->grid.height || grid.width != tower->grid.width)
        PLN_TRY(allocate(context, grid));
    PLN_TRY(pln_cut_patches(&vision->patching, image, grid, tower->host_patches));
    PLN_TRY(
        pln_tensor_write(tower->patches, tower->host_patches, pln_tensor_bytes(tower->patches)));
    for (int first = 0; first < vision->depth; first += blocks_a_program(context)) {
        PLN_TRY(pln_context_check_cancelled(context));
        if (!tower->program)
            PLN_TRY(compile(context, first));
        PLN_TRY(pln_run(tower->program));
        if (tower->stream)
            drop_program(context);
    }
    return PLN_OK;
}

pln_status pln_tower_run(pln_context *context, pln_image *image) {
    if (context->tower.image && pln_image_equal(context->tower.image, image))
        return PLN_OK;
    forget_image(&context->tower);
    pln_status status = run_programs(context, image);
    if (status)
        pln_tower_release(context);
    else
        context->tower.image = pln_image_retain(image);
    return status;
}
