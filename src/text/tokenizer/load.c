/* Finds a checkpoint's tokenizer, in its files or in its GGUF keys. */
#include "formats/checkpoint.h"
#include "text/tokenizer/config.h"

#define MAX_TOKENIZER_BYTES (64 << 20)
#define MAX_CONFIG_BYTES (16 << 20)

static pln_status read_config(const pln_checkpoint *checkpoint, pln_tokenizer_config *config) {
    config->model_type = pln_json_string(pln_checkpoint_config_json(checkpoint), "model_type");
    PLN_TRY(pln_checkpoint_read_json(checkpoint, "tokenizer_config.json", MAX_CONFIG_BYTES,
                                     &config->settings));
    if (pln_json_object(config->settings, "added_tokens_decoder"))
        return PLN_OK;
    PLN_TRY(pln_checkpoint_read_json(checkpoint, "special_tokens_map.json", MAX_CONFIG_BYTES,
                                     &config->special_map));
    return pln_checkpoint_read_json(checkpoint, "added_tokens.json", MAX_CONFIG_BYTES,
                                    &config->added_ids);
}

static pln_status read_files(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const char *path = pln_checkpoint_path(checkpoint);
    pln_bytes json = {0};
    PLN_TRY(pln_checkpoint_read_file(checkpoint, "tokenizer.json", MAX_TOKENIZER_BYTES, &json));
    if (!json.data)
        return pln_fail(PLN_ERROR_IO, "%s has no tokenizer.json", path);
    pln_tokenizer_config config = {0};
    pln_status status = read_config(checkpoint, &config);
    if (status == PLN_OK) {
        status = pln_tokenizer_read_json(tokenizer, pln_substring_of_buffer(&json), &config);
        if (status != PLN_OK)
            pln_fail(status, "%s/tokenizer.json: %s", path, pln_last_error());
    }
    pln_json_free(config.settings);
    pln_json_free(config.special_map);
    pln_json_free(config.added_ids);
    pln_bytes_free(&json);
    return status;
}

pln_status pln_tokenizer_load(const pln_checkpoint *checkpoint, pln_tokenizer **tokenizer) {
    if (tokenizer)
        *tokenizer = NULL;
    if (!checkpoint || !tokenizer)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_tokenizer_load: an argument is NULL");
    pln_tokenizer *loaded = pln_tokenizer_new();
    if (!loaded)
        return pln_out_of_memory();
    pln_status status = strcmp(pln_checkpoint_format(checkpoint), "gguf") == 0
                            ? pln_in_context(pln_tokenizer_read_gguf(loaded, checkpoint),
                                             pln_checkpoint_path(checkpoint))
                            : read_files(loaded, checkpoint);
    if (status == PLN_OK)
        *tokenizer = loaded;
    else
        pln_tokenizer_free(loaded);
    return status;
}
