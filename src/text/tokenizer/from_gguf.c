/* Loads the tokenizer inside a GGUF file, which names its pipeline instead of describing it. */
#include "formats/checkpoint.h"
#include "text/tokenizer/gguf_splits.h"
#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

#define KEY(name) "tokenizer.ggml." name

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED };

static const char *string(const pln_checkpoint *checkpoint, const char *key, const char *fallback) {
    const char *found = pln_gguf_string(pln_checkpoint_key(checkpoint, key), 0, NULL);
    return found ? found : fallback;
}

static int64_t integer(const pln_checkpoint *checkpoint, const char *key, int64_t fallback) {
    pln_gguf_integer(pln_checkpoint_key(checkpoint, key), 0, &fallback);
    return fallback;
}

static int64_t token_type(const pln_gguf_value *types, size_t id) {
    int64_t type = TYPE_NORMAL;
    pln_gguf_integer(types, id, &type);
    return type;
}

static pln_status read_string(const pln_gguf_value *list, size_t index, pln_substring *text) {
    text->data = pln_gguf_string(list, index, &text->length);
    return text->data ? PLN_OK : pln_fail(PLN_ERROR_FORMAT, "a token or a merge is not a string");
}

/* GGUF marks the first piece of a word where BERT marks the others. This undoes that. */
static pln_status respell_wordpiece(pln_substring *spelling, pln_bytes *scratch) {
    pln_substring mark = pln_substring_of(PLN_SPACE_MARK);
    if (pln_substring_starts_with(*spelling, mark)) {
        *spelling = pln_substring_cut(*spelling, mark.length, spelling->length);
    } else if (spelling->length < 2 || spelling->data[0] != '[' ||
               spelling->data[spelling->length - 1] != ']') {
        pln_bytes_set_size(scratch, 0);
        PLN_TRY(pln_bytes_append_text(scratch, "##"));
        PLN_TRY(pln_substring_append(scratch, *spelling));
        *spelling = pln_substring_of_buffer(scratch);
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
        pln_substring spelling;
        PLN_TRY(read_string(tokens, id, &spelling));
        if (tokenizer->model == PLN_WORDPIECE && type == TYPE_NORMAL)
            PLN_TRY(respell_wordpiece(&spelling, scratch));
        PLN_TRY(pln_vocabulary_set(&tokenizer->vocabulary, (int64_t)id, spelling));
    }
    return pln_vocabulary_index(&tokenizer->vocabulary);
}

/* GGUF drops an added token's rules. In the vocabulary that Phi-3 brought, which is known by two of
 * its ids, they take the white space after them. */
static bool strips_after(const pln_tokenizer *tokenizer, const char *spelling) {
    bool has_rule = pln_tokenizer_find(tokenizer, "<|assistant|>") == 32001 &&
                    pln_tokenizer_find(tokenizer, "<|end|>") == 32007;
    return has_rule && strcmp(spelling, "<unk>") != 0 && strcmp(spelling, "<s>") != 0 &&
           strcmp(spelling, "<|endoftext|>") != 0;
}

/* RoBERTa's kin, known by their first ids, have a mask that takes the white space before it. */
static bool strips_before(const pln_tokenizer *tokenizer, const char *spelling) {
    return strcmp(spelling, "<mask>") == 0 && pln_tokenizer_find(tokenizer, "<s>") == 0 &&
           pln_tokenizer_find(tokenizer, "<pad>") == 1;
}

/* The converter hides that Gemma 4's marks of channels and tools are control tokens. */
static bool is_gemma_mark(const pln_checkpoint *checkpoint, const char *spelling) {
    return strcmp(string(checkpoint, KEY("model"), ""), "gemma4") == 0 &&
           (strstr(spelling, "<|") || strstr(spelling, "|>"));
}

