/* A ring of stages in shared memory, which producer warps fill and consumer warps empty. */
#pragma once

#include "backends/cuda/device/tensor_core.cuh"

#if __CUDA_ARCH__ >= 900
constexpr bool HAS_TMA = true;
#else
constexpr bool HAS_TMA = false;
#endif

DEVICE void init_barrier(uint64_t *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(arrivals));
}

DEVICE void arrive(uint32_t barrier) {
    asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(barrier)
                 : "memory");
}

DEVICE void arrive(uint64_t *barrier) {
    arrive(shared_address(barrier));
}

/* Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended. */
DEVICE void wait_for_phase(uint64_t *barrier, int parity) {
    asm volatile("{\n"
                 ".reg .pred ended;\n"
                 "again:\n"
#if __CUDA_ARCH__ >= 900
                 "mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
#else
                 "mbarrier.test_wait.parity.shared.b64 ended, [%0], %1;\n"
                 "@!ended nanosleep.u32 32;\n" /* or the waiting warps starve those that copy */
#endif
                 "@!ended bra again;\n"
                 "}" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* Orders plain accesses to shared memory before those of TMA and wgmma. */
DEVICE void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900
/* Makes the barrier's phase wait for that many more bytes from TMA. */
DEVICE void expect_bytes(uint64_t *barrier, int bytes) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}

DEVICE void start_bulk_copy(void *target, uint64_t source, int bytes, uint64_t *barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(target)),
        "l"(source), "r"(bytes), "r"(shared_address(barrier))
        : "memory");
}

/* The same for data that is read once, which L2 then gives up before anything else. */
DEVICE void start_streaming_copy(void *target, uint64_t source, int bytes, uint64_t *barrier) {
    asm volatile("{\n"
                 ".reg .b64 policy;\n"
                 "createpolicy.fractional.L2::evict_first.b64 policy;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], policy;\n"
                 "}" ::"r"(shared_address(target)),
                 "l"(source), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

/* Copies the box of a two-dimensional tensor map that starts at (row, column). */
DEVICE void start_box_copy(void *target, const void *map, int row, int column, uint64_t *barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(target)),
                 "l"(map), "r"(column), "r"(row), "r"(shared_address(barrier))
                 : "memory");
}

DEVICE void prefetch_tensor_map(const void *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}
#endif

struct Barriers {
    uint64_t filled[PLN_MAX_STAGES], emptied[PLN_MAX_STAGES];

    /* By the whole block. Every lane that fills or reads a stage arrives for itself, because
     * racecheck does not let one answer for its warp. */
    DEVICE void init(int reading_warps, int filling_warps = 1) {
        if (threadIdx.x < PLN_MAX_STAGES) {
            init_barrier(filled + threadIdx.x, WARP * filling_warps);
            init_barrier(emptied + threadIdx.x, WARP * reading_warps);
            fence_async_proxy();
        }
        __syncthreads();
    }
};

/* One warp's place in the ring. */
struct Ring {
    uint8_t *memory;
    Barriers *barriers;
    int stages, stage_bytes;
    int index = 0, parity = 0;

    /* ptxas would work these out afresh for each stage, from special registers and parameters that
     * take dozens of cycles to read. It cannot see through a shuffle. */
    DEVICE void hold_in_registers() {
        auto held = [](int x) { return __shfl_sync(ALL_LANES, x, 0); };
        memory = static_cast<uint8_t *>(__cvta_shared_to_generic(held(shared_address(memory))));
        barriers =
            static_cast<Barriers *>(__cvta_shared_to_generic(held(shared_address(barriers))));
        stages = held(stages);
    }

    DEVICE uint8_t *stage() const {
        return memory + index * stage_bytes;
    }

    DEVICE uint64_t *filled() const {
        return barriers->filled + index;
    }

    DEVICE uint64_t *emptied() const {
        return barriers->emptied + index;
    }

    DEVICE void wait_until_filled() const {
        wait_for_phase(filled(), parity);
    }

    DEVICE void wait_until_emptied() const {
        wait_for_phase(emptied(), parity ^ 1);
    }

    DEVICE void advance() {
        index++;
        parity ^= index == stages;
        index = index == stages ? 0 : index;
    }

    /* Lane i starts copying `bytes` from its own source to `offset + i * pitch` in the stage. All
     * are multiples of 16, and a lane with nothing to copy has no bytes. Without TMA only four
     * lanes may have any: every `lane_step`th from `first_lane`. */
    DEVICE void start_copies(int offset, int pitch, uint64_t source, int bytes, bool is_read_once,
                             int first_lane = 0, int lane_step = 1) const {
#if __CUDA_ARCH__ >= 900
        int total = __reduce_add_sync(ALL_LANES, bytes);
        if (lane_index() == 0)
            expect_bytes(filled(), total);
        __syncwarp();
        uint8_t *target = stage() + offset + lane_index() * pitch;
        if (bytes && is_read_once)
            start_streaming_copy(target, source, bytes, filled());
        else if (bytes)
            start_bulk_copy(target, source, bytes, filled());
#else
        int lane = first_lane + lane_index() / 8 * lane_step;
        start_long_copy(shared_address(stage()) + offset + lane * pitch,
                        __shfl_sync(ALL_LANES, source, lane), __shfl_sync(ALL_LANES, bytes, lane));
#endif
    }

    /* The stage counts as filled once the copies started so far have ended. `has_plain_copies`
     * says that some were not TMA's. */
    DEVICE void finish_filling(bool has_plain_copies = false) const {
        if (has_plain_copies || !HAS_TMA)
            asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(filled()))
                         : "memory");
        arrive(filled());
    }
};
