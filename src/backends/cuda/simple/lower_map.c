/* Maps: straight through or by transposed squares, in quads where every access allows them. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/simple/map.cu"

/* With a side shorter than this, most of a square's threads would have nothing to do. */
enum { SHORTEST_TRANSPOSED_SIDE = 8 };

static pln_cuda_array array_at(const pln_access *access) {
    pln_cuda_array array = pln_cuda_array_of(access->buffer);
    if (access->buffer)
        array.address += (uint64_t)access->offset * pln_dtype_size(array.dtype);
    return array;
}

static pln_cuda_map_strides strides_of(const pln_map_kernel *map, const pln_access *access) {
    pln_cuda_map_strides strides = {.is_flat = true};
    int64_t flat_stride = 1;
    for (int axis = map->rank - 1; axis >= 0; axis--) {
        strides.along[axis] = access->strides[axis];
        strides.is_flat &= access->strides[axis] == flat_stride;
        flat_stride *= map->space[axis];
    }
    return strides;
}

/* Whether an access can be read four elements at a time along an axis. */
static bool has_quads(const pln_map_kernel *map, const pln_access *access, int along) {
    if (map->space[along] % 4)
        return false;
    if (!access->buffer || access->strides[along] == 0)
        return true;
    for (int axis = 0; axis < map->rank; axis++) {
        if (axis == along ? access->strides[axis] != 1 : access->strides[axis] % 4 != 0)
            return false;
    }
    return pln_cuda_starts_on_quad(array_at(access));
}

static bool uses_quads(const pln_map_kernel *map, int source_axis) {
    int last = map->rank - 1;
    bool result = map->space[last] % 4 == 0 && has_quads(map, &map->source, source_axis) &&
                  pln_cuda_starts_on_quad(pln_cuda_array_of(map->output));
    for (int i = 0; i < map->epilogue.count; i++)
        result &= has_quads(map, &map->epilogue.steps[i].operand, last);
    return result;
}

/* Whether a transpose only moves 16-bit elements, in aligned runs of eight. */
static bool moves_runs(const pln_map_kernel *map, const pln_cuda_map_arguments *args, int along) {
    bool result = map->epilogue.count == 0 && pln_dtype_size(args->source.dtype) == 2 &&
                  (args->source.address | args->output.address) % 16 == 0 &&
                  (args->rows | args->columns) % 8 == 0;
    for (int axis = 0; axis < map->rank; axis++)
        result &= axis == along || map->source.strides[axis] % 8 == 0;
    return result;
}

/* The axis to read the source along: the last, unless a transpose pays. */
static int choose_source_axis(const pln_map_kernel *map) {
    int last = map->rank - 1;
    if (map->source.strides[last] <= 1 || map->space[last] < SHORTEST_TRANSPOSED_SIDE)
        return last;
    for (int axis = 0; axis < last; axis++) {
        if (map->source.strides[axis] == 1 && map->space[axis] >= SHORTEST_TRANSPOSED_SIDE)
            return axis;
    }
    return last;
}

static pln_cuda_map_arguments arguments_of(const pln_map_kernel *map) {
    pln_cuda_map_arguments args = {.source = array_at(&map->source),
                                   .output = pln_cuda_array_of(map->output),
                                   .elements = pln_shape_elements(&map->output->shape),
                                   .epilogue.count = map->epilogue.count,
                                   .source_strides = strides_of(map, &map->source),
                                   .space.rank = map->rank};
    for (int axis = 0; axis < map->rank; axis++)
        args.space.sizes[axis] = pln_cuda_divisor_of(map->space[axis]);
    for (int i = 0; i < map->epilogue.count; i++) {
        const pln_step *step = &map->epilogue.steps[i];
        args.epilogue.steps[i] = (pln_cuda_step){.operand = array_at(&step->operand),
                                                 .op = step->op,
                                                 .dtype = step->dtype,
                                                 .scalar = step->scalar,
                                                 .operand_is_first = step->operand_is_first};
        args.operand_strides[i] = strides_of(map, &step->operand);
    }
    /* Converting an f16 NaN would change its bits; moving it as bf16 does not. */
    if (map->epilogue.count == 0 && args.source.dtype == PLN_F16)
        args.source.dtype = args.output.dtype = PLN_BF16;
    return args;
}

static pln_status emit_map(pln_cuda_recorder *recorder, const pln_map_kernel *map) {
    pln_cuda_map_arguments args = arguments_of(map);
    int last = map->rank - 1, source_axis = choose_source_axis(map);
    bool quads = uses_quads(map, source_axis);
    if (source_axis == last) {
        int per_block = PLN_MAP_THREADS * PLN_MAP_PIECES * (quads ? 4 : 1);
        return pln_cuda_emit_blocks(recorder, "map", quads ? "map_quads" : "map_elements",
                                    pln_ceil_div(args.elements, per_block), PLN_MAP_THREADS, &args);
    }

    int64_t between = 1;
    for (int axis = source_axis + 1; axis < last; axis++)
        between *= map->space[axis];
    args.rows = map->space[source_axis];
    args.columns = map->space[last];
    args.between = pln_cuda_divisor_of(between);
    const char *function = quads ? "transpose_quads" : "transpose_elements";
    int side = PLN_MAP_TILE;
    if (moves_runs(map, &args, source_axis))
        function = "transpose_halves", side = PLN_MAP_HALVES_TILE;
    args.row_tiles = pln_cuda_divisor_of(pln_ceil_div(args.rows, side));
    args.column_tiles = pln_cuda_divisor_of(pln_ceil_div(args.columns, side));
    int64_t planes = args.elements / (args.rows * args.columns);
    return pln_cuda_emit_blocks(recorder, "map", function,
                                planes * args.row_tiles.value * args.column_tiles.value,
                                PLN_MAP_THREADS, &args);
}

pln_status pln_cuda_emit_copy(pln_cuda_recorder *recorder, const pln_buffer *source,
                              const pln_buffer *target) {
    return emit_map(recorder, &(pln_map_kernel){.rank = 1,
                                                .space = {pln_shape_elements(&source->shape)},
                                                .source = {.buffer = source, .strides = {1}},
                                                .output = target});
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    return emit_map(recorder, &kernel->map);
}

const pln_cuda_lowering pln_cuda_lower_map = {.emit = emit};
