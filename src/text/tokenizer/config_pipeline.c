/* The options that transformers gives to the class of tokenizer that the settings name. They win
 * over tokenizer.json. The generic class takes none. */
#include "text/tokenizer/config.h"

#include <stdio.h>

static bool starts(const char *text, const char *head) {
    return text && strncmp(text, head, strlen(head)) == 0;
}

/* Where the settings name no class, the model's type has one. */
static bool class_is(const pln_tokenizer_config *config, const char *name, const char *model_type) {
    const char *named = pln_json_string(config->settings, "tokenizer_class");
    if (named)
        return starts(named, name);
    return config->model_type && strcmp(config->model_type, model_type) == 0;
}

bool pln_config_has_token_types(const pln_tokenizer_config *config) {
    const pln_json *inputs = pln_json_array(config->settings, "model_input_names");
    for (size_t i = 0; i < pln_json_length(inputs); i++)
        if (starts(pln_json_as_text(pln_json_at(inputs, i)), "token_type_ids"))
            return true;
    return !inputs && class_is(config, "BertTokenizer", "bert");
}

/* A stage's first component of that type, or NULL. */
static pln_json *find_component(pln_json *stage, const char *type) {
    if (starts(pln_json_string(stage, "type"), type))
        return stage;
    const pln_json *members = pln_json_array(stage, "normalizers");
    if (!members)
        members = pln_json_array(stage, "pretokenizers");
    for (size_t i = 0; i < pln_json_length(members); i++) {
        pln_json *found = find_component(pln_json_at(members, i), type);
        if (found)
            return found;
    }
    return NULL;
}

static pln_status copy_flag(const pln_json *settings, const char *from, pln_json *component,
                            const char *to) {
    const pln_json *value = pln_json_get(settings, from);
    if (!value || !component)
        return PLN_OK;
    return pln_json_set(component, to, pln_json_new_bool(pln_json_is_true(value)));
}

static pln_status set_parsed(pln_json *object, const char *key, const char *text) {
    pln_json *value;
    PLN_TRY(pln_json_parse(text, strlen(text), key, &value));
    return pln_json_set(object, key, value);
}

static pln_status change_bert(const pln_json *settings, pln_json *root) {
    pln_json *normalizer = find_component(pln_json_get(root, "normalizer"), "BertNormalizer");
    PLN_TRY(copy_flag(settings, "do_lower_case", normalizer, "lowercase"));
    PLN_TRY(copy_flag(settings, "strip_accents", normalizer, "strip_accents"));
    return copy_flag(settings, "tokenize_chinese_chars", normalizer, "handle_chinese_chars");
}

static pln_status change_metaspace(const pln_json *settings, pln_json *stage) {
    const pln_json *prefix = pln_json_get(settings, "add_prefix_space");
    pln_json *component = find_component(stage, "Metaspace");
    if (!prefix || !component)
        return PLN_OK;
    return pln_json_set(component, "prepend_scheme",
                        pln_json_new_string(pln_json_is_true(prefix) ? "always" : "never"));
}

/* Older files put a space after every control token, and `legacy: false` takes that back. */
static pln_status change_llama(const pln_json *settings, pln_json *root) {
    const pln_json *prefix = pln_json_get(settings, "add_prefix_space");
    const pln_json *legacy = pln_json_get(settings, "legacy");
    if ((!prefix && !legacy) ||
        !pln_json_is_true(pln_json_get(pln_json_get(root, "model"), "byte_fallback")))
        return PLN_OK;
    bool has_prefix = !prefix || pln_json_is_true(prefix);
    char text[320];
    PLN_TRY(set_parsed(root, "normalizer", "{\"type\": \"Sequence\", \"normalizers\": []}"));
    (void)snprintf(text, sizeof text,
                   "{\"type\": \"Metaspace\", \"replacement\": \"" PLN_SPACE_MARK "\","
                   " \"split\": false, \"prepend_scheme\": \"%s\"}",
                   !has_prefix                ? "never"
                   : pln_json_is_true(legacy) ? "always"
                                              : "first");
    PLN_TRY(set_parsed(root, "pre_tokenizer", text));
    (void)snprintf(text, sizeof text,
                   "{\"type\": \"Sequence\", \"decoders\": [{\"type\": \"Replace\", \"pattern\":"
                   " {\"String\": \"" PLN_SPACE_MARK "\"}, \"content\": \" \"},"
                   " {\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"},"
                   " {\"type\": \"Strip\", \"content\": \" \", \"start\": %d}]}",
                   has_prefix);
    return set_parsed(root, "decoder", text);
}

/* Some of Mistral's files were published with another model's pattern. */
static pln_status fix_mistral_pattern(pln_json *pre_tokenizer) {
    pln_json *pattern = pln_json_object(find_component(pre_tokenizer, "Split"), "pattern");
    return pattern ? pln_json_set(pattern, "Regex", pln_json_new_string(PLN_TEKKEN_PATTERN))
                   : PLN_OK;
}

static pln_status refuse_the_rest(const pln_json *settings) {
    static const char *const keys[] = {
        "fast_tokenizer_files",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (pln_json_is_true(pln_json_get(settings, keys[i])))
            return pln_fail(PLN_ERROR_UNSUPPORTED, "tokenizer_config.json's %s is not supported",
                            keys[i]);
    return PLN_OK;
}

pln_status pln_config_change_stages(const pln_tokenizer_config *config, pln_json *root) {
    const pln_json *settings = config->settings;
    const char *type = config->model_type;
    pln_json *pre_tokenizer = pln_json_get(root, "pre_tokenizer");
    PLN_TRY(refuse_the_rest(settings));
    if (pln_json_is_true(pln_json_get(settings, "fix_mistral_regex")) &&
        (starts(type, "mistral") || starts(type, "ministral")))
        return fix_mistral_pattern(pre_tokenizer);
    if (class_is(config, "BertTokenizer", "bert") || class_is(config, "MPNetTokenizer", "mpnet") ||
        class_is(config, "DistilBertTokenizer", "distilbert"))
        return change_bert(settings, root);
    if (class_is(config, "GPT2Tokenizer", "gpt2") || class_is(config, "Qwen2Tokenizer", "qwen2") ||
        class_is(config, "RobertaTokenizer", "roberta"))
        return copy_flag(settings, "add_prefix_space", find_component(pre_tokenizer, "ByteLevel"),
                         "add_prefix_space");
    if (class_is(config, "XLMRobertaTokenizer", "xlm-roberta")) {
        PLN_TRY(change_metaspace(settings, pre_tokenizer));
        return change_metaspace(settings, pln_json_get(root, "decoder"));
    }
    /* Other families' files name this class wrongly, and transformers passes it over there. */
    if (class_is(config, "LlamaTokenizer", "llama") && (!type || starts(type, "llama")))
        return change_llama(settings, root);
    return PLN_OK;
}
