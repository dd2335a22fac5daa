/* Wide attention for one row of a model, with its heads' norms and RoPE and its cache write. It
 * sums as wide_attention.cu does, whose `merge` follows it. With so little to do, the time is that
 * of fetching the instructions, so the sizes and dtypes are constants.
 *
 * A block takes 16 query heads through the segments that fall to it. Its first warpgroup scores,
 * each of the first two adds up half of the values' columns, and two more warps prepare the row's
 * key and value, which go straight to shared memory. */
#include "backends/cuda/attention/wide_multiplier.cuh"

constexpr int KEY_WARP = 8, VALUE_WARP = 9, VALUE_QUADS = PLN_WIDE_STEP_VALUES / 128;
constexpr int HALF_ATOMS = PLN_WIDE_STEP_VALUES / 64 / 2;
static_assert(PLN_WIDE_STEP_THREADS == (VALUE_WARP + 1) * WARP);

template <int KEY_SIZE>
DEVICE Arguments with_constants(Arguments wide) {
    pln_cuda_heads &args = wide.all.heads;
    args.q.source.dtype = args.k.source.dtype = args.v.dtype = PLN_F32;
    args.pages.layer.dtype = PLN_F16, args.pages.bits = 0, args.soft_cap = 0.0f, args.rows = 1;
    args.head_size = args.pages.head_size = KEY_SIZE;
    args.value_size = args.pages.value_size = PLN_WIDE_STEP_VALUES;
    wide.key_atoms = KEY_SIZE / 64, wide.value_atoms = 2 * HALF_ATOMS;
    wide.all.is_latent = KEY_SIZE == PLN_LATENT_STEP_KEYS;
    wide.all.is_cached = true, wide.all.has_bias = false, wide.all.horizons = nullptr;
    wide.first_shift = PLN_WIDE_SEGMENT_SHIFT;
    return wide;
}

/* Element by element, which needs no branch for alignment. */
template <int QUADS>
DEVICE Head<QUADS> load_floats(uint64_t address, int index, int size) {
    const float *source = reinterpret_cast<const float *>(address) + index * size;
    Head<QUADS> head;
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++)
        head.quads[i / 4].at[i % 4] =
            head_column(i / 4) < size ? source[head_column(i / 4) + i % 4] : 0.0f;
    return head;
}

/* Calls put(column, four halves) with the lane's quads of a head. */
template <int QUADS, typename Put>
DEVICE void put_halves(const Head<QUADS> &head, int size, Put put) {
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        const float *x = head.quads[q].at;
        if (head_column(q) < size)
            put(head_column(q),
                uint2{pack_pair(PLN_F16, x[0], x[1]), pack_pair(PLN_F16, x[2], x[3])});
    }
}

DEVICE void store_in_tile(uint32_t tile, int rows, int row, int column, uint2 halves) {
    uint32_t address = tile + swizzled_offset(rows, row, column / 8) + column % 8 * 2;
    *static_cast<uint2 *>(__cvta_shared_to_generic(address)) = halves;
}

template <int KEY_SIZE>
struct Step {
    static constexpr int QUADS = (KEY_SIZE + 127) / 128;

    const Arguments &wide;
    const pln_cuda_heads &args;
    const Layout layout;
    int key_head, first_head, head_count;
    Sight sight;
    uint16_t (
        *own_entry)[PLN_WIDE_STEP_VALUES]; /* the row's key and value, until their page comes */

    DEVICE explicit Step(const Arguments &arguments)
        : wide(arguments), args(arguments.all.heads), layout(arguments, PLN_WIDE_QUERIES) {
        __shared__ __align__(16) uint16_t entry[2][PLN_WIDE_STEP_VALUES];
        int group = args.q.heads / args.pages.heads,
            skipped = blockIdx.x / args.pages.heads * PLN_WIDE_QUERIES;
        key_head = blockIdx.x % args.pages.heads;
        first_head = key_head * group + skipped,
        head_count = min(group - skipped, PLN_WIDE_QUERIES);
        sight = find_sight(wide.all, 0), own_entry = entry;
    }

    /* The position whose entry is not read from the cache. */
    DEVICE int own_position() const {
        return args.k.source.address ? sight.last : -1;
    }

    DEVICE uint64_t find_page(int page) const {
        uint64_t keys = find_key(args, sight.table, page * KEYS, key_head);
        if (keys && threadIdx.x == 0) {
            prefetch_bytes(keys, KEYS * KEY_SIZE * 2);
            prefetch_bytes(find_value(args.pages, keys, 0, key_head),
                           KEYS * PLN_WIDE_STEP_VALUES * 2);
        }
        return keys;
    }

