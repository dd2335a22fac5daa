#include "models/sentence.h"

#include "formats/checkpoint.h"
#include "formats/gguf/config.h"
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
    settings->pools_without_prompt = !pln_config_flag(config, "include_prompt", true);
}

static pln_status read_model_config(const reader *r) {
    const char *file = "config_sentence_transformers.json";
    pln_sentence_settings *settings = r->settings;
    PLN_TRY(pln_checkpoint_read_json(r->checkpoint, file, MAX_FILE_BYTES, &settings->model_config));
    pln_status status = PLN_OK;
    pln_config config = {settings->model_config, &status};
    const char *name = pln_config_text(config, "default_prompt_name", NULL);
    if (name && !pln_json_string(pln_json_get(config.json, "prompts"), name))
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "default_prompt_name is not among the prompts");
    settings->dimensions = pln_config_size(config, "truncate_dim", INT32_MAX, INT32_MAX);
    return pln_in_context(status, file);
}

/* A tokenizer with no limit has 10^30 here. */
static void read_tokenizer_limit(pln_sentence_settings *settings, pln_config config) {
    double limit = pln_config_positive(config, "model_max_length", INT32_MAX);
    settings->max_tokens = limit < INT32_MAX ? (int)limit : INT32_MAX;
    settings->cuts_left = strcmp(pln_config_text(config, "truncation_side", ""), "left") == 0;
}

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words != NULL;
}

/* These hand options to transformers, or a text to a chat template. */
static void refuse_passed_options(pln_config config) {
    static const char *const keys[] = {"model_args",
                                       "model_kwargs",
                                       "config_args",
                                       "config_kwargs",
                                       "tokenizer_args",
                                       "processor_kwargs",
                                       "processing_kwargs",
                                       "tokenizer_name_or_path",
                                       "query_length",
                                       "document_length",
                                       "query_expansion",
                                       "modality_config",
                                       NULL};
    static const char *const harmless[] = {
        "trust_remote_code",   "add_pooling_layer", "torch_dtype", "dtype",
        "attn_implementation", "padding_side",      "text",        NULL};
    for (const char *const *key = keys; *key; key++) {
        const pln_json *value = pln_json_get(config.json, *key);
        bool acts = !pln_json_is(value, PLN_JSON_OBJECT) && pln_json_is_true(value);
        for (size_t i = 0; i < pln_json_member_count(value); i++)
            acts |= !is_among(pln_json_key_at(value, i), harmless);
        if (acts)
            PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "what %s sets is not supported", *key);
    }
}

static void read_encoder_settings(pln_sentence_settings *settings, pln_config config) {
    settings->max_tokens =
        pln_config_size(config, "max_seq_length", settings->max_tokens, INT32_MAX);
    settings->lowercase = pln_config_flag(config, "do_lower_case", settings->lowercase);
    static const char *const tasks[] = {"feature-extraction", "sequence-classification", NULL};
    const char *task = pln_config_text(config, "transformer_task", tasks[0]);
    if (!is_among(task, tasks))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "the transformer_task %.40s is not supported", task);
    refuse_passed_options(config);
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
    const char *own = "sentence_transformers."; /* any other is the checkpoint's own code */
    const char *kind = strncmp(type, own, strlen(own)) == 0 ? strrchr(type, '.') + 1 : type;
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

/* Of all these settings, GGUF keeps the pooling alone. Nearly every model normalises. */
static pln_status read_gguf(const pln_checkpoint *checkpoint, pln_sentence_settings *settings) {
    static const pln_pooling poolings[] = {PLN_POOLING_DEFAULT, PLN_POOLING_MEAN, PLN_POOLING_FIRST,
                                           PLN_POOLING_LAST};
    settings->normalized = true;
    if (pln_checkpoint_find(checkpoint, "dense_2.weight"))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the module Dense is not supported");
    if (settings->pooling)
        return PLN_OK;
    int64_t type = 0;
    pln_gguf_integer(pln_gguf_model_key(checkpoint, "pooling_type"), 0, &type);
    if ((uint64_t)type >= sizeof poolings / sizeof *poolings)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the pooling_type %lld is not an embedder's",
                        (long long)type);
    settings->pooling = poolings[type];
    return PLN_OK;
}

pln_status pln_sentence_read(const pln_checkpoint *checkpoint, pln_sentence_settings *settings) {
    /* Early versions named the file for the family. The usual one is read last, and so wins. */
    static const char *const files[] = {
        "sentence_xlm-roberta_config.json", "sentence_camembert_config.json",
        "sentence_roberta_config.json", "sentence_bert_config.json"};
    settings->max_tokens = settings->dimensions = INT32_MAX;
    if (pln_gguf_architecture(checkpoint))
        return read_gguf(checkpoint, settings);
    reader r = {checkpoint, settings};
    PLN_TRY(read_model_config(&r));
    PLN_TRY(read_file(&r, "tokenizer_config.json", read_tokenizer_limit));
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        PLN_TRY(read_file(&r, files[i], read_encoder_settings));
    return read_modules(&r);
}

void pln_sentence_free(pln_sentence_settings *settings) {
    pln_json_free(settings->model_config);
}
