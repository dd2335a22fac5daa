// Prefill attention in f32, for any device. Four threads hold a query and its sums in
// registers, TILE quads each. The keys and values pass through shared memory, and the next block
// of them is fetched while one is used.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/attention_tile.glsl"
#include "backends/vulkan/device/cluster.glsl"

const uint QUADS = 4 * TILE, BLOCK = TILE > 8 ? 8 : 16;
const uint LANES = THREADS / (2 * BLOCK), FETCHES = (QUADS + LANES - 1) / LANES;

shared vec4 staged[2 * BLOCK * QUADS];

vec4 q[TILE], sums[TILE];
float largest, total;
uvec4 fetched[FETCHES];
float fetched_scale;

void fetch_block(Span span, uint base) {
    uint line = thread_index() / LANES, key = base + line % BLOCK, which = KEYS + line / BLOCK;
    uint64_t page = locate_key(span, key), head = cached_head(page, which, key_head);
    fetched_scale = has_cache() && page != 0 ? cached_scale(head, key, head_size()) : 1;
    [[unroll]] for (uint i = 0; i < unrolled(FETCHES); i++) {
        uint column = 4 * (i * LANES + thread_index() % LANES);
        fetched[i] = uvec4(0);
        if (!has_cache())
            fetched[i] = floatBitsToUint(load_key(page, which, key, column));
        else if (page != 0 && column < head_size())
            fetched[i] = fetch_cached(head, key, column, head_size());
    }
}

void stage_block() {
    barrier();
    [[unroll]] for (uint i = 0; i < unrolled(FETCHES); i++) {
        uint quad = i * LANES + thread_index() % LANES;
        precise vec4 elements =
            has_cache() ? unpack_cached(fetched[i]) * fetched_scale : uintBitsToFloat(fetched[i]);
        if (quad < QUADS)
            staged[thread_index() / LANES * QUADS + quad] = elements;
    }
    barrier();
}

vec4 staged_quad(uint line, uint i) {
    return staged[line * QUADS + 4 * i + thread_index() % 4];
}

void take_four_keys(uint line, bvec4 is_seen) {
    precise vec4 products = vec4(0);
    [[unroll]] for (uint i = 0; i < TILE; i++) {
        [[unroll]] for (uint j = 0; j < unrolled(4); j++) {
            vec4 k = staged_quad(line + j, i), x = q[i];
            products[j] = fma(x.w, k.w, fma(x.z, k.z, fma(x.y, k.y, fma(x.x, k.x, products[j]))));
        }
    }
    vec4 scores = finish_scores(cluster_sum(products, 4), is_seen);
    if (!any(is_seen))
        return;

    float new_largest = max(largest, largest_of(scores)), shrink = shrinkage(largest, new_largest);
    vec4 weights = weight_beside(scores, vec4(new_largest));
    precise float new_total = total * shrink + sum_of(weights);
    total = new_total;
    largest = new_largest;
    if (shrink != 1) {
        [[unroll]] for (uint i = 0; i < TILE; i++) {
            precise vec4 shrunk = sums[i] * shrink;
            sums[i] = shrunk;
        }
    }
    [[unroll]] for (uint j = 0; j < unrolled(4); j++) {
        [[unroll]] for (uint i = 0; i < TILE; i++) {
            precise vec4 sum = fma(weights.xxxx, staged_quad(BLOCK + line + j, i), sums[i]);
            sums[i] = sum;
        }
        weights = weights.yzwx;
    }
}

// Each round uses the block that the one before fetched.
void take_span(Query query, Span span) {
    uint first = span.first / BLOCK, blocks = span.last / BLOCK - first + 1;
    [[dont_unroll]] for (uint round = 0; round <= blocks; round++) {
        uint next = (first + round) * BLOCK;
        if (round > 0)
            stage_block();
        fetch_block(span, next);
        [[dont_unroll]] for (uint line = 0; line < BLOCK && round > 0; line += 4)
            take_four_keys(line, sees(query, span, next - BLOCK + line));
    }
}

void main() {
    uint lane = thread_index() % 4;
    Query query = find_query(thread_index() / 4);
    [[unroll]] for (uint i = 0; i < unrolled(TILE); i++) {
        q[i] = load_query(query, 16 * i + 4 * lane);
        sums[i] = vec4(0);
    }
    largest = -INFINITY;
    total = 0;
    for (Span span = find_span(0); span.sequence != NO_SEQUENCE;
         span = find_span(span.sequence + 1))
        take_span(query, span);
    total = with_sink(total, largest, query.head);
    [[unroll]] for (uint i = 0; i < unrolled(TILE); i++) {
        uint column = 16 * i + 4 * lane;
        if (query.exists && column < head_size())
            store_attention(query.row, query.head, column, divide_by_total(sums[i], total),
                            head_size());
    }
}