    /* Positions that the row does not see may be unwritten, and become zeros. */
    DEVICE void copy_page(uint64_t keys, int page, KeyRange range) const {
        uint64_t values = find_value(args.pages, keys, 0, key_head);
        int chunk = threadIdx.x % 8;
#pragma unroll 1
        for (int row = threadIdx.x / 8; row < KEYS; row += PLN_WIDE_STEP_THREADS / 8) {
            bool is_needed = keys && range.has(page * KEYS + row);
            uint32_t target = layout.ring + swizzled_offset(KEYS, row, chunk);
            if (page * KEYS + row == own_position())
                continue;
#pragma unroll
            for (int atom = 0; atom < wide.key_atoms; atom++, target += ATOM_BYTES)
                start_copy(target, keys + 2 * row * KEY_SIZE + 16 * chunk + 128 * atom, is_needed);
#pragma unroll
            for (int atom = 0; atom < wide.value_atoms; atom++, target += ATOM_BYTES)
                start_copy(target,
                           values + 2 * row * PLN_WIDE_STEP_VALUES + 16 * chunk + 128 * atom,
                           is_needed);
        }
    }

    DEVICE void copy_value_queries() const {
        int query = threadIdx.x / 8, chunk = threadIdx.x % 8;
        uint64_t source = wide.all.value_queries.address +
                          2 * (first_head + query) * PLN_WIDE_STEP_VALUES + 16 * chunk;
        uint32_t target =
            layout.queries + swizzled_offset(PLN_WIDE_QUERIES, query, 8 * wide.key_atoms + chunk);
        if (query >= PLN_WIDE_QUERIES)
            return;
#pragma unroll
        for (int atom = 0; atom < wide.value_atoms; atom++)
            start_copy(target + atom * PLN_WIDE_QUERIES * 128, source + 128 * atom,
                       query < head_count);
    }

    /* By the key's warp and the value's: to the page in shared memory, and to the cache. */
    DEVICE void place_own_entry(uint64_t keys) const {
        bool is_value = warp_index() == VALUE_WARP;
        int row = own_position() % KEYS, size = is_value ? PLN_WIDE_STEP_VALUES : KEY_SIZE;
        uint64_t entry =
            (is_value ? find_value(args.pages, keys, 0, key_head) : keys) + 2 * row * size;
        __syncwarp();
#pragma unroll 1
        for (int chunk = lane_index(); 8 * chunk < size; chunk += WARP) {
            uint4 halves = reinterpret_cast<const uint4 *>(own_entry[is_value])[chunk];
            store_shared(layout.ring + swizzled_offset(KEYS, row, is_value * KEY_SIZE / 8 + chunk),
                         halves);
            if (keys)
                reinterpret_cast<uint4 *>(entry)[chunk] = halves;
        }
    }

    /* Waits for the kernel before, calls start(), and then prepares the heads. The key's warp runs
     * the queries' instructions. */
    template <typename Start>
    DEVICE void prepare(Start start) const {
        __shared__ Turn turns[KEY_SIZE];
        __shared__ __align__(16) float exchanges[KEY_WARP + 1][128 * QUADS];
        auto keep = [&](int column, uint2 halves) {
            *reinterpret_cast<uint2 *>(&own_entry[warp_index() == VALUE_WARP][column]) = halves;
        };
        bool is_key = warp_index() == KEY_WARP;
        pln_cuda_head_source from = is_key ? args.k : args.q;
        from.source.dtype = PLN_F32;
        find_row_turns(args, 0, turns);
        Head<QUADS> weights = load_head_weights<QUADS>(from.norm, KEY_SIZE);
        if (warp_index() == VALUE_WARP && args.v_norm.weight.address)
            prefetch_line(args.v_norm.weight.address +
                          16 * lane_index() * element_bytes(args.v_norm.weight.dtype));
        __syncthreads();
        wait_for_inputs();
        start();
        if (warp_index() >= KEY_WARP && own_position() < 0)
            return;
        if (warp_index() == VALUE_WARP) {
            auto value = load_floats<VALUE_QUADS>(args.v.address, key_head, PLN_WIDE_STEP_VALUES);
            if (args.v_norm.op != PLN_OP_NONE)
                normalise_head(args.v_norm, PLN_F32, PLN_WIDE_STEP_VALUES,
                               load_head_weights<VALUE_QUADS>(args.v_norm, PLN_WIDE_STEP_VALUES),
                               value);
            return put_halves(value, PLN_WIDE_STEP_VALUES, keep);
        }
        auto load = [&](int query) {
            return load_floats<QUADS>(from.source.address,
                                      is_key ? key_head : first_head + min(query, head_count - 1),
                                      KEY_SIZE);
        };
        Head<QUADS> head = load(warp_index()), next = load(warp_index() + KEY_WARP);
#pragma unroll 1
        for (int query = warp_index(); query < PLN_WIDE_QUERIES; query += KEY_WARP, head = next) {
            prepare_head(args, from, weights, turns, exchanges[warp_index()], head);
            put_halves(head, KEY_SIZE, [&](int column, uint2 halves) {
                is_key ? keep(column, halves)
                       : store_in_tile(layout.queries, PLN_WIDE_QUERIES, query, column, halves);
            });
        }
    }

