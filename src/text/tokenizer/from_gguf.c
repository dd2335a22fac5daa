/* Loads the tokenizer inside a GGUF file, which names its pipeline instead of describing it. */
#include "formats/checkpoint.h"
#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

#define KEY(name) "tokenizer.ggml." name

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED };

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* What each tokenizer.ggml.pre stands for: the pipeline of the original tokenizer.json. */
typedef struct family {
    const char *names[5];
    const char *patterns[2];
    bool nfc, ignore_merges, adds_bos;
} family;

static const family families[] = {
    {{"gpt-2", "phi-2", "roberta-bpe"}, .patterns = {PLN_GPT2_PATTERN}},
    {{"olmo", "mpt"}, {PLN_GPT2_PATTERN}, .nfc = true},
    {{"smollm", "starcoder", "refact"}, .patterns = {"\\p{N}", PLN_GPT2_PATTERN}},
    {{"llama-bpe", "llama3", "llama-v3"},
     {CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" BLANKS},
     .ignore_merges = true,
     .adds_bos = true},
    {{"smaug-bpe", "dbrx"},
     .patterns = {CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" BLANKS}},
    {{"qwen2", "deepseek-r1-qwen"},
     {CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" BLANKS},
     .nfc = true},
    {{"qwen35"},
     {CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS},
     .nfc = true},
    {{"tekken"},
     {LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SYMBOLS "[\\r\\n/]*|" BLANKS},
     .ignore_merges = true,
     .adds_bos = true},
    {{"gpt-4o"},
     {LEAD UPPER "*" LOWER "+" CONTRACTIONS "?|" LEAD UPPER "+" LOWER "*" CONTRACTIONS
                 "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" BLANKS},
     .ignore_merges = true},
};

static const family *find_family(const char *name) {
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        for (const char *const *known = families[i].names; *known; known++)
            if (strcmp(*known, name) == 0)
                return &families[i];
    return NULL;
}

static int64_t integer(const pln_checkpoint *checkpoint, const char *key, int64_t fallback) {
    pln_gguf_integer(pln_checkpoint_key(checkpoint, key), 0, &fallback);
    return fallback;
}

static int32_t token_id(const pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                        const char *key) {
    int64_t id = integer(checkpoint, key, -1);
    return id >= 0 && id < tokenizer->vocabulary.size ? (int32_t)id : -1;
}

static int64_t token_type(const pln_gguf_value *types, size_t id) {
    int64_t type = TYPE_NORMAL;
    pln_gguf_integer(types, id, &type);
    return type;
}

static pln_status read_string(const pln_gguf_value *list, size_t index, pln_slice *text) {
    text->data = pln_gguf_string(list, index, &text->length);
    return text->data ? PLN_OK : pln_fail(PLN_ERROR_FORMAT, "a token or a merge is not a string");
}

/* GGUF marks the first piece of a word where BERT marks the others. This undoes that. */
static pln_status respell_wordpiece(pln_slice *spelling, pln_bytes *scratch) {
    pln_slice mark = pln_slice_of(PLN_SPACE_MARK);
    if (pln_slice_starts_with(*spelling, mark)) {
        *spelling = pln_slice_cut(*spelling, mark.length, spelling->length);
    } else if (spelling->length < 2 || spelling->data[0] != '[' ||
               spelling->data[spelling->length - 1] != ']') {
        pln_bytes_set_size(scratch, 0);
        PLN_TRY(pln_bytes_append_text(scratch, "##"));
        PLN_TRY(pln_slice_append(scratch, *spelling));
        *spelling = pln_slice_of_buffer(scratch);
    }
    return PLN_OK;
}

static pln_status read_tokens(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                              pln_bytes *scratch) {
    const pln_gguf_value *tokens = pln_checkpoint_key(checkpoint, KEY("tokens"));
    const pln_gguf_value *types = pln_checkpoint_key(checkpoint, KEY("token_type"));
    for (size_t id = 0; id < pln_gguf_count(tokens); id++) {
        int64_t type = token_type(types, id);
        if (type == TYPE_UNUSED)
            continue; /* padding, up to the size of the embedding */
        pln_slice spelling;
        PLN_TRY(read_string(tokens, id, &spelling));
        if (tokenizer->is_wordpiece && type == TYPE_NORMAL)
            PLN_TRY(respell_wordpiece(&spelling, scratch));
        PLN_TRY(pln_vocabulary_set(&tokenizer->vocabulary, (int64_t)id, spelling));
    }
    PLN_TRY(pln_vocabulary_index(&tokenizer->vocabulary));
    for (int32_t id = 0; id < tokenizer->vocabulary.size; id++) {
        int64_t type = token_type(types, (size_t)id);
        pln_added_token token = {.id = id, .control = type != TYPE_USER_DEFINED};
        if (type >= TYPE_UNKNOWN && type <= TYPE_USER_DEFINED)
            PLN_TRY(pln_tokenizer_add_token(tokenizer, token, NULL));
    }
    return PLN_OK;
}

/* Sets the ids that go around a text. The file's flags overrule the family's habit. */
static pln_status read_ends(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                            bool adds_bos) {
    int32_t bos = tokenizer->roles[PLN_TOKEN_BOS], eos = tokenizer->roles[PLN_TOKEN_EOS];
    if (bos >= 0 && integer(checkpoint, KEY("add_bos_token"), adds_bos))
        PLN_TRY(pln_append_id(&tokenizer->opening, bos));
    if (eos >= 0 && integer(checkpoint, KEY("add_eos_token"), false))
        PLN_TRY(pln_append_id(&tokenizer->closing, eos));
    return PLN_OK;
}

static pln_status read_merges(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const pln_gguf_value *merges = pln_checkpoint_key(checkpoint, KEY("merges"));
    if (!merges)
        return pln_fail(PLN_ERROR_FORMAT, KEY("merges") " is missing");
    PLN_TRY(pln_bpe_prepare(&tokenizer->bpe, &tokenizer->vocabulary, pln_gguf_count(merges)));
    for (size_t i = 0; i < pln_gguf_count(merges); i++) {
        pln_slice line;
        PLN_TRY(read_string(merges, i, &line));
        PLN_TRY(pln_bpe_add_merge_line(&tokenizer->bpe, &tokenizer->vocabulary, line));
    }
    return PLN_OK;
}

static pln_status read_byte_level(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const char *name = pln_gguf_string(pln_checkpoint_key(checkpoint, KEY("pre")), 0, NULL);
    const family *f = find_family(name ? name : "gpt-2");
    if (!f)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the pre-tokenizer %s is not supported", name);
    if (f->nfc)
        PLN_TRY(pln_normalizer_add(&tokenizer->normalizer,
                                   (pln_normalize_step){.kind = PLN_NORMALIZE_NFC}));
    pln_splitter *splitter = &tokenizer->splitter;
    for (size_t i = 0; i < sizeof f->patterns / sizeof *f->patterns && f->patterns[i]; i++)
        PLN_TRY(pln_splitter_add_regex(splitter, PLN_SPLIT_ISOLATED, f->patterns[i]));
    PLN_TRY(pln_splitter_add(splitter, (pln_split_step){.kind = PLN_SPLIT_SPELL_BYTES}));
    tokenizer->bpe.ignore_merges = f->ignore_merges;
    tokenizer->bpe.unknown = -1;
    tokenizer->decoding.kind = PLN_DECODE_BYTE_LEVEL;
    PLN_TRY(read_merges(tokenizer, checkpoint));
    return read_ends(tokenizer, checkpoint, f->adds_bos);
}

/* Maps scores to integers in the opposite order: the highest score merges first. */
static uint32_t rank_of(float score) {
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return score < 0 ? bits : INT32_MAX - (bits & INT32_MAX);
}

static pln_status read_scores(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const pln_gguf_value *scores = pln_checkpoint_key(checkpoint, KEY("scores"));
    size_t size = (size_t)tokenizer->vocabulary.size;
    PLN_TRY(pln_bpe_prepare(&tokenizer->bpe, &tokenizer->vocabulary, 0));
    tokenizer->bpe.ranks = malloc(size * sizeof *tokenizer->bpe.ranks);
    if (!tokenizer->bpe.ranks)
        return pln_out_of_memory();
    for (size_t id = 0; id < size; id++) {
        double score = 0;
        if (scores && !pln_gguf_number(scores, id, &score))
            return pln_fail(PLN_ERROR_FORMAT, KEY("scores") " has no score for token %zu", id);
        tokenizer->bpe.ranks[id] = rank_of((float)score);
    }
    return PLN_OK;
}

static pln_status read_sentencepiece(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    bool adds_space = integer(checkpoint, KEY("add_space_prefix"), true);
    pln_normalize_step prefix = {.kind = PLN_NORMALIZE_PREPEND, .affix = {" "}};
    pln_split_step marks = {.kind = PLN_SPLIT_MARK_SPACES, .affix = {PLN_SPACE_MARK}};
    if (adds_space)
        PLN_TRY(pln_normalizer_add(&tokenizer->normalizer, prefix));
    PLN_TRY(pln_splitter_add(&tokenizer->splitter, marks));
    tokenizer->bpe.byte_fallback = tokenizer->bpe.fuse_unknown = true;
    tokenizer->bpe.unknown = tokenizer->roles[PLN_TOKEN_UNK];
    tokenizer->decoding = (pln_decoding){.kind = PLN_DECODE_JOINED,
                                         .mark = {PLN_SPACE_MARK},
                                         .unmarked = {" "},
                                         .byte_fallback = true,
                                         .strip_space = adds_space};
    PLN_TRY(read_scores(tokenizer, checkpoint));
    return read_ends(tokenizer, checkpoint, true);
}

/* The file does not say whether the model is cased, but only then has it a token for "A". */
static pln_status read_wordpiece(pln_tokenizer *tokenizer) {
    int32_t unknown = pln_tokenizer_find(tokenizer, "[UNK]");
    int32_t opening = pln_tokenizer_find(tokenizer, "[CLS]");
    int32_t closing = pln_tokenizer_find(tokenizer, "[SEP]");
    if (unknown < 0 || opening < 0 || closing < 0)
        return pln_fail(PLN_ERROR_FORMAT, "the vocabulary lacks [UNK], [CLS] or [SEP]");
    bool uncased = pln_tokenizer_find(tokenizer, "A") < 0;
    PLN_TRY(pln_normalizer_add_bert(&tokenizer->normalizer, true, true, uncased, uncased));
    PLN_TRY(pln_splitter_add_bert(&tokenizer->splitter));
    tokenizer->wordpiece = (pln_wordpiece){{"##"}, .max_characters = 100, .unknown = unknown};
    tokenizer->decoding = (pln_decoding){PLN_DECODE_WORDPIECE, .mark = {"##"}, .cleanup = true};
    PLN_TRY(pln_append_id(&tokenizer->opening, opening));
    return pln_append_id(&tokenizer->closing, closing);
}

pln_status pln_tokenizer_read_gguf(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    static const char *const role_keys[PLN_TOKEN_ROLES] = {
        [PLN_TOKEN_BOS] = KEY("bos_token_id"),     [PLN_TOKEN_EOS] = KEY("eos_token_id"),
        [PLN_TOKEN_UNK] = KEY("unknown_token_id"), [PLN_TOKEN_PAD] = KEY("padding_token_id"),
        [PLN_TOKEN_EOT] = KEY("eot_token_id"),     [PLN_TOKEN_EOM] = KEY("eom_token_id")};
    const char *model = pln_gguf_string(pln_checkpoint_key(checkpoint, KEY("model")), 0, NULL);
    if (!model || strcmp(model, "none") == 0 || strcmp(model, "no_vocab") == 0)
        return pln_fail(PLN_ERROR_IO, "the file has no tokenizer");
    bool is_byte_level = strcmp(model, "gpt2") == 0;
    tokenizer->is_wordpiece = strcmp(model, "bert") == 0;
    if (!is_byte_level && !tokenizer->is_wordpiece && strcmp(model, "llama") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the tokenizer model %s is not supported", model);

    pln_bytes scratch = {0};
    pln_status status = read_tokens(tokenizer, checkpoint, &scratch);
    pln_bytes_free(&scratch);
    PLN_TRY(status);
    for (int role = 0; role < PLN_TOKEN_ROLES; role++)
        tokenizer->roles[role] = token_id(tokenizer, checkpoint, role_keys[role]);
    if (tokenizer->is_wordpiece)
        return read_wordpiece(tokenizer);
    return is_byte_level ? read_byte_level(tokenizer, checkpoint)
                         : read_sentencepiece(tokenizer, checkpoint);
}
