/* A folder lists added tokens in up to three files, and names special ones in two. As in
 * transformers, a token that tokenizer.json lacks joins the vocabulary at its end. */
#include "text/tokenizer/config.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct reader {
    const pln_tokenizer_config *config;
    pln_tokenizer *tokenizer;
    pln_normalize_scratch *scratch;
    int32_t first_new; /* the first id that tokenizer.json lacks */
} reader;

/* A token is a string, or an object with its content and its rules. NULL data if it is neither. */
static pln_substring spelling_of(const pln_json *token) {
    if (pln_json_is(token, PLN_JSON_OBJECT))
        token = pln_json_get(token, "content");
    return (pln_substring){pln_json_as_text(token), pln_json_text_size(token)};
}

static pln_status read_rules(const pln_json *json, pln_added_token *token) {
    PLN_TRY(pln_json_get_bool(json, "normalized", &token->normalized));
    PLN_TRY(pln_json_get_bool(json, "single_word", &token->single_word));
    PLN_TRY(pln_json_get_bool(json, "lstrip", &token->lstrip));
    return pln_json_get_bool(json, "rstrip", &token->rstrip);
}

static const pln_json *listed_in_settings(const reader *r) {
    return pln_json_object(r->config->settings, "added_tokens_decoder");
}

/* Where the settings list the same token, their rules win. */
static pln_status read_own_token(const reader *r, const pln_json *json) {
    int64_t id = -1;
    pln_substring spelling = spelling_of(json);
    PLN_TRY(pln_json_get_integer(json, "id", 0, PLN_MAX_TOKENS - 1, &id));
    if (id < 0 || !spelling.data)
        return pln_fail(PLN_ERROR_FORMAT, "an added token has no id or no content");
    char key[16];
    (void)snprintf(key, sizeof key, "%d", (int)id);
    const pln_json *listed = pln_json_object(listed_in_settings(r), key);
    if (spelling_of(listed).data && strcmp(spelling_of(listed).data, spelling.data) == 0)
        json = listed;
    pln_added_token token = {.id = (int32_t)id};
    PLN_TRY(pln_json_get_bool(json, "special", &token.control));
    PLN_TRY(read_rules(json, &token));
    PLN_TRY(pln_vocabulary_set(&r->tokenizer->vocabulary, id, spelling));
    return pln_tokenizer_add_token(r->tokenizer, token, r->scratch);
}

/* Makes a spelling an added token, under the id that it has or else the next. */
static pln_status add(const reader *r, pln_substring spelling, pln_added_token token) {
    pln_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    token.id = pln_tokenizer_find(r->tokenizer, spelling.data);
    if (token.id < 0) {
        token.id = vocabulary->size;
        PLN_TRY(pln_vocabulary_set(vocabulary, token.id, spelling));
    }
    return pln_tokenizer_add_token(r->tokenizer, token, r->scratch);
}

typedef struct listed_token {
    int64_t id; /* only orders them */
    pln_substring spelling;
    const pln_json *rules; /* NULL in added_tokens.json */
} listed_token;

static int compare_ids(const void *left, const void *right) {
    int64_t a = ((const listed_token *)left)->id, b = ((const listed_token *)right)->id;
    return (a > b) - (a < b);
}

static pln_status add_listed(const reader *r, const listed_token *listed) {
    if (!listed->spelling.data)
        return pln_fail(PLN_ERROR_FORMAT, "a token in added_tokens_decoder has no content");
    if (!listed->spelling.length || pln_added_find(&r->tokenizer->added, listed->spelling))
        return PLN_OK;
    pln_added_token token = {0};
    PLN_TRY(pln_json_get_bool(listed->rules, "special", &token.control));
    token.normalized = !token.control;
    PLN_TRY(read_rules(listed->rules, &token));
    return add(r, listed->spelling, token);
}

