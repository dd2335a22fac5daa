/* The inside of a checkpoint, which each format's reader fills. */
#ifndef PLANISH_FORMATS_CONTENTS_H
#define PLANISH_FORMATS_CONTENTS_H

#include "formats/checkpoint.h"
#include "support/file.h"
#include "support/try.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Checkpoints are little-endian, and are read without swapping bytes"
#endif

/* docs/limits.md lists these. */
enum {
    PLN_MAX_FILES = 512,
    PLN_MAX_TENSORS = 1 << 18,
    PLN_MAX_NAME_BYTES = 512,
    PLN_MAX_KEYS = 1 << 16,
    PLN_MAX_CONFIG_BYTES = 4 << 20,
    PLN_MAX_SHARD_HEADER_BYTES = 8 << 20,
    PLN_MAX_INDEX_BYTES = 32 << 20,
    PLN_MAX_JSON_HEADER_BYTES = 32 << 20,
    PLN_MAX_GGUF_HEADER_BYTES = 64 << 20,
};
#define PLN_MAX_ELEMENTS ((int64_t)1 << 40)

/* Where an array starts. */
typedef struct pln_file_position {
    const pln_file *file;
    uint64_t offset;
} pln_file_position;

/* What a converter did to a vector's values. */
typedef enum pln_fold { PLN_FOLD_NONE, PLN_FOLD_PLUS_ONE, PLN_FOLD_NEGATED_EXP } pln_fold;

/* How a file's elements become a tensor's: see view.h. All zero if they are the same. */
typedef struct pln_file_view {
    int64_t interleaved_head;
    int64_t first_row, file_rows; /* each matrix is part of one that has file_rows rows */
    bool alternate; /* every other row from first_row on, or in a single matrix every other element
                     */
    bool transposed;
    const struct pln_stored_tensor *transpose_of; /* a stack in any encoding, which is decoded */
    const struct pln_stored_tensor *matrices;     /* of a stack that is stored a matrix at a time */
    pln_fold fold;
    pln_dtype folded_dtype;
} pln_file_view;

typedef struct pln_stored_tensor {
    pln_tensor_info info;
    pln_file_position data;
    pln_file_position scales, biases;    /* MLX keeps these apart from the codes */
    const struct pln_block_type *blocks; /* GGUF's quantised types mix all three in blocks */
    const struct pln_packing *packing;   /* PyTorch's tools each have a layout of their own */
    pln_file_position matrix_scales;     /* see matrix_scales.h; or no file */
    bool matrix_scales_divide;
    const char *held_codes;      /* see pln_hold_codes */
    const int32_t *column_order; /* in a copy that is read with sorted columns: column_order.h */
    pln_file_view view;
} pln_stored_tensor;

typedef struct pln_metadata {
    const char *key, *value;
} pln_metadata;

struct pln_checkpoint {
    const char *path;
    const char *folder; /* of the companion files; NULL for GGUF */
    const char *format;
    const char *config_text;
    pln_json *config, *generation;
    pln_file *files;
    size_t file_count;
    size_t header_bytes; /* of the files read so far, which share one limit */
    size_t header_keys;  /* likewise, of GGUF files */

    /* Arrays, by their element. */
    pln_bytes tensors;     /* pln_stored_tensor */
    pln_bytes metadata;    /* pln_metadata */
    pln_bytes keys;        /* pln_gguf_value, sorted */
    pln_bytes allocations; /* void *, freed with the checkpoint */
};

static inline pln_stored_tensor *pln_stored_tensors(const pln_checkpoint *checkpoint) {
    return (pln_stored_tensor *)checkpoint->tensors.data;
}

/* These give memory that lasts as long as the checkpoint, or NULL with the error set. `own` takes
 * over a block from malloc, or NULL, even when it fails. */
void *pln_checkpoint_own(pln_checkpoint *checkpoint, void *block);
const char *pln_checkpoint_copy_text(pln_checkpoint *checkpoint, const char *text);
const char *pln_checkpoint_copy_json(pln_checkpoint *checkpoint, const pln_json *value);

/* Makes `count` files that are not yet open. Called once. */
pln_status pln_checkpoint_make_files(pln_checkpoint *checkpoint, size_t count);

/* Both keep the strings that they are given, which must last as long as the checkpoint. */
pln_status pln_checkpoint_add_tensor(pln_checkpoint *checkpoint, const pln_stored_tensor *tensor);
pln_status pln_checkpoint_add_metadata(pln_checkpoint *checkpoint, const char *key,
                                       const char *value);

/* Gives a tensor a copy of `name`. The tensors then need sorting. */
pln_status pln_checkpoint_rename(pln_checkpoint *checkpoint, pln_tensor_info *info,
                                 const char *name);

/* A list of these ends with {0}. */
typedef struct pln_renaming {
    const char *from, *to;
} pln_renaming;

/* Replaces, in each tensor's name, the first of these parts that it has, and sorts the tensors. */
pln_status pln_checkpoint_rename_parts(pln_checkpoint *checkpoint, const pln_renaming *parts);

/* Removes the tensors that have become part of another, which are marked by having no file. */
void pln_checkpoint_drop_joined(pln_checkpoint *checkpoint);

/* Sorts the tensors by name, as finding one needs, and refuses a name that is used twice. */
pln_status pln_checkpoint_sort(pln_checkpoint *checkpoint);
pln_stored_tensor *pln_checkpoint_find_stored(const pln_checkpoint *checkpoint, const char *name);

/* Checks that the tensors from index `first` on lie within the `size` bytes that start at `start`
 * in their file, and makes their offsets, which count from there, count from the file's start. */
pln_status pln_checkpoint_place_tensors(pln_checkpoint *checkpoint, size_t first, uint64_t start,
                                        uint64_t size);

/* The product of the sizes, or -1 if one is negative or it passes PLN_MAX_ELEMENTS. */
int64_t pln_element_count(pln_shape shape);

static inline size_t pln_scale_bytes(pln_scale_type type) {
    return type == PLN_SCALE_F32 ? 4 : type == PLN_SCALE_F16 || type == PLN_SCALE_BF16 ? 2 : 1;
}

/* Of a float dtype. */
static inline pln_scale_type pln_scale_type_of(pln_dtype dtype) {
    return dtype == PLN_F32 ? PLN_SCALE_F32 : dtype == PLN_F16 ? PLN_SCALE_F16 : PLN_SCALE_BF16;
}

/* The encoding of 4-bit floats (E2M1), which every format shares. */
#define PLN_E2M1_ENCODING                                                                          \
    .bits = 4, .code = PLN_CODE_TABLE, .multiplier = 0.5f,                                         \
    .table = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

#endif
