#include "server/request/prompt.h"

/* A log-probability, as it is kept and then as JSON. */
enum { BYTES_A_LOGPROB = 64 };

/* Plain prompts */

static void prepare_input(server_request *r, const pln_json *input, server_prompt *prompt) {
    server_error *error = r->fields->error;
    if (pln_json_is(input, PLN_JSON_STRING)) {
        prompt->echo = (pln_json_text){pln_json_as_text(input), pln_json_text_size(input)};
        server_check(error,
                     pln_tokenizer_encode(r->model->tokenizer, prompt->echo.data, prompt->echo.size,
                                          &(pln_encode_options){.bare = r->is_bare},
                                          &prompt->encoded, &prompt->count),
                     "prompt");
    } else if (pln_json_is(input, PLN_JSON_ARRAY)) {
        prompt->given = server_token_ids(r->fields, input, "prompt", r->model->info.vocabulary);
        prompt->count = prompt->given ? pln_json_length(input) : 0;
        if (r->echoes && prompt->given)
            server_check(error,
                         pln_tokenizer_decode(r->model->tokenizer, prompt->given, prompt->count,
                                              NULL, &prompt->decoded, &prompt->echo.size),
                         "prompt");
        prompt->echo.data = prompt->decoded;
    } else {
        server_refuse(error, "prompt", "must be a text, a list of token ids, or a list of those");
    }
    prompt->length = prompt->count;
    if (r->echoes) {
        size_t scores = r->logprobs ? prompt->count * (size_t)(2 + r->top_logprobs) : 0;
        server_hold(r->fields->allowance, r->n * (prompt->echo.size + scores * BYTES_A_LOGPROB),
                    error);
    }
}

/* Conversations */

static void write_variables(const server_request *r, pln_json_writer *w) {
    pln_json_open_object(w, NULL);
    if (r->reasoning_effort)
        pln_json_put_text(w, "reasoning_effort", r->reasoning_effort);
    for (size_t i = 0; i < pln_json_member_count(r->variables); i++)
        pln_json_put_value(w, pln_json_key_at(r->variables, i), pln_json_at(r->variables, i));
    pln_json_close_object(w);
}

static void encode_messages(server_request *r, server_prompt *prompt) {
    pln_json_writer variables = {0};
    write_variables(r, &variables);
    pln_chat_options options = {.tools = r->model->turns.tools ? r->tools.text.data : NULL,
                                .variables = variables.text.data,
                                .thinking = pln_json_has(r->variables, "enable_thinking")
                                                ? PLN_THINKING_DEFAULT
                                                : r->thinking,
                                .continue_last_message = r->continues_last_message,
                                .no_generation_prompt = r->no_generation_prompt};
    server_error *error = r->fields->error;
    if (server_check(error, variables.status, NULL))
        server_check(error,
                     pln_chat_encode_json(r->model->chat, r->conversation.messages.text.data,
                                          &options, &prompt->encoded, &prompt->count),
                     NULL);
    pln_bytes_free(&variables.text);
}

static void prepare_conversation(server_request *r, server_prompt *prompt) {
    server_error *error = r->fields->error;
    if (!r->model->chat)
        server_fail(error, 400, NULL, "%s (/v1/completions needs none)", r->model->why_no_chat);
    if (!r->tool_count && (r->tool_name || r->tool_choice == PLN_TOOL_CHOICE_REQUIRED))
        server_refuse(error, "tool_choice", "requires a call, but no tool is a function");
    /* Such a model would only ever answer, which the client may mean once a tool has given a
     * result. */
    if (r->tool_count && !r->model->turns.tools && r->tool_choice == PLN_TOOL_CHOICE_AUTO &&
        !r->conversation.last.has_result)
        server_refuse(error, "tools",
                      "the chat template of %s has none, so the model cannot choose to call one: "
                      "let tool_choice require a call, or allow none",
                      r->model->name);
    if (r->continues_last_message && r->answer)
        server_refuse(error, "messages", "an answer that has a format cannot be started for it");

    server_end_conversation(&r->conversation);
    if (!error->status)
        encode_messages(r, prompt);
    pln_bytes_free(&r->conversation.messages.text);

    prompt->length = prompt->count;
    for (size_t i = 0; i < r->conversation.image_count; i++) {
        size_t tokens = 0;
        const pln_image *image = r->conversation.images[i];
        if (server_check(error, pln_context_image_tokens(r->model->context, image, &tokens), NULL))
            prompt->length += tokens - 1;
    }
}

bool server_prepare(server_request *r) {
    server_error *error = r->fields->error;
    size_t count = server_is_chat(r) ? 1 : server_input_count(r->inputs);
    if (count == 0 || count * r->n > SERVER_MAX_CHOICES)
        return server_refuse(error, "prompt", "the prompts times n must be from 1 to %d",
                             SERVER_MAX_CHOICES);
    r->prompts = server_allocate(error, count, sizeof *r->prompts);
    while (r->prompts && r->prompt_count < count && !error->status) {
        const pln_json *input = server_input_at(r->inputs, r->prompt_count);
        server_prompt *prompt = &r->prompts[r->prompt_count++];
        if (server_is_chat(r))
            prepare_conversation(r, prompt);
        else
            prepare_input(r, input, prompt);
        prompt->ids = prompt->given ? prompt->given : prompt->encoded;
        /* The scheduler has a copy for each choice. */
        server_hold(r->fields->allowance, (1 + r->n) * prompt->count * sizeof(int32_t), error);
    }
    return !error->status;
}

/* Agents know from these words, Anthropic's and then OpenAI's, to shorten their history. */
bool server_check_room(const server_request *r) {
    server_error *error = r->fields->error;
    int context = r->model->info.context_length, most = context - !r->no_reply;
    for (size_t i = 0; i < r->prompt_count; i++) {
        if (r->prompts[i].length == 0)
            server_refuse(error, "prompt", "it has no tokens");
        if (r->prompts[i].length > (size_t)most)
            server_fail(error, 400, "context_length_exceeded",
                        "prompt is too long: %zu tokens > %d maximum. This model's maximum context "
                        "length is %d tokens",
                        r->prompts[i].length, most, context);
    }
    return !error->status;
}
