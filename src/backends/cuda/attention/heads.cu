/* RoPE and the cache write, with their per-head norms. A block takes one row and finds its turns
 * once; each warp takes whole heads, shared also among the blocks of grid axis y. With few rows,
 * axis z parts the queries, the keys and the values. */
#include "backends/cuda/attention/cache_codes.cuh"
#include "backends/cuda/attention/heads_arguments.h"
#include "backends/cuda/device/batch.cuh"

constexpr int WARPS = PLN_HEADS_THREADS / WARP;

/* Calls use(number, head) on the warp's heads of a row, loading each while the last is in use. */
template <int QUADS, typename Use>
DEVICE void for_each_head(const pln_cuda_array &source, int heads, int size, Use use) {
    int stride = gridDim.y * WARPS, number = blockIdx.y * WARPS + warp_index();
    if (number >= heads)
        return;
    int64_t first = int64_t{blockIdx.x} * heads;
    Head<QUADS> next = load_head<QUADS>(source, first + number, size);
    for (; number < heads; number += stride) {
        Head<QUADS> head = next;
        if (number + stride < heads)
            next = load_head<QUADS>(source, first + number + stride, size);
        use(number, head);
    }
}

/* A warp has only one head on its way at a time, so the block first asks L2 for them all. */
DEVICE void prefetch_row(const pln_cuda_array &source, int elements) {
    int bytes = source.address ? elements * element_bytes(source.dtype) : 0;
#pragma unroll 1
    for (int offset = threadIdx.x * 128; offset < bytes; offset += PLN_HEADS_THREADS * 128)
        prefetch_line(source.address + int64_t{blockIdx.x} * bytes + offset);
}

/* prepare_head, made faster for the usual rotation, whose halves are whole quads: the lane's turns
 * stay in registers from head to head, and its partners come as one quad. */
template <int QUADS>
struct Preparer {
    const pln_cuda_heads &args;
    const Turn *turns;
    float *exchange;
    Turn own[4 * QUADS];

    DEVICE void take_turns() {
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++) {
            int column = head_column(i / 4) + i % 4;
            own[i] = column < 2 * args.rotation.pairs ? turns[column] : Turn{};
        }
    }

    DEVICE void rotate_quads(pln_dtype dtype, Head<QUADS> &head) const {
        __syncwarp();
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            const float *x = head.quads[q].at;
            *reinterpret_cast<float4 *>(exchange + head_column(q)) = {x[0], x[1], x[2], x[3]};
        }
        __syncwarp();
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            if (head_column(q) >= 2 * args.rotation.pairs)
                continue;
            float4 loaded = *reinterpret_cast<const float4 *>(
                exchange + rope_partner(args.rotation, head_column(q)));
            float partners[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
            for (int i = 0; i < 4; i++)
                head.quads[q].at[i] = rotate(head.quads[q].at[i], partners[i], own[4 * q + i]);
            round_all(dtype, head.quads[q].at);
        }
    }

    DEVICE void prepare(const pln_cuda_head_source &from, const Head<QUADS> &weights,
                        Head<QUADS> &head) const {
        if (from.norm.op != PLN_OP_NONE)
            normalise_head(from.norm, from.source.dtype, args.head_size, weights, head);
        if (!from.is_rotated)
            return;
        if (args.rotation.interleaved || args.rotation.pairs % 4)
            rotate_head(args.rotation, from.source.dtype, turns, exchange, head);
        else
            rotate_quads(from.source.dtype, head);
    }
};

