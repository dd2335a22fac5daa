/* Rows of a table, with an epilogue. Threads take neighbouring pieces of the output. */
#include "backends/cuda/device/walk_arguments.h"

enum { PLN_EMBED_THREADS = 256, PLN_EMBED_QUADS = 4 };

typedef struct pln_cuda_embed_arguments {
    pln_cuda_array table, output;
    pln_cuda_weight packed; /* if the table is PLN_PACKED */
    const int32_t *ids;
    int64_t table_rows, elements;
    pln_cuda_divisor columns;
    pln_cuda_fault_sink *faults;
    pln_cuda_epilogue epilogue;
} pln_cuda_embed_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/batch.cuh"
#include "backends/cuda/device/walk.cuh"
#include "backends/cuda/device/weight_layout.cuh"

using Arguments = pln_cuda_embed_arguments;

DEVICE bool check_id(const Arguments &args, int id) {
    if (id >= 0 && id < args.table_rows)
        return true;
    report_fault(args.faults, PLN_FAULT_EMBED_ID, id, args.table_rows);
    return false;
}

/* For a plain table whose rows are aligned quads. */
KERNEL __launch_bounds__(PLN_EMBED_THREADS, 4) embed_quads(ARGUMENTS Arguments args) {
    constexpr int QUADS = PLN_EMBED_QUADS;
    int64_t first = (int64_t{blockIdx.x} * QUADS * PLN_EMBED_THREADS + threadIdx.x) * 4;
    int64_t source[QUADS];
    bool exists[QUADS], is_known[QUADS];
    int ids[QUADS], offsets[QUADS];
    begin_kernel();
#pragma unroll
    for (int i = 0; i < QUADS; i++) {
        offsets[i] = i * PLN_EMBED_THREADS * 4;
        exists[i] = first + offsets[i] < args.elements;
        int64_t row = exists[i] ? first + offsets[i] : 0;
        source[i] = split_off(row, args.columns);
        ids[i] = args.ids[row];
    }
#pragma unroll
    for (int i = 0; i < QUADS; i++) {
        is_known[i] = check_id(args, ids[i]);
        source[i] += is_known[i] ? ids[i] * args.columns.value : 0;
    }
    float values[4 * QUADS];
    widen(args.table.dtype, fetch<4>(args.table, source), values);
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++)
        values[i] = is_known[i / 4] ? values[i] : 0.0f;
    apply_epilogue_to_quads(args.epilogue, values, [&](const pln_cuda_step &step, int i) {
        int64_t row = exists[i] ? first + offsets[i] : 0, column = split_off(row, args.columns);
        return row * step.row_stride + column;
    });
    store_rounded<4>(advanced(args.output, first), offsets, exists, values);
}

KERNEL embed_elements(ARGUMENTS Arguments args) {
    begin_kernel();
    int64_t index = grid_thread();
    if (index >= args.elements)
        return;
    int64_t row = index, column = split_off(row, args.columns);
    int id = args.ids[row];
    float value = 0.0f;
    if (check_id(args, id))
        value = args.table.dtype == PLN_PACKED ? weight_element(args.packed, id, column)
                                               : load(args.table, id * args.columns.value + column);
    store(args.output, index, apply_epilogue(args.epilogue, value, row, column));
}
#endif
