/* Two ways to add up a warp's records in a decode linear, which give the same bits.
 *
 * The codes go to the tensor cores as they are, with x as the operand of eight columns. Scale and
 * bias are applied once a group, in f32. The groups of a record take turns among up to four lines,
 * each with a running sum, and the lines meet in pairs at the end. */
#pragma once

#include "backends/cuda/linear/decode_fetch.cuh"

constexpr int LINES = 4;

template <typename F>
constexpr int USED_LINES =
    F::RECORD_TILES *F::TILE_GROUPS < LINES ? F::RECORD_TILES *F::TILE_GROUPS : LINES;

DEVICE void add_x_sums(float (&x_sums)[4], uint32_t b0, uint32_t b1) {
    multiply_add<PLN_BF16>(x_sums, {BF16_ONES, BF16_ONES, BF16_ONES, BF16_ONES}, b0, b1);
}

/* Adds one group's products of codes, and its sums of x, to a fragment of running sums. */
template <typename F>
DEVICE void add_group(const pln_cuda_weight &weight, float2 scale, float2 bias,
                      const float (&products)[4], const float (&x_sums)[4], float (&sums)[4]) {
    float excess = F::EXCESS + weight.zero_point;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if constexpr (F::IS_DENSE) {
            sums[i] += products[i];
        } else {
            float product = fmaf(-excess, x_sums[i % 2], products[i]);
            sums[i] = fmaf(i < 2 ? scale.x : scale.y, product, sums[i]);
            if (weight.has_bias)
                sums[i] = fmaf(i < 2 ? bias.x : bias.y, x_sums[i % 2], sums[i]);
        }
    }
}

/* For up to eight rows: each has a column, and a warp takes one strip. */
template <typename F>
struct SumsByRow {
    static constexpr int STRIPS = 1, ROWS = PLN_DECODE_ROWS;
    float lines[LINES][4] = {};

    DEVICE void add_tile(const pln_cuda_weight &weight, const uint8_t *record, int index,
                         uint32_t x_address) {
        uint32_t x[2][4];
        load_matrices(x[0], x_address), load_matrices(x[1], x_address + PLN_TILE_COLUMNS);
        Tile<F> tile;
        Scales<F> scales = {};
        tile.load(weight, record, index);
        if constexpr (!F::IS_DENSE)
            scales.load(weight, record, index);
#pragma unroll
        for (int group = 0; group < F::TILE_GROUPS; group++) {
            float products[4] = {}, x_sums[4] = {};
#pragma unroll
            for (int step = group * F::GROUP_STEPS; step < (group + 1) * F::GROUP_STEPS; step++) {
                uint32_t a[4], b0 = x[step / 2][step % 2 * 2], b1 = x[step / 2][step % 2 * 2 + 1];
                if constexpr (!F::IS_DENSE)
                    add_x_sums(x_sums, b0, b1);
                tile.fragment(weight, step, a);
                multiply_add<PLN_BF16>(products, a, b0, b1);
            }
            int line = F::TILE_GROUPS == LINES ? group : index * F::TILE_GROUPS + group;
            add_group<F>(weight, scales.scale[group], scales.bias[group], products, x_sums,
                         lines[line]);
        }
    }

    DEVICE void add_record(const pln_cuda_weight &weight, const uint8_t *record, uint32_t x_address,
                           uint32_t /* zeros */) {
        constexpr int UNROLLED = F::TILE_GROUPS == LINES ? 1 : 2;
#pragma unroll UNROLLED
        for (int tile = 0; tile < F::RECORD_TILES; tile++)
            add_tile(weight, record, tile, x_address + 2 * PLN_TILE_COLUMNS * tile);
    }

