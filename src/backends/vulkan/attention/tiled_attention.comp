// Prefill attention in f32, for any device. Four threads hold a query and its sums in registers,
// TILE quads each, and the keys and values pass through shared memory.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/attention_tile.glsl"
#include "backends/vulkan/device/cluster.glsl"

const uint QUADS = 4 * TILE, BLOCK = TILE > 8 ? 8 : 16;

shared vec4 staged[2 * BLOCK * QUADS];

vec4 q[TILE], sums[TILE];
float largest, total;

void stage_block(Span span, uint base) {
    const uint LANES = 256 / (2 * BLOCK);
    uint line = thread_index() / LANES, key = base + line % BLOCK;
    uint64_t page = locate_key(span, key);
    for (uint quad = thread_index() % LANES; quad < QUADS; quad += LANES)
        staged[line * QUADS + quad] = load_key(page, KEYS + line / BLOCK, key, 4 * quad);
}

void take_four_keys(uint line, bvec4 is_seen) {
    uint lane = thread_index() % 4;
    precise vec4 products = vec4(0);
    for (uint j = 0; j < unrolled(4) && any(is_seen); j++) {
        precise vec4 parts = vec4(0);
        [[unroll]] for (uint i = 0; i < TILE; i++)
            parts = fma(q[i], staged[(line + j) * QUADS + 4 * i + lane], parts);
        products = vec4(products.yzw, sum_of(parts));
    }
    vec4 scores = finish_scores(cluster_sum(products, 4), is_seen);
    if (!any(is_seen))
        return;

    float new_largest = max(largest, largest_of(scores)), shrink = shrinkage(largest, new_largest);
    vec4 weights = weight_beside(scores, vec4(new_largest));
    precise float new_total = total * shrink + sum_of(weights);
    total = new_total;
    largest = new_largest;
    [[unroll]] for (uint i = 0; i < TILE; i++) {
        precise vec4 shrunk = sums[i] * shrink;
        sums[i] = shrunk;
    }
    for (uint j = 0; j < unrolled(4); j++) {
        [[unroll]] for (uint i = 0; i < TILE; i++) {
            precise vec4 sum =
                fma(weights.xxxx, staged[(BLOCK + line + j) * QUADS + 4 * i + lane], sums[i]);
            sums[i] = sum;
        }
        weights = weights.yzwx;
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
         span = find_span(span.sequence + 1)) {
        for (uint base = span.first / BLOCK * BLOCK; base <= span.last; base += BLOCK) {
            stage_block(span, base);
            barrier();
            [[dont_unroll]] for (uint line = 0; line < BLOCK; line += 4)
                take_four_keys(line, sees(query, span, base + line));
            barrier();
        }
    }
    [[unroll]] for (uint i = 0; i < unrolled(TILE); i++) {
        uint column = 16 * i + 4 * lane;
        if (query.exists && column < head_size())
            store_attention(query.row, query.head, column, divide_by_total(sums[i], total));
    }
}
