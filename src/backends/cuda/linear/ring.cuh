/* A ring of stages in shared memory, which one warp fills and the others empty. */
#pragma once

#include "backends/cuda/device/tensor_core.cuh"
#include "backends/cuda/linear/linear_arguments.h"

DEVICE void init_barrier(uint64_t *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(arrivals));
}

DEVICE void arrive(uint64_t *barrier) {
    asm volatile(
        "{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(shared_address(barrier))
        : "memory");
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
#endif
                 "@!ended bra again;\n"
                 "}" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* Orders this thread's writes to shared memory before the copy engine's. */
DEVICE void fence_copy_engine() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900
/* Makes the barrier's phase wait for that many more bytes from the copy engine. */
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
#endif

struct Barriers {
    uint64_t filled[PLN_LINEAR_MAX_STAGES], emptied[PLN_LINEAR_MAX_STAGES];

    /* By the whole block. Every lane that fills or reads a stage arrives for itself, because
     * racecheck does not let one answer for its warp. */
    DEVICE void init(int reading_warps) {
        if (threadIdx.x < PLN_LINEAR_MAX_STAGES) {
            init_barrier(filled + threadIdx.x, WARP);
            init_barrier(emptied + threadIdx.x, WARP * reading_warps);
            fence_copy_engine();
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

    /* Starts copying a multiple of 16 bytes into the stage. */
    DEVICE void start_copy(int offset, uint64_t source, int bytes, bool is_read_once) const {
#if __CUDA_ARCH__ >= 900
        if (lane_index() == 0) {
            expect_bytes(filled(), bytes);
            if (is_read_once)
                start_streaming_copy(stage() + offset, source, bytes, filled());
            else
                start_bulk_copy(stage() + offset, source, bytes, filled());
        }
#else
        start_warp_copy(shared_address(stage()) + offset, source, bytes);
#endif
    }

    /* Starts copying `count` runs of `bytes` into the stage, `pitch` apart; all are multiples of
     * 16. source(i) is the address of run i. */
    template <typename Source>
    DEVICE void start_copies(int offset, int pitch, int count, int bytes, Source source) const {
#if __CUDA_ARCH__ >= 900
        if (lane_index() == 0)
            expect_bytes(filled(), count * bytes);
        __syncwarp();
        if (lane_index() < count)
            start_bulk_copy(stage() + offset + lane_index() * pitch, source(lane_index()), bytes,
                            filled());
#else
        for (int i = 0; i < count; i++)
            start_warp_copy(shared_address(stage()) + offset + i * pitch, source(i), bytes);
#endif
    }

    /* The stage counts as filled once the copies started so far have ended. */
    DEVICE void finish_filling() const {
#if __CUDA_ARCH__ < 900
        asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(filled()))
                     : "memory");
#endif
        arrive(filled());
    }
};
