/* Weights: immutable matrices, dense or quantised, that pln_linear and pln_embed read.
 *
 * One description covers every file format. A row is cut into groups, and an element is
 *
 *     scale[group] * code(q) + bias[group]
 *
 * The device repacks the rows, once and without loss, into a layout of its own. Any thread may
 * call these functions, and any number may share a weight. */
#ifndef PLANISH_WEIGHT_H
#define PLANISH_WEIGHT_H

#include <planish/tensor.h>

typedef enum pln_code {
    PLN_CODE_INTEGER = 0, /* q - zero_point, at 2, 3, 4, 5, 6 or 8 bits */
    PLN_CODE_TABLE = 1,   /* table[q], at 4 bits */
    PLN_CODE_E4M3 = 2,    /* an 8-bit float without infinities */

    /* The codebooks of GGUF's i-quants, and one of base-3 digits. `bits` is 4: eight columns make a
     * 32-bit word of two 12-bit indices and eight signs, of which a device keeps only the bits that
     * the codebook uses. A row is a multiple of PLN_BLOCK_COLUMNS, and has no bias. */
    PLN_CODE_IQ1 = 3,     /* one index of 11 bits, and above it the sign of the entry's shift */
    PLN_CODE_IQ2_XXS = 4, /* one of 8 bits, and signs */
    PLN_CODE_IQ2_XS = 5,  /* one of 9 bits, and signs */
    PLN_CODE_IQ2_S = 6,   /* one of 10 bits, and signs */
    PLN_CODE_IQ3_XXS = 7, /* two of 8 bits, and signs */
    PLN_CODE_IQ3_S = 8,   /* two of 9 bits, and signs */
    PLN_CODE_TERNARY = 9, /* two of 7 bits, each four digits d from the lowest, meaning d - 1 */
} pln_code;

/* How a group's scale, and its bias if it has one, are stored. */
typedef enum pln_scale_type {
    PLN_SCALE_F32 = 0,
    PLN_SCALE_F16 = 1,
    PLN_SCALE_BF16 = 2,
    PLN_SCALE_E8M0 = 3,      /* a byte e, meaning 2^(e - 127); no bias */
    PLN_SCALE_E4M3 = 4,      /* an 8-bit float; no bias */
    PLN_SCALE_TWO_LEVEL = 5, /* an int8 times the f16 of its block of PLN_BLOCK_COLUMNS */
    PLN_SCALE_ODD = 6,       /* a byte n below 16, meaning 2n + 1 times its block's f16; no bias */
    PLN_SCALE_E4M3_BY_ROW = 7, /* an 8-bit float times the f32 of its row; no bias */
} pln_scale_type;

#define PLN_BLOCK_COLUMNS 256

typedef struct pln_encoding {
    pln_dtype dense; /* a float dtype for plain elements, with every other field zero */
    int bits;
    int group; /* 16, 32, 64 or 128 columns; it divides the row, as a two-level block does */
    pln_code code;
    int zero_point; /* from 0 to 2^(bits - 1) */
    int8_t table[16];
    pln_scale_type scale_type;
    bool has_bias;
    float multiplier; /* a factor on every scale, for the whole weight; 1 by default */
    /* Unless this is zero, each group has a zero point of its own, in place of `zero_point` and a
     * bias. It is for integer codes with f32, f16 or bf16 scales. */
    uint64_t has_zero_points;
    uint64_t reserved[3];
} pln_encoding;

/* Host arrays holding consecutive rows, each with no padding between rows. */
typedef struct pln_weight_rows {
    void *codes;  /* dense elements, or each q in `bits` bits, from a byte's lowest bit up */
    void *scales; /* one a group */
    void *biases; /* one a group, with has_bias */
    uint16_t *block_scales; /* one f16 a block, with PLN_SCALE_TWO_LEVEL or PLN_SCALE_ODD */
    uint16_t *block_biases; /* likewise, with has_bias too */
    uint8_t *zero_points;   /* one a group, with has_zero_points */
    float *row_scales;      /* one a row, with PLN_SCALE_E4M3_BY_ROW */
    uint64_t reserved[1];
} pln_weight_rows;

/* Fills `rows` with `count` rows from row `first`. It may be called from several threads at once
 * and in any order, and must not call into the device. The arrays are lent until it returns. It
 * reports a failure through pln_fail. */
typedef pln_status (*pln_row_source)(void *user, int64_t first, int64_t count,
                                     const pln_weight_rows *rows);

/* A PLN_PACKED tensor of shape [rows, columns], or [matrices, rows, columns] for a stack whose
 * rows are numbered straight through. It cannot be written, read, viewed or copied. The source is
 * not used after this returns, and the caller frees the weight with pln_tensor_free. */
PLN_API pln_status pln_weight_new(pln_device *device, const pln_encoding *encoding, pln_shape shape,
                                  pln_row_source source, void *user, pln_tensor **weight);

/* Names a weight, for its device's pln_linear_observer, before any graph uses it. A checkpoint
 * names those that it loads. The name is copied, and cut to 127 bytes. */
PLN_API pln_status pln_weight_set_name(pln_tensor *weight, const char *name);

/* Says that a weight holds some of the rows of a matrix with `whole_rows`, before any graph uses
 * it. A device may choose its order of summation by a matrix's rows: it then chooses as for the
 * whole, so that a share's products are the whole's bit for bit. Whole matrices of a stack need no
 * call. */
PLN_API pln_status pln_weight_set_whole_rows(pln_tensor *weight, int64_t whole_rows);

/* An expert cache lets stacks of experts stay in host memory. pln_expert_linear first copies the
 * chosen experts that the cache lacks over those least used of late, all within the program, and
 * gives the bits that the stack would give on the device. */
typedef struct pln_expert_cache pln_expert_cache;

/* Room on `like`'s device for `slots` matrices such as that stack has, up to 1,024. The CPU has no
 * use for one, and gives PLN_ERROR_UNSUPPORTED. Its stacks keep a cache alive. */
PLN_API pln_status pln_expert_cache_new(const pln_tensor *like, int64_t slots,
                                        pln_expert_cache **cache);
PLN_API void pln_expert_cache_free(pln_expert_cache *cache);

/* Moves a stack to page-locked host memory, before any graph uses it. It has the cache's encoding
 * but for the multiplier, its N and K, and no more experts than it has slots. */
PLN_API pln_status pln_expert_cache_add(pln_expert_cache *cache, pln_tensor *stack);

/* What has been copied into the cache so far. It waits for queued work. */
PLN_API pln_status pln_expert_cache_fetched_bytes(const pln_expert_cache *cache, uint64_t *bytes);

/* The device memory that such a weight would take. */
PLN_API pln_status pln_weight_bytes(pln_device *device, const pln_encoding *encoding,
                                    pln_shape shape, size_t *bytes);

/* Decodes `count` rows on the host into `values`, which holds count * columns floats. */
PLN_API pln_status pln_weight_decode(const pln_encoding *encoding, const pln_weight_rows *rows,
                                     int64_t count, int64_t columns, float *values);

#endif
