/* Grammars, constraints and the reply parser, without a model. */
#include <string.h>

#include "sweep.h"

enum { MASK_WORDS = 16 };

static void follow(pln_constraint *constraint, const int32_t *ids, size_t count) {
    uint32_t mask[MASK_WORDS];
    for (size_t length = 0; length <= count; length++) {
        CALL(pln_constraint_fill_mask(constraint, ids, length, mask, MASK_WORDS));
        sweep_see(mask, sizeof mask);
    }
    pln_constraint_free(constraint);
}

/* A parser that has failed cannot go on, so this is what is tried again. */
static pln_status parse(const pln_chat_template *chat, const pln_reply_options *options,
                        const int32_t *ids, size_t count, char *all, size_t room) {
    pln_reply_parser *parser;
    pln_status status = pln_reply_parser_new(chat, options, &parser);
    *all = 0;
    for (size_t at = 0; at <= count && status == PLN_OK; at++) {
        const pln_reply_part *parts;
        size_t given;
        status = at < count ? pln_reply_parser_push(parser, ids[at], &parts, &given)
                            : pln_reply_parser_finish(parser, &parts, &given);
        for (size_t i = 0; i < given; i++)
            strncat(all, parts[i].text, room - strlen(all) - 1);
    }
    pln_reply_parser_free(parser);
    return status;
}

/* Takes a checkpoint, tools as JSON, a reply that calls them, and a schema for an answer. */
void sweep_replies(char *const *paths) {
    pln_checkpoint *checkpoint;
    pln_tokenizer *tokenizer;
    pln_chat_template *chat;
    int32_t *ids;
    size_t count;
    CALL(pln_checkpoint_open(paths[0], &(pln_checkpoint_options){.no_weights = true}, &checkpoint));
    CALL(pln_tokenizer_load(checkpoint, &tokenizer));
    CALL(pln_tokenizer_encode(tokenizer, paths[2], strlen(paths[2]), NULL, &ids, &count));

    pln_grammar *grammar;
    pln_constraint *constraint;
    char all[1024];
    sweep_begin();
    CALL(pln_chat_template_load(checkpoint, tokenizer, &chat));
    char *prompt;
    pln_chat_template *plain;
    CALL(pln_chat_template_new("{{ messages | join(attribute='content') }}", tokenizer, &plain));
    CALL(pln_chat_render_json(
        plain,
        "[{\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"g\", \"arguments\": {}}]}]",
        &(pln_chat_options){.tools = paths[1], .fit_tools = true}, &prompt, NULL));
    sweep_see_text(prompt);
    pln_free(prompt);
    pln_chat_template_free(plain);
    CALL(pln_grammar_from_choices((const char *[]){"yes", "no"}, 2, &grammar));
    pln_grammar_free(grammar);
    CALL(pln_grammar_from_regex("(?!ab)[^c]+$", 12, &grammar));
    CALL(pln_constraint_new(grammar, tokenizer, NULL, &constraint));
    follow(constraint, NULL, 0);
    pln_grammar_free(grammar);

    pln_reply_options options = {.prompt = ids, .prompt_count = 1, .tools = paths[1]};
    options.stop = (const char *[]){"END"};
    options.stop_count = 1;
    CALL(parse(chat, &options, ids + 1, count - 1, all, sizeof all));
    sweep_see_text(all);
    CALL(pln_grammar_from_schema(paths[3], strlen(paths[3]), &grammar));
    options.answer = grammar;
    CALL(pln_reply_constraint_new(chat, &options, &constraint));
    pln_constraint *copy;
    CALL(pln_constraint_copy(constraint, &copy));
    pln_constraint_free(constraint);
    follow(copy, ids + 1, count - 1);
    CALL(parse(chat, &options, ids + 1, count - 1, all, sizeof all));
    sweep_see_text(all);
    pln_grammar_free(grammar);
    pln_free(ids);
    pln_chat_template_free(chat);
    pln_tokenizer_free(tokenizer);
    pln_checkpoint_free(checkpoint);
}
