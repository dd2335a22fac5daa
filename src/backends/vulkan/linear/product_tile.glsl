// A product's tile: some rows of x, by some rows of weights. With a gate, half of those are the up
// weight's.

#include "backends/vulkan/linear/product.glsl"

const uint HALF_TILE = PLN_VK_PRODUCT_COLUMNS / 2;

struct Tile {
    uint first, count; // rows of the result, or places in the experts' order
    uint first_column;
    uint matrix;  // of the batch or the stack
    uint columns; // of x; none for a choice of no expert
};

// Neighbouring workgroups take the same weights, which the first of them brings into the caches.
Tile find_tile(uint tile_rows, uint weight_rows) {
    uint column_tile = workgroup_index(), row_tile = 0;
    if (args.row_tiles > 1) // a division takes as long as a load from the caches
        row_tile = split_off(column_tile, args.row_tiles);
    Tile tile;
    tile.first_column = find_part(column_tile) * (is_gated() ? weight_rows / 2 : weight_rows);
    tile.columns = trait(COLUMNS_TRAIT, args.columns);
    if (grouping() == PLN_VK_BY_CHOICE) {
        int expert = load_integer(args.experts, row_tile);
        if (expert < 0 || !check_index(PLN_VK_FAULT_EXPERT, expert, args.expert_count))
            tile.columns = 0;
        tile.matrix = expert;
        tile.first = row_tile;
        tile.count = 1;
    } else if (grouping() == PLN_VK_BY_EXPERT) {
        uvec4 listed = QuadSource(at(args.tiles, row_tile, 16)).value;
        tile.matrix = listed.x;
        tile.first = listed.y;
        tile.count = listed.z;
        tile.columns = tile.matrix < args.expert_count ? tile.columns : 0;
    } else if (args.batch_rows == args.rows) {
        tile.matrix = 0;
        tile.first = row_tile * tile_rows;
        tile.count = min(args.rows - tile.first, tile_rows);
    } else {
        tile.matrix = row_tile;
        uint first = split_off(tile.matrix, divide_up(args.batch_rows, tile_rows)) * tile_rows;
        tile.first = tile.matrix * args.batch_rows + first;
        tile.count = min(args.batch_rows - first, tile_rows);
    }
    return tile;
}

// Rows past the tile's end repeat its last.
uint result_row(Tile tile, uint index) {
    uint row = tile.first + min(index, tile.count - 1);
    return grouping() == PLN_VK_BY_EXPERT ? load_word(args.order, row) : row;
}

uint input_row(Tile tile, uint index) {
    uint row = result_row(tile, index);
    return grouping() == PLN_VK_BY_BATCH ? row : row / args.choices_an_input;
}

// Columns past the part's end repeat its last.
Row weight_row(Tile tile, uint column) {
    uint first = grouping() == PLN_VK_BY_BATCH ? 0 : tile.matrix * PART.columns;
    return row_at(PART.first_row + first + min(column, PART.columns - 1));
}

// The weight and row that make one of a register tile's 128 columns. False past the part's end.
bool find_weight_row(Tile tile, uint index, out pln_vk_weight weight, out Row row) {
    bool is_up = is_gated() && index >= HALF_TILE;
    uint column = tile.first_column + index - (is_up ? HALF_TILE : 0);
    weight = weight_of(is_up);
    if (grouping() == PLN_VK_BY_BATCH)
        weight.codes = at(weight.codes, tile.matrix * weight.batch_stride, bits_of(weight) / 8);
    row = weight_row(tile, column);
    return column < PART.columns;
}

// Takes the quads at `column` of each half of the tile.
void finish_halves(Tile tile, uint index, uint column, vec4 first, vec4 second) {
    if (index >= tile.count)
        return;
    uint row = result_row(tile, index);
    [[unroll]] for (uint i = 0; i < unrolled(is_gated() ? 1 : 2); i++) finish_sums(
        row, tile.first_column + i * HALF_TILE + column, i == 0 ? first : second, second);
}
