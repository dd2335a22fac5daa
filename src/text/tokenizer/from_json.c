/* Loads a tokenizer.json. */
#include "text/tokenizer/config.h"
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
    tokenizer->model = PLN_WORDPIECE;
    tokenizer->wordpiece.max_characters = (size_t)max_characters;
    tokenizer->wordpiece.unknown = pln_tokenizer_find(tokenizer, unknown);
    if (tokenizer->wordpiece.unknown < 0)
        return pln_fail(PLN_ERROR_FORMAT, "the unk_token %s is not in the vocabulary", unknown);
    return pln_affix_set(&tokenizer->wordpiece.prefix, prefix);
}

static pln_status read_unigram(pln_tokenizer *tokenizer, const pln_json *model,
                               const pln_tables *tables) {
    pln_unigram *unigram = &tokenizer->unigram;
    int64_t unknown = -1;
    PLN_TRY(pln_json_get_integer(model, "unk_id", 0, PLN_MAX_TOKENS - 1, &unknown));
    PLN_TRY(pln_json_get_bool(model, "byte_fallback", &unigram->byte_fallback));
    PLN_TRY(pln_tables_read_scored(tables, &tokenizer->vocabulary, &unigram->scores));
    tokenizer->model = PLN_UNIGRAM;
    unigram->unknown = (int32_t)unknown;
    return pln_unigram_prepare(unigram, &tokenizer->vocabulary);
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
    if (strcmp(type, "Unigram") == 0)
        return read_unigram(tokenizer, model, tables);
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the tokenizer model %s is not supported", type);
}

static void drop_token_types(pln_tokenizer *tokenizer) {
    pln_pair_piece *pieces = (pln_pair_piece *)tokenizer->pair.data;
    for (size_t i = 0; i < tokenizer->pair.size / sizeof *pieces; i++)
        pieces[i].type = 0;
}

static pln_status read_root(pln_tokenizer *tokenizer, pln_json *root, const pln_tables *tables,
                            const pln_tokenizer_config *config) {
    PLN_TRY(read_model(tokenizer, pln_json_object(root, "model"), tables));
    PLN_TRY(pln_config_change_stages(config, root));
    pln_pattern_budget budget = pln_pattern_budget_start();
    PLN_TRY(pln_tokenizer_read_stages(tokenizer, root, &budget));
    if (!pln_config_has_token_types(config))
        drop_token_types(tokenizer);
    tokenizer->splits_control =
        pln_json_is_true(pln_json_get(config->settings, "split_special_tokens"));
    pln_normalize_scratch scratch = {.matcher.budget = &budget};
    pln_status status = pln_config_read_tokens(config, root, tokenizer, &scratch);
    pln_normalize_scratch_free(&scratch);
    return status;
}

pln_status pln_tokenizer_read_json(pln_tokenizer *tokenizer, pln_substring json,
                                   const pln_tokenizer_config *config) {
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
        status = read_root(tokenizer, root, &tables, config ? config : &(pln_tokenizer_config){0});
    pln_json_free(root);
    pln_bytes_free(&settings);
    return status;
}