static pln_status read_added_tokens(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const pln_gguf_value *types = pln_checkpoint_key(checkpoint, KEY("token_type"));
    for (int32_t id = 0; id < tokenizer->vocabulary.size; id++) {
        int64_t type = token_type(types, (size_t)id);
        if (type < TYPE_UNKNOWN || type > TYPE_USER_DEFINED)
            continue;
        const char *spelling = pln_tokenizer_spelling(tokenizer, id);
        pln_added_token token = {.id = id, .rstrip = strips_after(tokenizer, spelling)};
        token.lstrip = strips_before(tokenizer, spelling);
        token.control = type != TYPE_USER_DEFINED || is_gemma_mark(checkpoint, spelling);
        PLN_TRY(pln_tokenizer_add_token(tokenizer, token, NULL));
    }
    return PLN_OK;
}

/* Early files of SentencePiece's BPE left its first three ids unsaid. */
static pln_status read_names(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    static const struct {
        const char *name, *key, *usual;
    } names[] = {
        {"bos_token", KEY("bos_token_id"), "<s>"},
        {"eos_token", KEY("eos_token_id"), "</s>"},
        {"unk_token", KEY("unknown_token_id"), "<unk>"},
        {"pad_token", KEY("padding_token_id"), NULL},
        {"sep_token", KEY("seperator_token_id"), NULL},
        {"cls_token", KEY("cls_token_id"), NULL},
        {"mask_token", KEY("mask_token_id"), NULL},
        {"eot_token", KEY("eot_token_id"), NULL},
        {"eom_token", KEY("eom_token_id"), NULL},
    };
    bool has_usual = strcmp(string(checkpoint, KEY("model"), ""), "gpt2") != 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        int32_t usual = has_usual ? pln_tokenizer_find(tokenizer, names[i].usual) : -1;
        int64_t id = integer(checkpoint, names[i].key, usual);
        if (id >= 0 && id < tokenizer->vocabulary.size)
            PLN_TRY(pln_tokenizer_name(tokenizer, names[i].name, (int32_t)id));
    }
    return PLN_OK;
}

/* Sets the ids that go around a text. The file's flags overrule the family's habit. */
static pln_status read_ends(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                            bool adds_bos, bool adds_eos) {
    int32_t bos = pln_tokenizer_named(tokenizer, "bos_token");
    int32_t eos = pln_tokenizer_named(tokenizer, "eos_token");
    if (bos >= 0 && integer(checkpoint, KEY("add_bos_token"), adds_bos))
        PLN_TRY(pln_append_id(&tokenizer->opening, bos));
    if (eos >= 0 && integer(checkpoint, KEY("add_eos_token"), adds_eos))
        PLN_TRY(pln_append_id(&tokenizer->closing, eos));
    if (tokenizer->opening.size && tokenizer->closing.size) /* as only RoBERTa's kin do */
        return pln_tokenizer_set_pair(tokenizer, bos, eos, true);
    return PLN_OK;
}

static pln_status add_normalizer(pln_tokenizer *tokenizer, bool wanted, pln_normalize_kind kind) {
    return wanted ? pln_normalizer_add(&tokenizer->normalizer, (pln_normalize_step){.kind = kind})
                  : PLN_OK;
}

static pln_status read_normalizer(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                                  bool nfc) {
    bool strips = integer(checkpoint, KEY("normalizer.strip_accents"), false);
    PLN_TRY(add_normalizer(tokenizer, integer(checkpoint, KEY("normalizer.nfc"), nfc),
                           PLN_NORMALIZE_NFC));
    PLN_TRY(add_normalizer(tokenizer, strips, PLN_NORMALIZE_NFD));
    PLN_TRY(add_normalizer(tokenizer, strips, PLN_NORMALIZE_DROP_NONSPACING_MARKS));
    return add_normalizer(tokenizer, integer(checkpoint, KEY("normalizer.lowercase"), false),
                          PLN_NORMALIZE_LOWERCASE);
}

