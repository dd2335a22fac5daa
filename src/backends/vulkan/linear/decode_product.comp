// Products of a few rows, at the speed that the weights stream. A workgroup takes 16 rows of
// weights for TILE rows of x. In each pass a thread takes one chunk of four of those rows, while
// the next pass's are on their way, and the workgroup shares x, normalised if there is a norm.
// Codes multiply x as they are: the scale and bias are applied once a workgroup.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/product.glsl"
#include "backends/vulkan/linear/inputs.glsl"

const uint LANES = THREADS / 4; // chunks a pass
const uint PITCH = 9;           // quads a chunk: the odd one spreads chunks over the banks
const uint PARTIALS = THREADS / (WIDTH > 4 ? WIDTH : 4);

shared vec4 staged[TILE * LANES * PITCH];
shared float octet_sums[TILE * THREADS];

uint columns, count, first_row, first_column;
uint starts[TILE];
vec2 statistics[TILE];

// A whole panel can be read even if the part ends inside it. The option says that it is one.
Row own_row(uint r) {
    uint lane = thread_index() % 4;
    if (trait(OPTION_TRAIT, PART.is_aligned) != 0)
        return Row((first_row + first_column) / PLN_VK_PANEL_ROWS, lane, 4 * r);
    return row_at(first_row + min(first_column + lane + 4 * r, PART.columns - 1));
}

// A thread stages eight columns of each row.
void stage_inputs(uint pass) {
    uint thread = thread_index();
    [[unroll]] for (uint t = 0; t < unrolled(TILE); t++) {
        precise vec4 sums = vec4(0);
        [[unroll]] for (uint i = 0; i < unrolled(2); i++) {
            uint column = 8 * (pass * THREADS + thread) + 4 * i;
            vec4 x = finish_input(fetch_input(starts[t], column, columns), statistics[t]);
            staged[(t * LANES + thread / 4) * PITCH + thread % 4 * 2 + i] = x;
            sums += x;
        }
        octet_sums[t * THREADS + thread] = sum_of(sums);
    }
}

float dot_octet(mat2x4 codes, mat2x4 x, float sum) {
    precise float result = sum;
    [[unroll]] for (uint i = 0; i < 8; i++) result =
        fma(codes[i / 4][i % 4], x[i / 4][i % 4], result);
    return result;
}

void accumulate(pln_vk_weight weight, Chunk chunks[4], inout vec4 sums[TILE]) {
    uint lane = thread_index() / 4;
    vec4 dots[TILE];
    precise float totals[TILE];
    [[unroll]] for (uint t = 0; t < TILE; t++) {
        dots[t] = vec4(0);
        totals[t] = 0;
    }
    [[unroll]] for (uint octet = 0; octet < unrolled(4); octet++) {
        mat2x4 x[TILE];
        [[unroll]] for (uint t = 0; t < TILE; t++) {
            uint first = (t * LANES + lane) * PITCH + 2 * octet;
            x[t] = mat2x4(staged[first], staged[first + 1]);
            if (has_bias(weight))
                totals[t] += octet_sums[t * THREADS + 4 * lane + octet];
        }
        bool ends_group = octet == 3 || octet == 1 && has_two_groups(weight);
        vec4 scales = vec4(1), biases = vec4(0);
        [[unroll]] for (uint r = 0; r < unrolled(4); r++) {
            Chunk chunk = chunks[r];
            mat2x4 codes = decode_octet(weight, chunk, octet);
            [[unroll]] for (uint t = 0; t < TILE; t++) dots[t][r] =
                dot_octet(codes, x[t], dots[t][r]);
            if (ends_group && is_quantized(weight)) {
                vec2 factors = decode_factors(weight, chunk, own_row(r), octet);
                scales[r] = factors.x;
                biases[r] = factors.y;
            }
        }
        [[unroll]] for (uint t = 0; t < TILE; t++) {
            if (!ends_group)
                continue;
            precise vec4 sum = fma(scales, dots[t], sums[t]);
            if (has_bias(weight))
                sum = fma(biases, vec4(totals[t]), sum);
            sums[t] = sum;
            dots[t] = vec4(0);
            totals[t] = 0;
        }
    }
}

