/* Products in f32: exact linears, linears of plain weights, and matmul. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/linear/f32_product_arguments.h"

_Static_assert((int)PLN_F32_PRODUCT_PARTS == (int)PLN_MAX_PARTS, "every part needs a place");

/* A large tile does about this many times the work of a small one in the same time. */
enum { LARGE_TILE_ADVANTAGE = 6 };

static bool is_alike(const pln_buffer *a, const pln_buffer *b) {
    return (a->dtype == PLN_PACKED) == (b->dtype == PLN_PACKED) && a->shape.rank == b->shape.rank;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_product_kernel *product = &kernel->product;
    if (product->norm.op != PLN_OP_NONE)
        return "the f32 product has no prologue";
    const pln_buffer *first = product->parts[0].weight;
    for (int i = 0; i < product->part_count; i++) {
        const pln_part *part = &product->parts[i];
        if (!is_alike(first, part->weight) ||
            (part->up_weight && !is_alike(first, part->up_weight)))
            return "packed and plain, or batched and shared, weights do not share a launch";
    }
    return NULL;
}

static pln_cuda_f32_weight weight_of(const pln_buffer *buffer) {
    pln_cuda_f32_weight weight = {.array = pln_cuda_array_of(buffer),
                                  .line = pln_cuda_columns(buffer)};
    if (buffer->dtype == PLN_PACKED)
        weight.packed = pln_cuda_weight_of(buffer->weight, buffer->address);
    return weight;
}

static pln_cuda_f32_part part_of(const pln_part *part) {
    const pln_buffer *second = part->gate == PLN_OP_NONE ? part->weight : part->up_weight;
    return (pln_cuda_f32_part){.halves = {weight_of(part->weight), weight_of(second)},
                               .first_column = part->first_column,
                               .columns = part->columns,
                               .dtype = part->dtype,
                               .gate = part->gate,
                               .gate_scalar = part->gate_scalar,
                               .output = pln_cuda_array_of(part->output),
                               .epilogue = pln_cuda_epilogue_of(&part->epilogue)};
}

/* Cuts one matrix of the batch into tiles, and returns their number. */
static int64_t cut_tiles(pln_cuda_f32_product_arguments *args, int rows, int half) {
    args->row_tiles = (unsigned)pln_ceil_div(args->rows, rows);
    args->column_tiles = 0;
    for (int i = 0; i < args->part_count; i++) {
        pln_cuda_f32_part *part = &args->parts[i];
        part->first_tile = args->column_tiles;
        args->column_tiles +=
            (unsigned)pln_ceil_div(part->columns, part->gate == PLN_OP_NONE ? 2 * half : half);
    }
    return (int64_t)args->row_tiles * args->column_tiles;
}

static bool is_aligned_f32(pln_cuda_array array, int64_t line) {
    return array.dtype == PLN_F32 && line % 4 == 0 && pln_cuda_starts_on_quad(array);
}

static bool is_aligned(const pln_cuda_f32_product_arguments *args) {
    bool result = args->depth % PLN_LARGE_TILE_DEPTH == 0 && is_aligned_f32(args->x, args->depth);
    for (int i = 0; i < 2 * args->part_count; i++) {
        const pln_cuda_f32_part *part = &args->parts[i / 2];
        result &= is_aligned_f32(part->halves[i % 2].array, part->halves[i % 2].line) &&
                  (!args->is_matmul || part->first_column % 4 == 0);
    }
    return result;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    const pln_shape *shape = &product->parts[0].weight->shape;
    bool is_matmul = kernel->main.op == PLN_OP_MATMUL;
    int64_t batches = is_matmul ? pln_shape_span(shape, 0, shape->rank - 2) : 1;
    pln_cuda_f32_product_arguments args = {.x = pln_cuda_array_of(product->x),
                                           .rows = pln_cuda_rows(product->x) / batches,
                                           .depth = pln_cuda_columns(product->x),
                                           .is_matmul = is_matmul,
                                           .part_count = product->part_count};
    for (int i = 0; i < product->part_count; i++)
        args.parts[i] = part_of(&product->parts[i]);

    const char *function = is_aligned(&args) ? "large_aligned_tiles" : "large_tiles";
    int64_t blocks = batches * cut_tiles(&args, PLN_LARGE_TILE_ROWS, PLN_LARGE_TILE_HALF);
    if (args.rows * LARGE_TILE_ADVANTAGE < PLN_LARGE_TILE_ROWS ||
        blocks * LARGE_TILE_ADVANTAGE < recorder->card->sm_count) {
        function = "small_tiles";
        blocks = batches * cut_tiles(&args, PLN_SMALL_TILE_ROWS, PLN_SMALL_TILE_HALF);
    }
    return pln_cuda_emit_blocks(recorder, "f32_product", function, blocks, PLN_F32_PRODUCT_THREADS,
                                &args);
}

const pln_cuda_lowering pln_cuda_lower_f32_product = {.refuses = refuses, .emit = emit};