    /* Calls save(row, strip, pair) with the lane's sums for two neighbouring outputs. */
    template <typename Save>
    DEVICE void finish(Save save) const {
        float sums[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = (lines[0][i] + lines[1][i]) + (lines[2][i] + lines[3][i]);
        save(2 * fragment_pair(), 0, {sums[0], sums[2]});
        save(2 * fragment_pair() + 1, 0, {sums[1], sums[3]});
    }
};

/* For up to two rows, which leaves columns enough to give each line a pair. Outside its line's
 * groups a column reads zeros. So a lane gets the products of one group in four and decodes that
 * group's scales alone, which halves the work for small groups. A warp takes both strips. */
template <typename F>
struct SumsByLine {
    static constexpr int STRIPS = 2, ROWS = PLN_DECODE_FEW_ROWS;
    static constexpr int PASS_TILES = USED_LINES<F> / F::TILE_GROUPS;
    float own[STRIPS][4] = {};

    /* Half a tile of x, for a lane that names a row of an 8 x 8 matrix as load_matrices has it. */
    static DEVICE void load_x(uint32_t (&x)[4], int half, uint32_t x_address, uint32_t zeros) {
        int step = 2 * half + lane_index() / 16, line = lane_index() % 8 / ROWS;
        bool is_own = step / F::GROUP_STEPS == line;
        load_matrices(x, (is_own ? x_address : zeros) + half * PLN_TILE_COLUMNS);
    }

    /* One group for each line. */
    DEVICE void add_pass(const pln_cuda_weight &weight, const uint8_t *record, int first_tile,
                         uint32_t x_address, uint32_t zeros) {
        int strip_bytes = SHARES * weight.record_bytes;
        float products[STRIPS][4] = {}, x_sums[4] = {};
#pragma unroll
        for (int index = 0; index < PASS_TILES; index++) {
            uint32_t x[2][4];
            Tile<F> tiles[STRIPS];
#pragma unroll
            for (int i = 0; i < 2; i++) {
                load_x(x[i], 2 * index + i, x_address, zeros);
                tiles[i].load(weight, record + i * strip_bytes, first_tile + index);
            }
#pragma unroll
            for (int step = 0; step < TILE_STEPS; step++) {
                uint32_t a[4], b0 = x[step / 2][step % 2 * 2], b1 = x[step / 2][step % 2 * 2 + 1];
                if constexpr (!F::IS_DENSE)
                    add_x_sums(x_sums, b0, b1);
#pragma unroll
                for (int strip = 0; strip < STRIPS; strip++) {
                    tiles[strip].fragment(weight, step, a);
                    multiply_add<PLN_BF16>(products[strip], a, b0, b1);
                }
            }
        }
        int own_step = first_tile * TILE_STEPS + fragment_pair() % USED_LINES<F> * F::GROUP_STEPS;
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            Scales<Format<F::CODE, F::BITS, 1>> scales = {};
            if constexpr (!F::IS_DENSE)
                scales.load_from_step(weight, record + strip * strip_bytes, own_step);
            add_group<F>(weight, scales.scale[0], scales.bias[0], products[strip], x_sums,
                         own[strip]);
        }
    }

    DEVICE void add_record(const pln_cuda_weight &weight, const uint8_t *record, uint32_t x_address,
                           uint32_t zeros) {
#pragma unroll 1
        for (int tile = 0; tile < F::RECORD_TILES; tile += PASS_TILES)
            add_pass(weight, record, tile, x_address + 2 * PLN_TILE_COLUMNS * tile, zeros);
    }

    /* In each exchange a lane keeps half of its sums, and ends with one row of one strip. */
    template <typename Save>
    DEVICE void finish(Save save) const {
        bool is_used = fragment_pair() < USED_LINES<F>;
        int strip = fragment_pair() % 2, row = fragment_pair() / 2;
        float sums[4], pair[2];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float first = is_used ? own[0][i] : 0.0f, second = is_used ? own[1][i] : 0.0f;
            sums[i] =
                (strip ? second : first) + __shfl_xor_sync(ALL_LANES, strip ? first : second, 1);
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
            float kept = row ? sums[2 * i + 1] : sums[2 * i];
            pair[i] = kept + __shfl_xor_sync(ALL_LANES, row ? sums[2 * i] : sums[2 * i + 1], 2);
        }
        save(row, strip, {pair[0], pair[1]});
    }
};