/* The settings map ids to tokens, and added_tokens.json spellings to ids. */
static pln_status read_listed_tokens(const reader *r) {
    const pln_json *by_id = listed_in_settings(r), *list = by_id ? by_id : r->config->added_ids;
    size_t count = pln_json_member_count(list);
    listed_token *tokens = malloc((count + 1) * sizeof *tokens);
    if (!tokens)
        return pln_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        const char *key = pln_json_key_at(list, i);
        const pln_json *value = pln_json_at(list, i);
        tokens[i] = by_id ? (listed_token){strtoll(key, NULL, 10), spelling_of(value), value}
                          : (listed_token){pln_json_as_integer(value), pln_substring_of(key), NULL};
    }
    qsort(tokens, count, sizeof *tokens, compare_ids);
    pln_status status = PLN_OK;
    for (size_t i = 0; i < count && !status; i++)
        status = add_listed(r, &tokens[i]);
    free(tokens);
    return status;
}

/* Makes a control token of one that is not yet added, or is new. `name` may be NULL. */
static pln_status read_special(const reader *r, const char *name, const pln_json *json) {
    pln_substring spelling = spelling_of(json);
    if (!spelling.length)
        return PLN_OK;
    const pln_added_token *known = pln_added_find(&r->tokenizer->added, spelling);
    if (!known || (!known->control && known->id >= r->first_new)) {
        pln_added_token token = known ? *known : (pln_added_token){0};
        token.control = true;
        PLN_TRY(read_rules(json, &token));
        PLN_TRY(add(r, spelling, token));
    }
    return name ? pln_tokenizer_name(r->tokenizer, name,
                                     pln_tokenizer_find(r->tokenizer, spelling.data))
                : PLN_OK;
}

/* special_tokens_map.json wins over the settings. */
static const pln_json *setting(const reader *r, const char *key) {
    bool is_mapped = pln_json_has(r->config->special_map, key);
    return pln_json_get(is_mapped ? r->config->special_map : r->config->settings, key);
}

static pln_status read_keys_of_tokens(const reader *r, const pln_json *file) {
    static const char suffix[] = "_token";
    for (size_t i = 0; i < pln_json_member_count(file); i++) {
        const char *key = pln_json_key_at(file, i);
        if (strlen(key) >= sizeof suffix && strcmp(key + strlen(key) - strlen(suffix), suffix) == 0)
            PLN_TRY(read_special(r, key, setting(r, key)));
    }
    return PLN_OK;
}

/* In transformers' order, since that decides the ids of new ones. */
static pln_status read_special_tokens(const reader *r) {
    static const char *const usual[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    static const char *const groups[] = {"model_specific_special_tokens", "extra_special_tokens",
                                         "additional_special_tokens"};
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
        PLN_TRY(read_special(r, usual[i], setting(r, usual[i])));
    PLN_TRY(read_keys_of_tokens(r, r->config->settings));
    PLN_TRY(read_keys_of_tokens(r, r->config->special_map));
    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++) {
        const pln_json *group = setting(r, groups[i]); /* a list, or an object of names */
        for (size_t k = 0; k < pln_json_length(group); k++)
            PLN_TRY(read_special(r, NULL, pln_json_at(group, k)));
        for (size_t k = 0; k < pln_json_member_count(group); k++)
            PLN_TRY(read_special(r, pln_json_key_at(group, k), pln_json_at(group, k)));
    }
    return PLN_OK;
}

pln_status pln_config_read_tokens(const pln_tokenizer_config *config, const pln_json *root,
                                  pln_tokenizer *tokenizer, pln_normalize_scratch *scratch) {
    reader r = {.config = config, .tokenizer = tokenizer, .scratch = scratch};
    const pln_json *own = pln_json_array(root, "added_tokens");
    for (size_t i = 0; i < pln_json_length(own); i++)
        PLN_TRY(read_own_token(&r, pln_json_at(own, i)));
    r.first_new = tokenizer->vocabulary.size;
    pln_status status = read_listed_tokens(&r);
    return pln_in_context(status ? status : read_special_tokens(&r), "the tokens named beside it");
}