static pln_status read_merges(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const pln_gguf_value *merges = pln_checkpoint_key(checkpoint, KEY("merges"));
    if (!merges)
        return pln_fail(PLN_ERROR_FORMAT, KEY("merges") " is missing");
    PLN_TRY(pln_bpe_prepare(&tokenizer->bpe, &tokenizer->vocabulary, pln_gguf_count(merges)));
    for (size_t i = 0; i < pln_gguf_count(merges); i++) {
        pln_substring line;
        PLN_TRY(read_string(merges, i, &line));
        PLN_TRY(pln_bpe_add_merge_line(&tokenizer->bpe, &tokenizer->vocabulary, line));
    }
    return PLN_OK;
}

/* Files from before tokenizer.ggml.pre lack it, or say "default". Some are known by a token that
 * only one vocabulary has in that place. */
static const char *split_name(const pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    static const struct {
        const char *name, *token;
        int32_t id;
    } signs[] = {{"gpt-2", "<|endoftext|>", 50256},
                 {"llama-bpe", "<|begin_of_text|>", 128000},
                 {"qwen2", "<|endoftext|>", 151643}};
    const char *name = string(checkpoint, KEY("pre"), NULL);
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if ((!name || strcmp(name, "default") == 0) &&
            pln_tokenizer_find(tokenizer, signs[i].token) == signs[i].id)
            return signs[i].name;
    return name;
}