// Thread 4 * t + q gets quad q of the panel for row t of x.
vec4 reduce(vec4 sums[TILE]) {
    uint thread = thread_index(), run = THREADS / PARTIALS;
    [[unroll]] for (uint t = 0; t < TILE; t++) {
        precise vec4 sum = sums[t];
        [[unroll]] for (uint bit = 2; bit < WIDTH_BITS; bit++) sum +=
            subgroupShuffleXor(sum, 1 << bit);
        if (thread % run < 4)
            staged[(t * PARTIALS + thread / run) * 4 + thread % 4] = sum;
    }
    barrier();
    precise vec4 quad = vec4(0);
    if (thread < 4 * TILE) {
        [[unroll]] for (uint i = 0; i < unrolled(PARTIALS); i++) {
            uint first = (thread / 4 * PARTIALS + i) * 4, q = thread % 4;
            quad += vec4(staged[first][q], staged[first + 1][q], staged[first + 2][q],
                         staged[first + 3][q]);
        }
    }
    barrier();
    return quad;
}

Chunk[4] fetch_chunks(bool is_up, uint pass) {
    uint index = min(pass * LANES + thread_index() / 4, (columns - 1) / PLN_VK_CHUNK_COLUMNS);
    Chunk chunks[4];
    [[unroll]] for (uint r = 0; r < unrolled(4); r++) chunks[r] =
        fetch_chunk(weight_of(is_up), columns, own_row(r), index);
    return chunks;
}

// The products with the weight and, if there is a gate, with the up weight. The two take turns at
// each pass. Loads come back in order, so x is staged before the next weights are asked for.
mat2x4 multiply() {
    uint passes = divide_up(columns, 8 * THREADS), turns = is_gated() ? 2 : 1;
    Chunk next[4] = fetch_chunks(false, 0);
    vec4 sums[2][TILE];
    [[unroll]] for (uint t = 0; t < unrolled(TILE); t++) {
        statistics[t] = input_statistics(starts[t], columns);
        sums[0][t] = sums[1][t] = vec4(0);
    }
    [[dont_unroll]] for (uint pass = 0; pass < passes; pass++) {
        stage_inputs(pass);
        barrier();
        [[unroll]] for (uint turn = 0; turn < unrolled(turns); turn++) {
            Chunk chunks[4] = next;
            bool is_last = turn + 1 == turns;
            if (!is_last || pass + 1 < passes)
                next = fetch_chunks(!is_last, is_last ? pass + 1 : pass);
            if (PLN_VK_CHUNK_COLUMNS * (pass * LANES + thread_index() / 4) < columns)
                accumulate(weight_of(turn == 1), chunks, sums[turn]);
        }
        barrier();
    }
    mat2x4 results = mat2x4(0);
    [[unroll]] for (uint turn = 0; turn < unrolled(turns); turn++) results[turn] =
        reduce(sums[turn]);
    return results;
}

void main() {
    uint thread = thread_index(), panel = workgroup_index();
    uint first = split_off(panel, args.row_tiles), step = TILE;
    first_column = find_part(panel) * PLN_VK_PANEL_ROWS;
    first_row = PART.first_row;
    columns = trait(COLUMNS_TRAIT, args.columns);

    bool has_weights = true, has_experts = grouping() == PLN_VK_BY_CHOICE;
    if (has_experts) {
        int expert = load_integer(args.experts, first);
        has_weights = expert >= 0 && check_index(PLN_VK_FAULT_EXPERT, expert, args.expert_count);
        first_row += expert * PART.columns;
        step = 1;
    }
    first *= step;
    count = min(args.rows - first, step);
    [[unroll]] for (uint t = 0; t < TILE; t++) {
        uint row = first + min(t, count - 1);
        starts[t] = (has_experts ? row / args.choices_an_input : row) * columns;
    }

    mat2x4 results = has_weights ? multiply() : mat2x4(0);
    if (thread < 4 * count)
        finish_sums(first + thread / 4, first_column + thread % 4 * 4, results[0], results[1]);
}
