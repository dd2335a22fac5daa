// Reading weights. weights.c writes this layout.
//
// A row is cut into chunks of 32 columns, and the rows into panels of 16. A chunk keeps the public
// bit order, and so is `bits` words. A panel holds one chunk of all its rows after another, in
// which the words are interleaved so that neighbouring rows are neighbours in memory: four words
// at a time while there are four, and then singly.
//
// The factors are [panel][group][row], each a scale followed by its bias, in the file's own type.
// Two-level block factors are likewise [panel][block][row]. Their place is taken by a row's own
// scale, or by zero points, of which a chunk with two groups has a pair.
//
// A codebook is a table whose codes are looked up as core/codebook.h says. Its entries come before
// the panels. A panel's chunk is a string of bits with each row's four indices, the same for second
// indices, and then a word of signs for each row.
//
// An unpacked weight is a plain tensor with two strides, read through the same functions.

TRAIT(PLN_VK_FORMAT, FORMAT_TRAIT);

pln_vk_weight trait(int constant, pln_vk_weight given) {
    given.format = trait(constant, given.format);
    return given;
}

uint format_field(pln_vk_weight w, int shift, int next_shift) {
    return uint(w.format) >> shift & (1u << next_shift - shift) - 1;
}

uint kind_of(pln_vk_weight w) {
    return format_field(w, 0, PLN_VK_BITS_SHIFT);
}

uint bits_of(pln_vk_weight w) {
    return format_field(w, PLN_VK_BITS_SHIFT, PLN_VK_GROUP_SHIFT);
}

uint group_log2(pln_vk_weight w) {
    return format_field(w, PLN_VK_GROUP_SHIFT, PLN_VK_SCALE_SHIFT);
}

uint scale_type_of(pln_vk_weight w) {
    return format_field(w, PLN_VK_SCALE_SHIFT, PLN_VK_BIAS_SHIFT);
}

bool is_quantized(pln_vk_weight w) {
    return kind_of(w) < PLN_VK_DENSE;
}

bool stores_bias(pln_vk_weight w) {
    return format_field(w, PLN_VK_BIAS_SHIFT, PLN_VK_ELEMENT_SHIFT) != 0;
}

bool has_zero_points(pln_vk_weight w) {
    return is_quantized(w) &&
           format_field(w, PLN_VK_ZERO_POINTS_SHIFT, PLN_VK_INDEX_BITS_SHIFT) != 0;
}

// Whether decode_factors gives one.
bool has_bias(pln_vk_weight w) {
    return stores_bias(w) || has_zero_points(w);
}

uint index_bits(pln_vk_weight w) {
    return format_field(w, PLN_VK_INDEX_BITS_SHIFT, PLN_VK_INDICES_SHIFT);
}

uint indices_of(pln_vk_weight w) {
    return format_field(w, PLN_VK_INDICES_SHIFT, PLN_VK_SIGNS_SHIFT);
}

bool has_signs(pln_vk_weight w) {
    return format_field(w, PLN_VK_SIGNS_SHIFT, PLN_VK_SIGNS_SHIFT + 1) != 0;
}

bool is_codebook(pln_vk_weight w) {
    return kind_of(w) == PLN_VK_TABLE_CODES && index_bits(w) != 0;
}

// Whether a chunk's second half has factors of its own.
bool has_two_groups(pln_vk_weight w) {
    return is_quantized(w) && group_log2(w) == 4;
}

uint factor_bytes(pln_vk_weight w) {
    uint type = scale_type_of(w);
    return (type == PLN_VK_SCALE_F32    ? 4
            : type <= PLN_VK_SCALE_BF16 ? 2
                                        : 1) *
           (stores_bias(w) ? 2 : 1);
}

// Quantised words as they were loaded. Nothing looks at them until they are decoded, so a shader
// can do other work while they arrive. Dense elements are too many to hold, and are read late.
struct Chunk {
    uvec4 low, high;
    uvec2 factors, second_factors;
    uint block_factors;
    uint64_t address;
    uint columns_left;
};

// A row is a panel, a slot in it, and a step further on. Where rows differ only by constant steps,
// their loads share one address.
struct Row {
    uint panel, slot, step;
};

