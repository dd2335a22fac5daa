// Attention for rows that each read their own pages. Those are dealt round to a fixed number of
// splits, which merge_attention joins. A workgroup takes some of the splits in turn, for up to four
// query heads of one key head. Four threads score a key, and then each takes a quad of some of the
// values. As soon as a page's keys or values are used, the next page's are fetched in their place.
//
// The workgroup prepares its queries. For a single row it also prepares the new key and value (the
// mode says so), which it uses from shared memory as it stores them.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/attention/cache.glsl"
#include "backends/vulkan/attention/heads.glsl"
#include "backends/vulkan/attention/scores.glsl"
#include "backends/vulkan/attention/splits.glsl"

const uint QUERIES = PLN_VK_DECODE_QUERIES, PAGE = PLN_VK_PAGE_TOKENS, NO_PAGE = 0xffffffffu;

shared vec4 prepared[(QUERIES + 2) * MAX_SIZE / 4];
shared vec4 probabilities[PAGE];
shared vec4 partial_sums[(QUERIES - 1) * THREADS]; // and the last query's in `exchanged`

uint key_head, first_query, last_query, first_seen, position;
uvec4 keys[MAX_SIZE / 16], values[MAX_SIZE / 16];
vec2 scales; // of the thread's key and of its value
vec4 largest, total;
mat4 sums;

bool has_new_key() {
    return trait(MODE_TRAIT, args.sources[KEYS].count > 0 ? 1 : 0) != 0;
}

uvec2 listed_head(uint slot) {
    return slot < QUERIES ? uvec2(Q, min(first_query + slot, last_query))
                          : uvec2(KEYS + slot - QUERIES, key_head);
}

void prepare(uint row, uint64_t own_page) {
    uint slots = has_new_key() ? QUERIES + 2 : QUERIES, padded = 4 * head_lanes();
    uint column = thread_index() % padded;
    Turn turn = turn_of(row, min(column, head_size() - 1));
    find_statistics(row, slots);
    [[unroll]] for (uint first = 0; first < unrolled(slots * padded); first += THREADS) {
        uint slot = (first + thread_index()) / padded;
        float x = prepared_element(row, min(slot, slots - 1), turn);
        if (slot >= QUERIES)
            x = round_to(dtype_of(cache_form()), x);
        if (slot < slots)
            prepared[(slot * MAX_SIZE + column) / 4][column % 4] = column < head_size() ? x : 0;
    }
    barrier();
    for (uint i = 0; i < 2 && own_page != 0 && thread_index() < head_size(); i++)
        store_cached(cached_head(own_page, KEYS + i, key_head), position, thread_index(),
                     prepared[((QUERIES + i) * MAX_SIZE + thread_index()) / 4][thread_index() % 4]);
    if (!is_cache_quantized())
        return;
    uint query = thread_index() / head_lanes();
    uint place = min(query, QUERIES - 1) * MAX_SIZE / 4 + thread_index() % head_lanes();
    vec4 rotated = rotate_quad(prepared[place]);
    barrier();
    if (query < QUERIES)
        prepared[place] = rotated;
    barrier();
}

// A key that the row does not see is read as the nearest that it does, and given no weight.
uint nearest_key(uint number, uint slot) {
    return clamp(number * PAGE + slot, first_seen, position);
}

uint key_column(uint i) {
    return 16 * i + thread_index() % 4 * 4;
}

uint value_column() {
    return min(thread_index() % head_lanes() * 4, head_size() - 1 & ~3u);
}

// A thread takes this many of a page's values, and then the slot of each.
uint value_count() {
    return head_lanes() * PAGE / THREADS;
}

uint value_slot(uint i) {
    return (i * THREADS + thread_index()) / head_lanes();
}

void fetch_keys(uint64_t page, uint number) {
    uint64_t head = cached_head(page, KEYS, key_head);
    uint key = nearest_key(number, thread_index() / 4);
    [[unroll]] for (uint i = 0; i < unrolled(divide_up(head_size(), 16)); i++) keys[i] =
        fetch_cached(head, key, norm_column(key_column(i), head_size()), head_size());
    scales = vec2(cached_scale(head, key, head_size()),
                  cached_scale(cached_head(page, VALUES, key_head), key, head_size()));
}

void fetch_values(uint64_t page, uint number) {
    uint64_t head = cached_head(page, VALUES, key_head);
    [[unroll]] for (uint i = 0; i < unrolled(value_count()); i++) values[i] =
        fetch_cached(head, nearest_key(number, value_slot(i)), value_column(), head_size());
}

vec4 unpack(uvec4 words, uint which, uint key, uint column) {
    if (has_new_key() && key == position)
        return prepared[((QUERIES + which - KEYS) * MAX_SIZE + column) / 4];
    return unpack_cached(words);
}

vec4 score_key(uint number) {
    uint key = nearest_key(number, thread_index() / 4);
    precise vec4 products = vec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(divide_up(head_size(), 16)); i++) {
        uint column = key_column(i);
        if (head_size() % 16 != 0 && column >= head_size())
            continue;
        vec4 k = unpack(keys[i], KEYS, key, column);
        [[unroll]] for (uint j = 0; j < QUERIES; j++) {
            vec4 q = prepared[(j * MAX_SIZE + column) / 4];
            products[j] = fma(q.w, k.w, fma(q.z, k.z, fma(q.y, k.y, fma(q.x, k.x, products[j]))));
        }
    }
    products = cluster_sum(products, 4) * scales.x;
    return finish_scores(products, bvec4(key == number * PAGE + thread_index() / 4));
}

