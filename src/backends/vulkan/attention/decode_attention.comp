// Attention for a few rows. Pages are dealt round to a fixed number of splits, and a workgroup
// takes one split for up to four query heads of one key head; merge_attention joins the splits.
// Four threads score a key, and then each takes a quad of some of the values.
//
// The workgroup prepares its queries. For a single row it also prepares the new key and value (the
// mode says so), which it uses from shared memory as it stores them.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/attention/heads.glsl"
#include "backends/vulkan/attention/scores.glsl"

const uint QUERIES = PLN_VK_DECODE_QUERIES, MAX_SIZE = 256;

shared float prepared[(QUERIES + 2) * MAX_SIZE];
shared vec4 probabilities[PLN_VK_PAGE_TOKENS];
shared vec4 partial_sums[QUERIES * THREADS];
shared vec4 partial_totals[THREADS / 4];

uint key_head, first_query, last_query, position;
vec4 largest, total;
mat4 sums;

bool has_new_key() {
    return trait(MODE_TRAIT, args.sources[KEYS].count > 0 ? 1 : 0) != 0;
}

uvec2 listed_head(uint slot) {
    return slot < QUERIES ? uvec2(Q, min(first_query + slot, last_query))
                          : uvec2(KEYS + slot - QUERIES, key_head);
}

// Threads abreast over the values, a quad each.
uint value_lanes() {
    return max(power_of_two(divide_up(head_size(), 4)), 4);
}

void prepare(uint row, uint64_t own_page) {
    uint slots = has_new_key() ? QUERIES + 2 : QUERIES, padded = 4 * value_lanes();
    uint column = thread_index() % padded;
    Turn turn = turn_of(row, min(column, head_size() - 1));
    find_statistics(row, slots);
    [[unroll]] for (uint first = 0; first < unrolled(slots * padded); first += THREADS) {
        uint slot = (first + thread_index()) / padded;
        float x = prepared_element(row, min(slot, slots - 1), turn);
        if (slot >= QUERIES)
            x = round_to(dtype_of(cache_form()), x);
        if (slot < slots)
            prepared[slot * MAX_SIZE + column] = column < head_size() ? x : 0;
    }
    barrier();
    for (uint i = 0; i < 2 && own_page != 0 && thread_index() < head_size(); i++)
        store_cached(cached_head(own_page, KEYS + i, key_head), position, thread_index(),
                     prepared[(QUERIES + i) * MAX_SIZE + thread_index()]);
}

vec4 prepared_quad(uint slot, uint column) {
    uint i = slot * MAX_SIZE + column;
    return vec4(prepared[i], prepared[i + 1], prepared[i + 2], prepared[i + 3]);
}

vec4 load_key(uint64_t page, uint which, uint key, uint column) {
    vec4 quad = load_cached(cached_head(page, which, key_head), key, column);
    if (!has_new_key())
        return quad;
    return mix(quad, prepared_quad(QUERIES + which - KEYS, column), bvec4(key == position));
}

vec4 score(uint64_t page, uint key) {
    precise vec4 products = vec4(0);
    [[unroll]] for (uint first = 0; first < unrolled(head_size()); first += 16) {
        uint column = first + thread_index() % 4 * 4;
        if (head_size() % 16 != 0 && column >= head_size())
            continue;
        vec4 k = load_key(page, KEYS, key, column);
        [[unroll]] for (uint i = 0; i < QUERIES; i++) {
            vec4 q = prepared_quad(i, column);
            products[i] = fma(q.w, k.w, fma(q.z, k.z, fma(q.y, k.y, fma(q.x, k.x, products[i]))));
        }
    }
    return cluster_sum(products, 4);
}

