/* Any tile that AMX multiplies, read a chunk at a time as pairs of bf16 columns. A quantised weight
 * is rounded to bf16 on the way. A decode step does that for every weight, so each instruction
 * counts: there are about six for a vector of pairs. */
#ifndef PLANISH_CPU_INNER_ROUNDED_PAIRS_H
#define PLANISH_CPU_INNER_ROUNDED_PAIRS_H

#include "backends/cpu/inner/bf16_pairs.h"

/* Cutting a float short is far quicker than rounding it. A weight is first enlarged by what the cut
 * takes on average, which is less than a last place, so a weight that bf16 holds is kept. */
#define BEFORE_CUTTING (1 + 0x3p-10f)

typedef struct tile_reader {
    span_factors factors; /* of the open span; they take a raised code to its enlarged weight */
    const pln_tile_product *product;
    const uint8_t *tile, *codes;
    const uint32_t *entries; /* of a codebook, or NULL; `codes` are then indices into it */
    int group_shift;
    code_format format;
} tile_reader;

/* A code becomes a float by replacing a byte of a power of two's mantissa: the top byte, of 2^7, if
 * it fits. Else it is the next, of 2^15, and taking that out again errs by 1/256 of a code. */
PLN_INLINE bool is_wide(int bits, table_use table) {
    return table || bits == 8;
}

PLN_INLINE float raise_of(bool wide) {
    return wide ? 0x1p15f : 0x1p7f;
}

PLN_INLINE floats raised_code(words quad, int i, bool wide) {
    words places = (lane_numbers() % 4 * 4 + (uint32_t)i) << (wide ? 8 : 16);
    return (floats)_mm512_mask_shuffle_epi8((__m512i)splat(raise_of(wide)),
                                            wide ? 0x2222222222222222 : 0x4444444444444444,
                                            (__m512i)quad, (__m512i)places);
}

PLN_INLINE words cut_and_pair(floats even, floats odd) {
    words places = lane_numbers() % 4 * 0x404 + 0x302;
    return (words)_mm512_mask_shuffle_epi8((__m512i)odd, 0x3333333333333333, (__m512i)even,
                                           (__m512i)places);
}

static inline void open_span(tile_reader *reader, int64_t first) {
    const pln_weight *weight = reader->product->weight;
    const pln_encoding *encoding = &weight->encoding;
    const uint8_t *data =
        reader->tile + first / PLN_SPAN_COLUMNS * pln_span_of(encoding, PLN_SPAN_COLUMNS).bytes;
    pln_span_layout span = pln_span_of(encoding, weight->columns - first);
    span_factors *factors = &reader->factors;
    prefetch_ahead(&reader->format, data, span.codes);
    load_factors(encoding, &span, data, factors);
    reader->codes = data + span.codes;
    bool wide = is_wide(encoding->bits, table_use_of(encoding));
    floats offset = splat(reader->format.offset - raise_of(wide));
    for (int group = 0; group < span.groups; group++) {
        PLN_UNROLL
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            floats scale = factors->scales[group][vector] * BEFORE_CUTTING;
            floats bias = pln_has_offsets(encoding)
                              ? factors->biases[group][vector] * BEFORE_CUTTING
                              : splat(0);
            factors->scales[group][vector] = scale;
            factors->biases[group][vector] = multiply_add(scale, offset, bias);
        }
    }
}

/* As expand_span, for one chunk. Processors with AMX have a fast gather instruction, and a chunk at
 * a time, its loads overlap the rounding of the chunk before. */
PLN_INLINE void gather_chunk(const tile_reader *reader, unsigned chunk,
                             words (*restrict lines)[TILE_VECTORS], int indices, bool has_signs,
                             unsigned bits) {
    const uint8_t *codes = reader->codes,
                  *signs = codes + (indices * bits + chunk) * PLN_LINE_BYTES;
    unsigned share =
        (indices * bits + has_signs * PLN_RUN_COLUMNS) * PLN_LINE_BYTES / PLN_SPAN_CHUNKS;
    prefetch_lines(codes + chunk * share, (int)share, false);
    const uint32_t *entries = reader->entries;
    PLN_UNROLL
    for (int i = 0; i < CHUNK_RUNS * TILE_VECTORS; i++) {
        int run = i / TILE_VECTORS, vector = i % TILE_VECTORS;
        words found = {0};
        if (has_signs)
            found = load_words(signs + vector * LANES * 4) << (3 - run) & 0x88888888;
        PLN_UNROLL
        for (int which = 0; which < indices; which++) {
            /* Two runs share a shift that is not a constant. */
            words two = load_bits(codes + which * bits * PLN_LINE_BYTES, vector,
                                  (chunk * CHUNK_RUNS + run / 2 * 2) * bits, 2 * bits);
            words index = run % 2 ? two >> bits : two & ((1U << bits) - 1);
            found |= (words)_mm512_i32gather_epi32((__m512i)index, entries, 4) << 4 * which;
        }
        lines[run][vector] = found;
    }
}