template <int QUADS>
DEVICE void prepare_heads(const pln_cuda_heads &args) {
    __shared__ Turn turns[128 * QUADS];
    __shared__ __align__(16) float exchanges[WARPS][128 * QUADS];
    Preparer<QUADS> preparer = {args, turns, exchanges[warp_index()]};
    int64_t row = blockIdx.x;
    int size = args.head_size;
    auto takes = [](int part) { return gridDim.z == 1 || blockIdx.z == part; };
    begin_kernel();
    if (gridDim.y * gridDim.z == 1) {
        prefetch_row(args.q.source, args.q.heads * size);
        prefetch_row(args.k.source, args.k.heads * size);
        prefetch_row(args.v, args.k.heads * args.value_size);
    }
    if ((args.q.is_rotated && takes(0)) || (args.k.is_rotated && takes(1))) {
        find_row_turns(args, row, turns);
        __syncthreads();
        preparer.take_turns();
    }

    if (args.q.source.address && takes(0)) {
        Head<QUADS> weights = load_head_weights<QUADS>(args.q.norm, size);
        for_each_head<QUADS>(args.q.source, args.q.heads, size, [&](int number, Head<QUADS> &head) {
            preparer.prepare(args.q, weights, head);
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                round_all(args.q_dtype, head.quads[q].at);
            store_head(args.output, row * args.q.heads + number, size, head);
        });
    }
    if (!args.k.source.address || (!takes(1) && !takes(2)))
        return;

    Place place = find_place(args, row);
    uint64_t keys = place.table ? find_key(args, place.table, place.position, 0) : 0;
    if (!keys)
        return;
    auto store_entry = [&](const pln_cuda_pages &pages, uint64_t first, int number,
                           const Head<QUADS> &head) {
        uint64_t entry = first + slot_offset(pages, number * PLN_PAGE_TOKENS);
        if (pages.bits)
            store_codes(pages, entry, place.position, head);
        else
            store_head({entry, pages.layer.dtype}, 0, pages.head_size, head);
    };
    if (takes(1)) {
        Head<QUADS> weights = load_head_weights<QUADS>(args.k.norm, size);
        for_each_head<QUADS>(args.k.source, args.k.heads, size, [&](int number, Head<QUADS> &head) {
            preparer.prepare(args.k, weights, head);
            store_entry(args.pages, keys, number, head);
        });
    }
    if (!takes(2))
        return;
    uint64_t values = find_value(args.pages, keys, place.position, 0);
    Head<QUADS> weights = load_head_weights<QUADS>(args.v_norm, args.value_size);
    for_each_head<QUADS>(args.v, args.k.heads, args.value_size, [&](int number, Head<QUADS> &head) {
        if (args.v_norm.op != PLN_OP_NONE)
            normalise_head(args.v_norm, args.v.dtype, args.value_size, weights, head);
        store_entry(as_values(args.pages), values, number, head);
    });
}

KERNEL __launch_bounds__(PLN_HEADS_THREADS, 6) usual_heads_128(ARGUMENTS pln_cuda_heads given) {
    pln_cuda_heads args = with_usual_constants<128>(given);
    args.output.dtype = PLN_F16;
    prepare_heads<1>(args);
}

KERNEL __launch_bounds__(PLN_HEADS_THREADS) heads_128(ARGUMENTS pln_cuda_heads args) {
    prepare_heads<1>(args);
}

KERNEL __launch_bounds__(PLN_HEADS_THREADS) heads_256(ARGUMENTS pln_cuda_heads args) {
    prepare_heads<2>(args);
}

KERNEL __launch_bounds__(PLN_HEADS_THREADS) heads_512(ARGUMENTS pln_cuda_heads args) {
    prepare_heads<4>(args);
}

/* Rotates heads if the cache is quantised, a warp each, and rounds them to `q_dtype`. Prefill and
 * wide attention have their queries rotated before them, and their results after. */
KERNEL __launch_bounds__(PLN_HEADS_THREADS) turn_heads(ARGUMENTS pln_cuda_heads args) {
    int64_t index = int64_t{blockIdx.x} * WARPS + warp_index();
    begin_kernel();
    if (index >= args.rows * args.q.heads)
        return;
    Head<4> head = load_head<4>(args.q.source, index, args.head_size);
    if (args.pages.bits)
        turn_for_codes(args.head_size, head);
#pragma unroll
    for (Quad &quad : head.quads)
        round_all(args.q_dtype, quad.at);
    store_head(args.output, index, args.head_size, head);
}

/* A lone RoPE of heads too long for a warp: a block takes a row, and a thread a column of it. */
KERNEL rotate_long_heads(ARGUMENTS pln_cuda_heads args) {
    begin_kernel();
    int64_t row = blockIdx.x;
    for (int column = threadIdx.x; column < args.head_size; column += blockDim.x) {
        bool is_turned = column < 2 * args.rotation.pairs;
        Turn turn = is_turned ? find_turn(args, row, column) : Turn{};
        for (int head = 0; head < args.q.heads; head++) {
            int64_t first = (row * args.q.heads + head) * args.head_size;
            float x = load(args.q.source, first + column);
            if (is_turned)
                x = rotate(x, load(args.q.source, first + rope_partner(args.rotation, column)),
                           turn);
            store(args.output, first + column, x);
        }
    }
}
