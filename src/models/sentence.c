#include "models/sentence.h"

#include "formats/checkpoint.h"
#include "models/config.h"
#include "support/try.h"

#include <stdio.h>
#include <string.h>

enum { MAX_FILE_BYTES = 4 << 20 };

typedef struct reader {
    const pln_checkpoint *checkpoint;
    pln_sentence_settings *settings;
} reader;

/* Gives a file, if there is one, to `read`, and names it in a failure. */
static pln_status read_file(const reader *r, const char *name,
                            void (*read)(pln_sentence_settings *settings, pln_config config)) {
    pln_json *json = NULL;
    PLN_TRY(pln_checkpoint_read_json(r->checkpoint, name, MAX_FILE_BYTES, &json));
    pln_status status = PLN_OK;
    if (json)
        read(r->settings, (pln_config){json, &status});
    pln_json_free(json);
    return pln_in_context(status, name);
}

/* Newer files name the mode, and older ones have a flag for each. */
static void read_pooling(pln_sentence_settings *settings, pln_config config) {
    static const struct {
        const char *name, *flag;
    } modes[] = {
        [PLN_POOLING_MEAN] = {"mean", "pooling_mode_mean_tokens"},
        [PLN_POOLING_FIRST] = {"cls", "pooling_mode_cls_token"},
        [PLN_POOLING_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
        [PLN_POOLING_MAX] = {"max", "pooling_mode_max_tokens"},
        [PLN_POOLING_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
        [PLN_POOLING_SQRT_MEAN] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    };
    bool is_named = pln_json_get(config.json, "pooling_mode") != NULL;
    const char *name = pln_json_string(config.json, "pooling_mode");
    int found = 0;
    settings->pooling = PLN_POOLING_MEAN;
    for (size_t mode = PLN_POOLING_MEAN; mode < sizeof modes / sizeof *modes; mode++) {
        if (is_named ? name && strcmp(name, modes[mode].name) == 0
                     : pln_config_flag(config, modes[mode].flag, false)) {
            settings->pooling = (pln_pooling)mode;
            found++;
        }
    }
    if (name && !found)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "the pooling \"%.40s\" is not supported",
                        name);
    if (found > 1 || (is_named && !name))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "only one pooling at a time is supported");
    if (settings->prompt.size && !pln_config_flag(config, "include_prompt", true))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "leaving the default prompt out of the pooling is not supported");
}

static void read_prompt(pln_sentence_settings *settings, pln_config config) {
    const char *name = pln_config_text(config, "default_prompt_name", NULL);
    const char *prompt = name ? pln_json_string(pln_json_get(config.json, "prompts"), name) : "";
    if (!prompt)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "default_prompt_name is not among the prompts");
    else if (!*config.status)
        *config.status = pln_bytes_append_text(&settings->prompt, prompt);
}

/* A tokenizer with no limit has 10^30 here. */
static void read_tokenizer_limit(pln_sentence_settings *settings, pln_config config) {
    double limit = pln_config_positive(config, "model_max_length", INT32_MAX);
    settings->max_tokens = limit < INT32_MAX ? (int)limit : INT32_MAX;
}

static void read_encoder_settings(pln_sentence_settings *settings, pln_config config) {
    settings->max_tokens =
        pln_config_size(config, "max_seq_length", settings->max_tokens, INT32_MAX);
    settings->lowercase = pln_config_flag(config, "do_lower_case", false);
}

/* MLX conversions often keep modules.json but not the folder that it names. */
static pln_status read_pooling_module(const reader *r, const char *folder) {
    char name[128];
    if (!folder[0] || folder[0] == '.' || strchr(folder, '/') ||
        snprintf(name, sizeof name, "%s/config.json", folder) >= (int)sizeof name)
        return pln_fail(PLN_ERROR_FORMAT, "modules.json: the pooling's path must name a subfolder");
    PLN_TRY(read_file(r, name, read_pooling));
    if (!r->settings->pooling)
        return pln_fail(PLN_ERROR_IO,
                        "%s is missing, so choose the pooling: the original model's card names it",
                        name);
    return PLN_OK;
}

static pln_status read_module(const reader *r, const pln_json *module) {
    const char *type = pln_json_string(module, "type"), *folder = pln_json_string(module, "path");
    if (!type || !folder)
        return pln_fail(PLN_ERROR_FORMAT, "modules.json: a module needs a type and a path");
    const char *kind = strrchr(type, '.') ? strrchr(type, '.') + 1 : type;
    if (strcmp(kind, "Pooling") == 0)
        return r->settings->pooling ? PLN_OK : read_pooling_module(r, folder);
    if (strcmp(kind, "Normalize") == 0)
        r->settings->normalized = true;
    else if (strcmp(kind, "Transformer") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "modules.json: the module %.40s is not supported",
                        kind);
    return PLN_OK;
}

static pln_status read_modules(const reader *r) {
    pln_bytes text = {0};
    pln_json *modules = NULL;
    pln_status status =
        pln_checkpoint_read_file(r->checkpoint, "modules.json", MAX_FILE_BYTES, &text);
    if (!status && text.data)
        status = pln_json_parse(text.data, text.size, "modules.json", &modules);
    if (!status && text.data && !pln_json_length(modules))
        status = pln_fail(PLN_ERROR_FORMAT, "modules.json must hold a list of modules");
    for (size_t i = 0; i < pln_json_length(modules) && !status; i++)
        status = read_module(r, pln_json_at(modules, i));
    pln_json_free(modules);
    pln_bytes_free(&text);
    return status;
}

pln_status pln_sentence_read(const pln_checkpoint *checkpoint, pln_sentence_settings *settings) {
    settings->max_tokens = INT32_MAX;
    if (strcmp(pln_checkpoint_format(checkpoint), "gguf") == 0) {
        /* Of all these settings, GGUF keeps the pooling alone. Nearly every model normalises. */
        pln_status status = PLN_OK;
        pln_config config = {pln_checkpoint_config_json(checkpoint), &status};
        if (!settings->pooling && pln_config_mentions(config, "pooling_mode"))
            read_pooling(settings, config);
        settings->normalized = true;
        return status;
    }
    reader r = {checkpoint, settings};
    PLN_TRY(read_file(&r, "config_sentence_transformers.json", read_prompt));
    PLN_TRY(read_file(&r, "tokenizer_config.json", read_tokenizer_limit));
    PLN_TRY(read_file(&r, "sentence_bert_config.json", read_encoder_settings));
    return read_modules(&r);
}