Row row_at(uint row) {
    return Row(row / PLN_VK_PANEL_ROWS, row % PLN_VK_PANEL_ROWS, 0);
}

// The step is a multiple of four.
uint64_t own_place(uint64_t first, Row row, uint bytes) {
    return first + (row.slot * bytes & ~3u) + row.step * bytes;
}

uvec2 fetch_factors(uint64_t entries, uint bytes, Row row, uint entry, uint entries_a_row) {
    uint64_t first = at(entries, row.panel * entries_a_row + entry, PLN_VK_PANEL_ROWS * bytes);
    if (bytes == 8)
        return PairSource(own_place(first, row, bytes)).value;
    return uvec2(WordSource(own_place(first, row, bytes)).value, 0);
}

// Entries that are shorter than a word were fetched with their neighbours.
uint own_entry(uint word, uint bytes, Row row) {
    return word >> (row.slot * bytes % 4 * 8);
}

// A row's four indices never span more than two words.
void fetch_runs(pln_vk_weight w, uint number, uint slot, inout Chunk chunk) {
    uint string_words = 2 * index_bits(w), signs = indices_of(w) * string_words;
    uint64_t words = at(w.codes, number, 4 * (signs + (has_signs(w) ? PLN_VK_PANEL_ROWS : 0)));
    uint first = slot * 4 * index_bits(w), last = first + 4 * index_bits(w) - 1;
    chunk.low.xy = uvec2(load_word(words, first / 32), load_word(words, last / 32));
    if (indices_of(w) == 2)
        chunk.low.zw = uvec2(load_word(words, string_words + first / 32),
                             load_word(words, string_words + last / 32));
    chunk.high.xy = uvec2(has_signs(w) ? load_word(words, signs + slot) : 0, first % 32);
}

void fetch_codes(uint bits, uint64_t panel, Row row, inout Chunk chunk) {
    if (bits >= 4)
        chunk.low = QuadSource(chunk.address).value;
    if (bits == 8)
        chunk.high = QuadSource(chunk.address + 256).value;
    uvec4 singles = uvec4(0);
    [[unroll]] for (uint i = 0; i < bits % 4; i++) singles[i] =
        load_word(own_place(panel, row, 4) + bits / 4 * 256, PLN_VK_PANEL_ROWS * i);
    if (bits < 4)
        chunk.low = singles;
    else if (bits < 8)
        chunk.high = singles;
}

// An odd scale is a nibble.
uvec2 fetch_group(pln_vk_weight w, Row row, uint group, uint groups) {
    if (scale_type_of(w) != PLN_VK_SCALE_ODD)
        return fetch_factors(w.factors, factor_bytes(w), row, group, groups);
    uint64_t nibbles = at(w.factors, row.panel * groups + group, PLN_VK_PANEL_ROWS / 2);
    return uvec2(load_word(nibbles, (row.slot + row.step) / 8), 0);
}

// Of a row's entry among the block factors, or 0.
uint block_factor_bytes(pln_vk_weight w) {
    if (has_zero_points(w))
        return has_two_groups(w) ? 2 : 1;
    uint type = scale_type_of(w);
    return type < PLN_VK_SCALE_TWO_LEVEL                        ? 0
           : type == PLN_VK_SCALE_E4M3_BY_ROW || stores_bias(w) ? 4
                                                                : 2;
}

void fetch_scales(pln_vk_weight w, uint chunks, Row row, uint index, inout Chunk chunk) {
    uint column = index * PLN_VK_CHUNK_COLUMNS;
    uint group = column >> group_log2(w), groups = chunks * PLN_VK_CHUNK_COLUMNS >> group_log2(w);
    chunk.factors = fetch_group(w, row, group, groups);
    if (has_two_groups(w))
        chunk.second_factors = fetch_group(w, row, group + 1, groups);
    if (block_factor_bytes(w) != 0) {
        uvec2 entry = uvec2(index, chunks); // and how many a row has
        if (scale_type_of(w) == PLN_VK_SCALE_E4M3_BY_ROW)
            entry = uvec2(0, 1);
        else
            entry >>= has_zero_points(w) ? max(group_log2(w), 5) - 5 : 3;
        chunk.block_factors =
            fetch_factors(w.block_factors, block_factor_bytes(w), row, entry.x, entry.y).x;
    }
}

