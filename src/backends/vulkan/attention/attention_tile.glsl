// What both prefill attentions share. A workgroup takes 64 queries of one key head: consecutive
// rows, with every query head of each. It goes through their sequences in turn, and through each
// one's keys in blocks at fixed positions, so a row's bits do not depend on its neighbours.
//
// Y and Z are the forms of the keys and values when there is no cache.

#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/attention/scores.glsl"

const uint QUERIES = PLN_VK_QUERY_TILE, NO_SEQUENCE = 0xffffffffu;

struct Query {
    uint row, head;
    bool exists;
    uint sequence, first, last; // the keys that it sees
    int segment;
};

// The keys that the tile needs of one sequence.
struct Span {
    uint sequence, first, last;
    bool has_gaps;
};

shared uvec4 query_ranges[QUERIES];

uint key_head;

bool has_cache() {
    return cache_form() != 0;
}

// The row and head of one of the tile's queries. The last tiles have the most keys, so they go
// first.
Query name_query(uint index) {
    uint group = args.sources[Q].count / args.key_heads, tile = workgroup_index();
    key_head = split_off(tile, args.key_heads);
    uint number = (divide_up(args.rows * group, QUERIES) - 1 - tile) * QUERIES + index;
    return Query(number / group, key_head * group + number % group, number < args.rows * group,
                 NO_SEQUENCE, 0, 0, 0);
}

// With the keys that it sees. The whole workgroup calls this together.
Query find_query(uint index) {
    Query query = name_query(index);
    Sight sight = find_sight(min(query.row, args.rows - 1));
    if (query.exists && sight.exists) {
        query.sequence = sight.sequence;
        query.first = sight.first;
        query.last = sight.last;
        if (args.segments != 0)
            query.segment = load_integer(args.segments, args.keys - args.rows + query.row);
    }
    query_ranges[index] = uvec4(query.sequence, query.first, query.last, query.segment);
    barrier();
    return query;
}

vec4 load_query(Query query, uint column) {
    if (!query.exists || column >= head_size())
        return vec4(0);
    uint start = (query.row * args.sources[Q].count + query.head) * head_size();
    return round_to(args.q_dtype, load_quad(source_of(Q), start + column, head_size() - column));
}

// Of the lowest sequence from `least` on.
Span find_span(uint least) {
    Span span = Span(NO_SEQUENCE, 0, 0, false);
    uint latest_first = 0, earliest_last = 0;
    for (uint i = 0; i < QUERIES + push.zero; i++) { // the zero keeps it a loop
        uvec4 range = query_ranges[i];
        if (range.x < least || range.x > span.sequence)
            continue;
        bool is_new = range.x < span.sequence;
        span = Span(range.x, is_new ? range.y : min(span.first, range.y),
                    is_new ? range.z : max(span.last, range.z), false);
        latest_first = is_new ? range.y : max(latest_first, range.y);
        earliest_last = is_new ? range.z : min(earliest_last, range.z);
    }
    span.has_gaps = has_cache() && latest_first > earliest_last + 1;
    return span;
}

// The key's page, or without a cache anything but 0. A key that no query needs gives 0: it may not
// be in the cache, and what stands in its place may be NaN.
uint64_t locate_key(Span span, uint key) {
    bool is_needed = key >= span.first && key <= span.last && !span.has_gaps;
    for (uint i = 0; span.has_gaps && !is_needed && i < QUERIES; i++) {
        uvec4 range = query_ranges[i];
        is_needed = range.x == span.sequence && key >= range.y && key <= range.z;
    }
    return !is_needed ? 0 : has_cache() ? page_of(span.sequence, key) : 1;
}

vec4 load_key(uint64_t page, uint which, uint key, uint column) {
    if (page == 0 || column >= head_size())
        return vec4(0);
    if (has_cache())
        return load_cached(cached_head(page, which, key_head), key, column, head_size());
    return load_quad(trait(which == KEYS ? Y_TRAIT : Z_TRAIT, args.sources[which].source),
                     (key * args.key_heads + key_head) * head_size() + column,
                     head_size() - column);
}

// Of another thread's query, as much as `sees` needs.
Query listed_query(uint index) {
    uvec4 range = query_ranges[index];
    return Query(0, 0, true, range.x, range.y, range.z, int(range.w));
}

// Four keys from `key` on.
bvec4 sees(Query query, Span span, uint key) {
    uvec4 keys = key + uvec4(0, 1, 2, 3);
    uint count = query.sequence == span.sequence ? query.last - query.first + 1 : 0;
    bvec4 is_seen = lessThan(keys - query.first, uvec4(count));
    if (!has_cache() && args.segments != 0) {
        [[unroll]] for (uint i = 0; i < 4; i++) is_seen[i] =
            is_seen[i] && load_integer(args.segments, keys[i]) == query.segment;
    }
    return is_seen;
}

// What a query's sums shrink by when its largest score grows.
float shrinkage(float largest, float new_largest) {
    return weight_beside(vec4(largest), vec4(new_largest)).x;
}
