/* Preparing one head for attention (RMS norm, then RoPE), and finding its place in the cache. */
#pragma once

#include "backends/cuda/device/norm.cuh"

constexpr int MAX_HEAD_SIZE = 512;

/* A warp holds a head as QUADS quads a lane: one for each 128 elements. */
DEVICE int head_column(int quad) {
    return (quad * WARP + lane_index()) * 4;
}

/* An element's share of a rotation: x * cosine + partner * sine. */
struct Turn {
    float cosine, sine;
};

DEVICE int rope_partner(const pln_cuda_rotation &rotation, int column) {
    if (rotation.interleaved)
        return column ^ 1;
    return column < rotation.pairs ? column + rotation.pairs : column - rotation.pairs;
}

/* For a column below 2 * pairs. */
DEVICE Turn find_turn(const pln_cuda_heads &args, int64_t row, int column) {
    const pln_cuda_rotation &rotation = args.rotation;
    int partner = rope_partner(rotation, column);
    int pair = rotation.interleaved ? column / 2 : min(column, partner);
    float frequency = rotation.frequencies[pair];
    int axis = rotation.axes ? rotation.axes[pair] : 0;
    if (axis < 0 || axis >= rotation.axis_count) {
        report_fault(args.faults, PLN_FAULT_ROPE_AXIS, axis, rotation.axis_count);
        axis = 0;
    }
    float position = static_cast<float>(rotation.positions[axis * args.rows + row]);
    float sine, cosine;
    sincosf(position * frequency, &sine, &cosine);
    return {cosine * rotation.amplitude, (column < partner ? -sine : sine) * rotation.amplitude};
}

DEVICE float rotate(float x, float partner, Turn turn) {
    return fmaf(x, turn.cosine, partner * turn.sine);
}

/* Fills shared memory with a row's turns, one a rotated column. A barrier must follow. */
DEVICE void find_row_turns(const pln_cuda_heads &args, int64_t row, Turn *turns,
                           int threads = blockDim.x) {
    for (int column = threadIdx.x; column < 2 * args.rotation.pairs; column += threads)
        turns[column] = find_turn(args, row, column);
}

template <int QUADS>
struct Head {
    Quad quads[QUADS];
};

template <int QUADS>
DEVICE Head<QUADS> load_head(const pln_cuda_array &source, int64_t head_index, int size) {
    Head<QUADS> head;
#pragma unroll
    for (int q = 0; q < QUADS; q++)
        head.quads[q] =
            load_quad(source, head_index * size + head_column(q), size - head_column(q));
    return head;
}

template <int QUADS>
DEVICE void store_head(const pln_cuda_array &target, int64_t head_index, int size,
                       const Head<QUADS> &head) {
#pragma unroll
    for (int q = 0; q < QUADS; q++)
        store_quad(target, head_index * size + head_column(q), head.quads[q],
                   size - head_column(q));
}

template <int QUADS>
DEVICE Head<QUADS> load_head_weights(const pln_cuda_norm &norm, int size) {
    Head<QUADS> weights;
#pragma unroll
    for (int q = 0; q < QUADS; q++)
        weights.quads[q] = load_norm_weights(norm, head_column(q), size - head_column(q));
    return weights;
}

template <int QUADS>
DEVICE void normalise_head(const pln_cuda_norm &norm, pln_dtype dtype, int size,
                           const Head<QUADS> &weights, Head<QUADS> &head) {
    float squares = 0.0f;
#pragma unroll
    for (int q = 0; q < QUADS; q++)
        squares += warp_sum(add_squares(0.0f, head.quads[q]));
    float factor = norm_factor(norm, squares, size);
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++) {
        float &x = head.quads[i / 4].at[i % 4];
        x = round_to(dtype, normalise(x, factor, weights.quads[i / 4].at[i % 4]));
    }
}

/* `exchange` is the warp's own shared memory, 128 * QUADS floats aligned to 16 bytes. */
template <int QUADS>
DEVICE void rotate_head(const pln_cuda_rotation &rotation, pln_dtype dtype, const Turn *turns,
                        float *exchange, Head<QUADS> &head) {
    __syncwarp();
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        const float *x = head.quads[q].at;
        *reinterpret_cast<float4 *>(exchange + head_column(q)) = {x[0], x[1], x[2], x[3]};
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++) {
        int column = head_column(i / 4) + i % 4;
        float &x = head.quads[i / 4].at[i % 4];
        /* Without a branch, so that the reads overlap. */
        int turned = min(column, 2 * rotation.pairs - 1);
        float result = rotate(x, exchange[rope_partner(rotation, turned)], turns[turned]);
        x = column == turned ? round_to(dtype, result) : x;
    }
}

