/* What the fuzzers of schemas and replies share: a tokenizer, and a walk through a constraint. */
#ifndef PLANISH_FUZZ_CONSTRAINT_HARNESS_H
#define PLANISH_FUZZ_CONSTRAINT_HARNESS_H

#include "support/json.h"
#include "text/tokenizer/pipeline.h"

#include <planish/reply.h>
#include <stdlib.h>

/* The first 256 ids are bytes, and these follow. */
static const char *const markers[] = {
    "<end>",       "<think>",      "</think>",     "<tool_call>",  "</tool_call>",
    "<arg_key>",   "</arg_key>",   "<arg_value>",  "</arg_value>", "[TOOL_CALLS]",
    "[ARGS]",      "<|tool_call>", "<tool_call|>", "<|\\\"|>",     "<|channel|>",
    "<|message|>", "<|start|>",    "<|end|>",      "<|constrain|>"};
enum { END = 256, VOCABULARY = 256 + sizeof markers / sizeof *markers, MAX_WALK = 200 };
static const int32_t end_token = END;

static const pln_tokenizer *byte_tokenizer(void) {
    static pln_tokenizer *tokenizer;
    if (tokenizer)
        return tokenizer;
    pln_bytes json = {0};
    pln_bytes_append_text(
        &json, "{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, "
               "\"decoder\": {\"type\": \"ByteLevel\"}, \"added_tokens\": [");
    for (int id = END; id < VOCABULARY; id++)
        pln_bytes_printf(&json, "%s{\"id\": %d, \"content\": \"%s\", \"special\": true}",
                         id > END ? "," : "", id, markers[id - END]);
    pln_bytes_append_text(&json, "], \"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    for (int id = 0; id < END; id++)
        pln_bytes_printf(&json, "%s\"\\u%04x\": %d", id ? "," : "",
                         (unsigned)pln_byte_to_character((uint8_t)id), id);
    pln_bytes_append_text(&json, "}}}");
    tokenizer = pln_tokenizer_new();
    if (!tokenizer ||
        pln_tokenizer_read_json(tokenizer, pln_substring_of_buffer(&json), NULL) != PLN_OK)
        abort();
    pln_bytes_free(&json);
    return tokenizer;
}

/* Takes allowed tokens as the input's bytes say, and returns whether the reply ended. With a token
 * for every byte there is no dead end, and what a mask allows is accepted, unless a limit is met.
 */
static bool walk(pln_constraint *constraint, const uint8_t *data, size_t size, int32_t *reply,
                 size_t *count) {
    uint32_t mask[VOCABULARY / 32 + 1];
    for (*count = 0; *count < MAX_WALK; ++*count) {
        pln_status status = pln_constraint_mask(constraint, mask, sizeof mask / sizeof *mask);
        const uint32_t choice = size ? data[*count % size] * 7u + (uint32_t)*count : 0;
        uint32_t id = choice % 4 == 0   ? END
                      : choice % 4 == 1 ? (uint8_t) "\"]},"[choice / 4 % 4]
                                        : choice % VOCABULARY;
        while (status == PLN_OK && !pln_mask_has(mask, id))
            id = (id + 1) % VOCABULARY;
        if (status == PLN_OK)
            status = pln_constraint_accept(constraint, (int32_t)id);
        if (status != PLN_OK && status != PLN_ERROR_LIMIT)
            abort();
        if (status != PLN_OK || id == END)
            return status == PLN_OK;
        reply[*count] = (int32_t)id;
    }
    return false;
}

/* A key may repeat, which only the lenient parser allows. */
static void check_json(const char *text, size_t length) {
    pln_json *value;
    if (pln_substring_valid_length((pln_substring){text, length}) != length ||
        pln_json_parse(text, length, "the reply", &value) == PLN_ERROR_FORMAT)
        abort();
    pln_json_free(value);
}

#endif
