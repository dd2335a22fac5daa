/* Making Hugging Face's config from the keys that llama.cpp's converter writes. */
#ifndef PLANISH_FORMATS_GGUF_CONFIG_H
#define PLANISH_FORMATS_GGUF_CONFIG_H

#include "formats/gguf/gguf.h"

/* The settings that a file of any architecture has, and its generation config. */
pln_status pln_gguf_make_config(pln_checkpoint *checkpoint);
pln_status pln_gguf_make_generation_config(pln_checkpoint *checkpoint);

/* Adds what llama.cpp assumes of a decoder, and what it sees from the tensors. */
pln_status pln_gguf_add_decoder_settings(pln_checkpoint *checkpoint);

/* Refuses the keys that change a decoder's results in llama.cpp, and that no config can express,
 * but for those that `taken` mentions. That may be NULL. */
pln_status pln_gguf_check_keys(const pln_checkpoint *checkpoint, const char *taken);

/* For a family's own settings */

/* general.architecture; NULL if the checkpoint is not GGUF. */
const char *pln_gguf_architecture(const pln_checkpoint *checkpoint);

/* The key `prefix`.`name`, and the one under the architecture's name. */
const pln_gguf_value *pln_gguf_key_under(const pln_checkpoint *checkpoint, const char *prefix,
                                         const char *name);
const pln_gguf_value *pln_gguf_model_key(const pln_checkpoint *checkpoint, const char *name);

/* That key, and a setting of the config so far: 0 if absent or no positive 32-bit integer. */
int64_t pln_gguf_size(const pln_checkpoint *checkpoint, const char *name);
int64_t pln_setting_size(const pln_checkpoint *checkpoint, const char *key);

/* Copies the keys under `prefix` that hold numbers. A list whose numbers all agree, as one with an
 * entry for each layer may, becomes that number. */
pln_status pln_gguf_copy_numbers(const pln_checkpoint *checkpoint, const char *prefix,
                                 const pln_renaming *names, pln_json *target);

/* Copies a key of the architecture's as a list, if it is there. */
pln_status pln_gguf_copy_list(const pln_checkpoint *checkpoint, const char *name, pln_json *target,
                              const char *key);

/* Sets layer_types. A layer has the `usual` type where `flags` says so, or without them all but
 * every `interval`th has. */
pln_status pln_gguf_add_layer_types(pln_checkpoint *checkpoint, const char *usual,
                                    const pln_gguf_value *flags, int64_t interval);

/* The same for sliding layers, by the file's pattern or else this interval. */
pln_status pln_gguf_add_sliding_layers(pln_checkpoint *checkpoint, int64_t usual_interval);

/* The settings of experts that are routed by biased sigmoids, under DeepSeek's names. */
pln_status pln_gguf_add_routing(pln_checkpoint *checkpoint);

/* The config's rope_scaling, made with the type "default" if there is none yet. */
pln_status pln_gguf_rope_scaling(pln_checkpoint *checkpoint, pln_json **scaling);

static inline pln_status pln_set_flag(pln_json *config, const char *key, bool value) {
    return pln_json_set(config, key, pln_json_new_bool(value));
}

static inline pln_status pln_set_size(pln_json *config, const char *key, int64_t value) {
    return pln_json_set(config, key, pln_json_new_integer(value));
}

static inline pln_status pln_set_text(pln_json *config, const char *key, const char *value) {
    return pln_json_set(config, key, pln_json_new_string(value));
}

#endif
