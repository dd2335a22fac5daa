#include "commands/constraint.h"

#include "support/file.h"
#include "support/try.h"
#include "terminal/harmless.h"

#include <stdio.h>
#include <string.h>

enum { MAX_SCHEMA_FILE_BYTES = 16 << 20 };

static pln_status read_schema(const char *path, pln_grammar **grammar) {
    pln_bytes text = {0};
    PLN_TRY(pln_file_read_text(path, MAX_SCHEMA_FILE_BYTES, &text));
    pln_status status = pln_grammar_from_schema(text.data, text.size, grammar);
    pln_bytes_free(&text);
    return pln_in_context(status, path);
}

pln_status cli_make_grammar(const cli_call *call, const cli_grammar_source *source,
                            pln_grammar **grammar) {
    *grammar = NULL;
    if (!!source->schema + !!source->regex + !!source->choices.count > 1)
        cli_bad_usage(call, "give only one of --schema, --regex and --choice");
    if (source->schema)
        return read_schema(source->schema, grammar);
    if (source->regex)
        return pln_grammar_from_regex(source->regex, strlen(source->regex), grammar);
    if (source->choices.count)
        return pln_grammar_from_choices(source->choices.items, source->choices.count, grammar);
    return PLN_OK;
}

pln_status cli_constrain(const cli_model *model, const pln_grammar *grammar, const int32_t *prompt,
                         size_t count, cli_constraint *constraint) {
    const pln_model_info *info = &model->info;
    if (!prompt) {
        const pln_tokenizer *tokenizer;
        const pln_constraint_options ends = {.end_tokens = info->end_tokens,
                                             .end_token_count = info->end_token_count};
        PLN_TRY(pln_model_tokenizer(model->model, &tokenizer));
        return pln_constraint_new(grammar, tokenizer, &ends, &constraint->constraint);
    }
    const pln_chat_template *chat;
    const pln_reply_options options = {.prompt = prompt,
                                       .prompt_count = count,
                                       .end_tokens = info->end_tokens,
                                       .end_token_count = info->end_token_count,
                                       .answer = grammar};
    PLN_TRY(pln_model_chat_template(model->model, &chat));
    PLN_TRY(pln_reply_constraint_new(chat, &options, &constraint->constraint));
    return pln_reply_parser_new(chat, &options, &constraint->parser);
}

void cli_free_constraint(cli_constraint *constraint) {
    pln_constraint_free(constraint->constraint);
    pln_reply_parser_free(constraint->parser);
}

static void show_reasoning(cli_constraint *constraint, const pln_reply_part *part) {
    for (size_t at = 0; at < part->length;) {
        char shown[256];
        at += cli_make_harmless(part->text + at, part->length - at, CLI_KEEP_LINES, shown,
                                sizeof shown);
        (void)fputs(shown, stderr);
    }
    constraint->is_reasoning = true;
}

static void end_reasoning(cli_constraint *constraint) {
    if (constraint->is_reasoning)
        (void)fputc('\n', stderr);
    constraint->is_reasoning = false;
}

pln_status cli_print_answer(cli_constraint *constraint, int32_t token, cli_output *output) {
    const pln_reply_part *parts;
    size_t count;
    PLN_TRY(token < 0 ? pln_reply_parser_finish(constraint->parser, &parts, &count)
                      : pln_reply_parser_push(constraint->parser, token, &parts, &count));
    for (size_t i = 0; i < count; i++) {
        if (parts[i].kind == PLN_PART_REASONING) {
            show_reasoning(constraint, &parts[i]);
        } else {
            end_reasoning(constraint);
            cli_print(output, parts[i].text, parts[i].length);
        }
    }
    if (token < 0)
        end_reasoning(constraint);
    return output->status;
}

pln_status cli_check_whole(pln_finish finish, size_t tokens) {
    if (finish == PLN_FINISH_END_TOKEN)
        return PLN_OK;
    const char *cause = finish == PLN_FINISH_CONTEXT_FULL ? "the context is full"
                        : finish == PLN_FINISH_MAX_TOKENS ? "-n allows no more"
                                                          : "it was stopped";
    return pln_fail(PLN_ERROR_LIMIT, "the answer is unfinished after %zu tokens: %s", tokens,
                    cause);
}
