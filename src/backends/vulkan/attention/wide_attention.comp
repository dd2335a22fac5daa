// Attention in f32 for what the other shaders leave: heads of up to 512, latent values and a bias.
// A workgroup takes up to four query heads of one key head and one row. Four threads score a key,
// and then each takes a quad of some of the values.
//
// At decode, page n belongs to split n % splits, and merge_wide_attention joins the splits. TILE is
// at least the quads of a query and its value query together.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/attention/scores.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/attention/wide.glsl"

const uint QUERIES = PLN_VK_DECODE_QUERIES, PAGE = PLN_VK_PAGE_TOKENS;

shared vec4 queries[QUERIES * TILE];
shared vec4 probabilities[PAGE];
shared vec4 exchanged[THREADS];

uint row, key_head;
uvec4 heads; // the last stands in for any that the group lacks
vec4 largest, total;
mat4 sums;

bool is_latent() {
    return args.value_queries.address != 0;
}

uint size_of(uint which) {
    return which == KEYS ? head_size() : value_size();
}

// Threads abreast over a value, a quad each.
uint value_lanes() {
    return max(power_of_two(divide_up(value_size(), 4)), 4);
}

void load_queries() {
    uint start = 0, lane = thread_index() % (THREADS / QUERIES);
    uint query = thread_index() / (THREADS / QUERIES);
    for (uint which = KEYS; which <= (is_latent() ? VALUES : KEYS); which++) {
        pln_vk_array source = args.sources[Q].source;
        if (which == VALUES)
            source = args.value_queries;
        uint size = size_of(which), first = (row * args.sources[Q].count + heads[query]) * size;
        for (uint column = 4 * lane; column < size; column += 4 * THREADS / QUERIES)
            queries[query * TILE + start + column / 4] =
                round_to(which == KEYS ? args.q_dtype : PLN_VK_F32,
                         load_quad(source, first + column, size - column));
        start += divide_up(size, 4);
    }
    barrier();
}

vec4 load_key(uint64_t page, uint which, uint key, uint column) {
    uint size = size_of(which);
    if (cache_form() == 0)
        return load_quad(args.sources[which].source,
                         (key * args.key_heads + key_head) * size + column, size - column);
    uint64_t first = which == KEYS ? page : at(page, args.key_heads, head_bytes(head_size()));
    return load_cached(at(first, key_head, head_bytes(size)), key, column, size);
}

vec4 score(uint64_t page, uint key) {
    precise vec4 products = vec4(0);
    uint start = 0;
    [[unroll]] for (uint which = KEYS; which < unrolled(VALUES + 1); which++) {
        uint quads = which == KEYS || is_latent() ? divide_up(size_of(which), 4) : 0;
        for (uint quad = thread_index() % 4; quad < quads; quad += 4) {
            vec4 k = load_key(page, which, key, 4 * quad);
            [[unroll]] for (uint i = 0; i < QUERIES; i++) {
                vec4 q = queries[i * TILE + start + quad];
                products[i] =
                    fma(q.w, k.w, fma(q.z, k.z, fma(q.y, k.y, fma(q.x, k.x, products[i]))));
            }
        }
        start += quads;
    }
    return cluster_sum(products, 4);
}

vec4 with_bias(vec4 scores, uint key) {
    precise vec4 result = scores;
    for (uint i = 0; i < unrolled(QUERIES) && args.bias.address != 0; i++)
        result[i] +=
            LOG2_E * load(args.bias, heads[i] * args.bias_strides[0] + row * args.bias_strides[1] +
                                         key * args.bias_strides[2]);
    return result;
}

// A key outside the range is read as the nearest inside it, and given no weight.
void take_page(uint64_t page, uint base, Sight sight) {
    uint thread = thread_index(), key = clamp(base + thread / 4, sight.first, sight.last);
    bool is_seen = key == base + thread / 4;
    if (args.segments != 0)
        is_seen = is_seen && load_integer(args.segments, key) ==
                                 load_integer(args.segments, args.keys - args.rows + row);
    vec4 scores = with_bias(finish_scores(score(page, key), bvec4(true)), key);
    scores = is_seen ? scores : vec4(-INFINITY);
    vec4 new_largest = max(largest, cluster_max(scores, THREADS));
    if (thread % 4 == 0)
        probabilities[thread / 4] = weight_beside(scores, new_largest);
    barrier();

    vec4 shrink = weight_beside(largest, new_largest);
    largest = new_largest;
    precise vec4 new_total = total * shrink;
    precise mat4 new_sums =
        mat4(sums[0] * shrink.x, sums[1] * shrink.y, sums[2] * shrink.z, sums[3] * shrink.w);
    uint lanes = value_lanes(), column = min(thread % lanes * 4, value_size() - 1 & ~3u);
    for (uint slot = thread / lanes; slot < PAGE; slot += THREADS / lanes) {
        vec4 value = load_key(page, VALUES, clamp(base + slot, sight.first, sight.last), column);
        new_total += probabilities[slot];
        [[unroll]] for (uint i = 0; i < QUERIES; i++) new_sums[i] =
            fma(vec4(probabilities[slot][i]), value, new_sums[i]);
    }
    total = new_total;
    sums = new_sums;
}

// The sum over the threads that have the same quad. The whole workgroup calls this together.
vec4 gather(vec4 own) {
    barrier();
    exchanged[thread_index()] = own;
    barrier();
    precise vec4 sum = vec4(0);
    for (uint i = thread_index() % value_lanes(); i < THREADS; i += value_lanes())
        sum += exchanged[i];
    return sum;
}

void store_results(uint split) {
    uint quad = thread_index();
    vec4 totals = gather(total);
    [[unroll]] for (uint i = 0; i < unrolled(QUERIES); i++) {
        vec4 sum = gather(sums[i]);
        if (4 * quad >= value_size() || (i > 0 && heads[i] == heads[max(i, 1) - 1]))
            continue;
        if (args.splits == 1) {
            store_result(row, heads[i], 4 * quad, sum, totals[i], largest[i]);
            continue;
        }
        uint start = partial_start(row * args.sources[Q].count + heads[i], split);
        store_words(args.partials, start + 1 + quad, floatBitsToUint(sum));
        if (quad == 0)
            store_words(args.partials, start, floatBitsToUint(vec4(largest[i], totals[i], 0, 0)));
    }
}

void main() {
    uint group = args.sources[Q].count / args.key_heads, split = workgroup_index();
    uint first_head = split_off(split, divide_up(group, QUERIES)) * QUERIES;
    key_head = split_off(split, args.key_heads);
    row = split_off(split, args.rows);
    heads = key_head * group + min(first_head + uvec4(0, 1, 2, 3), uvec4(group - 1));
    Sight sight = find_sight(row);
    uint number = first_page_of(sight, split), last_page = sight.last / PAGE;
    if (args.splits > 1 && (!sight.exists || number > last_page))
        return;

    load_queries();
    largest = vec4(-INFINITY);
    total = vec4(0);
    sums = mat4(0);
    [[dont_unroll]] for (; sight.exists && number <= last_page; number += args.splits) {
        uint64_t page = cache_form() != 0 ? page_of(sight.sequence, number * PAGE) : 1;
        if (page != 0)
            take_page(page, number * PAGE, sight);
    }
    store_results(split);
}
