/* Prefill attention with the warp-wide products that every card has. A page's values arrive while
 * its scores are computed, and the next keys while the values are summed. */
#include "backends/cuda/attention/prefill_attention.cuh"

template <pln_dtype DTYPE, int SIZE, bool CODES>
struct WarpTile
    : Tile<DTYPE, SIZE, CODES, PLN_PREFILL_ATTENTION_THREADS / WARP, PLN_PREFILL_QUERIES(SIZE)> {
    using Base =
        Tile<DTYPE, SIZE, CODES, PLN_PREFILL_ATTENTION_THREADS / WARP, PLN_PREFILL_QUERIES(SIZE)>;
    using Base::M_TILES, Base::scores, Base::shared, Base::sums;
    static constexpr int ROW_BYTES = PLN_WHOLE_ATOMS(SIZE) * 2;
    static constexpr int KEYS_AT = Base::QUERIES * ROW_BYTES,
                         VALUES_AT = KEYS_AT + KEYS * ROW_BYTES;

    DEVICE void find_scores() {
        int lane = lane_index();
        int query = warp_index() * M_TILES * 16 + lane % 16, key = lane / 16 * 8 + lane % 8;
        memset(scores, 0, sizeof scores);
#pragma unroll
        for (int step = 0; step < SIZE / 16; step++) {
            uint32_t a[M_TILES][4], b[4];
#pragma unroll
            for (int m = 0; m < M_TILES; m++)
                load_matrices(a[m],
                              shared + swizzled_offset(Base::QUERIES, query, 2 * step + lane / 16) +
                                  m * 16 * 128);
#pragma unroll
            for (int n = 0; n < KEYS / 8; n += 2) {
                load_matrices(b, shared + KEYS_AT +
                                     swizzled_offset(KEYS, key, 2 * step + lane / 8 % 2) +
                                     n * 8 * 128);
#pragma unroll
                for (int m = 0; m < M_TILES; m++) {
                    multiply_add<DTYPE>(scores[m][n], a[m], b[0], b[1]);
                    multiply_add<DTYPE>(scores[m][n + 1], a[m], b[2], b[3]);
                }
            }
        }
    }

    DEVICE void add_values() {
        int lane = lane_index();
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
            uint32_t a[M_TILES][4], b[4];
#pragma unroll
            for (int m = 0; m < M_TILES; m++)
                this->pack_weights(m, step, a[m]);
#pragma unroll
            for (int n = 0; n < SIZE / 8; n += 2) {
                load_matrices_transposed(b, shared + VALUES_AT +
                                                swizzled_offset(KEYS, lane % 16, n + lane / 16) +
                                                step * 16 * 128);
#pragma unroll
                for (int m = 0; m < M_TILES; m++) {
                    multiply_add<DTYPE>(sums[m][n], a[m], b[0], b[1]);
                    multiply_add<DTYPE>(sums[m][n + 1], a[m], b[2], b[3]);
                }
            }
        }
    }

    DEVICE void attend(const Run &run) {
        int page_start = run.first_key / KEYS * KEYS;
        uint64_t keys = this->find_page(page_start, run);
        this->copy_page(KEYS_AT, keys, 0, page_start, run);
        for (; page_start <= run.last_key; page_start += KEYS) {
            wait_for_all_copies();
            __syncthreads();
            this->copy_page(VALUES_AT, keys, this->all.value_distance, page_start, run);
            bool has_next = run.last_key - page_start >= KEYS;
            if (has_next)
                keys = this->find_page(page_start + KEYS, run);
            find_scores();

            wait_for_all_copies();
            __syncthreads();
            if (has_next)
                this->copy_page(KEYS_AT, keys, 0, page_start + KEYS, run);
            Softmax ended[Base::HELD];
            float kept[Base::HELD];
            if (page_start > run.first_key && this->starts_segment(page_start, ended))
                this->fold_sums(ended);
            this->weigh_scores(page_start, run, kept);
            this->rescale_sums(kept);
            add_values();
        }
    }
};

template <pln_dtype DTYPE, int SIZE, bool CODES>
DEVICE void attend_tile(const pln_cuda_attention_arguments &all) {
    using T = WarpTile<DTYPE, SIZE, CODES>;
    extern __shared__ __align__(128) uint4 tiles[];
    __shared__ Place places[T::QUERIES];
    T tile = {{all, all.heads, places, shared_address(tiles)}};
    begin_kernel();
    tile.copy_queries();
    find_places(tile, places);
    __syncthreads();
    attend_to_runs<false>(tile, [&](const Run &run) { tile.attend(run); });
    wait_for_all_copies();
}

#define ATTENTION(NAME, DTYPE, SIZE, CODES)                                                        \
    KERNEL __launch_bounds__(PLN_PREFILL_ATTENTION_THREADS, 2)                                     \
        NAME(ARGUMENTS pln_cuda_attention_arguments args) {                                        \
        attend_tile<DTYPE, SIZE, CODES>(args);                                                     \
    }
FOR_EACH_PREFILL_ATTENTION(ATTENTION)
