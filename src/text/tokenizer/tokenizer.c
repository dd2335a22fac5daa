#include "formats/checkpoint.h"
#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

#define MAX_TOKENIZER_BYTES (64 << 20)
#define MAX_CONFIG_BYTES (16 << 20)
#define MAX_NORMALIZING_BYTES (8 << 20)

pln_tokenizer *pln_tokenizer_new(void) {
    pln_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return NULL;
    atomic_init(&tokenizer->owners, 1);
    for (int role = 0; role < PLN_TOKEN_ROLES; role++)
        tokenizer->roles[role] = -1;
    return tokenizer;
}

pln_tokenizer *pln_tokenizer_retain(const pln_tokenizer *tokenizer) {
    pln_tokenizer *shared = (pln_tokenizer *)tokenizer;
    atomic_fetch_add(&shared->owners, 1);
    return shared;
}

void pln_tokenizer_free(pln_tokenizer *tokenizer) {
    if (!tokenizer || atomic_fetch_sub(&tokenizer->owners, 1) > 1)
        return;
    pln_vocabulary_free(&tokenizer->vocabulary);
    pln_added_free(&tokenizer->added);
    pln_added_free(&tokenizer->added_normalized);
    pln_normalizer_free(&tokenizer->normalizer);
    pln_splitter_free(&tokenizer->splitter);
    pln_bpe_free(&tokenizer->bpe);
    pln_bytes_free(&tokenizer->opening);
    pln_bytes_free(&tokenizer->closing);
    pln_token_table_free(tokenizer->table);
    free(tokenizer);
}

pln_status pln_tokenizer_add_token(pln_tokenizer *tokenizer, pln_added_token token,
                                   pln_normalize_scratch *scratch) {
    pln_slice spelling = pln_vocabulary_spelling(&tokenizer->vocabulary, token.id);
    tokenizer->vocabulary.tokens[token.id].control = token.control;
    PLN_TRY(pln_added_insert(&tokenizer->added, spelling, token));
    if (!token.normalized)
        return PLN_OK;
    PLN_TRY(pln_normalize_text(&tokenizer->normalizer, scratch, &spelling));
    if (scratch->work > MAX_NORMALIZING_BYTES)
        return pln_fail(PLN_ERROR_LIMIT,
                        "normalising the added tokens goes over more than %d bytes",
                        MAX_NORMALIZING_BYTES);
    return pln_added_insert(&tokenizer->added_normalized, spelling, token);
}

/* Fills the roles still empty from a file that names tokens, as strings or as objects. */
static pln_status read_roles(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                             const char *file) {
    static const char *const keys[] = {[PLN_TOKEN_BOS] = "bos_token",
                                       [PLN_TOKEN_EOS] = "eos_token",
                                       [PLN_TOKEN_UNK] = "unk_token",
                                       [PLN_TOKEN_PAD] = "pad_token"};
    pln_json *config;
    PLN_TRY(pln_checkpoint_read_json(checkpoint, file, MAX_CONFIG_BYTES, &config));
    for (size_t role = 0; role < sizeof keys / sizeof *keys; role++) {
        const pln_json *described = pln_json_object(config, keys[role]);
        const char *spelling =
            described ? pln_json_string(described, "content") : pln_json_string(config, keys[role]);
        if (tokenizer->roles[role] < 0)
            tokenizer->roles[role] = pln_tokenizer_find(tokenizer, spelling);
    }
    pln_json_free(config);
    return PLN_OK;
}

static pln_status read_files(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const char *path = pln_checkpoint_path(checkpoint);
    pln_bytes json = {0};
    PLN_TRY(pln_checkpoint_read_file(checkpoint, "tokenizer.json", MAX_TOKENIZER_BYTES, &json));
    if (!json.data)
        return pln_fail(PLN_ERROR_IO, "%s has no tokenizer.json", path);
    pln_status status = pln_tokenizer_read_json(tokenizer, pln_slice_of_buffer(&json));
    pln_bytes_free(&json);
    if (status != PLN_OK)
        return pln_fail(status, "%s/tokenizer.json: %s", path, pln_last_error());
    PLN_TRY(read_roles(tokenizer, checkpoint, "tokenizer_config.json"));
    return read_roles(tokenizer, checkpoint, "special_tokens_map.json");
}

static pln_status read_checkpoint(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    if (strcmp(pln_checkpoint_format(checkpoint), "gguf") != 0)
        return read_files(tokenizer, checkpoint);
    pln_status status = pln_tokenizer_read_gguf(tokenizer, checkpoint);
    if (status != PLN_OK)
        return pln_fail(status, "%s: %s", pln_checkpoint_path(checkpoint), pln_last_error());
    return PLN_OK;
}

pln_status pln_tokenizer_load(const pln_checkpoint *checkpoint, pln_tokenizer **tokenizer) {
    if (tokenizer)
        *tokenizer = NULL;
    if (!checkpoint || !tokenizer)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_tokenizer_load: an argument is NULL");
    pln_tokenizer *loaded = pln_tokenizer_new();
    if (!loaded)
        return pln_out_of_memory();
    pln_status status = read_checkpoint(loaded, checkpoint);
    if (status == PLN_OK)
        *tokenizer = loaded;
    else
        pln_tokenizer_free(loaded);
    return status;
}

int32_t pln_tokenizer_size(const pln_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->vocabulary.size : 0;
}

int32_t pln_tokenizer_find(const pln_tokenizer *tokenizer, const char *token) {
    if (!tokenizer || !token)
        return -1;
    const pln_added_token *added = pln_added_find(&tokenizer->added, pln_slice_of(token));
    return added ? added->id : pln_vocabulary_find(&tokenizer->vocabulary, pln_slice_of(token));
}

int32_t pln_tokenizer_role(const pln_tokenizer *tokenizer, pln_token_role role) {
    return tokenizer->roles[role];
}

const char *pln_tokenizer_spelling(const pln_tokenizer *tokenizer, int32_t id) {
    return pln_vocabulary_spelling(&tokenizer->vocabulary, id).data;
}

bool pln_tokenizer_is_control(const pln_tokenizer *tokenizer, int32_t id) {
    return tokenizer && id >= 0 && id < tokenizer->vocabulary.size &&
           tokenizer->vocabulary.tokens[id].control;
}

size_t pln_tokenizer_closing_count(const pln_tokenizer *tokenizer) {
    return tokenizer->closing.size / sizeof(int32_t);
}

pln_status pln_tokenizer_lowercase_first(pln_tokenizer *tokenizer) {
    pln_normalizer *normalizer = &tokenizer->normalizer;
    pln_normalize_step step = {.kind = PLN_NORMALIZE_LOWERCASE};
    PLN_TRY(pln_normalizer_add(normalizer, step));
    memmove(normalizer->steps + 1, normalizer->steps,
            (size_t)(normalizer->count - 1) * sizeof step);
    normalizer->steps[0] = step;
    return PLN_OK;
}

pln_status pln_tokenizer_check_reserved(const uint64_t *reserved, size_t size) {
    for (size_t i = 0; i < size / sizeof *reserved; i++)
        if (reserved[i] != 0)
            return pln_fail(PLN_ERROR_ARGUMENT, "the options' reserved fields must be zero");
    return PLN_OK;
}
