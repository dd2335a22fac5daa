/* Finding a row's state in a recurrent cache. A run is the adjacent rows that share a slot. */
#pragma once

#include "backends/cuda/device/common.cuh"
#include "backends/cuda/recurrent/recurrent_arguments.h"

/* -1 for padding, and for a row that does not exist. */
DEVICE int slot_of(const pln_cuda_slots &args, int row) {
    if (row < 0 || row >= args.rows)
        return -1;
    int slot = args.slots[row], position = args.positions[row];
    return (slot | position) < 0 ? -1 : slot;
}

/* The same, and -1 too after a fault. */
DEVICE int checked_slot(const pln_cuda_slots &args, int row) {
    int64_t count = *args.slot_count;
    int slot = slot_of(args, row);
    if (slot < count)
        return slot;
    report_fault(args.faults, PLN_FAULT_SLOT, slot, count);
    return -1;
}

/* The first row after the run. No later row has its slot, so a search will do. */
DEVICE int run_end(const pln_cuda_slots &args, int row, int slot) {
    int last = row, end = slot_of(args, row + 1) == slot ? args.rows : row + 1;
    while (end - last > 1) {
        int middle = last + (end - last) / 2;
        (slot_of(args, middle) == slot ? last : end) = middle;
    }
    return end;
}

DEVICE pln_cuda_array state_of(const pln_cuda_slots &args, int slot) {
    return {args.state + slot * args.slot_bytes, PLN_F32};
}

/* Where a row's state will be unless an earlier kernel changes its slot, or 0. This may be asked
 * before the wait, to bring the state into L2. */
DEVICE uint64_t likely_state(const pln_cuda_slots &args, int row) {
    int slot = __ldcg(&args.slots[row]);
    return slot >= 0 && slot < *args.slot_count ? state_of(args, slot).address : 0;
}
