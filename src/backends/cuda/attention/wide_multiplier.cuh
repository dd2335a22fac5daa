/* What both kernels of wide attention do with a page in shared memory, and where they leave a
 * segment's result. */
#pragma once

#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/attention/wide_pages.cuh"

DEVICE int segment_number(const Arguments &wide, int position) {
    return pln_segment_number(position, wide.all.heads.window, wide.first_shift);
}

DEVICE int segment_end(const Arguments &wide, int position) {
    return pln_segment_end(position, wide.all.heads.window, wide.first_shift);
}

/* `index` counts heads straight through the rows. */
DEVICE float *partial_of(const Arguments &wide, int64_t index, int segment) {
    int floats = wide.all.heads.value_size + PLN_PARTIAL_EXTRA;
    return wide.partials + (index * wide.most_segments + segment) * floats;
}

/* Shared memory holds the queries' atoms and then the value queries', the scores, and the ring. */
struct Layout {
    uint32_t queries, ring;
    float *scores;
    int query_count;

    DEVICE Layout(const Arguments &wide, int count) : query_count(count) {
        extern __shared__ __align__(128) uint8_t memory[];
        int atoms = wide.key_atoms + (wide.all.is_latent ? wide.value_atoms : 0);
        queries = shared_address(memory);
        scores = reinterpret_cast<float *>(memory + atoms * count * 128);
        ring = shared_address(scores + count * PLN_WIDE_SCORE_PITCH);
    }
};

/* A thread has a share of two queries: number h is at elements 2h and 2h + 1 of each fragment.
 * Its warpgroup adds up ATOMS of the values' atoms. */
template <pln_dtype DTYPE, int ATOMS>
struct PageMultiplier {
    const Arguments &wide;
    const pln_cuda_heads &args;
    const Layout &layout;
    int first_query;
    KeyRange seen[2];
    float sums[2 * ATOMS][4] = {};
    Softmax softmaxes[2];

    static DEVICE int quarter() {
        return warp_index() % 4;
    }

    DEVICE int held_query(int h) const {
        return first_query + 8 * h + fragment_row();
    }

    DEVICE float *saved_scores(int h) const {
        return layout.scores + held_query(h) * PLN_WIDE_SCORE_PITCH;
    }

    /* Latent values follow the keys as their queries follow the others, so all are one product. */
    DEVICE void score(uint32_t keys, float (&scores)[2][4]) const {
        int lane = lane_index(), key = 16 * quarter() + lane / 16 * 8 + lane % 8;
        uint32_t queries = layout.queries;
#pragma unroll 1
        for (int left = wide.key_atoms + (wide.all.is_latent ? wide.value_atoms : 0); left > 0;
             left--) {
            uint32_t a[4][4], b[4][4];
#pragma unroll
            for (int step = 0; step < 4; step++) {
                load_matrices(a[step], queries + swizzled_offset(0, first_query + lane % 16,
                                                                 2 * step + lane / 16));
                load_matrices(b[step], keys + swizzled_offset(0, key, 2 * step + lane / 8 % 2));
            }
#pragma unroll
            for (int step = 0; step < 4; step++) {
                multiply_add<DTYPE>(scores[0], a[step], b[step][0], b[step][1]);
                multiply_add<DTYPE>(scores[1], a[step], b[step][2], b[step][3]);
            }
            queries += layout.query_count * 128, keys += ATOM_BYTES;
        }
    }

    /* Publishes the warp's scores of query h, capped and masked, and the highest of them. */
    template <typename Bias>
    DEVICE void save_scores(int h, int page_start, const float (&scores)[2][4],
                            Bias bias_of) const {
        float x[4] = {scores[0][2 * h], scores[0][2 * h + 1], scores[1][2 * h],
                      scores[1][2 * h + 1]};
        auto each = [&](auto visit) { visit(x[0]), visit(x[1]), visit(x[2]), visit(x[3]); };
        if (args.soft_cap > 0.0f)
            cap_scores(args, each);
        int first = 16 * quarter() + 2 * fragment_pair();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int key = page_start + first + i / 2 * 8 + i % 2;
            if (!seen[h].has(key))
                x[i] = -INFINITY;
            else if (wide.all.has_bias)
                x[i] += bias_of(h, key);
        }
        *reinterpret_cast<float2 *>(saved_scores(h) + first) = {x[0], x[1]};
        *reinterpret_cast<float2 *>(saved_scores(h) + first + 8) = {x[2], x[3]};
        float highest = highest_score(each);
        if (fragment_pair() == 0)
            saved_scores(h)[KEYS + quarter()] = highest;
    }

    /* Leaves query h's weights as its part of the left operands of a product. */
    DEVICE void weigh(int h, uint32_t (&a)[KEYS / 16][4]) {
        const float *saved = saved_scores(h);
        float4 highest = *reinterpret_cast<const float4 *>(saved + KEYS);
        float2 weights[KEYS / 8];
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            weights[i] = reinterpret_cast<const float2 *>(saved)[4 * i + fragment_pair()];
        auto each = [&](auto visit) {
#pragma unroll
            for (float2 &pair : weights)
                visit(pair.x), visit(pair.y);
        };
        float kept = softmaxes[h].weigh(
            args, fmaxf(fmaxf(highest.x, highest.y), fmaxf(highest.z, highest.w)), each);
#pragma unroll
        for (int i = 0; i < KEYS / 8; i++)
            a[i / 2][i % 2 * 2 + h] = pack_pair(DTYPE, weights[i].x, weights[i].y);
#pragma unroll
        for (auto &sum : sums)
            sum[2 * h] *= kept, sum[2 * h + 1] *= kept;
    }

    /* The warp has 16 columns of each atom. */
    DEVICE void add_values(uint32_t values) {
        uint32_t a[KEYS / 16][4], b[KEYS / 16][4];
        weigh(0, a), weigh(1, a);
        values += swizzled_offset(0, lane_index() % 16, 2 * quarter() + lane_index() / 16);
#pragma unroll
        for (int atom = 0; atom < ATOMS; atom++) {
            if (atom >= wide.value_atoms)
                break;
#pragma unroll
            for (int step = 0; step < KEYS / 16; step++)
                load_matrices_transposed(b[step], values + atom * ATOM_BYTES + step * 16 * 128);
#pragma unroll
            for (int step = 0; step < KEYS / 16; step++) {
                multiply_add<DTYPE>(sums[2 * atom], a[step], b[step][0], b[step][1]);
                multiply_add<DTYPE>(sums[2 * atom + 1], a[step], b[step][2], b[step][3]);
            }
        }
    }

    /* Calls put(column, x, y) with each pair of query h's sums, or of others laid out as they are.
     */
    template <typename Put>
    DEVICE void for_each_pair(const float (&all)[2 * ATOMS][4], int h, Put put) const {
#pragma unroll
        for (int n = 0; n < 2 * ATOMS; n++) {
            int column = n / 2 * 64 + 16 * quarter() + n % 2 * 8 + 2 * fragment_pair();
            if (column < args.value_size)
                put(column, all[n][2 * h], all[n][2 * h + 1]);
        }
    }
};
