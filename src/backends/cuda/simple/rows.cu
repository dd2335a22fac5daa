/* Concat, gather and scatter. A thread moves one unit of the output. */
#include "backends/cuda/device/walk_arguments.h"

enum { PLN_ROWS_THREADS = 256 };

/* Rows are moved in units of 2, 4 or 16 bytes: the largest that their alignment allows. */
typedef struct pln_cuda_rows_arguments {
    uint64_t first, second, output; /* concat's a and b; otherwise x, and scatter's rows */
    int unit_bytes;
    int64_t units;              /* in the output */
    pln_cuda_divisor row_units; /* in a row of the output */
    int64_t first_row_units;

    const int32_t *indices;
    int64_t index_count, first_rows;
    int64_t *sources; /* for each row of a scatter's x, the row that replaces it or -1 */
    pln_cuda_fault_sink *faults;
} pln_cuda_rows_arguments;

#ifdef __CUDACC__ /* its lowering includes this file for the arguments alone */
#include "backends/cuda/device/walk.cuh"

using Arguments = pln_cuda_rows_arguments;

template <typename Unit>
DEVICE void move_as(uint64_t output, uint64_t source) {
    Unit unit = source ? *reinterpret_cast<const Unit *>(source) : Unit{};
    reinterpret_cast<Unit *>(output)[grid_thread()] = unit;
}

/* `source_of(row, column)` gives the address of the thread's unit, or 0 for zeros. */
template <typename SourceOf>
DEVICE void move_unit(const Arguments &args, SourceOf source_of) {
    begin_kernel();
    int64_t row = grid_thread();
    if (row >= args.units)
        return;
    int64_t column = split_off(row, args.row_units);
    uint64_t source = source_of(row, column);
    if (args.unit_bytes == 16)
        move_as<uint4>(args.output, source);
    else if (args.unit_bytes == 4)
        move_as<uint32_t>(args.output, source);
    else
        move_as<uint16_t>(args.output, source);
}

/* A negative index is no fault, but names no row. */
DEVICE bool names_row(const Arguments &args, int index, pln_fault_kind fault) {
    if (index >= args.first_rows)
        report_fault(args.faults, fault, index, args.first_rows);
    return index >= 0 && index < args.first_rows;
}

KERNEL concat(ARGUMENTS Arguments args) {
    move_unit(args, [&](int64_t row, int64_t column) {
        int64_t left = args.first_row_units, right = args.row_units.value - left;
        return column < left ? args.first + (row * left + column) * args.unit_bytes
                             : args.second + (row * right + column - left) * args.unit_bytes;
    });
}

KERNEL gather(ARGUMENTS Arguments args) {
    move_unit(args, [&](int64_t row, int64_t column) -> uint64_t {
        int index = args.indices[row];
        if (!names_row(args, index, PLN_FAULT_GATHER_INDEX))
            return 0;
        return args.first + (index * args.row_units.value + column) * args.unit_bytes;
    });
}

/* A scatter first settles where each row comes from, so that the last of equal indices wins. */
KERNEL clear_sources(ARGUMENTS Arguments args) {
    begin_kernel();
    if (grid_thread() < args.first_rows)
        args.sources[grid_thread()] = -1;
}

KERNEL claim_sources(ARGUMENTS Arguments args) {
    begin_kernel();
    long long row = grid_thread();
    if (row < args.index_count && names_row(args, args.indices[row], PLN_FAULT_SCATTER_INDEX))
        atomicMax(reinterpret_cast<long long *>(args.sources) + args.indices[row], row);
}

KERNEL scatter(ARGUMENTS Arguments args) {
    move_unit(args, [&](int64_t row, int64_t column) {
        int64_t source = args.sources[row];
        return (source < 0 ? args.first : args.second) +
               ((source < 0 ? row : source) * args.row_units.value + column) * args.unit_bytes;
    });
}
#endif
