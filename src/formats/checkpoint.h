/* What the rest of libplanish-lm may ask of a checkpoint, beyond the public calls. */
#ifndef PLANISH_FORMATS_CHECKPOINT_H
#define PLANISH_FORMATS_CHECKPOINT_H

#include <planish/checkpoint.h>

#include "formats/rows.h"
#include "support/bytes.h"
#include "support/json.h"

/* The first half of pln_checkpoint_open, which undoes only what a format does to every model. */
pln_status pln_checkpoint_open_as_stored(const char *path, const pln_checkpoint_options *options,
                                         pln_checkpoint **checkpoint);

/* Opens an adapter's folder, with adapter_config.json as the config and its tensors named after the
 * model's modules. The format is "mlx" for mlx-lm's. Free *adapter whatever this returns. */
pln_status pln_adapter_open(const char *folder, pln_checkpoint **adapter);

/* The path that was opened, for messages. */
const char *pln_checkpoint_path(const pln_checkpoint *checkpoint);

/* Parsed objects that the checkpoint owns. Threads share them, so only read them: taking a
 * reference or serialising one writes to it. For GGUF, the config has the bos, eos and pad ids, and
 * the generation config has every id that ends a turn, in eos_token_id. */
pln_json *pln_checkpoint_config_json(const pln_checkpoint *checkpoint);
pln_json *pln_checkpoint_generation_json(const pln_checkpoint *checkpoint); /* or NULL */

/* Reads a file that lies beside the weights, such as "tokenizer.json", into an empty buffer that
 * the caller frees. If there is no such file, as with every GGUF checkpoint, this succeeds and
 * leaves text->data NULL. */
pln_status pln_checkpoint_read_file(const pln_checkpoint *checkpoint, const char *name,
                                    size_t limit, pln_bytes *text);

/* The same, parsed. The caller releases *json, which is NULL if there is no such file. */
pln_status pln_checkpoint_read_json(const pln_checkpoint *checkpoint, const char *name,
                                    size_t limit, pln_json **json);

/* Loads a rank's own rows, of those in the runs, as a packed weight or else as f32. A weight
 * whose columns are scattered needs their order (column_order.h); for others that is NULL. */
pln_status pln_checkpoint_load_runs(const pln_checkpoint *checkpoint, const char *name,
                                    pln_row_runs runs, const pln_own_rows *own,
                                    const int32_t *column_order, bool packed, pln_device *device,
                                    pln_tensor **tensor);

/* GGUF keys. A value is a list of elements, and a scalar is a list of one. */
typedef struct pln_gguf_value pln_gguf_value;

/* NULL if the key is absent or the checkpoint is not GGUF. */
const pln_gguf_value *pln_checkpoint_key(const pln_checkpoint *checkpoint, const char *key);

/* 0 for NULL. */
size_t pln_gguf_count(const pln_gguf_value *value);

/* Each reads one element in constant time. They return false, or NULL, and store nothing, if the
 * value is NULL, the index is out of range or the element is of another kind. Booleans are
 * integers, and integers are numbers. A string ends in a zero byte and may hold others; `length`
 * may be NULL. */
bool pln_gguf_integer(const pln_gguf_value *value, size_t index, int64_t *integer);
bool pln_gguf_number(const pln_gguf_value *value, size_t index, double *number);
const char *pln_gguf_string(const pln_gguf_value *value, size_t index, size_t *length);

#endif
