// Products in f32, for any device. 128 threads make a tile of 64 by 128, a chunk of 32 columns at a
// time: each decodes one row of weights into shared memory, and keeps 8 by 8 sums in registers.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/product_tile.glsl"

const uint PITCH = 9; // quads a row: the odd one spreads rows over the banks

shared vec4 inputs[PLN_VK_PRODUCT_ROWS * PITCH];
shared vec4 weights[PLN_VK_PRODUCT_COLUMNS * PITCH];

void stage_inputs(Tile tile, uint start, uint first_column) {
    uint index = thread_index() / 2, first_quad = thread_index() % 2 * 4;
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        uint column = first_column + 4 * (first_quad + i);
        vec4 quad = vec4(0);
        if (column < tile.columns)
            quad = load_quad(trait(X_TRAIT, args.x), start + column, tile.columns - column);
        inputs[index * PITCH + first_quad + i] = quad;
    }
}

void stage_weights(pln_vk_weight weight, Chunk chunk, Row row) {
    [[unroll]] for (uint octet = 0; octet < unrolled(4); octet++) {
        mat2x4 elements = decode_elements(weight, chunk, row, octet);
        weights[thread_index() * PITCH + 2 * octet] = elements[0];
        weights[thread_index() * PITCH + 2 * octet + 1] = elements[1];
    }
}

// Staged row 16 * i + lane is column 4 * lane + i of its half of the tile.
mat4 staged_block(uint first, uint quad) {
    return transpose(mat4(weights[first * PITCH + quad], weights[(first + 16) * PITCH + quad],
                          weights[(first + 32) * PITCH + quad],
                          weights[(first + 48) * PITCH + quad]));
}

vec4 accumulate(vec4 sums, mat4 block, vec4 x) {
    precise vec4 result = fma(block[1], x.yyyy, fma(block[0], x.xxxx, sums));
    result = fma(block[3], x.wwww, fma(block[2], x.zzzz, result));
    return result;
}

void main() {
    Tile tile = find_tile(PLN_VK_PRODUCT_ROWS, PLN_VK_PRODUCT_COLUMNS);
    if (tile.count == 0)
        return;
    uint thread = thread_index(), lane = thread % 16, first_row = thread / 16 * 8;
    uint start = input_row(tile, thread / 2) * tile.columns;
    Row row;
    pln_vk_weight weight;
    bool has_row =
        find_weight_row(tile, (thread & HALF_TILE) + 4 * lane + thread / 16 % 4, weight, row);
    bool has_sums = first_row < tile.count && tile.first_column + 4 * lane < PART.columns;

    vec4 left[8], right[8];
    [[unroll]] for (uint i = 0; i < 8; i++) left[i] = right[i] = vec4(0);
    for (uint index = 0; index < divide_up(tile.columns, PLN_VK_CHUNK_COLUMNS); index++) {
        Chunk chunk = fetch_chunk(weight, tile.columns, row, index);
        if (thread / 2 < tile.count)
            stage_inputs(tile, start, index * PLN_VK_CHUNK_COLUMNS);
        if (has_row)
            stage_weights(weight, chunk, row);
        barrier();
        for (uint quad = 0; quad < unrolled(8) && has_sums; quad++) {
            mat4 first = staged_block(lane, quad), second = staged_block(HALF_TILE + lane, quad);
            [[unroll]] for (uint i = 0; i < 8; i++) {
                vec4 x = inputs[(first_row + i) * PITCH + quad];
                left[i] = accumulate(left[i], first, x);
                right[i] = accumulate(right[i], second, x);
            }
        }
        barrier();
    }

    // The sums move down a place each time, since an index would take them out of registers.
    [[dont_unroll]] for (uint index = first_row; index < min(first_row + 8, tile.count); index++) {
        finish_halves(tile, index, 4 * lane, left[0], right[0]);
        [[unroll]] for (uint i = 0; i < 7; i++) {
            left[i] = left[i + 1];
            right[i] = right[i + 1];
        }
    }
}
