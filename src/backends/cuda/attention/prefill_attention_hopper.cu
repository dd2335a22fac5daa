/* Prefill attention with Hopper's warpgroup products. A block's two warpgroups take 64 queries
 * each, and the next page arrives while they work on this one. Two blocks share a processor, so
 * that the softmax of one hides behind the products of the other. */
#include "backends/cuda/attention/prefill_attention.cuh"
#include "backends/cuda/linear/hopper.cuh"

/* Rows are cut into panels of 64 elements, each swizzled as the products expect. */
struct SwizzledPanels {
    static constexpr int THREADS = PLN_HOPPER_ATTENTION_THREADS;
    static constexpr int QUERIES = PLN_HOPPER_ATTENTION_QUERIES, PITCH = 128;

    static DEVICE int offset(int rows, int row, int chunk) {
        return (chunk / 8 * rows + row) * PITCH + (chunk ^ row) % 8 * 16;
    }
};

#define FOUR(USE, i) USE(sums[i][0]), USE(sums[i][1]), USE(sums[i][2]), USE(sums[i][3])
#define SUMS(USE)                                                                                  \
    FOUR(USE, 0), FOUR(USE, 1), FOUR(USE, 2), FOUR(USE, 3), FOUR(USE, 4), FOUR(USE, 5),            \
        FOUR(USE, 6), FOUR(USE, 7)
#define PRODUCT_OF(TYPE, OPERANDS, ...)                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE                       \
                 " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,"    \
                 "%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " OPERANDS __VA_ARGS__)
#define PRODUCT(...)                                                                               \
    if constexpr (DTYPE == PLN_BF16)                                                               \
        PRODUCT_OF("bf16", __VA_ARGS__);                                                           \
    else                                                                                           \
        PRODUCT_OF("f16", __VA_ARGS__)

/* sums[64 x 64] = a[64 x 16] times the transpose of b[64 x 16], both in shared memory. */
template <pln_dtype DTYPE>
DEVICE void start_scores(float (*sums)[4], uint64_t a, uint64_t b) {
    PRODUCT("%32, %33, 0, 1, 1, 0, 0;", : SUMS("=f") : "l"(a), "l"(b));
}

/* The same, added to the sums. */
template <pln_dtype DTYPE>
DEVICE void continue_scores(float (*sums)[4], uint64_t a, uint64_t b) {
    PRODUCT("%32, %33, 1, 1, 1, 0, 0;", : SUMS("+f") : "l"(a), "l"(b));
}

/* sums[64 x 64] += a[64 x 16], in registers, times b[16 x 64]. */
template <pln_dtype DTYPE>
DEVICE void continue_values(float (*sums)[4], const uint32_t (&a)[4], uint64_t b) {
    PRODUCT("{%32,%33,%34,%35}, %36, 1, 1, 1, 1;",
            : SUMS("+f")
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

/* The same for the first 16 columns of b, in bf16. */
DEVICE void continue_last_values(float (*sums)[4], const uint32_t (&a)[4], uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11}, %12, 1, 1, 1, 1;"
                 : FOUR("+f", 0), FOUR("+f", 1)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

template <int N>
DEVICE void pin_fragments(float (&fragments)[N][4]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        pin(fragments[i]);
}

template <pln_dtype DTYPE, int SIZE, bool CODES>
struct WarpgroupTile : Tile<DTYPE, SIZE, CODES, SwizzledPanels> {
    using Base = Tile<DTYPE, SIZE, CODES, SwizzledPanels>;
    using Base::QUERIES, Base::scores, Base::shared, Base::sums;
    static constexpr int PITCH = SwizzledPanels::PITCH, ROW_BYTES = PLN_WHOLE_PANELS(SIZE) * 2;
    static constexpr int PAGE_BYTES = KEYS * ROW_BYTES;

    /* Pages take turns at two stages, each with keys and then values. */
    static DEVICE int stage_of(int page_start) {
        return QUERIES * ROW_BYTES + (page_start & KEYS ? 2 * PAGE_BYTES : 0);
    }

    DEVICE void copy_stage(int page_start, const Run &run) const {
        uint64_t keys = this->find_page(page_start, run);
        this->copy_page(stage_of(page_start), keys, 0, page_start, run);
        this->copy_page(stage_of(page_start) + PAGE_BYTES, keys, this->all.value_distance,
                        page_start, run);
    }

    DEVICE void start_finding_scores(uint64_t queries, uint64_t keys) {
        begin_products();
        start_scores<DTYPE>(scores[0], queries, keys);
#pragma unroll
        for (int step = 1; step < SIZE / 16; step++) {
            int panel = step / 4, along = step % 4 * 32;
            continue_scores<DTYPE>(scores[0], queries + (panel * QUERIES * PITCH + along) / 16,
                                   keys + (panel * KEYS * PITCH + along) / 16);
        }
        end_product_group();
    }

    DEVICE void add_values(uint64_t values) {
        uint32_t weights[KEYS / 16][4];
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
            this->pack_weights(0, step, weights[step]);
            pin(weights[step]);
        }
        pin_fragments(sums[0]);
        begin_products();
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
#pragma unroll
            for (int panel = 0; panel < SIZE / 64; panel++)
                continue_values<DTYPE>(sums[0] + panel * 8, weights[step],
                                       values + (panel * KEYS + step * 16) * PITCH / 16);
            if constexpr (SIZE == 80)
                continue_last_values(sums[0] + 8, weights[step],
                                     values + (KEYS + step * 16) * PITCH / 16);
        }
        end_product_group();
        wait_for_products<0>();
        pin_fragments(sums[0]);
    }

    DEVICE void attend(const Run &run) {
        int warpgroup = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0);
        int page_start = __shfl_sync(ALL_LANES, run.first_key / KEYS * KEYS, 0);
        int last_key = __shfl_sync(ALL_LANES, run.last_key, 0);
        __syncthreads(); /* the other warpgroup may still be reading the run before */
        copy_stage(page_start, run);
        for (; page_start <= last_key; page_start += KEYS) {
            wait_for_copies<0>();
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncthreads();
            uint32_t keys = shared + stage_of(page_start);
            start_finding_scores(swizzled_operand(shared + warpgroup * 64 * PITCH),
                                 swizzled_operand(keys));
            if (last_key - page_start >= KEYS)
                copy_stage(page_start + KEYS, run);
            wait_for_products<0>();
            pin_fragments(scores[0]);
            this->take_scores(page_start, run);
            add_values(swizzled_operand(keys + PAGE_BYTES));
        }
    }
};

#define ATTENTION(NAME, DTYPE, SIZE, CODES)                                                        \
    KERNEL __launch_bounds__(PLN_HOPPER_ATTENTION_THREADS, SIZE > 128 ? 1 : 2)                     \
        NAME(ARGUMENTS pln_cuda_attention_arguments args) {                                        \
        extern __shared__ uint4 tiles[];                                                           \
        attend_tile<WarpgroupTile<DTYPE, SIZE, CODES>>(args,                                       \
                                                       (shared_address(tiles) + 1023) & ~1023);    \
    }
FOR_EACH_PREFILL_ATTENTION(ATTENTION)
