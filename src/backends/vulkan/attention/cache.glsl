// The attention cache. A page's layer is [keys, values][head][position][size]. A quantised head is
// signed codes in that order, and then its 64 scales. The columns trait is the size of a head.

#include "backends/vulkan/device/pages.glsl"
#include "backends/vulkan/attention/heads_arguments.h"

ARGUMENTS(pln_vk_heads_arguments);
TRAIT(PLN_VK_CACHE, CACHE_TRAIT);

const uint Q = 0, KEYS = 1, VALUES = 2;

uint head_size() {
    return trait(COLUMNS_TRAIT, args.size);
}

int cache_form() {
    return trait(CACHE_TRAIT, args.cache_form);
}

// The bytes of one head's elements in a page.
uint element_bytes(uint size) {
    int form = cache_form();
    uint bits = form == PLN_VK_INT4_CACHE      ? 4
                : form == PLN_VK_INT8_CACHE    ? 8
                : dtype_of(form) == PLN_VK_F32 ? 32
                                               : 16;
    return PLN_VK_PAGE_TOKENS / 8 * size * bits;
}

uint head_bytes(uint size) {
    return element_bytes(size) + (cache_form() >= PLN_VK_INT8_CACHE ? 4 * PLN_VK_PAGE_TOKENS : 0);
}

// If keys and values have one size.
uint64_t cached_head(uint64_t page, uint which, uint head) {
    return at(page, (which - KEYS) * args.key_heads + head, head_bytes(head_size()));
}

uint table_positions() {
    return min(args.table_columns, 1u << 25) * PLN_VK_PAGE_TOKENS;
}

// False for padding, and after a fault.
bool find_place(uint row, out uint sequence, out uint position) {
    int given_sequence = load_integer(args.sequences, row);
    int given_position = load_integer(args.positions, row);
    sequence = given_sequence;
    position = given_position;
    return given_sequence >= 0 && given_position >= 0 &&
           check_index(PLN_VK_FAULT_SEQUENCE, given_sequence, args.table_rows) &&
           check_index(PLN_VK_FAULT_POSITION, given_position, table_positions());
}

uint64_t page_of(uint sequence, uint position) {
    uint entry = sequence * args.table_columns + position / PLN_VK_PAGE_TOKENS;
    return find_page(args.layer, load_integer(args.page_tables, entry), PLN_VK_FAULT_PAGE);
}

uint first_in_window(uint position) {
    return args.window != 0 && position >= args.window ? position - args.window + 1 : 0;
}

// The keys that a row sees, if it is not padding.
struct Sight {
    bool exists;
    uint sequence, first, last;
};

Sight find_sight(uint row) {
    uint sequence = 0, position = args.keys - args.rows + row;
    if (cache_form() != 0 && !find_place(row, sequence, position))
        return Sight(false, 0, 0, 0);
    uint last = position;
    if (args.is_full != 0)
        last = args.window != 0 ? position + min(args.window, args.keys - position) - 1
                                : args.keys - 1;
    int horizon = int(load_word_or(0, args.horizons, row, args.result.address));
    if (horizon > 0 && horizon > last &&
        check_index(PLN_VK_FAULT_POSITION, horizon, table_positions()))
        last = horizon;
    return Sight(true, sequence, first_in_window(position), last);
}

// A quad as it was loaded. Nothing looks at it until it is unpacked, so a shader can do other work
// while it arrives.
uvec4 fetch_cached(uint64_t head, uint position, uint column, uint size) {
    uint index = position % PLN_VK_PAGE_TOKENS * size + column;
    int form = cache_form();
    if (form == PLN_VK_INT4_CACHE)
        return uvec4(HalfSource(at(head, index / 4, 2)).value);
    if (form == PLN_VK_INT8_CACHE)
        return uvec4(load_word(head, index / 4));
    if (form > PLN_VK_WIDE + PLN_VK_F32)
        return PairSource(at(head, index, 2)).value.xyxy;
    return floatBitsToUint(load_quad(pln_vk_array(head, form, 0), index, size - column));
}

// The elements, or a quantised head's codes. Those become floats as in decode_quad, but with their
// sign bits flipped, which makes them unsigned.
vec4 unpack_cached(uvec4 words) {
    int form = cache_form();
    if (form < PLN_VK_INT8_CACHE)
        return form > PLN_VK_WIDE + PLN_VK_F32 ? unpack_quad(dtype_of(form), words.xy)
                                               : uintBitsToFloat(words);
    uint bits = form == PLN_VK_INT8_CACHE ? 8 : 4, sign = 1 << bits - 1;
    uvec4 places = bits == 8 ? uvec4(0, 8, 0, 8) : uvec4(0, 4, 8, 12);
    uvec4 windows = words.xxxx >> (bits == 8 ? uvec4(0, 0, 16, 16) : uvec4(0));
    uvec4 zeros = (150 - places << 23 | uvec4(sign) << places) + push.zero;
    return uintBitsToFloat(windows & uvec4(2 * sign - 1) << places ^ zeros) -
           uintBitsToFloat(zeros);
}

float cached_scale(uint64_t head, uint position, uint size) {
    if (cache_form() < PLN_VK_INT8_CACHE)
        return 1;
    return load_float(head + element_bytes(size), position % PLN_VK_PAGE_TOKENS);
}

vec4 load_cached(uint64_t head, uint position, uint column, uint size) {
    precise vec4 elements = unpack_cached(fetch_cached(head, position, column, size));
    if (cache_form() >= PLN_VK_INT8_CACHE)
        elements *= cached_scale(head, position, size);
    return elements;
}

void store_cached(uint64_t head, uint position, uint column, float value) {
    store_rounded(pln_vk_array(head, cache_form(), 0),
                  position % PLN_VK_PAGE_TOKENS * head_size() + column, value);
}

// X is the form of every source, if they agree.
pln_vk_array source_of(uint which) {
    return trait(X_TRAIT, args.sources[which].source);
}

void store_attention(uint row, uint head, uint column, vec4 quad, uint size) {
    pln_vk_array result = trait(OUTPUT_TRAIT, args.result);
    quad =
        round_to(dtype_of(result.form), round_to(trait(DTYPE_TRAIT, args.attention_dtype), quad));
    store_quad(result, (row * args.sources[Q].count + head) * size + column, size - column, quad);
}