    /* The copy of the segment's first page, whose keys are given, is under way. */
    DEVICE void attend(KeyRange range, uint64_t keys) const {
        PageMultiplier<PLN_F16, HALF_ATOMS> multiplier = {wide, args, layout, 0, {range, range}};
        int half = uniform_warp_index() / 4;
#pragma unroll 1
        for (int page = range.first / KEYS;; page++) {
            bool is_last = page == range.last / KEYS;
            if (is_last && range.last == own_position() && half == 2)
                place_own_entry(keys);
            keys = is_last ? 0 : find_page(page + 1);
            wait_for_all_copies();
            __syncthreads();
            if (half == 0) {
                float scores[2][4] = {};
                auto no_bias = [](int, int) { return 0.0f; };
                multiplier.score(layout.ring, scores);
                multiplier.save_scores(0, page * KEYS, scores, no_bias);
                multiplier.save_scores(1, page * KEYS, scores, no_bias);
            }
            __syncthreads();
            if (half < 2)
                multiplier.add_values(layout.ring +
                                      (wide.key_atoms + half * HALF_ATOMS) * ATOM_BYTES);
            if (is_last)
                break;
            __syncthreads();
            copy_page(keys, page + 1, range);
        }
        if (half < 2)
            save(multiplier, half,
                 segment_number(wide, range.first) - segment_number(wide, sight.first));
    }

    DEVICE void save(PageMultiplier<PLN_F16, HALF_ATOMS> &multiplier, int half, int segment) const {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            Softmax &softmax = multiplier.softmaxes[h];
            softmax.end_segment();
            if (multiplier.held_query(h) >= head_count)
                continue;
            float *partial = partial_of(wide, first_head + multiplier.held_query(h), segment);
            multiplier.for_each_pair(multiplier.sums, h, [&](int column, float x, float y) {
                *reinterpret_cast<float2 *>(partial + half * HALF_ATOMS * 64 + column) = {x, y};
            });
            if (warp_index() == 0 && fragment_pair() == 0)
                *reinterpret_cast<float2 *>(partial + PLN_WIDE_STEP_VALUES) = {softmax.peak,
                                                                               softmax.total};
        }
    }

    /* The segment that is `count` on from the one that starts at `first`; empty past the last. */
    DEVICE KeyRange segment_after(int64_t first, int count) const {
#pragma unroll 1
        for (; count > 0 && first <= sight.last; count--)
            first = int64_t{segment_end(wide, first)} + 1;
        if (first > sight.last)
            return {0, -1};
        return {static_cast<int>(first),
                min(segment_end(wide, first), static_cast<int>(sight.last))};
    }

    DEVICE void run() const {
        KeyRange range = segment_after(sight.first, blockIdx.y);
        if (range.last < 0)
            return;
        uint64_t keys = find_page(range.first / KEYS);
        prepare([&] {
            copy_page(keys, range.first / KEYS, range);
            if (wide.all.is_latent)
                copy_value_queries();
        });
#pragma unroll 1
        for (;;) {
            attend(range, keys);
            range = segment_after(range.first, gridDim.y);
            if (range.last < 0)
                return;
            keys = find_page(range.first / KEYS);
            __syncthreads();
            copy_page(keys, range.first / KEYS, range);
        }
    }
};

template <int KEY_SIZE>
DEVICE void attend(const Arguments &given) {
    const Arguments wide = with_constants<KEY_SIZE>(given);
    let_next_kernel_start();
    if (!wide.reads_early)
        wait_for_inputs();
    Step<KEY_SIZE>(wide).run();
    if (blockIdx.y == 0)
        wait_for_inputs();
}

KERNEL __launch_bounds__(PLN_WIDE_STEP_THREADS, 1) attend_latent(ARGUMENTS Arguments wide) {
    attend<PLN_LATENT_STEP_KEYS>(wide);
}

KERNEL __launch_bounds__(PLN_WIDE_STEP_THREADS, 1) attend_512(ARGUMENTS Arguments wide) {
    attend<PLN_WIDE_STEP_VALUES>(wide);
}
