// Prefill attention on the matrix units, for heads padded to TILE. Each subgroup keeps M queries
// and their sums in matrices. Only the device knows which thread has which element of those, so the
// softmax goes through a line of shared memory for each query: first its 32 scores, and then its
// probabilities in f16, followed by N copies of the factor on its sums.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/matrices.glsl"
#include "backends/vulkan/attention/attention_tile.glsl"

const uint BLOCK = 32, OCTETS = TILE / 8, PITCH = OCTETS + 1, LINE = 9;
const uint LANES = WIDTH / M; // threads a query
const uint KEY_LANES = 2 * LANES;

shared uvec4 staged[2 * BLOCK * PITCH]; // the queries at first, then keys and values
shared uvec4 lines[QUERIES * LINE];

LeftMatrix q[TILE / K];
SumMatrix sums[TILE / N];
float largest, total;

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
    [[unroll]] for (uint i = 0; i < unrolled(2); i++)
        elements = mat2x4(elements[1], load_key(page, which, key, 8 * octet + 4 * i));
    return to_halves(elements);
}

void stage_block(Span span, uint base) {
    const uint PER_LANE = (OCTETS + KEY_LANES - 1) / KEY_LANES;
    uint line = thread_index() / KEY_LANES, lane = thread_index() % KEY_LANES;
    uint64_t page = locate_key(span, base + line);
    uvec4 octets[2 * PER_LANE];
    [[unroll]] for (uint i = 0; i < 2 * PER_LANE; i++)
        octets[i] = uvec4(0);
    if (page != 0) {
        [[unroll]] for (uint i = 0; i < unrolled(2 * PER_LANE); i++)
            octets[i] = load_octet(page, KEYS + i / PER_LANE, base + line,
                                   min(i % PER_LANE * KEY_LANES + lane, OCTETS - 1));
    }
    barrier();
    [[unroll]] for (uint i = 0; i < unrolled(2 * PER_LANE); i++) {
        uint octet = i % PER_LANE * KEY_LANES + lane;
        if (octet < OCTETS)
            staged[(i / PER_LANE * BLOCK + line) * PITCH + octet] = octets[i];
    }
    barrier();
}

void find_products() {
    [[unroll]] for (uint key = 0; key < unrolled(BLOCK); key += N) {
        SumMatrix products = SumMatrix(0);
        [[unroll]] for (uint i = 0; i < unrolled(TILE / K); i++) {
            RightMatrix keys;
            coopMatLoad(keys, staged, key * PITCH + i * K / 8, PITCH, BY_COLUMNS);
            products = coopMatMulAdd(q[i], keys, products);
        }
        coopMatStore(products, lines, gl_SubgroupID * M * LINE + key / 4, LINE, BY_ROWS);
    }
    sync_subgroup();
}

// Each of a query's threads keeps the total of its own keys.
void find_probabilities(Query query, Span span, uint base) {
    const uint PER_LANE = BLOCK / 4 / LANES;
    uint line = thread_index() / LANES * LINE, lane = thread_index() % LANES;
    vec4 scores[PER_LANE];
    float new_largest = largest;
    [[unroll]] for (uint i = 0; i < unrolled(PER_LANE); i++) {
        uint quad = lane * PER_LANE + i;
        scores[i] =
            finish_scores(uintBitsToFloat(lines[line + quad]), sees(query, span, base + 4 * quad));
        new_largest = max(new_largest, largest_of(scores[i]));
    }
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2)
        new_largest = max(new_largest, subgroupShuffleXor(new_largest, distance));
    sync_subgroup();

    float shrink = shrinkage(largest, new_largest);
    precise float new_total = total * shrink;
    [[unroll]] for (uint i = 0; i < unrolled(PER_LANE); i += 2) {
        mat2x4 weights = mat2x4(weight_beside(scores[i], vec4(new_largest)),
                                weight_beside(scores[i + 1], vec4(new_largest)));
        new_total += sum_of(weights[0] + weights[1]);
        lines[line + (lane * PER_LANE + i) / 2] = to_halves(weights);
    }
    for (uint i = lane; i < N / 4; i += LANES)
        lines[line + BLOCK / 8 + i] = uvec4(floatBitsToUint(shrink));
    total = new_total;
    largest = new_largest;
    sync_subgroup();
}

void add_values() {
    uint first_line = gl_SubgroupID * M * LINE;
    SumMatrix shrink;
    LeftMatrix weights[BLOCK / K];
    coopMatLoad(shrink, lines, first_line + BLOCK / 8, LINE, BY_ROWS);
    [[unroll]] for (uint i = 0; i < BLOCK / K; i++)
        coopMatLoad(weights[i], lines, first_line + i * K / 8, LINE, BY_ROWS);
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

void store_results(Query query) {
    precise float whole = total;
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2)
        whole += subgroupShuffleXor(whole, distance);
    [[unroll]] for (uint j = 0; j < unrolled(TILE / N); j++) {
        sync_subgroup();
        coopMatStore(sums[j], lines, gl_SubgroupID * M * LINE, LINE, BY_ROWS);
        sync_subgroup();
        for (uint quad = thread_index() % LANES; quad < N / 4; quad += LANES) {
            vec4 sum = uintBitsToFloat(lines[thread_index() / LANES * LINE + quad]);
            if (query.exists && j * N + 4 * quad < head_size())
                store_attention(query.row, query.head, j * N + 4 * quad,
                                divide_by_total(sum, whole));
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
    [[unroll]] for (uint j = 0; j < unrolled(TILE / N); j++)
        sums[j] = SumMatrix(0);
    largest = -INFINITY;
    total = 0;

    for (Span span = find_span(0); span.sequence != NO_SEQUENCE;
         span = find_span(span.sequence + 1)) {
        for (uint base = span.first / BLOCK * BLOCK; base <= span.last; base += BLOCK) {
            stage_block(span, base);
            find_products();
            find_probabilities(query, span, base);
            add_values();
        }
    }
    store_results(query);
}
