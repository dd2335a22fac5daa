// Prefill attention in f32, for any device. A team of 16 threads holds four queries in
// registers, with their sums, TILE quads of each a thread. The keys and values pass through shared
// memory, and the next block of them is fetched while one is used.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/attention_tile.glsl"
#include "backends/vulkan/attention/teams.glsl"

const uint QUADS = LANES * TILE, BLOCK = TILE > 2 ? 8 : 16;
const uint FETCHERS = THREADS / (2 * BLOCK), FETCHES = QUADS / FETCHERS;
const float UNSEEN = -1; // in place of a weight

shared vec4 staged[2 * BLOCK * QUADS];
// For each team, and by query: each key's weight, the sums' shrinkage, and whether any is unseen.
shared vec4 weights[QUERIES / 4 * (BLOCK + 2)];

Query own_query; // as teams.glsl deals them out
mat4 q[TILE], sums[TILE];
float largest, total; // of all keys, and of the thread's own
uvec4 fetched[FETCHES];
float fetched_scale;

uint own_lane() {
    return thread_index() % LANES;
}

uint own_team() {
    return thread_index() / LANES;
}

void fetch_block(Span span, uint base) {
    uint line = thread_index() / FETCHERS, key = base + line % BLOCK, which = KEYS + line / BLOCK;
    uint64_t page = locate_key(span, key), head = cached_head(page, which, key_head);
    fetched_scale = has_cache() && page != 0 ? cached_scale(head, key, head_size()) : 1;
    [[unroll]] for (uint i = 0; i < unrolled(FETCHES); i++) fetched[i] = uvec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(FETCHES); i++) {
        uint column = 4 * (i * FETCHERS + thread_index() % FETCHERS);
        if (!has_cache())
            fetched[i] = floatBitsToUint(load_key(page, which, key, column));
        else if (page != 0 && column < head_size())
            fetched[i] = fetch_cached(head, key, column, head_size());
    }
}

void stage_block() {
    uint first = thread_index() / FETCHERS * QUADS + thread_index() % FETCHERS;
    barrier();
    [[unroll]] for (uint i = 0; i < unrolled(FETCHES); i++) {
        precise vec4 elements =
            has_cache() ? unpack_cached(fetched[i]) : uintBitsToFloat(fetched[i]);
        if (cache_form() >= PLN_VK_INT8_CACHE)
            elements *= fetched_scale;
        staged[first + i * FETCHERS] = elements;
    }
    barrier();
}

// Of the four keys from `line`: the thread's own product.
float multiply_keys(uint line) {
    [[unroll]] for (uint key = 0; key < 4; key++) products[key] = vec4(0);
    [[unroll]] for (uint i = 0; i < 4 * TILE; i++) {
        uint key = i % 4, c = i / 4;
        vec4 k = staged[line * QUADS + (own_lane() / 4 ^ key) * QUADS + own_lane() + c * LANES];
        products[key] = add_dots(q[c], k, products[key]);
    }
    return add_products();
}

// A thread has every fourth key of the block, at the end of its quad.
void find_weights(Span span, uint base, vec4 own_products) {
    uint lane = own_lane(), first = own_team() * (BLOCK + 2), spare = 4 - BLOCK / 4;
    bvec4 is_seen = bvec4(false);
    [[unroll]] for (uint i = spare; i < 4; i++) is_seen[i] =
        sees(own_query, span, base + 4 * (i - spare) + lane / 4).x;
    vec4 scores = finish_scores(own_products, is_seen);
    float new_largest = max(largest, team_max(largest_of(scores)));
    float shrink = shrinkage(largest, new_largest);
    vec4 own = weight_beside(scores, vec4(new_largest));
    precise float new_total = fma(total, shrink, sum_of(own));
    total = new_total;
    largest = new_largest;
    [[unroll]] for (uint i = spare; i < 4; i++)
        weights[first + 4 * (i - spare) + lane / 4][lane % 4] = is_seen[i] ? own[i] : UNSEEN;
    float misses = team_max(all(bvec4(is_seen.zw, spare > 0 ? bvec2(true) : is_seen.xy)) ? 0 : 1);
    if (lane < 8)
        weights[first + BLOCK + lane / 4][lane % 4] = lane < 4 ? shrink : misses;
}

