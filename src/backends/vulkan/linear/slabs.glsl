// The sums of panels.glsl on their way out, N rows of the result at a time: a slab.

const uint SLAB_PITCH = 4 * PANELS + 1, SLAB_QUADS = SUBGROUPS * N * SLAB_PITCH;

// The including shader's x, STAGED_OCTETS long, and afterwards the sums.
shared uvec4 staged[STAGED_OCTETS > SLAB_QUADS ? STAGED_OCTETS : SLAB_QUADS];

// Each subgroup's part goes to shared memory, row by row.
void lay_out_slab(uint slab) {
    barrier();
    [[unroll]] for (uint j = 0; j < unrolled(SLABS); j++) {
        if (j != slab)
            continue;
        [[unroll]] for (uint i = 0; i < unrolled(PANELS * DOWN); i++)
            coopMatStore(sums[i * SLABS + j], staged, gl_SubgroupID * N * SLAB_PITCH + i * M / 4,
                         SLAB_PITCH, BY_COLUMNS);
    }
    barrier();
}

// Neighbouring subgroups have the segments of one sum, which are added from left to right.
vec4 laid_out_quad(uint row, uint column, bool is_up, uint segments, float scale) {
    uint subgroup = column / subgroup_columns() * segments;
    uint quad = column % subgroup_columns() / 4 + (is_up ? 2 * PANELS : 0);
    precise vec4 sum = uintBitsToFloat(staged[(subgroup * N + row) * SLAB_PITCH + quad]);
    [[unroll]] for (uint i = 1; i < segments; i++) sum +=
        uintBitsToFloat(staged[((subgroup + i) * N + row) * SLAB_PITCH + quad]);
    sum *= scale;
    return sum;
}

// A thread makes all its results before it stores any, so that the epilogue's loads overlap.
void finish_slab(Tile tile, uint slab, uint segments) {
    uint quads = SUBGROUPS / segments * subgroup_columns() / 4;
    uint count = min(tile.count - slab * N, N);
    uint rounds = divide_up(N * quads, THREADS);
    lay_out_slab(slab);
    if (thread_index() >= count * quads)
        return;
    vec4 results[(N * 4 * PANELS + WIDTH - 1) / WIDTH];
    [[unroll]] for (uint i = 0; i < rounds; i++) {
        uint row = i * THREADS + thread_index(), column = 4 * split_off(row, quads);
        row = min(row, count - 1);
        float scale = load_float(args.scales, input_row(tile, slab * N + row));
        vec4 sum = laid_out_quad(row, column, false, segments, scale);
        vec4 up_sum = is_gated() ? laid_out_quad(row, column, true, segments, scale) : sum;
        results[i] =
            result_quad(result_row(tile, slab * N + row), tile.first_column + column, sum, up_sum);
    }
    [[unroll]] for (uint i = 0; i < rounds; i++) {
        uint row = i * THREADS + thread_index(), column = 4 * split_off(row, quads);
        if (row < count)
            store_result(result_row(tile, slab * N + row), tile.first_column + column, results[i]);
    }
}