Chunk fetch_chunk(pln_vk_weight w, uint columns, Row row, uint index) {
    Chunk chunk = Chunk(uvec4(0), uvec4(0), uvec2(0), uvec2(0), 0, 0, 0);
    uint column = index * PLN_VK_CHUNK_COLUMNS, bits = bits_of(w);
    if (kind_of(w) == PLN_VK_UNPACKED) {
        uint number = row.panel * PLN_VK_PANEL_ROWS + row.slot + row.step;
        chunk.address = at(w.codes, number * w.row_stride + column * w.column_stride, bits / 8);
        chunk.columns_left = columns - column;
        return chunk;
    }
    uint chunks = divide_up(columns, PLN_VK_CHUNK_COLUMNS);
    uint64_t panel = at(w.codes, row.panel * chunks + index, 64 * bits);
    chunk.address = own_place(panel, row, 16);
    if (!is_quantized(w))
        return chunk;

    if (is_codebook(w))
        fetch_runs(w, row.panel * chunks + index, row.slot + row.step, chunk);
    else
        fetch_codes(bits, panel, row, chunk);

    fetch_scales(w, chunks, row, index, chunk);
    return chunk;
}

// With its exponent and mantissa in an f16's places, an e4m3 is 256 times too small.
vec4 decode_e4m3(uvec4 bytes) {
    uvec4 halves = (bytes & 0x80) << 8 | (bytes & 0x7f) << 7;
    vec4 values = 256 * unpack_quad(PLN_VK_F16, halves.xz | halves.yw << 16);
    return mix(values, vec4(NAN), equal(bytes & 0x7f, uvec4(0x7f)));
}

// The scale and bias of an octet, one of a chunk's four runs of eight columns.
vec2 decode_factors(pln_vk_weight w, Chunk chunk, Row row, uint octet) {
    uvec2 words = has_two_groups(w) && octet >= 2 ? chunk.second_factors : chunk.factors;
    uint entry = own_entry(words.x, factor_bytes(w), row), type = scale_type_of(w);
    uint block = own_entry(chunk.block_factors, block_factor_bytes(w), row);
    precise vec2 factors;
    if (type == PLN_VK_SCALE_F32) {
        factors = uintBitsToFloat(words);
    } else if (type <= PLN_VK_SCALE_BF16) {
        factors = unpack_pair(type == PLN_VK_SCALE_F16 ? PLN_VK_F16 : PLN_VK_BF16, entry);
    } else if (type == PLN_VK_SCALE_E8M0) {
        entry &= 0xff;
        factors = vec2(entry == 255 ? NAN : uintBitsToFloat(max(entry << 23, 1u << 22)));
    } else if (type == PLN_VK_SCALE_E4M3) {
        factors = decode_e4m3(uvec4(entry)).xy;
    } else if (type == PLN_VK_SCALE_E4M3_BY_ROW) {
        factors = decode_e4m3(uvec4(entry)).xy * uintBitsToFloat(block);
    } else if (type == PLN_VK_SCALE_ODD) {
        factors =
            unpackHalf2x16(block) * float((words.x >> (row.slot + row.step) % 8 * 4 & 15) * 2 + 1);
    } else {
        factors = unpackHalf2x16(block) *
                  vec2(bitfieldExtract(int(entry), 0, 8), bitfieldExtract(int(entry), 8, 8));
    }
    precise float scale = factors.x * w.multiplier;
    if (has_zero_points(w))
        factors.y = -scale * float(block >> (has_two_groups(w) && octet >= 2 ? 8 : 0) & 0xff);
    return vec2(scale, has_bias(w) ? factors.y : 0);
}

uint chunk_word(Chunk chunk, uint index) {
    uvec4 words = index < 4 ? chunk.low : chunk.high;
    return words[index % 4];
}

vec4 decode_table(pln_vk_weight w, uvec4 codes) {
    uvec4 table = uvec4(unpackUint2x32(w.table_low), unpackUint2x32(w.table_high));
    uvec4 words =
        uvec4(table[codes.x / 4], table[codes.y / 4], table[codes.z / 4], table[codes.w / 4]);
    return vec4(ivec4(words << 24 - codes % 4 * 8) >> 24);
}

