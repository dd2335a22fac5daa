/* Prefill attention with the warp-wide products that every card has. A page's values arrive while
 * its scores are computed, and the next keys while the values are summed. */
#include "backends/cuda/attention/prefill_attention.cuh"

template <int SIZE>
struct PaddedRows {
    static constexpr int THREADS = PLN_PREFILL_ATTENTION_THREADS;
    static constexpr int QUERIES = PLN_PREFILL_QUERIES(SIZE), PITCH = PLN_PREFILL_PITCH(SIZE);

    static DEVICE int offset(int, int row, int chunk) {
        return row * PITCH + chunk * 16;
    }
};

template <pln_dtype DTYPE, int SIZE, bool CODES>
struct WarpTile : Tile<DTYPE, SIZE, CODES, PaddedRows<SIZE>> {
    using Base = Tile<DTYPE, SIZE, CODES, PaddedRows<SIZE>>;
    using Base::BANDS, Base::scores, Base::shared, Base::sums;
    static constexpr int PITCH = PaddedRows<SIZE>::PITCH;
    static constexpr int KEYS_AT = Base::QUERIES * PITCH, VALUES_AT = KEYS_AT + KEYS * PITCH;

    DEVICE void find_scores() {
        int lane = lane_index();
        uint32_t queries =
            shared + (warp_index() * BANDS * 16 + lane % 16) * PITCH + lane / 16 * 16;
        uint32_t keys = shared + KEYS_AT + (lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
        memset(scores, 0, sizeof scores);
#pragma unroll
        for (int step = 0; step < SIZE / 16; step++) {
            uint32_t a[BANDS][4], b[4];
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                load_matrices(a[band], queries + band * 16 * PITCH + step * 32);
#pragma unroll
            for (int n = 0; n < KEYS / 8; n += 2) {
                load_matrices(b, keys + n * 8 * PITCH + step * 32);
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    multiply_add<DTYPE>(scores[band][n], a[band], b[0], b[1]);
                    multiply_add<DTYPE>(scores[band][n + 1], a[band], b[2], b[3]);
                }
            }
        }
    }

    DEVICE void add_values() {
        uint32_t values = shared + VALUES_AT + lane_index() % 16 * PITCH + lane_index() / 16 * 16;
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++) {
            uint32_t a[BANDS][4], b[4];
#pragma unroll
            for (int band = 0; band < BANDS; band++)
                this->pack_weights(band, step, a[band]);
#pragma unroll
            for (int n = 0; n < SIZE / 8; n += 2) {
                load_matrices_transposed(b, values + step * 16 * PITCH + n * 16);
#pragma unroll
                for (int band = 0; band < BANDS; band++) {
                    multiply_add<DTYPE>(sums[band][n], a[band], b[0], b[1]);
                    multiply_add<DTYPE>(sums[band][n + 1], a[band], b[2], b[3]);
                }
            }
        }
    }

    DEVICE void attend(const Run &run) {
        int page_start = run.first_key / KEYS * KEYS;
        uint64_t keys = this->find_page(page_start, run);
        this->copy_page(KEYS_AT, keys, 0, page_start, run);
        for (; page_start <= run.last_key; page_start += KEYS) {
            wait_for_copies<0>();
            __syncthreads();
            this->copy_page(VALUES_AT, keys, this->all.value_distance, page_start, run);
            bool has_next = run.last_key - page_start >= KEYS;
            if (has_next)
                keys = this->find_page(page_start + KEYS, run);
            find_scores();

            wait_for_copies<0>();
            __syncthreads();
            if (has_next)
                this->copy_page(KEYS_AT, keys, 0, page_start + KEYS, run);
            this->take_scores(page_start, run);
            add_values();
        }
    }
};

#define ATTENTION(NAME, DTYPE, SIZE, CODES)                                                        \
    KERNEL __launch_bounds__(PLN_PREFILL_ATTENTION_THREADS, 2)                                     \
        NAME(ARGUMENTS pln_cuda_attention_arguments args) {                                        \
        extern __shared__ uint4 tiles[];                                                           \
        attend_tile<WarpTile<DTYPE, SIZE, CODES>>(args, shared_address(tiles));                    \
    }
FOR_EACH_PREFILL_ATTENTION(ATTENTION)