/* `column` counts from the start of the open span. */
PLN_INLINE void round_chunk_as(const tile_reader *reader, const uint8_t *chunk, int column,
                               column_pair *restrict pairs, int bits, table_use table) {
    bool wide = is_wide(bits, table);
    PLN_UNROLL
    for (int quad = 0; quad < PLN_CHUNK_QUADS; quad++) {
        int group =
            (column + quad * 4 / PLN_SMALLEST_GROUP * PLN_SMALLEST_GROUP) >> reader->group_shift;
        int end = table == EXPANDED ? 0 : (quad + 1) * bits / 4;
        PLN_UNROLL
        for (int line = quad * bits / 4; line < end; line++)
            pln_prefetch(chunk, PLN_PREFETCH_BYTES + line * 64, false);
        PLN_UNROLL
        for (int vector = 0; vector < TILE_VECTORS; vector++) {
            words codes = unpack_quad(&reader->format, chunk, vector, quad, bits, table);
            floats scale = reader->factors.scales[group][vector];
            floats bias = reader->factors.biases[group][vector];
            PLN_UNROLL
            for (int i = 0; i < 4; i += 2)
                pairs[(quad * 4 + i) / 2].vectors[vector] =
                    cut_and_pair(multiply_add(raised_code(codes, i, wide), scale, bias),
                                 multiply_add(raised_code(codes, i + 1, wide), scale, bias));
        }
    }
}

static inline void begin_reading(tile_reader *reader, const pln_tile_product *product) {
    const pln_encoding *encoding = &product->weight->encoding;
    reader->product = product;
    reader->codes = product->tiles; /* until a span is open */
    reader->entries = pln_is_codebook(encoding->code) ? pln_cpu_codebook(encoding->code) : NULL;
    reader->format = format_of(encoding, false);
    reader->group_shift = encoding->dense ? 0 : __builtin_ctz((unsigned)encoding->group);
}

static void round_codebook_chunk(const tile_reader *reader, int column, column_pair *pairs) {
    pln_code code = reader->product->weight->encoding.code;
    words lines[CHUNK_RUNS][TILE_VECTORS];
    switch (code) {
#define GATHER(name, bits, indices, has_signs)                                                     \
    case PLN_CODE_##name:                                                                          \
        gather_chunk(reader, (unsigned)column / PLN_CHUNK_COLUMNS, lines, indices, has_signs,      \
                     bits);                                                                        \
        break;
        PLN_CODEBOOK_SHAPES(GATHER)
#undef GATHER
    default:
        return;
    }
    round_chunk_as(reader, (const uint8_t *)lines, column, pairs, 4, EXPANDED);
}

/* A span's chunks must be read in order. */
static void read_chunk(tile_reader *reader, int64_t column, column_pair pairs[CHUNK_PAIRS]) {
    const pln_encoding *encoding = &reader->product->weight->encoding;
    int inside = (int)(column & (PLN_SPAN_COLUMNS - 1));
    if (encoding->dense) {
        pair_chunk(reader->product, reader->tile, column, pairs);
        return;
    }
    if (inside == 0)
        open_span(reader, column);
    if (reader->entries) {
        round_codebook_chunk(reader, inside, pairs);
        return;
    }
    const uint8_t *chunk =
        reader->codes + inside / PLN_CHUNK_COLUMNS * encoding->bits * PLN_LINE_BYTES;
#define ROUND_CHUNK(constant_bits)                                                                 \
    round_chunk_as(reader, chunk, inside, pairs, constant_bits, NO_TABLE)
    if (table_use_of(encoding)) {
        round_chunk_as(reader, chunk, inside, pairs, 4, TABLE);
    } else {
        PLN_FOR_BITS(encoding->bits, ROUND_CHUNK)
    }
}

#endif