// Each of a key's four threads keeps the total of its own keys.
void find_probabilities(vec4 scores, float value_scale) {
    vec4 new_largest = max(largest, cluster_max(scores, THREADS));
    vec4 weights = weight_beside(scores, new_largest), shrink = weight_beside(largest, new_largest);
    precise vec4 scaled = weights * value_scale, new_total = total * shrink + weights;
    if (thread_index() % 4 == 0)
        probabilities[thread_index() / 4] = scaled;
    precise mat4 shrunk =
        mat4(sums[0] * shrink.x, sums[1] * shrink.y, sums[2] * shrink.z, sums[3] * shrink.w);
    sums = shrunk;
    total = new_total;
    largest = new_largest;
    barrier();
}

void add_values(uint number) {
    [[unroll]] for (uint i = 0; i < unrolled(value_count()); i++) {
        vec4 value = unpack(values[i], VALUES, nearest_key(number, value_slot(i)), value_column());
        vec4 weights = probabilities[value_slot(i)];
        [[unroll]] for (uint j = 0; j < QUERIES; j++) {
            precise vec4 sum = fma(vec4(weights[j]), value, sums[j]);
            sums[j] = sum;
        }
    }
}

void start_split() {
    largest = vec4(-INFINITY);
    total = vec4(0);
    sums = mat4(0);
}

void store_split(uint row, uint split) {
    uint thread = thread_index(), lanes = head_lanes();
    uint query = thread / lanes, quad = thread % lanes;
    vec4 totals = cluster_sum(thread % 4 == 0 ? total : vec4(0), THREADS);
    [[unroll]] for (uint j = 0; j < QUERIES - 1; j++) partial_sums[j * THREADS + thread] = sums[j];
    exchanged[thread] = sums[QUERIES - 1];
    barrier();
    if (query > last_query - first_query || 4 * quad >= head_size())
        return;
    precise vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(THREADS); i += lanes) sum +=
        query < QUERIES - 1 ? partial_sums[query * THREADS + i + quad] : exchanged[i + quad];
    uint start = partial_start(row * args.sources[Q].count + first_query + query, split);
    store_words(args.partials, start + 1 + quad, floatBitsToUint(sum));
    if (quad == 0)
        store_words(
            args.partials, start,
            floatBitsToUint(vec4(component(largest, query), component(totals, query), 0, 0)));
}

// The workgroup's next page: of the same split, or else the first of its next split.
uint page_after(uint number) {
    uint first_page = first_seen / PAGE, last_page = position / PAGE;
    if (number == NO_PAGE || number + args.splits <= last_page)
        return number == NO_PAGE ? NO_PAGE : number + args.splits;
    uint turn = (number - first_page) % args.splits + args.workgroups;
    return turn < args.splits && first_page + turn <= last_page ? first_page + turn : NO_PAGE;
}

int table_entry(uint sequence, uint number) {
    return load_integer(args.page_tables,
                        sequence * args.table_columns + min(number, position / PAGE));
}

void take_pages(uint row, uint sequence, uint number, uint64_t own_page) {
    uint next = page_after(number);
    int next_entry = table_entry(sequence, next);
    uint64_t page = page_of(sequence, number * PAGE);
    if (page != 0) {
        fetch_keys(page, number);
        fetch_values(page, number);
    }
    prepare(row, own_page);
    start_split();
    [[dont_unroll]] while (number != NO_PAGE) {
        uint64_t next_page =
            next != NO_PAGE ? find_page(args.layer, next_entry, PLN_VK_FAULT_PAGE) : 0;
        uint later = page_after(next);
        next_entry = table_entry(sequence, later);

        vec4 scores = page != 0 ? score_key(number) : vec4(-INFINITY);
        float value_scale = scales.y;
        if (next_page != 0)
            fetch_keys(next_page, next);
        find_probabilities(scores, value_scale);
        if (page != 0)
            add_values(number);
        if (next_page != 0)
            fetch_values(next_page, next);
        if (next != number + args.splits) {
            store_split(row, number % args.splits);
            start_split();
        }
        number = next;
        next = later;
        page = next_page;
    }
}

void main() {
    uint group = args.sources[Q].count / args.key_heads, turn = workgroup_index(), sequence;
    uint batch = split_off(turn, divide_up(group, QUERIES));
    key_head = split_off(turn, args.key_heads);
    uint row = split_off(turn, args.rows);
    first_query = key_head * group + batch * QUERIES;
    last_query = min(first_query + QUERIES, (key_head + 1) * group) - 1;
    if (!find_place(row, sequence, position))
        return;
    first_seen = first_in_window(position);
    uint first_page = first_seen / PAGE;
    if (first_page + turn > position / PAGE)
        return;
    bool stores_new_key = has_new_key() && batch == 0 && turn == 0;
    scales = vec2(1);
    take_pages(row, sequence, first_page + turn, stores_new_key ? page_of(sequence, position) : 0);
}