// The value of a key that a query does not see may be NaN, which no weight would take away.
mat4 add_value(mat4 before, vec4 value, vec4 own, bool sees_all) {
    precise mat4 after = before;
    [[unroll]] for (uint j = 0; j < 4; j++) {
        if (sees_all || own[j] != UNSEEN)
            after[j] = fma(vec4(own[j]), value, before[j]);
    }
    return after;
}

void add_values(uint line, bool sees_all) {
    [[unroll]] for (uint c = 0; c < TILE; c++) {
        vec4 value = staged[(BLOCK + line) * QUADS + c * LANES + own_lane()];
        sums[c] = add_value(sums[c], value, weights[own_team() * (BLOCK + 2) + line], sees_all);
    }
}

void take_block(Span span, uint base) {
    vec4 own_products = vec4(0);
    [[dont_unroll]] for (uint line = 0; line < BLOCK; line += 4) own_products =
        vec4(own_products.yzw, multiply_keys(line));
    find_weights(span, base, own_products);
    meet_team();
    uint first = own_team() * (BLOCK + 2) + BLOCK;
    vec4 shrinks = weights[first];
    [[unroll]] for (uint i = 0; i < 4 * TILE; i++) {
        precise vec4 shrunk = sums[i / 4][i % 4] * shrinks[i % 4];
        sums[i / 4][i % 4] = shrunk;
    }
    if (IS_SPECIALIZED && weights[first + 1] == vec4(0)) {
        [[dont_unroll]] for (uint line = 0; line < BLOCK; line += 8) {
#define ADD_VALUES(i) add_values(line + 2 * i, true), add_values(line + 2 * i + 1, true)
            FOUR_TIMES(ADD_VALUES);
        }
    } else {
        [[dont_unroll]] for (uint line = 0; line < BLOCK; line++) add_values(line, false);
    }
}

// Each round uses the block that the one before fetched.
void take_span(Span span) {
    uint first = span.first / BLOCK, blocks = span.last / BLOCK - first + 1;
    [[dont_unroll]] for (uint round = 0; round <= blocks; round++) {
        uint next = (first + round) * BLOCK;
        if (round > 0)
            stage_block();
        fetch_block(span, next);
        if (round > 0)
            take_block(span, next - BLOCK);
    }
}

void start_queries() {
    own_query = find_query(4 * own_team() + own_lane() % 4);
    largest = -INFINITY;
    total = 0;
    [[unroll]] for (uint c = 0; c < TILE; c++) q[c] = sums[c] = mat4(0);
    // The queries move down a place each time, since an index would take them out of registers.
    [[dont_unroll]] for (uint j = 0; j < 4; j++) {
        Query query = name_query(4 * own_team() + (j ^ own_lane() % 4));
        [[unroll]] for (uint c = 0; c < TILE; c++) q[c] =
            mat4(q[c][1], q[c][2], q[c][3], load_query(query, 4 * (c * LANES + own_lane())));
    }
}

void finish_queries() {
    precise float whole = total + from_partner(vec4(total), 4).x;
    whole += from_partner(vec4(whole), 8).x;
    meet_team();
    if (own_lane() < 4)
        weights[own_team()][own_lane()] = with_sink(whole, largest, own_query.head);
    meet_team();
    [[dont_unroll]] for (uint j = 0; j < 4; j++) {
        Query query = name_query(4 * own_team() + j);
        [[unroll]] for (uint c = 0; c < TILE; c++) {
            uint column = 4 * (c * LANES + own_lane());
            vec4 result = divide_by_total(sums[c][0], weights[own_team()][j]);
            if (query.exists && column < head_size())
                store_attention(query.row, query.head, column, result, head_size());
            sums[c] = mat4(sums[c][1], sums[c][2], sums[c][3], vec4(0));
        }
    }
}

void main() {
    start_queries();
    for (Span span = find_span(0); span.sequence != NO_SEQUENCE;
         span = find_span(span.sequence + 1))
        take_span(span);
    barrier();
    finish_queries();
}