vec4 decode_quad(pln_vk_weight w, Chunk chunk, uint quad) {
    uint bits = bits_of(w), first = quad * 4 * bits, shift = first % 32;
    uint window = chunk_word(chunk, first / 32) >> shift;
    if (shift + 4 * bits > 32)
        window |= chunk_word(chunk, first / 32 + 1) << 32 - shift;
    uvec4 places = uvec4(0, 1, 2, 3) * bits;
    if (kind_of(w) == PLN_VK_TABLE_CODES)
        return decode_table(w, uvec4(window) >> places & 15);
    if (kind_of(w) == PLN_VK_E4M3_CODES)
        return decode_e4m3(uvec4(window) >> places);

    // A code stays where it is, in the mantissa of the power of two at which its lowest bit is
    // worth 1. That takes a mask and a subtraction, where a conversion would be four times slower.
    uvec4 windows = uvec4(window);
    if (bits > 5) {
        windows.zw >>= places.z;
        places.zw = places.xy;
    }
    // The zero keeps the powers in registers, since an instruction takes only one constant.
    uvec4 powers = (150 - places << 23) + push.zero;
    return uintBitsToFloat(windows & uvec4((1 << bits) - 1) << places | powers) -
           (uintBitsToFloat(powers) + w.zero_point);
}

// The eight 4-bit codes that an octet's indices and signs stand for.
uint look_up_run(pln_vk_weight w, Chunk chunk, uint octet) {
    uint size = 1u << min(index_bits(w), PLN_VK_SHIFT_BIT),
         first = chunk.high.y + octet * index_bits(w);
    uint64_t entries = w.codes - 4 * size;
    uint index = uint(packUint2x32(chunk.low.xy) >> first),
         codes = load_word(entries, index & size - 1);
    if (index_bits(w) > PLN_VK_SHIFT_BIT)
        codes |= (index >> PLN_VK_SHIFT_BIT & 1) * 0x44444444;
    if (indices_of(w) == 2)
        codes |= load_word(entries, uint(packUint2x32(chunk.low.zw) >> first) & size - 1) << 16;
    return codes | chunk.high.x << 3 - octet & 0x88888888;
}

// An octet's codes, or its elements if the weight is not quantised.
mat2x4 decode_octet(pln_vk_weight w, Chunk chunk, uint octet) {
    int form = w.format >> PLN_VK_ELEMENT_SHIFT;
    if (kind_of(w) == PLN_VK_DENSE && form != PLN_VK_F32) {
        uvec4 pairs = QuadSource(chunk.address + 256 * octet).value;
        return mat2x4(unpack_quad(form, pairs.xy), unpack_quad(form, pairs.zw));
    }
    if (is_codebook(w))
        chunk.low = uvec4(look_up_run(w, chunk, octet));
    mat2x4 codes = mat2x4(0);
    [[unroll]] for (uint i = 0; i < unrolled(2); i++) {
        uint quad = 2 * octet + i;
        vec4 found = vec4(0);
        if (is_quantized(w))
            found = decode_quad(w, chunk, quad);
        else if (kind_of(w) == PLN_VK_DENSE)
            found = uintBitsToFloat(QuadSource(chunk.address + 256 * quad).value);
        else if (4 * quad < chunk.columns_left)
            found = load_quad(pln_vk_array(chunk.address, form, 0), 4 * quad * w.column_stride,
                              chunk.columns_left - 4 * quad, w.column_stride);
        codes = mat2x4(codes[1], found);
    }
    return codes;
}

mat2x4 decode_elements(pln_vk_weight w, Chunk chunk, Row row, uint octet) {
    precise mat2x4 elements = decode_octet(w, chunk, octet);
    if (is_quantized(w)) {
        vec2 factors = decode_factors(w, chunk, row, octet);
        elements[0] = fma(elements[0], factors.xxxx, factors.yyyy);
        elements[1] = fma(elements[1], factors.xxxx, factors.yyyy);
    }
    return elements;
}