// A key outside the range is read as the nearest inside it, and given no weight.
void take_page(uint64_t page, uint base, uint first, uint last) {
    uint thread = thread_index(), lanes = value_lanes(), subsets = THREADS / lanes;
    uint column = min(thread % lanes * 4, head_size() - 1 & ~3u);
    vec4 values[16];
    [[unroll]] for (uint i = 0; i < unrolled(16); i++) {
        if (i * subsets < PLN_VK_PAGE_TOKENS)
            values[i] = load_key(page, VALUES,
                                 clamp(base + i * subsets + thread / lanes, first, last), column);
    }

    uint key = base + thread / 4;
    vec4 scores =
        finish_scores(score(page, clamp(key, first, last)), bvec4(key >= first && key <= last));
    vec4 new_largest = max(largest, cluster_max(scores, THREADS));
    if (thread % 4 == 0)
        probabilities[thread / 4] = weight_beside(scores, new_largest);
    barrier();

    vec4 shrink = weight_beside(largest, new_largest);
    largest = new_largest;
    precise vec4 new_total = total * shrink;
    precise mat4 new_sums =
        mat4(sums[0] * shrink.x, sums[1] * shrink.y, sums[2] * shrink.z, sums[3] * shrink.w);
    [[unroll]] for (uint i = 0; i < unrolled(16); i++) {
        if (i * subsets >= PLN_VK_PAGE_TOKENS)
            continue;
        vec4 weights = probabilities[i * subsets + thread / lanes];
        new_total += weights;
        [[unroll]] for (uint j = 0; j < QUERIES; j++)
            new_sums[j] = fma(vec4(weights[j]), values[i], new_sums[j]);
    }
    total = new_total;
    sums = new_sums;
}

// A head's partial result is its largest score and its total, in a quad, and then its sums.
void store_partials(uint row, uint split) {
    uint thread = thread_index(), lanes = value_lanes(), quads = divide_up(head_size(), 4);
    [[unroll]] for (uint j = 0; j < QUERIES; j++)
        partial_sums[j * THREADS + thread] = sums[j];
    if (thread % lanes == 0)
        partial_totals[thread / lanes] = total;
    barrier();
    uint query = thread / lanes, quad = thread % lanes;
    if (query > last_query - first_query || quad >= quads)
        return;
    precise vec4 sum = vec4(0), totals = vec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(THREADS / lanes); i++) {
        sum += partial_sums[query * THREADS + i * lanes + quad];
        totals += partial_totals[i];
    }
    uint head = row * args.sources[Q].count + first_query + query;
    uint start = (head * args.splits + split) * (quads + 1);
    store_words(args.partials, start + 1 + quad, floatBitsToUint(sum));
    if (quad == 0)
        store_words(args.partials, start,
                    floatBitsToUint(vec4(largest[query], totals[query], 0, 0)));
}

void main() {
    uint group = args.sources[Q].count / args.key_heads, split = workgroup_index(), sequence;
    uint batch = split_off(split, divide_up(group, QUERIES));
    key_head = split_off(split, args.key_heads);
    uint row = split_off(split, args.rows);
    first_query = key_head * group + batch * QUERIES;
    last_query = min(first_query + QUERIES, (key_head + 1) * group) - 1;
    if (!find_place(row, sequence, position))
        return;
    uint first = first_in_window(position), first_page = first / PLN_VK_PAGE_TOKENS;
    uint last_page = position / PLN_VK_PAGE_TOKENS;
    uint number = first_page + (split + args.splits - first_page % args.splits) % args.splits;
    if (number > last_page)
        return;

    uint64_t page = page_of(sequence, number * PLN_VK_PAGE_TOKENS), own_page = 0;
    if (has_new_key() && batch == 0 && last_page % args.splits == split)
        own_page = number == last_page ? page : page_of(sequence, position);
    prepare(row, own_page);
    largest = vec4(-INFINITY);
    total = vec4(0);
    sums = mat4(0);
    [[dont_unroll]] for (; number <= last_page; number += args.splits) {
        uint base = number * PLN_VK_PAGE_TOKENS, next = number + args.splits;
        uint64_t next_page = next <= last_page ? page_of(sequence, next * PLN_VK_PAGE_TOKENS) : 0;
        if (page != 0)
            take_page(page, base, max(first, base), min(position, base + PLN_VK_PAGE_TOKENS - 1));
        page = next_page;
    }
    store_partials(row, split);
}
