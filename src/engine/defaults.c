/* Every key of transformers' GenerationConfig is read here, is refused in NOT_APPLIED, or cannot
 * change a reply: those for caches, compiling, assistants and outputs, and those that only modify a
 * refused one, as length_penalty does beam search. */
#include "engine/defaults.h"

#include "formats/checkpoint.h"
#include "models/config.h"
#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The likeliest token alone has more than this, in any vocabulary. */
#define TOP_P_OF_ONE_TOKEN 1e-9f

typedef struct reader {
    pln_defaults *defaults;
    const pln_checkpoint *checkpoint;
    const pln_json *settings;
    int vocabulary;
} reader;

/* Token ids */

bool pln_defaults_end_at(const pln_defaults *defaults, int32_t token) {
    for (size_t i = 0; i < defaults->end_token_count; i++)
        if (defaults->end_tokens[i] == token)
            return true;
    return false;
}

static pln_status add_end_token(const reader *r, int64_t token) {
    pln_defaults *defaults = r->defaults;
    if (token < 0 || token >= r->vocabulary || pln_defaults_end_at(defaults, (int32_t)token))
        return PLN_OK;
    if (defaults->end_token_count == PLN_MAX_END_TOKENS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d end tokens", PLN_MAX_END_TOKENS);
    defaults->end_tokens[defaults->end_token_count++] = (int32_t)token;
    return PLN_OK;
}

static pln_status suppress(const reader *r, int64_t token) {
    int32_t id = (int32_t)token;
    if (token < 0 || token >= r->vocabulary)
        return PLN_OK;
    return pln_bytes_append(&r->defaults->suppressed, &id, sizeof id);
}

/* A setting that is one item or a list of them. */
static size_t item_count(const pln_json *items) {
    return pln_json_is(items, PLN_JSON_ARRAY) ? pln_json_length(items) : items != NULL;
}

static const pln_json *item_at(const pln_json *items, size_t index) {
    return pln_json_is(items, PLN_JSON_ARRAY) ? pln_json_at(items, index) : items;
}

static pln_status each_id(const reader *r, const pln_json *object, const char *key,
                          pln_status (*take)(const reader *, int64_t)) {
    const pln_json *ids = pln_json_get(object, key);
    for (size_t i = 0; i < item_count(ids); i++) {
        if (!pln_json_is(item_at(ids, i), PLN_JSON_INTEGER))
            return pln_fail(PLN_ERROR_FORMAT, "%s must be an id or a list of ids", key);
        PLN_TRY(take(r, pln_json_as_integer(item_at(ids, i))));
    }
    return PLN_OK;
}

/* GGUF keeps one id of the source's eos_token_id, so the others are known by their spelling. */
static pln_status add_spelled_end_tokens(const reader *r, const pln_tokenizer *tokenizer) {
    static const char *const spellings[] = {"<|eot_id|>",
                                            "<|eom_id|>",
                                            "<|eot|>",
                                            "<|eom|>",
                                            "<|im_end|>",
                                            "<|endoftext|>",
                                            "<|end_of_text|>",
                                            "<|return|>",
                                            "<|call|>",
                                            "<end_of_turn>",
                                            "<turn|>",
                                            "<|tool_response>",
                                            "<eos>",
                                            "</s>",
                                            "<end_of_utterance>",
                                            "<EOT>",
                                            "[EOT]",
                                            "[EOS]",
                                            "<｜end▁of▁sentence｜>"};
    for (size_t i = 0; i < COUNT(spellings); i++) {
        int32_t id = pln_tokenizer_find(tokenizer, spellings[i]);
        /* Early files left such tokens unmarked, but an unmarked </s> is HTML. */
        if (pln_tokenizer_is_control(tokenizer, id) || strchr(spellings[i], '|'))
            PLN_TRY(add_end_token(r, id));
    }
    /* Where <|return|> ends a reply, as in gpt-oss, <|end|> only parts the messages within it. */
    if (pln_tokenizer_find(tokenizer, "<|return|>") >= 0)
        return PLN_OK;
    return add_end_token(r, pln_tokenizer_find(tokenizer, "<|end|>"));
}

/* A checkpoint's files often disagree on what ends a turn, so every one of them counts. */
static pln_status read_end_tokens(const reader *r, const pln_tokenizer *tokenizer,
                                  const char *end_of_turn) {
    static const char *const names[] = {"eos_token", "eot_token", "eom_token"};
    const pln_json *config = pln_checkpoint_config_json(r->checkpoint);
    PLN_TRY(each_id(r, config, "eos_token_id", add_end_token));
    PLN_TRY(each_id(r, pln_json_object(config, "text_config"), "eos_token_id", add_end_token));
    PLN_TRY(each_id(r, r->settings, "eos_token_id", add_end_token));
    if (!tokenizer)
        return PLN_OK;
    for (size_t i = 0; i < COUNT(names); i++)
        PLN_TRY(add_end_token(r, pln_tokenizer_named(tokenizer, names[i])));
    PLN_TRY(add_end_token(r, pln_tokenizer_find(tokenizer, end_of_turn)));
    bool is_gguf = strcmp(pln_checkpoint_format(r->checkpoint), "gguf") == 0;
    return is_gguf ? add_spelled_end_tokens(r, tokenizer) : PLN_OK;
}

static pln_status read_suppressed(const reader *r) {
    const pln_gguf_value *ids = pln_checkpoint_key(r->checkpoint, "tokenizer.ggml.suppress_tokens");
    int64_t id;
    for (size_t i = 0; pln_gguf_integer(ids, i, &id); i++)
        PLN_TRY(suppress(r, id));
    PLN_TRY(each_id(r, r->settings, "suppress_tokens", suppress));

    const pln_json *words = pln_json_get(r->settings, "bad_words_ids");
    for (size_t i = 0; i < item_count(words); i++) {
        const pln_json *word = item_at(words, i), *first = pln_json_at(word, 0);
        if (pln_json_length(word) != 1 || !pln_json_is(first, PLN_JSON_INTEGER))
            return pln_fail(PLN_ERROR_UNSUPPORTED,
                            "bad_words_ids is supported only for words of one token");
        if (!pln_defaults_end_at(r->defaults, pln_json_as_int(first)))
            PLN_TRY(suppress(r, pln_json_as_integer(first)));
    }
    return PLN_OK;
}

/* Other ends of a reply */

static pln_status read_stop_strings(const reader *r) {
    pln_defaults *defaults = r->defaults;
    const pln_json *texts = pln_json_get(r->settings, "stop_strings");
    if (item_count(texts) > PLN_MAX_STOP_STRINGS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d stop_strings",
                        PLN_MAX_STOP_STRINGS);
    for (size_t i = 0; i < item_count(texts); i++) {
        const char *text = pln_json_as_text(item_at(texts, i));
        if (!text || !text[0] || strlen(text) != pln_json_text_size(item_at(texts, i)))
            return pln_fail(PLN_ERROR_FORMAT, "stop_strings must be texts that are not empty");
        defaults->stop[i] = strdup(text);
        if (!defaults->stop[i])
            return pln_out_of_memory();
        defaults->stop_count++;
    }
    return PLN_OK;
}

/* Not from config.json, where transformers once saved its own max_length of 20. */
static pln_status read_lengths(const reader *r) {
    pln_status status = PLN_OK;
    pln_config config = {pln_checkpoint_generation_json(r->checkpoint), &status};
    r->defaults->max_new_tokens = (size_t)pln_config_count(config, "max_new_tokens", 0, INT32_MAX);
    r->defaults->max_length = (size_t)pln_config_count(config, "max_length", 0, INT32_MAX);
    return status;
}

size_t pln_defaults_max_tokens(const pln_defaults *defaults, size_t prompt_length) {
    if (defaults->max_new_tokens)
        return defaults->max_new_tokens;
    return defaults->max_length > prompt_length ? defaults->max_length - prompt_length : 0;
}

/* Sampling */

/* The fallbacks are transformers', except that a temperature with no do_sample beside it, as GGUF
 * and MLX write them, asks for sampling. A greedy checkpoint keeps its filters, which then apply
 * once a caller raises the temperature. */
static pln_status read_sampling(const reader *r) {
    pln_status status = PLN_OK;
    pln_config config = {r->settings, &status};
    bool samples = pln_config_flag(config, "do_sample", pln_json_get(r->settings, "temperature"));
    pln_sampling sampling = {
        .temperature = samples ? (float)pln_config_number(config, "temperature", 1) : 0,
        .top_p = (float)pln_config_number(config, "top_p", 0),
        .min_p = (float)pln_config_number(config, "min_p", 0),
        .repeat_penalty = (float)pln_config_number(config, "repetition_penalty", 0),
    };
    PLN_TRY(status);
    if (sampling.top_p > 1 || sampling.min_p > 1)
        return pln_fail(PLN_ERROR_FORMAT, "top_p and min_p must be at most 1");
    if (sampling.top_p == 0 && pln_json_get(r->settings, "top_p"))
        sampling.top_p = TOP_P_OF_ONE_TOKEN;
    int64_t top_k = pln_json_has(r->settings, "top_k") ? 0 : 50; /* null and -1 are no limit */
    PLN_TRY(pln_json_get_integer(r->settings, "top_k", -1, INT32_MAX, &top_k));
    sampling.top_k = top_k > 0 ? (int)top_k : 0;
    r->defaults->sampling = sampling;
    return PLN_OK;
}

/* A setting does nothing if it is null, false, empty, or a number from `least` to `most`. */
static const struct {
    const char *key;
    double least, most;
    bool is_filter; /* it cannot change a greedy choice */
} NOT_APPLIED[] = {
    {"num_beams", 0, 1, false},
    {"penalty_alpha", 0, 0, false},
    {"dola_layers", 0, 0, false},
    {"guidance_scale", 1, 1, false},
    {"constraints", 0, 0, false},
    {"force_words_ids", 0, 0, false},
    {"forced_bos_token_id", -1, -1, false},
    {"forced_eos_token_id", -1, -1, false},
    {"begin_suppress_tokens", -1, -1, false},
    {"sequence_bias", 0, 0, false},
    {"min_length", 0, 1, false},
    {"min_new_tokens", 0, 0, false},
    {"exponential_decay_length_penalty", 0, 0, false},
    {"no_repeat_ngram_size", 0, 0, false},
    {"encoder_no_repeat_ngram_size", 0, 0, false},
    {"encoder_repetition_penalty", 1, 1, false},
    {"token_healing", 0, 0, false},
    {"watermarking_config", 0, 0, false},
    {"max_time", -1, -1, false},
    {"typical_p", 1, 1, true},
    {"top_h", 1, 1, true},
    {"epsilon_cutoff", 0, 0, true},
    {"eta_cutoff", 0, 0, true},
};

static pln_status refuse_the_rest(const reader *r) {
    for (size_t i = 0; i < COUNT(NOT_APPLIED); i++) {
        const pln_json *value = pln_json_get(r->settings, NOT_APPLIED[i].key);
        double number = pln_json_as_number(value);
        bool acts = pln_json_is_number(value)
                        ? !(number >= NOT_APPLIED[i].least && number <= NOT_APPLIED[i].most)
                        : pln_json_is_true(value);
        if (acts && (!NOT_APPLIED[i].is_filter || r->defaults->sampling.temperature > 0))
            return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is not supported", NOT_APPLIED[i].key);
    }
    return PLN_OK;
}

/* llama.cpp's own samplers. */
static pln_status read_gguf_samplers(const reader *r) {
    static const char *const keys[] = {"general.sampling.mirostat",
                                       "general.sampling.xtc_probability",
                                       "general.sampling.sequence"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        const pln_gguf_value *value = pln_checkpoint_key(r->checkpoint, keys[i]);
        double number = 1;
        pln_gguf_number(value, 0, &number);
        if (value && number != 0)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is not supported", keys[i]);
    }
    const char *key = "general.sampling.penalty_last_n";
    float *penalty = &r->defaults->sampling.repeat_penalty;
    int64_t window = -1; /* the whole sequence */
    pln_gguf_integer(pln_checkpoint_key(r->checkpoint, key), 0, &window);
    if (window == 0)
        *penalty = 0;
    if (window > 0 && *penalty != 0 && *penalty != 1)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is not supported", key);
    return PLN_OK;
}

/* A setting that is broken or unsupported is no reason to refuse the weights, nor to drop the other
 * settings. The first such refuses the replies that leave their sampling to the checkpoint. */
static pln_status read_settings(const reader *r) {
    static pln_status (*const parts[])(const reader *) = {read_sampling,   read_stop_strings,
                                                          read_lengths,    read_suppressed,
                                                          refuse_the_rest, read_gguf_samplers};
    pln_defaults *defaults = r->defaults;
    for (size_t i = 0; i < COUNT(parts); i++) {
        pln_status status = parts[i](r);
        if (status == PLN_ERROR_MEMORY)
            return status;
        if (status == PLN_OK || defaults->sampling.refusal)
            continue;
        (void)snprintf(defaults->refusal, sizeof defaults->refusal,
                       "in the checkpoint's generation settings, %s", pln_last_error());
        defaults->sampling.refusal = defaults->refusal;
    }
    return PLN_OK;
}

pln_status pln_defaults_read(pln_defaults *defaults, const pln_checkpoint *checkpoint,
                             int vocabulary, const pln_tokenizer *tokenizer,
                             const char *end_of_turn) {
    reader r = {defaults, checkpoint, pln_checkpoint_generation_json(checkpoint), vocabulary};
    if (!r.settings) /* older checkpoints keep them here, and transformers looks here too */
        r.settings = pln_checkpoint_config_json(checkpoint);
    PLN_TRY(read_end_tokens(&r, tokenizer, end_of_turn));
    return read_settings(&r);
}

void pln_defaults_free(pln_defaults *defaults) {
    for (size_t i = 0; i < defaults->stop_count; i++)
        free(defaults->stop[i]);
    pln_bytes_free(&defaults->suppressed);
}
