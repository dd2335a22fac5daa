/* Lists decode attention's work, once a pass for all the layers that share their rows.
 *
 * A row is one item, unless it is so long that one block would hold up the rest. It is then split
 * into its segments. Neither that nor the list's order changes a bit of the results. */
#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/attention/order.h"
#include "backends/cuda/attention/page_tile.cuh"

using Arguments = pln_cuda_decode_attention_arguments;

constexpr int THREAD_ROWS = PLN_LIST_ROWS / PLN_LIST_THREADS;
constexpr int BUCKETS =
    32; /* items are sorted into this many by length; the first has the splits */

struct Shared {
    unsigned long long pages;
    int partials, split_rows, bucket_sizes[BUCKETS];
    Place places[PLN_ATTEND_PROLOGUE_ROWS];
    int meets_other_rows[PLN_ATTEND_PROLOGUE_ROWS];
};

DEVICE int first_key_of(const pln_cuda_heads &args, int position) {
    return args.window > 0 ? max(position - args.window + 1, 0) : 0;
}

struct Row {
    pln_cuda_attention_item item;
    int pages, bucket, rank; /* no pages: the row is not listed */

    DEVICE void find(const Arguments &all, int index) {
        const pln_cuda_heads &args = all.heads;
        int64_t row = all.first_row + index;
        pages = 0;
        if (index >= all.rows || !(all.takes_all || is_lone_row(args, row)))
            return;
        Place place = find_place(args, row);
        item = {index, place.table ? args.pages.sequences[row] : -1, place.position,
                first_key_of(args, place.position), place.position};
        pages = max(item.last_key, 0) / KEYS - item.first_key / KEYS + 1;
    }

    DEVICE void choose_bucket(const Arguments &all, Shared &shared) {
        float most_pages = all.split_pages + all.split_share * shared.pages;
        int window = all.heads.window;
        int segments = pln_segment_number(max(item.last_key, 0), window, PLN_FIRST_SEGMENT_SHIFT) -
                       pln_segment_number(item.first_key, window, PLN_FIRST_SEGMENT_SHIFT) + 1;
        if (pages > most_pages && segments > 1) {
            item.first_partial = atomicAdd(&shared.partials, segments);
            if (item.first_partial + segments <= all.most_partials)
                item.partials = segments, item.split_row = atomicAdd(&shared.split_rows, 1);
        }
        bucket = item.partials
                     ? 0
                     : max(BUCKETS - 1 - static_cast<int>(BUCKETS * pages / most_pages), 1);
        rank = atomicAdd(&shared.bucket_sizes[bucket], max(item.partials, 1));
    }

    DEVICE void list(const Arguments &all, const Shared &shared) {
        pln_cuda_attention_item *place = all.list->items + rank;
        for (int i = 0; i < bucket; i++)
            place += shared.bucket_sizes[i];
        item.meets_other_rows = all.heads.k.source.address && shared.meets_other_rows[item.row];
        if (!item.partials)
            *place = item;
        for (; item.partial < item.partials; item.partial++, item.first_key = item.last_key + 1) {
            item.last_key =
                min(pln_segment_end(item.first_key, all.heads.window, PLN_FIRST_SEGMENT_SHIFT),
                    item.position);
            *place++ = item;
        }
    }
};

/* Pages are compared, not sequences, since two sequences may share one. A warp takes a row. */
DEVICE void find_rows_that_meet(const Arguments &all, Shared &shared) {
    if (threadIdx.x < all.rows)
        shared.places[threadIdx.x] = find_place(all.heads, threadIdx.x);
    __syncthreads();
    for (int row = warp_index(); row < all.rows; row += PLN_LIST_THREADS / WARP) {
        Place own = shared.places[row];
        KeyRange seen = {first_key_of(all.heads, own.position), own.position};
        bool meets = false;
#pragma unroll 4
        for (int i = lane_index(); i < all.rows; i += WARP)
            meets |= i != row && writes_among(shared.places[i], own.table, seen);
        meets = __any_sync(ALL_LANES, meets);
        if (lane_index() == 0)
            shared.meets_other_rows[row] = meets;
    }
}

KERNEL __launch_bounds__(PLN_LIST_THREADS) list_work(ARGUMENTS Arguments all) {
    __shared__ Shared shared;
    if (threadIdx.x < BUCKETS)
        shared.bucket_sizes[threadIdx.x] = 0;
    if (threadIdx.x == 0)
        shared.pages = shared.partials = shared.split_rows = 0;
    __syncthreads();
    wait_for_inputs();
    Row rows[THREAD_ROWS];
    auto each_row = [&](auto work) {
#pragma unroll
        for (Row &row : rows) {
            if (row.pages)
                work(row);
        }
        __syncthreads();
    };
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++)
        rows[i].find(all, i * PLN_LIST_THREADS + threadIdx.x);
    if (all.heads.k.source.address)
        find_rows_that_meet(all, shared);
    each_row([&](Row &row) { atomicAdd(&shared.pages, row.pages); });
    each_row([&](Row &row) { row.choose_bucket(all, shared); });
    each_row([&](Row &row) { row.list(all, shared); });
    if (warp_index() == 0)
        all.list->count = __reduce_add_sync(ALL_LANES, shared.bucket_sizes[lane_index()]);
}
static_assert(BUCKETS == WARP, "a lane adds each bucket to the count");
