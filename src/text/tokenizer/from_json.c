/* Loads a tokenizer.json. */
#include "text/tokenizer/json_stages.h"
#include "text/tokenizer/tables.h"

#define MAX_SETTINGS_BYTES (16 << 20)
#define MAX_WORDPIECE_CHARACTERS 1024

static pln_status read_bpe(pln_tokenizer *tokenizer, const pln_json *model,
                           const pln_tables *tables) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < sizeof affixes / sizeof *affixes; i++) {
        const char *affix = pln_json_string(model, affixes[i]);
        if (affix && *affix)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "BPE with %s is not supported", affixes[i]);
    }
    double dropout = 0;
    PLN_TRY(pln_json_get_number(model, "dropout", &dropout));
    if (dropout != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "BPE with dropout is not supported");

    pln_bpe *bpe = &tokenizer->bpe;
    PLN_TRY(pln_json_get_bool(model, "byte_fallback", &bpe->byte_fallback));
    PLN_TRY(pln_json_get_bool(model, "fuse_unk", &bpe->fuse_unknown));
    PLN_TRY(pln_json_get_bool(model, "ignore_merges", &bpe->ignore_merges));
    PLN_TRY(pln_tables_read_vocabulary(tables, &tokenizer->vocabulary));
    /* A byte-level file may name an unk_token that it lacks and never needs. */
    const char *unknown = pln_json_string(model, "unk_token");
    bpe->unknown = unknown ? pln_tokenizer_find(tokenizer, unknown) : -1;
    return pln_tables_read_merges(tables, &tokenizer->vocabulary, bpe);
}

static pln_status read_wordpiece(pln_tokenizer *tokenizer, const pln_json *model,
                                 const pln_tables *tables) {
    const char *prefix = "##", *unknown = "[UNK]";
    int64_t max_characters = 100;
    PLN_TRY(pln_json_get_string(model, "continuing_subword_prefix", &prefix));
    PLN_TRY(pln_json_get_string(model, "unk_token", &unknown));
    PLN_TRY(pln_json_get_integer(model, "max_input_chars_per_word", 0, MAX_WORDPIECE_CHARACTERS,
                                 &max_characters));
    PLN_TRY(pln_tables_read_vocabulary(tables, &tokenizer->vocabulary));
    tokenizer->is_wordpiece = true;
    tokenizer->wordpiece.max_characters = (size_t)max_characters;
    tokenizer->wordpiece.unknown = pln_tokenizer_find(tokenizer, unknown);
    if (tokenizer->wordpiece.unknown < 0)
        return pln_fail(PLN_ERROR_FORMAT, "the unk_token %s is not in the vocabulary", unknown);
    return pln_affix_set(&tokenizer->wordpiece.prefix, prefix);
}

/* Older files leave the type to be told from the fields. */
static const char *model_type(const pln_json *model, const pln_tables *tables) {
    const char *type = pln_json_string(model, "type");
    if (type)
        return type;
    if (tables->merges.json.length > 0)
        return "BPE";
    if (pln_json_get(model, "max_input_chars_per_word"))
        return "WordPiece";
    return tables->vocabulary.json.data[0] == '[' ? "Unigram" : "WordLevel";
}

static pln_status read_model(pln_tokenizer *tokenizer, const pln_json *model,
                             const pln_tables *tables) {
    if (!model)
        return pln_fail(PLN_ERROR_FORMAT, "there is no model");
    const char *type = model_type(model, tables);
    if (strcmp(type, "BPE") == 0)
        return read_bpe(tokenizer, model, tables);
    if (strcmp(type, "WordPiece") == 0)
        return read_wordpiece(tokenizer, model, tables);
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the tokenizer model %s is not supported", type);
}

static pln_status read_added_token(pln_tokenizer *tokenizer, const pln_json *json,
                                   pln_normalize_scratch *scratch) {
    int64_t id = -1;
    pln_json *content = pln_json_get(json, "content");
    PLN_TRY(pln_json_get_integer(json, "id", 0, PLN_MAX_TOKENS - 1, &id));
    if (id < 0 || !pln_json_is(content, PLN_JSON_STRING))
        return pln_fail(PLN_ERROR_FORMAT, "an added token has no id or no content");
    pln_added_token token = {.id = (int32_t)id};
    PLN_TRY(pln_json_get_bool(json, "special", &token.control));
    PLN_TRY(pln_json_get_bool(json, "normalized", &token.normalized));
    PLN_TRY(pln_json_get_bool(json, "single_word", &token.single_word));
    PLN_TRY(pln_json_get_bool(json, "lstrip", &token.lstrip));
    PLN_TRY(pln_json_get_bool(json, "rstrip", &token.rstrip));
    pln_slice spelling = {pln_json_as_text(content), pln_json_text_size(content)};
    PLN_TRY(pln_vocabulary_set(&tokenizer->vocabulary, id, spelling));
    return pln_tokenizer_add_token(tokenizer, token, scratch);
}

static pln_status read_root(pln_tokenizer *tokenizer, const pln_json *root,
                            const pln_tables *tables) {
    PLN_TRY(read_model(tokenizer, pln_json_object(root, "model"), tables));
    pln_pattern_budget budget = pln_pattern_budget_start();
    PLN_TRY(pln_tokenizer_read_stages(tokenizer, root, &budget));
    const pln_json *added = pln_json_array(root, "added_tokens");
    pln_normalize_scratch scratch = {.matcher.budget = &budget};
    pln_status status = PLN_OK;
    for (size_t i = 0; i < pln_json_length(added) && status == PLN_OK; i++)
        status = read_added_token(tokenizer, pln_json_at(added, i), &scratch);
    pln_normalize_scratch_free(&scratch);
    return status;
}

pln_status pln_tokenizer_read_json(pln_tokenizer *tokenizer, pln_slice json) {
    pln_tables tables;
    pln_bytes settings = {0};
    pln_json *root = NULL;
    pln_status status = pln_tables_cut(json, &tables, &settings);
    if (status == PLN_OK && settings.size > MAX_SETTINGS_BYTES)
        status = pln_fail(PLN_ERROR_LIMIT, "there are over %d MiB beside the vocab and merges",
                          MAX_SETTINGS_BYTES >> 20);
    if (status == PLN_OK)
        status = pln_json_parse_object(settings.data, settings.size, "its settings", &root);
    if (status == PLN_OK)
        status = read_root(tokenizer, root, &tables);
    pln_json_free(root);
    pln_bytes_free(&settings);
    return status;
}
