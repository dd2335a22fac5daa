/* Checkpoints: Hugging Face safetensors, MLX and GGUF files, shown as one kind of thing.
 *
 * Whatever the file, the config and the tensors' names, shapes and row order are Hugging Face's.
 * Opening reads headers alone. An open checkpoint never changes, so any number of threads may use
 * it at once. It lends the strings and structs that it returns, until it is freed. What is loaded
 * from it is the caller's to free, and does not need it any more. */
#ifndef PLANISH_CHECKPOINT_H
#define PLANISH_CHECKPOINT_H

#include <planish/weight.h>

typedef struct pln_checkpoint pln_checkpoint;

/* Receives one line about something odd that is not an error, lent until it returns. */
typedef void (*pln_warning_callback)(void *user, const char *message);

/* Counts the bytes of weights that have been loaded, and cancels the load by returning false.
 * The first call comes once the checkpoint has been accepted, before any weight is read. */
typedef bool (*pln_progress_callback)(void *user, uint64_t done, uint64_t total);

typedef struct pln_checkpoint_options {
    pln_warning_callback on_warning; /* called only while opening, on the caller's thread */
    void *user;
    bool no_weights; /* for the tokenizer and template alone: a folder need hold nothing else */
    uint64_t reserved[6];
} pln_checkpoint_options;

/* Opens a folder of safetensors with its config.json, a GGUF file (any part of a split one), or a
 * folder that holds one GGUF model. */
PLN_API pln_status pln_checkpoint_open(const char *path, const pln_checkpoint_options *options,
                                       pln_checkpoint **checkpoint);
PLN_API void pln_checkpoint_free(pln_checkpoint *checkpoint);

/* "safetensors", "mlx" (safetensors with weights that MLX quantised) or "gguf". */
PLN_API const char *pln_checkpoint_format(const pln_checkpoint *checkpoint);

/* The text of config.json, or the same settings drawn from a GGUF file's keys. */
PLN_API const char *pln_checkpoint_config(const pln_checkpoint *checkpoint);

/* One setting of that config, or `fallback` if it is absent or of another type. A dot in `key`
 * enters an object, as in "text_config.hidden_size". True and false are the numbers 1 and 0. */
PLN_API double pln_checkpoint_config_number(const pln_checkpoint *checkpoint, const char *key,
                                            double fallback);
PLN_API const char *pln_checkpoint_config_string(const pln_checkpoint *checkpoint, const char *key,
                                                 const char *fallback);

/* The file's own keys, in its order. A value is text: a string as it is, a number in decimal, and
 * an array as its element type and length. Both calls give NULL for an index out of range. */
PLN_API size_t pln_checkpoint_metadata_count(const pln_checkpoint *checkpoint);
PLN_API const char *pln_checkpoint_metadata_key(const pln_checkpoint *checkpoint, size_t index);
PLN_API const char *pln_checkpoint_metadata_value(const pln_checkpoint *checkpoint, size_t index);

typedef struct pln_tensor_info {
    const char *name;      /* a quantised weight's scales and biases are part of it, not listed */
    const char *type;      /* for people: "bf16", "Q4_K", "affine4/g64" */
    pln_shape shape;       /* in elements, however they are packed */
    pln_encoding encoding; /* all zero for a type that cannot be loaded, such as integers */
    uint64_t file_bytes;
    uint64_t reserved[4];
} pln_tensor_info;

/* Tensors are sorted by name. NULL means that there is no such tensor, and sets no error. */
PLN_API size_t pln_checkpoint_tensor_count(const pln_checkpoint *checkpoint);
PLN_API const pln_tensor_info *pln_checkpoint_tensor(const pln_checkpoint *checkpoint,
                                                     size_t index);
PLN_API const pln_tensor_info *pln_checkpoint_find(const pln_checkpoint *checkpoint,
                                                   const char *name);

typedef struct pln_load_options {
    bool transposed; /* swap the last two axes of a dense weight that is stored as [K, N] */

    /* The rows to take from each matrix, after any transposing: how a joined weight, such as one
     * for queries, keys and values, is split. By default all from `first_row` on. */
    int64_t first_row, row_count;
    uint64_t reserved[5];
} pln_load_options;

/* Loads a matrix, or a stack of them, as a packed weight in the encoding that it has on disk.
 * One with act-order has no such form and is refused, though the two calls below decode it. */
PLN_API pln_status pln_checkpoint_load_weight(const pln_checkpoint *checkpoint, const char *name,
                                              pln_device *device, const pln_load_options *options,
                                              pln_tensor **weight);

/* Loads a tensor as plain elements of a float dtype, decoding it if it is quantised. */
PLN_API pln_status pln_checkpoint_load_tensor(const pln_checkpoint *checkpoint, const char *name,
                                              pln_device *device, pln_dtype dtype,
                                              pln_tensor **tensor);

/* Decodes `count` rows from row `first` into the host array `values`, as a float dtype. A row is a
 * run along the last axis, and rows are numbered straight through the other axes. */
PLN_API pln_status pln_checkpoint_read_rows(const pln_checkpoint *checkpoint, const char *name,
                                            int64_t first, int64_t count, pln_dtype dtype,
                                            void *values);

#endif