static pln_status read_byte_level(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const char *name = split_name(tokenizer, checkpoint);
    if (!name)
        return pln_fail(
            PLN_ERROR_UNSUPPORTED,
            KEY("pre") " is missing, so how to split a text is unknown: convert the "
                       "model again, or add the key with gguf-new-metadata --pre-tokenizer");
    const pln_gguf_split *split = pln_gguf_find_split(name);
    if (!split)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the pre-tokenizer %s is not supported", name);
    PLN_TRY(read_normalizer(tokenizer, checkpoint, split->nfc));
    pln_splitter *splitter = &tokenizer->splitter;
    if (integer(checkpoint, KEY("add_space_prefix"), false))
        PLN_TRY(pln_splitter_add(splitter, (pln_split_step){PLN_SPLIT_PREFIX, .affix = {" "}}));
    for (size_t i = 0; i < PLN_MAX_GGUF_PATTERNS && split->patterns[i]; i++)
        PLN_TRY(pln_splitter_add_regex(splitter, PLN_SPLIT_ISOLATED, split->patterns[i]));
    PLN_TRY(pln_splitter_add(splitter, (pln_split_step){.kind = PLN_SPLIT_SPELL_BYTES}));
    tokenizer->bpe.ignore_merges = split->ignore_merges;
    tokenizer->bpe.unknown = -1;
    tokenizer->decoding.kind = PLN_DECODE_BYTE_LEVEL;
    PLN_TRY(read_merges(tokenizer, checkpoint));
    return read_ends(tokenizer, checkpoint, split->adds_bos, false);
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

/* Where a word-start mark goes before a text, in Metaspace's words. */
static pln_status read_prefix(const pln_checkpoint *checkpoint, bool usual, const char **prefix) {
    bool adds_space = integer(checkpoint, KEY("add_space_prefix"), usual);
    *prefix = string(checkpoint, KEY("metaspace.prepend_scheme"), adds_space ? "always" : "never");
    if (strcmp(*prefix, "always") != 0 && strcmp(*prefix, "first") != 0 &&
        strcmp(*prefix, "never") != 0)
        return pln_fail(PLN_ERROR_FORMAT, KEY("metaspace.prepend_scheme") " is not valid");
    return PLN_OK;
}

static pln_status merge_spaces(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    if (!integer(checkpoint, KEY("remove_extra_whitespaces"), false))
        return PLN_OK;
    pln_normalize_step step = {.kind = PLN_NORMALIZE_REPLACE, .affix = {" "}};
    PLN_TRY(pln_pattern_compile(pln_substring_of("\\s+"), 0, &step.pattern));
    PLN_TRY(pln_normalizer_add(&tokenizer->normalizer, step));
    PLN_TRY(add_normalizer(tokenizer, true, PLN_NORMALIZE_STRIP_LEFT));
    return add_normalizer(tokenizer, true, PLN_NORMALIZE_STRIP_RIGHT);
}

/* BPE over characters, with a mark for each space and tokens for the bytes of rare characters. */
static pln_status read_marked_bpe(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint,
                                  bool adds_space) {
    const char *prefix;
    PLN_TRY(read_prefix(checkpoint, adds_space, &prefix));
    PLN_TRY(read_normalizer(tokenizer, checkpoint, false));
    PLN_TRY(merge_spaces(tokenizer, checkpoint));
    bool always = strcmp(prefix, "always") == 0; /* even before a space */
    if (always)
        PLN_TRY(pln_normalizer_add(&tokenizer->normalizer,
                                   (pln_normalize_step){PLN_NORMALIZE_PREPEND, .affix = {" "}}));
    PLN_TRY(pln_splitter_add_metaspace(&tokenizer->splitter, (pln_affix){PLN_SPACE_MARK},
                                       always ? "never" : prefix, false));
    tokenizer->bpe.byte_fallback = tokenizer->bpe.fuse_unknown = true;
    tokenizer->bpe.unknown = pln_tokenizer_named(tokenizer, "unk_token");
    tokenizer->decoding = (pln_decoding){.kind = PLN_DECODE_JOINED,
                                         .mark = {PLN_SPACE_MARK},
                                         .unmarked = {" "},
                                         .byte_fallback = true,
                                         .strip_space = strcmp(prefix, "never") != 0};
    return read_ends(tokenizer, checkpoint, true, false);
}

static pln_status read_sentencepiece(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    PLN_TRY(read_marked_bpe(tokenizer, checkpoint, true));
    return read_scores(tokenizer, checkpoint);
}

static pln_status read_gemma4(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    PLN_TRY(read_marked_bpe(tokenizer, checkpoint, false));
    return read_merges(tokenizer, checkpoint);
}

static pln_status read_charsmap(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const pln_gguf_value *bytes = pln_checkpoint_key(checkpoint, KEY("precompiled_charsmap"));
    pln_normalize_step step = {.kind = PLN_NORMALIZE_CHARSMAP};
    if (!pln_gguf_count(bytes))
        return PLN_OK;
    PLN_TRY(pln_bytes_reserve(&step.charsmap, pln_gguf_count(bytes)));
    size_t size = 0;
    for (int64_t byte; pln_gguf_integer(bytes, size, &byte); size++)
        step.charsmap.data[size] = (char)byte;
    pln_bytes_set_size(&step.charsmap, size);
    return pln_normalizer_add(&tokenizer->normalizer, step);
}

static pln_status read_unigram(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const pln_gguf_value *scores = pln_checkpoint_key(checkpoint, KEY("scores"));
    for (size_t id = 0; id < (size_t)tokenizer->vocabulary.size; id++) {
        double score;
        if (!pln_gguf_number(scores, id, &score))
            return pln_fail(PLN_ERROR_FORMAT, KEY("scores") " has no score for token %zu", id);
        PLN_TRY(pln_bytes_append(&tokenizer->unigram.scores, &score, sizeof score));
    }
    tokenizer->unigram.unknown = pln_tokenizer_named(tokenizer, "unk_token");
    PLN_TRY(pln_unigram_prepare(&tokenizer->unigram, &tokenizer->vocabulary));
    const char *prefix;
    PLN_TRY(read_prefix(checkpoint, false, &prefix));
    PLN_TRY(read_charsmap(tokenizer, checkpoint));
    PLN_TRY(read_normalizer(tokenizer, checkpoint, false));
    PLN_TRY(merge_spaces(tokenizer, checkpoint));
    PLN_TRY(pln_splitter_add_metaspace(&tokenizer->splitter, (pln_affix){PLN_SPACE_MARK}, prefix,
                                       true));
    tokenizer->decoding =
        (pln_decoding){.kind = strcmp(prefix, "never") ? PLN_DECODE_METASPACE : PLN_DECODE_JOINED,
                       .mark = {PLN_SPACE_MARK},
                       .unmarked = {" "}};
    bool is_encoder = strcmp(string(checkpoint, "general.architecture", ""), "bert") == 0;
    return read_ends(tokenizer, checkpoint, is_encoder, true);
}

static int32_t spelt_or_named(const pln_tokenizer *tokenizer, const char *spelling,
                              const char *name) {
    int32_t id = pln_tokenizer_find(tokenizer, spelling);
    return id >= 0 ? id : pln_tokenizer_named(tokenizer, name);
}

/* Older files do not say whether the model is cased, but only then has it a token for "A". */
static pln_status read_wordpiece(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    int32_t unknown = spelt_or_named(tokenizer, "[UNK]", "unk_token");
    int32_t opening = spelt_or_named(tokenizer, "[CLS]", "bos_token");
    int32_t closing = spelt_or_named(tokenizer, "[SEP]", "sep_token");
    if (unknown < 0 || opening < 0 || closing < 0)
        return pln_fail(PLN_ERROR_FORMAT, "the vocabulary lacks [UNK], [CLS] or [SEP]");
    bool uncased =
        integer(checkpoint, KEY("normalizer.lowercase"), pln_tokenizer_find(tokenizer, "A") < 0);
    bool strips = integer(checkpoint, KEY("normalizer.strip_accents"), uncased);
    PLN_TRY(add_normalizer(tokenizer, integer(checkpoint, KEY("normalizer.nfc"), false),
                           PLN_NORMALIZE_NFC));
    PLN_TRY(pln_normalizer_add_bert(&tokenizer->normalizer, true, true, strips, uncased));
    PLN_TRY(pln_splitter_add_bert(&tokenizer->splitter));
    tokenizer->wordpiece = (pln_wordpiece){{"##"}, .max_characters = 100, .unknown = unknown};
    tokenizer->decoding = (pln_decoding){PLN_DECODE_WORDPIECE, .mark = {"##"}, .cleanup = true};
    PLN_TRY(pln_append_id(&tokenizer->opening, opening));
    PLN_TRY(pln_append_id(&tokenizer->closing, closing));
    return pln_tokenizer_set_pair(tokenizer, opening, closing, false);
}

static const struct {
    const char *name;
    pln_word_model model;
    pln_status (*read)(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint);
} KINDS[] = {
    {"gpt2", PLN_BPE, read_byte_level},      {"llama", PLN_BPE, read_sentencepiece},
    {"gemma4", PLN_BPE, read_gemma4},        {"t5", PLN_UNIGRAM, read_unigram},
    {"bert", PLN_WORDPIECE, read_wordpiece},
};

pln_status pln_tokenizer_read_gguf(pln_tokenizer *tokenizer, const pln_checkpoint *checkpoint) {
    const char *name = string(checkpoint, KEY("model"), "none");
    if (strcmp(name, "none") == 0 || strcmp(name, "no_vocab") == 0)
        return pln_fail(PLN_ERROR_IO, "the file has no tokenizer");
    size_t kind = 0;
    while (strcmp(KINDS[kind].name, name) != 0)
        if (++kind == sizeof KINDS / sizeof *KINDS)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "the tokenizer model %s is not supported", name);
    tokenizer->model = KINDS[kind].model;
    pln_bytes scratch = {0};
    pln_status status = read_tokens(tokenizer, checkpoint, &scratch);
    pln_bytes_free(&scratch);
    PLN_TRY(status);
    PLN_TRY(read_added_tokens(tokenizer, checkpoint));
    PLN_TRY(read_names(tokenizer, checkpoint));
    return KINDS[kind].read(tokenizer, checkpoint);
}
