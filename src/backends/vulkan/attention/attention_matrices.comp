// Prefill attention on the matrix units, for heads padded to TILE. Each subgroup keeps M queries
// and their sums in matrices, and the next block of keys is fetched while one is multiplied.
//
// With fragments, the softmax stays in registers. Otherwise only the device knows which thread has
// which element, and it goes through a line of shared memory for each query: first its 32 scores,
// and then its probabilities in f16, followed by N copies of the factor on its sums.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/matrices.glsl"
#include "backends/vulkan/attention/attention_tile.glsl"

const uint BLOCK = 32, OCTETS = TILE / 8, PITCH = OCTETS + 1, LINE = 9;
const uint LANES = WIDTH / M; // threads a query
const uint KEY_LANES = 2 * LANES, FETCHES = (OCTETS + KEY_LANES - 1) / KEY_LANES;

shared uvec4 staged[2 * BLOCK * PITCH]; // the queries at first, then keys and values
shared uvec4 lines[QUERIES * LINE];

LeftMatrix q[TILE / K];
SumMatrix sums[TILE / N], shrink;
LeftMatrix weights[BLOCK / K];
uvec4 fetched[2 * FETCHES];
vec2 largest, total; // with fragments, of the upper and the lower row; otherwise of one

void sync_subgroup() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

uvec4 load_octet(uint64_t page, uint which, uint key, uint octet) {
    if (cache_form() == PLN_VK_WIDE + PLN_VK_F16 && head_size() == TILE) {
        uint index = key % PLN_VK_PAGE_TOKENS * OCTETS + octet;
        return QuadSource(at(cached_head(page, which, key_head), index, 16)).value;
    }
    mat2x4 elements = mat2x4(0);
    [[unroll]] for (uint i = 0; i < unrolled(2); i++) elements =
        mat2x4(elements[1], load_key(page, which, key, 8 * octet + 4 * i));
    return to_halves(elements);
}

void fetch_block(Span span, uint base) {
    uint key = base + thread_index() / KEY_LANES, lane = thread_index() % KEY_LANES;
    uint64_t page = locate_key(span, key);
    [[unroll]] for (uint i = 0; i < 2 * FETCHES; i++) fetched[i] = uvec4(0);
    if (page != 0) {
        [[unroll]] for (uint i = 0; i < unrolled(2 * FETCHES); i++) {
            uint octet = i % FETCHES * KEY_LANES + lane;
            fetched[i] = load_octet(page, KEYS + i / FETCHES, key, min(octet, OCTETS - 1));
        }
    }
}

// With fragments the keys are reordered, so that a thread's two pairs of scores are of neighbours.
void stage_block() {
    uint line = thread_index() / KEY_LANES, lane = thread_index() % KEY_LANES;
    if (HAS_FRAGMENTS)
        line = line / 16 * 16 + line / 2 % 2 * 8 + line / 4 % 4 * 2 + line % 2;
    barrier();
    [[unroll]] for (uint i = 0; i < unrolled(2 * FETCHES); i++) {
        uint octet = i % FETCHES * KEY_LANES + lane;
        if (octet < OCTETS)
            staged[(i / FETCHES * BLOCK + line) * PITCH + octet] = fetched[i];
    }
    barrier();
}

// Of N keys from `key` on.
SumMatrix find_products(uint key) {
    SumMatrix products = SumMatrix(0);
    [[unroll]] for (uint i = 0; i < unrolled(TILE / K); i++) {
        RightMatrix keys;
        coopMatLoad(keys, staged, key * PITCH + i * K / 8, PITCH, BY_COLUMNS);
        products = coopMatMulAdd(q[i], keys, products);
    }
    return products;
}

void weigh_fragments(Span span, uint base) {
    uint row = gl_SubgroupID * M + gl_SubgroupInvocationID / 4;
    vec4 scores[2][2]; // by row, and then by matrix
    [[unroll]] for (uint j = 0; j < 2; j++) {
        SumMatrix p = find_products(16 * j);
        uint key = base + 16 * j + gl_SubgroupInvocationID % 4 * 4;
        scores[0][j] =
            finish_scores(vec4(p[0], p[1], p[2], p[3]), sees(listed_query(row), span, key));
        scores[1][j] =
            finish_scores(vec4(p[4], p[5], p[6], p[7]), sees(listed_query(row + 8), span, key));
    }
    uvec4 halves[2];
    vec2 factors;
    [[unroll]] for (uint r = 0; r < 2; r++) {
        float new_largest = max(largest[r], largest_of(max(scores[r][0], scores[r][1])));
        new_largest = max(new_largest, subgroupShuffleXor(new_largest, 1));
        new_largest = max(new_largest, subgroupShuffleXor(new_largest, 2));
        mat2x4 own = mat2x4(weight_beside(scores[r][0], vec4(new_largest)),
                            weight_beside(scores[r][1], vec4(new_largest)));
        float factor = shrinkage(largest[r], new_largest);
        precise float new_total = total[r] * factor + sum_of(own[0] + own[1]);
        total[r] = new_total;
        largest[r] = new_largest;
        halves[r] = to_halves(own);
        factors[r] = factor;
    }
    shrink[0] = shrink[1] = shrink[2] = shrink[3] = factors[0];
    shrink[4] = shrink[5] = shrink[6] = shrink[7] = factors[1];
    SET_FRAGMENT(weights[0], halves[0].xy, halves[1].xy);
    SET_FRAGMENT(weights[1], halves[0].zw, halves[1].zw);
}

