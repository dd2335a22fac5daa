// The sums of panels.glsl on their way out, N rows of the result at a time: a subtile.

const uint SUBTILE_PITCH = 4 * PANELS + 1, SUBTILE_QUADS = SUBGROUPS * N * SUBTILE_PITCH;

// The including shader's x, STAGED_OCTETS long, and afterwards the sums.
shared uvec4 staged[STAGED_OCTETS > SUBTILE_QUADS ? STAGED_OCTETS : SUBTILE_QUADS];

// Each subgroup's part goes to shared memory, row by row.
void lay_out_subtile(uint subtile) {
    barrier();
    [[unroll]] for (uint j = 0; j < unrolled(SUBTILES); j++) {
        if (j != subtile)
            continue;
        [[unroll]] for (uint i = 0; i < unrolled(PANELS * DOWN); i++)
            coopMatStore(sums[i * SUBTILES + j], staged,
                         gl_SubgroupID * N * SUBTILE_PITCH + i * M / 4, SUBTILE_PITCH, BY_COLUMNS);
    }
    barrier();
}

// Neighbouring subgroups have the segments of one sum, which are added from left to right.
vec4 laid_out_quad(uint row, uint column, bool is_up, uint segments, float scale) {
    uint subgroup = column / subgroup_columns() * segments;
    uint quad = column % subgroup_columns() / 4 + (is_up ? 2 * PANELS : 0);
    precise vec4 sum = uintBitsToFloat(staged[(subgroup * N + row) * SUBTILE_PITCH + quad]);
    [[unroll]] for (uint i = 1; i < segments; i++) sum +=
        uintBitsToFloat(staged[((subgroup + i) * N + row) * SUBTILE_PITCH + quad]);
    sum *= scale;
    return sum;
}

// A thread makes all its results before it stores any, so that the epilogue's loads overlap.
void finish_subtile(Tile tile, uint subtile, uint segments) {
    uint quads = SUBGROUPS / segments * subgroup_columns() / 4;
    uint count = min(tile.count - subtile * N, N);
    uint rounds = divide_up(N * quads, THREADS);
    lay_out_subtile(subtile);
    if (thread_index() >= count * quads)
        return;
    vec4 results[(N * 4 * PANELS + WIDTH - 1) / WIDTH];
    [[unroll]] for (uint i = 0; i < rounds; i++) {
        uint row = i * THREADS + thread_index(), column = 4 * split_off(row, quads);
        row = min(row, count - 1);
        float scale = load_float(args.scales, input_row(tile, subtile * N + row));
        vec4 sum = laid_out_quad(row, column, false, segments, scale);
        vec4 up_sum = is_gated() ? laid_out_quad(row, column, true, segments, scale) : sum;
        results[i] =
            result_quad(result_row(tile, subtile * N + row), tile.first_column + column, sum,
                        up_sum);
    }
    [[unroll]] for (uint i = 0; i < rounds; i++) {
        uint row = i * THREADS + thread_index(), column = 4 * split_off(row, quads);
        if (row < count)
            store_result(result_row(tile, subtile * N + row), tile.first_column + column,
                         results[i]);
    }
}