template <int QUADS>
DEVICE void prepare_head(const pln_cuda_heads &args, const pln_cuda_head_source &from,
                         const Head<QUADS> &weights, const Turn *turns, float *exchange,
                         Head<QUADS> &head) {
    if (from.norm.op != PLN_OP_NONE)
        normalise_head(from.norm, from.source.dtype, args.head_size, weights, head);
    if (from.is_rotated)
        rotate_head(args.rotation, from.source.dtype, turns, exchange, head);
}

/* A row's page table and position. The table is null for padding, and after a fault. */
struct Place {
    const int32_t *table;
    int position;
};

DEVICE Place find_place(const pln_cuda_heads &args, int64_t row) {
    const pln_cuda_pages &pages = args.pages;
    int sequence = pages.sequences[row], position = pages.positions[row];
    int64_t positions = int64_t{pages.table_columns} * PLN_PAGE_TOKENS;
    if (sequence < 0 || position < 0)
        return {nullptr, -1};
    if (sequence >= pages.table_rows)
        report_fault(args.faults, PLN_FAULT_SEQUENCE, sequence, pages.table_rows);
    else if (position >= positions)
        report_fault(args.faults, PLN_FAULT_POSITION, position, positions);
    else
        return {pages.tables + int64_t{sequence} * pages.table_columns, position};
    return {nullptr, -1};
}

DEVICE int code_bytes(const pln_cuda_pages &pages) {
    return pages.head_size * pages.bits / 8;
}

/* From a layer's first key to the head that is `slot` on, counting positions and then heads. */
DEVICE int64_t slot_offset(const pln_cuda_pages &pages, int64_t slot) {
    if (!pages.bits)
        return slot * pages.head_size * element_bytes(pages.layer.dtype);
    return slot * code_bytes(pages) + (slot & -PLN_CODE_ROWS) * 4;
}

/* The address of a head's key at a position, or 0 after a fault. */
DEVICE uint64_t find_key(const pln_cuda_heads &args, const int32_t *table, int position, int head) {
    const pln_cuda_pages &pages = args.pages;
    int page = table[position / PLN_PAGE_TOKENS];
    int64_t page_count = *pages.page_count;
    if (page < 0 || page >= page_count) {
        report_fault(args.faults, PLN_FAULT_PAGE, page, page_count);
        return 0;
    }
    return pages.layer.address + page * pages.page_bytes +
           slot_offset(pages, int64_t{head} * PLN_PAGE_TOKENS + position % PLN_PAGE_TOKENS);
}

/* From a key's address to its value's, if they have one size. */
DEVICE int64_t value_distance(const pln_cuda_pages &pages) {
    return slot_offset(pages, int64_t{pages.heads} * PLN_PAGE_TOKENS);
}

/* The pages as the functions above must see them to find their way among the values. */
DEVICE pln_cuda_pages as_values(pln_cuda_pages pages) {
    pages.head_size = pages.value_size;
    return pages;
}

/* The address of the value whose key find_key has found, whatever their sizes. */
DEVICE uint64_t find_value(const pln_cuda_pages &pages, uint64_t key, int position, int head) {
    int64_t slot = int64_t{head} * PLN_PAGE_TOKENS + position % PLN_PAGE_TOKENS;
    return key - slot_offset(pages, slot) + value_distance(pages) +
           slot_offset(as_values(pages), slot);
}

/* The arguments with what is usual in a model written in, for the compiler to fold. */
template <int SIZE>
DEVICE pln_cuda_heads with_usual_constants(pln_cuda_heads args) {
    auto fix = [](pln_cuda_array &array, pln_dtype dtype) {
        array = {array.address & ~uint64_t{15}, dtype};
    };
    fix(args.q.source, PLN_F32), fix(args.k.source, PLN_F32), fix(args.v, PLN_F32);
    fix(args.pages.layer, PLN_F16);
    args.output.address &= ~uint64_t{15};
    args.pages.page_bytes &= ~int64_t{15};
    args.q_dtype = PLN_F16, args.pages.bits = 0;
    args.head_size = args.value_size = args.pages.head_size = args.pages.value_size = SIZE;
    return args;
}
