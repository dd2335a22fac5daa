/* Prefill attention with wgmma, after FlashAttention-3. One warpgroup copies pages into a ring, and
 * two take 64 queries each. While one page's values are added, the next page's scores go through
 * the softmax. */
#include "backends/cuda/attention/prefill_attention.cuh"
#include "backends/cuda/device/wgmma.cuh"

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

constexpr int CONSUMER_WARPS = 8;

/* The ring follows the queries in shared memory. A stage holds a page's keys or its values, in the
 * order of their use: each page's keys come before the values of the page before. */
template <pln_dtype DTYPE, int SIZE, bool CODES>
struct WarpgroupTile : Tile<DTYPE, SIZE, CODES, CONSUMER_WARPS, PLN_HOPPER_ATTENTION_QUERIES> {
    using Base = Tile<DTYPE, SIZE, CODES, CONSUMER_WARPS, PLN_HOPPER_ATTENTION_QUERIES>;
    using Base::HELD, Base::QUERIES, Base::scores, Base::shared, Base::sums;
    static constexpr int PITCH = 128, ROW_BYTES = PLN_WHOLE_ATOMS(SIZE) * 2;

    Ring ring;
    uint32_t weights[KEYS / 16][4];

    DEVICE void fill_stage(uint64_t keys, int64_t distance, int page_start, const Run &run) {
        ring.wait_until_emptied();
        this->copy_page(shared_address(ring.stage()) - shared, keys, distance, page_start, run);
        ring.finish_filling(true);
        ring.advance();
    }

    DEVICE void produce(const Run &run) {
        int first_page = run.first_key / KEYS, last_page = run.last_key / KEYS;
        uint64_t keys = 0;
#pragma unroll 1
        for (int page = first_page; page <= last_page + 1 && run.last_key >= 0; page++) {
            uint64_t before = keys;
            if (page <= last_page)
                fill_stage(keys = this->find_page(page * KEYS, run), 0, page * KEYS, run);
            if (page > first_page)
                fill_stage(before, this->all.value_distance, (page - 1) * KEYS, run);
        }
    }

    /* The next stage, once it is filled. */
    DEVICE Ring take_stage() {
        Ring taken = ring;
        taken.wait_until_filled();
        ring.advance();
        return taken;
    }

    DEVICE void start_finding_scores(const Ring &keys, int warpgroup) {
        uint32_t q = shared + warpgroup * 64 * PITCH, k = shared_address(keys.stage());
        begin_products();
        start_scores<DTYPE>(scores[0], swizzled_operand(q), swizzled_operand(k));
#pragma unroll
        for (int step = 1; step < SIZE / 16; step++) {
            int atom = step / 4, along = step % 4 * 32;
            continue_scores<DTYPE>(scores[0], swizzled_operand(q, atom * QUERIES * PITCH + along),
                                   swizzled_operand(k, atom * KEYS * PITCH + along));
        }
        end_product_group();
    }

    DEVICE void start_adding_values(const Ring &values) {
        uint32_t v = shared_address(values.stage());
        begin_products();
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
#pragma unroll
            for (int atom = 0; atom < SIZE / 64; atom++)
                continue_values<DTYPE>(sums[0] + atom * 8, weights[step],
                                       swizzled_operand(v, (atom * KEYS + step * 16) * PITCH));
            if constexpr (SIZE == 80)
                continue_last_values(sums[0] + 8, weights[step],
                                     swizzled_operand(v, (KEYS + step * 16) * PITCH));
        }
        end_product_group();
    }

    template <int RUNNING, int N>
    static DEVICE void finish(float (&results)[N][4], const Ring &stage) {
        wait_for_products<RUNNING>();
        pin_fragments(results);
        arrive(stage.emptied());
    }

    DEVICE void keep_weights() {
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
            this->pack_weights(0, step, weights[step]);
            pin(weights[step]);
        }
        pin_fragments(sums[0]);
    }

    DEVICE void take_page(int page_start, const Run &run, int warpgroup) {
        Ring keys = take_stage(), values = take_stage();
        fence_async_proxy();
        start_finding_scores(keys, warpgroup);
        start_adding_values(values);
        finish<1>(scores[0], keys);
        Softmax ended[HELD];
        float kept[HELD];
        bool starts_segment = this->starts_segment(page_start, ended);
        this->weigh_scores(page_start, run, kept);
        finish<0>(sums[0], values);
        if (starts_segment)
            this->fold_sums(ended);
        this->rescale_sums(kept);
        keep_weights();
    }

    DEVICE void consume(const Run &run, int warpgroup) {
        int page = run.first_key / KEYS;
        float kept[HELD];
        Ring keys = take_stage();
        fence_async_proxy();
        start_finding_scores(keys, warpgroup);
        finish<0>(scores[0], keys);
        this->weigh_scores(page * KEYS, run, kept);
        keep_weights();
#pragma unroll 1
        while (++page <= run.last_key / KEYS)
            take_page(page * KEYS, run, warpgroup);
        Ring values = take_stage();
        fence_async_proxy();
        start_adding_values(values);
        finish<0>(sums[0], values);
    }
};

template <pln_dtype DTYPE, int SIZE, bool CODES>
DEVICE void attend_tile(const pln_cuda_attention_arguments &all) {
    using T = WarpgroupTile<DTYPE, SIZE, CODES>;
    constexpr int PRODUCER_REGISTERS = CODES ? 88 : 40;
    extern __shared__ uint8_t memory[];
    __shared__ Place places[T::QUERIES];
    __shared__ Barriers barriers;
    uint8_t *queries = memory + -shared_address(memory) % 1024;
    Ring ring = {queries + T::QUERIES * T::ROW_BYTES, &barriers, PLN_HOPPER_ATTENTION_STAGES(SIZE),
                 KEYS * T::ROW_BYTES};
    T tile = {{all, all.heads, places, shared_address(queries)}, ring};
    int warpgroup = uniform_warp_index() / 4;
    begin_kernel();
    if (warpgroup == CONSUMER_WARPS / 4)
        tile.copy_queries(); /* they have arrived when the first stage has */
    find_places(tile, places);
    barriers.init(CONSUMER_WARPS, WARPGROUP / WARP);
    if (warpgroup == CONSUMER_WARPS / 4) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
        for_each_run(tile, [&](const Run &run) { tile.produce(run); });
        wait_for_all_copies();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((504 - PRODUCER_REGISTERS) / 2));
        attend_to_runs<SIZE <= 128>(tile, [&](const Run &run) { tile.consume(run, warpgroup); });
    }
}

#define ATTENTION(NAME, DTYPE, SIZE, CODES)                                                        \
    KERNEL __launch_bounds__(PLN_HOPPER_ATTENTION_THREADS, 1)                                      \
        NAME(ARGUMENTS pln_cuda_attention_arguments args) {                                        \
        attend_tile<DTYPE, SIZE, CODES>(args);                                                     \
    }
FOR_EACH_PREFILL_ATTENTION(ATTENTION)