// Each of a query's threads keeps the total of its own keys.
void weigh_lines(Query query, Span span, uint base) {
    uint first_line = gl_SubgroupID * M * LINE;
    [[unroll]] for (uint key = 0; key < unrolled(BLOCK); key += N)
        coopMatStore(find_products(key), lines, first_line + key / 4, LINE, BY_ROWS);
    sync_subgroup();

    const uint PER_LANE = BLOCK / 4 / LANES;
    uint line = thread_index() / LANES * LINE, lane = thread_index() % LANES;
    vec4 scores[PER_LANE];
    float new_largest = largest.x;
    [[unroll]] for (uint i = 0; i < unrolled(PER_LANE); i++) {
        uint quad = lane * PER_LANE + i;
        scores[i] =
            finish_scores(uintBitsToFloat(lines[line + quad]), sees(query, span, base + 4 * quad));
        new_largest = max(new_largest, largest_of(scores[i]));
    }
    [[unroll]] for (uint distance = 1; distance <= LANES / 2; distance++) new_largest =
        max(new_largest, subgroupShuffleXor(new_largest, distance));
    sync_subgroup();

    float factor = shrinkage(largest.x, new_largest);
    precise float new_total = total.x * factor;
    [[unroll]] for (uint i = 0; i < unrolled(PER_LANE); i += 2) {
        mat2x4 own = mat2x4(weight_beside(scores[i], vec4(new_largest)),
                            weight_beside(scores[i + 1], vec4(new_largest)));
        new_total += sum_of(own[0] + own[1]);
        lines[line + (lane * PER_LANE + i) / 2] = to_halves(own);
    }
    for (uint i = lane; i < N / 4; i += LANES)
        lines[line + BLOCK / 8 + i] = uvec4(floatBitsToUint(factor));
    total.x = new_total;
    largest.x = new_largest;
    sync_subgroup();
    coopMatLoad(shrink, lines, first_line + BLOCK / 8, LINE, BY_ROWS);
    [[unroll]] for (uint i = 0; i < BLOCK / K; i++)
        coopMatLoad(weights[i], lines, first_line + i * K / 8, LINE, BY_ROWS);
}

void add_values() {
    [[unroll]] for (uint j = 0; j < unrolled(TILE / N); j++) {
        SumMatrix sum = multiply_elements(sums[j], shrink);
        [[unroll]] for (uint i = 0; i < BLOCK / K; i++) {
            RightMatrix values;
            coopMatLoad(values, staged, (BLOCK + i * K) * PITCH + j * N / 8, PITCH, BY_ROWS);
            sum = coopMatMulAdd(weights[i], values, sum);
        }
        sums[j] = sum;
    }
}

// Of the query that the thread stores. With fragments, other threads have its scores.
float whole_total(Query query) {
    precise vec2 whole = total;
    [[unroll]] for (uint distance = 1; distance <= (HAS_FRAGMENTS ? 2 : LANES / 2); distance++)
        whole += subgroupShuffleXor(whole, distance);
    vec4 found = vec4(whole.x, largest.x, whole.y, largest.y);
    if (HAS_FRAGMENTS) {
        uint row = gl_SubgroupInvocationID / LANES;
        found = subgroupShuffle(found, row % 8 * 4);
        found.xy = row < 8 ? found.xy : found.zw;
    }
    return with_sink(found.x, found.y, query.head);
}

void store_results(Query query) {
    float whole = whole_total(query);
    // The sums move down a place each time, since an index would take them out of registers.
    [[dont_unroll]] for (uint j = 0; j < unrolled(TILE / N); j++) {
        sync_subgroup();
        coopMatStore(sums[IS_SPECIALIZED ? 0 : j], lines, gl_SubgroupID * M * LINE, LINE, BY_ROWS);
        [[unroll]] for (uint i = 1; i < (IS_SPECIALIZED ? TILE / N : 0); i++) sums[i - 1] = sums[i];
        sync_subgroup();
        [[unroll]] for (uint i = 0; i < unrolled((N / 4 + LANES - 1) / LANES); i++) {
            uint quad = min(i * LANES + thread_index() % LANES, N / 4 - 1);
            vec4 sum = uintBitsToFloat(lines[thread_index() / LANES * LINE + quad]);
            if (query.exists && j * N + 4 * quad < head_size())
                store_attention(query.row, query.head, j * N + 4 * quad,
                                divide_by_total(sum, whole), head_size());
        }
    }
}

void main() {
    uint index = thread_index() / LANES;
    Query query = find_query(index);
    for (uint octet = thread_index() % LANES; octet < OCTETS; octet += LANES)
        staged[index * PITCH + octet] =
            to_halves(mat2x4(load_query(query, 8 * octet), load_query(query, 8 * octet + 4)));
    barrier();
    [[unroll]] for (uint i = 0; i < unrolled(TILE / K); i++)
        coopMatLoad(q[i], staged, gl_SubgroupID * M * PITCH + i * K / 8, PITCH, BY_ROWS);
    [[unroll]] for (uint j = 0; j < unrolled(TILE / N); j++) sums[j] = SumMatrix(0);
    largest = vec2(-INFINITY);
    total = vec2(0);

    for (Span span = find_span(0); span.sequence != NO_SEQUENCE;
         span = find_span(span.sequence + 1)) {
        // Each round multiplies the block that the one before fetched.
        uint first = span.first / BLOCK, blocks = span.last / BLOCK - first + 1;
        [[dont_unroll]] for (uint round = 0; round <= blocks; round++) {
            uint next = (first + round) * BLOCK;
            if (round > 0)
                stage_block();
            fetch_block(span, next);
            if (round == 0)
                continue;
            if (HAS_FRAGMENTS)
                weigh_fragments(span, next - BLOCK);
            else
                weigh_lines(query, span, next - BLOCK);
            add_values();
        }
    }
    store_results(query);
}
