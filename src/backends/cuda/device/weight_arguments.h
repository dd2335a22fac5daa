/* A packed weight, as host and device code both see it.
 *
 * Rows are cut into panels of 16, and a panel into tiles of 64 columns, each held in the order that
 * a warp feeds it to the tensor cores (see weight_layout.cuh). A panel is a run of K-blocks: a
 * header of scales and then two tiles, or one tile alone if the weight is dense. The last K-block
 * stops after its last tile that has columns. A codebook follows the last panel. */
#ifndef PLANISH_CUDA_WEIGHT_ARGUMENTS_H
#define PLANISH_CUDA_WEIGHT_ARGUMENTS_H

#include "core/codebook.h"

#ifdef __CUDACC__
#define PLN_ON_BOTH __host__ __device__ __forceinline__
#else
#define PLN_ON_BOTH static inline
#endif

enum { PLN_PANEL_ROWS = 16, PLN_TILE_COLUMNS = 64 };

typedef enum pln_cuda_code {
    PLN_CUDA_INT2,
    PLN_CUDA_INT3,
    PLN_CUDA_INT4,
    PLN_CUDA_INT5,
    PLN_CUDA_INT6,
    PLN_CUDA_INT8,
    PLN_CUDA_TABLE,
    PLN_CUDA_E4M3,
    PLN_CUDA_E2M1, /* the table of 4-bit floats, doubled */
    PLN_CUDA_CODEBOOK,
    PLN_CUDA_BF16,
    PLN_CUDA_F16,
    PLN_CUDA_F32,
} pln_cuda_code;

/* What a group has beside its scale. */
typedef enum pln_cuda_offsets {
    PLN_CUDA_ONE_ZERO_POINT, /* nothing */
    PLN_CUDA_BIASES,
    PLN_CUDA_ZERO_POINTS,
} pln_cuda_offsets;

typedef struct pln_cuda_weight {
    uint64_t address, codebook;
    int64_t panel_bytes;
    pln_cuda_code code;
    int bits;  /* of an element, or of a codebook's run */
    int tiles; /* in a panel */
    int kblock_tiles, kblock_bytes, header_bytes;
    int bias_offset, block_offset; /* in a header, which starts with the scales */
    int group_shift;               /* a group has 16 << group_shift columns */
    pln_scale_type scale_type;
    pln_cuda_offsets offsets;
    int zero_point;
    float multiplier;
    uint32_t table[4];       /* bytes: each entry plus the zero point */
    int index_bits, indices; /* as in pln_codebook */
    bool has_signs;
} pln_cuda_weight;

/* Whether files give such codes no multiplier, so that tuned code can leave it out. */
PLN_ON_BOTH bool pln_cuda_is_plain_scaled(pln_cuda_code code) {
    return code <= PLN_CUDA_E4M3;
}

PLN_ON_BOTH int pln_cuda_tile_bytes(const pln_cuda_weight *weight) {
    int units =
        weight->code == PLN_CUDA_CODEBOOK ? PLN_TILE_COLUMNS / PLN_RUN_COLUMNS : PLN_TILE_COLUMNS;
    return PLN_PANEL_ROWS / 8 * units * weight->bits;
}

PLN_ON_BOTH int pln_cuda_codebook_bytes(const pln_cuda_weight *weight) {
    if (weight->code != PLN_CUDA_CODEBOOK)
        return 0;
    return 4 << (weight->index_bits < PLN_SHIFT_BIT ? weight->index_bits : PLN_SHIFT_BIT);
}

PLN_ON_BOTH int pln_cuda_scale_bits(pln_scale_type type) {
    return type == PLN_SCALE_F32 ? 32 : type <= PLN_SCALE_BF16 ? 16 : type == PLN_SCALE_ODD ? 4 : 8;
}

/* Of a row's factor for its block, or for all of it. */
PLN_ON_BOTH int pln_cuda_factor_bytes(pln_scale_type type) {
    return type == PLN_SCALE_E4M3_BY_ROW ? 4 : type >= PLN_SCALE_TWO_LEVEL ? 2 : 0;
}

/* Works out a quantised K-block's offsets and sizes. Copies need multiples of 16 bytes. */
PLN_ON_BOTH void pln_cuda_lay_out_kblock(pln_cuda_weight *weight) {
    int entries = (2 * PLN_TILE_COLUMNS / 16 >> weight->group_shift) * PLN_PANEL_ROWS;
    int arrays = weight->offsets == PLN_CUDA_BIASES ? 2 : 1;
    int factors = arrays * PLN_PANEL_ROWS * pln_cuda_factor_bytes(weight->scale_type);
    weight->bias_offset = entries / 8 * pln_cuda_scale_bits(weight->scale_type);
    weight->block_offset =
        arrays * weight->bias_offset + (weight->offsets == PLN_CUDA_ZERO_POINTS ? entries : 0);
    weight->header_bytes = (weight->block_offset + factors + 15) / 16 * 16;
    weight->kblock_bytes = weight->header_bytes + 2 * pln_cuda_tile_bytes(weight);
}

#endif
