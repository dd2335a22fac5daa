/* An input is a chat template, of which only the signs of a dialect matter, then tools as JSON, and
 * then a reply, with a zero byte between each. It parses that reply, and one under the constraint
 * for a required call, which must hold nothing but calls and reasoning. */
#include "constraint_harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void parse(const pln_chat_template *chat, const pln_reply_options *options,
                  const int32_t *ids, size_t count, bool is_all_calls) {
    pln_reply_parser *parser;
    pln_status status = pln_reply_parser_new(chat, options, &parser);
    for (size_t at = 0; at <= count && status == PLN_OK; at++) {
        const pln_reply_part *parts;
        size_t given;
        status = at < count ? pln_reply_parser_push(parser, ids[at], &parts, &given)
                            : pln_reply_parser_finish(parser, &parts, &given);
        for (const pln_reply_part *part = parts; given-- > 0; part++) {
            if (part->kind == PLN_PART_CALL)
                check_json(part->text, part->length);
            if (pln_substring_valid_length((pln_substring){part->text, part->length}) !=
                    part->length ||
                (is_all_calls && part->kind == PLN_PART_TEXT))
                abort();
        }
    }
    pln_reply_parser_free(parser);
}

static void exercise(const pln_chat_template *chat, const char *tools, pln_substring reply) {
    pln_reply_options options = {.end_tokens = &end_token,
                                 .end_token_count = 1,
                                 .tools = tools,
                                 .stop = (const char *[]){"\n\né"},
                                 .stop_count = 1};
    int32_t *ids, walked[MAX_WALK];
    size_t count;
    if (pln_tokenizer_encode(byte_tokenizer(), reply.data, reply.length, NULL, &ids, &count) ==
        PLN_OK)
        parse(chat, &options, ids, count, false);
    pln_free(ids);

    pln_constraint *constraint;
    options.tool_choice = PLN_TOOL_CHOICE_REQUIRED;
    if (pln_reply_constraint_new(chat, &options, &constraint) == PLN_OK &&
        walk(constraint, (const uint8_t *)reply.data, reply.length, walked, &count))
        parse(chat, &options, walked, count, true);
    pln_constraint_free(constraint);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *source = calloc(size + 3, 1);
    if (!source)
        return 0;
    memcpy(source, data, size);
    const char *tools = source + strlen(source) + 1, *reply = tools + strlen(tools) + 1;
    pln_chat_template *chat;
    if (pln_chat_template_new(source, byte_tokenizer(), &chat) == PLN_OK)
        exercise(chat, tools, pln_substring_of(reply));
    pln_chat_template_free(chat);
    free(source);
    return 0;
}
