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
uint element_bytes() {
    int form = cache_form();
    uint bits = form == PLN_VK_INT4_CACHE      ? 4
                : form == PLN_VK_INT8_CACHE    ? 8
                : dtype_of(form) == PLN_VK_F32 ? 32
                                               : 16;
    return PLN_VK_PAGE_TOKENS / 8 * head_size() * bits;
}

uint64_t cached_head(uint64_t page, uint which, uint head) {
    uint scale_bytes = cache_form() >= PLN_VK_INT8_CACHE ? 4 * PLN_VK_PAGE_TOKENS : 0;
    return at(page, (which - KEYS) * args.key_heads + head, element_bytes() + scale_bytes);
}

// False for padding, and after a fault.
bool find_place(uint row, out uint sequence, out uint position) {
    int given_sequence = load_integer(args.sequences, row);
    int given_position = load_integer(args.positions, row);
    sequence = given_sequence;
    position = given_position;
    uint positions = min(args.table_columns, 1u << 25) * PLN_VK_PAGE_TOKENS;
    return given_sequence >= 0 && given_position >= 0 &&
           check_index(PLN_VK_FAULT_SEQUENCE, given_sequence, args.table_rows) &&
           check_index(PLN_VK_FAULT_POSITION, given_position, positions);
}

uint64_t page_of(uint sequence, uint position) {
    uint entry = sequence * args.table_columns + position / PLN_VK_PAGE_TOKENS;
    return find_page(args.layer, load_integer(args.page_tables, entry), PLN_VK_FAULT_PAGE);
}

uint first_in_window(uint position) {
    return args.window != 0 && position >= args.window ? position - args.window + 1 : 0;
}

vec4 load_cached(uint64_t head, uint position, uint column) {
    uint slot = position % PLN_VK_PAGE_TOKENS, index = slot * head_size() + column;
    if (cache_form() < PLN_VK_INT8_CACHE)
        return load_quad(pln_vk_array(head, cache_form(), 0), index, head_size() - column);
    ivec4 codes;
    if (cache_form() == PLN_VK_INT8_CACHE)
        codes = ivec4(load_word(head, index / 4)) << ivec4(24, 16, 8, 0) >> 24;
    else
        codes = ivec4(load_word(head, index / 8) >> index % 8 * 4) << ivec4(28, 24, 20, 16) >> 28;
    precise vec4 elements = vec4(codes) * load_float(head + element_bytes(), slot);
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

void store_attention(uint row, uint head, uint column, vec4 quad) {
    pln_vk_array result = trait(OUTPUT_TRAIT, args.result);
    quad =
        round_to(dtype_of(result.form), round_to(trait(DTYPE_TRAIT, args.attention_dtype), quad));
    store_quad(result, (row * args.sources[Q].count + head) * head_size() + column,
               head_size() - column, quad);
}
