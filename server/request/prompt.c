#include "server/request/prompt.h"

/* A log-probability, as it is kept and then as JSON. */
enum { BYTES_A_LOGPROB = 64 };

/* Prompts that are too long */

/* Agents know from these words, Anthropic's and then OpenAI's, to shorten their history. */
static void refuse_length(const server_request *r, size_t tokens, const char *remark) {
    int context = r->model->info.context_length;
    server_fail(r->fields->error, 400, "context_length_exceeded",
                "prompt is too long: %zu tokens > %d maximum%s. This model's maximum context "
                "length is %d tokens",
                tokens, context - !r->no_reply, remark, context);
}

/* Up to this size, tokenizing takes about as long as for a prompt that fits. */
static bool is_huge(const server_request *r, size_t bytes) {
    enum { BYTES_A_TOKEN = 8 };
    return !r->only_counts && bytes / BYTES_A_TOKEN > (size_t)r->model->info.context_length;
}

/* Counts a huge text a piece at a time, and stops once it is far too long. A cut can add a few
 * tokens, but never as many again. */
static bool might_fit(const server_request *r, const char *text, size_t size) {
    enum { PIECE_BYTES = 64 << 10 };
    size_t tokens = 0, most = 2 * (size_t)r->model->info.context_length;
    for (size_t at = 0, end; is_huge(r, size) && size - at > PIECE_BYTES; at = end) {
        for (end = at + PIECE_BYTES; (text[end] & 0xC0) == 0x80;) /* to a character's start */
            end++;
        int32_t *ids = NULL;
        size_t count = 0;
        pln_status status = pln_tokenizer_encode(r->model->tokenizer, text + at, end - at,
                                                 &(pln_encode_options){.bare = true}, &ids, &count);
        pln_free(ids);
        if ((tokens += count) > most)
            refuse_length(r, (size_t)((uint64_t)tokens * size / end), ", judging by its start");
        if (!server_check(r->fields->error, status, "prompt"))
            break;
    }
    return !r->fields->error->status;
}

/* Plain prompts */

static void prepare_input(server_request *r, const pln_json *input, server_prompt *prompt) {
    server_error *error = r->fields->error;
    if (pln_json_is(input, PLN_JSON_STRING)) {
        prompt->echo = (pln_json_text){pln_json_as_text(input), pln_json_text_size(input)};
        if (!might_fit(r, prompt->echo.data, prompt->echo.size))
            return;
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

/* A template may leave much out, such as old reasoning, so it is its text that counts. */
static bool might_fit_rendered(const server_request *r, const pln_chat_options *options) {
    const pln_bytes *messages = &r->conversation.messages.text;
    if (!is_huge(r, messages->size))
        return true;
    char *text = NULL;
    size_t size = 0;
    pln_status status = pln_chat_render_json(r->model->chat, messages->data, options, &text, &size);
    bool fits = server_check(r->fields->error, status, NULL) && might_fit(r, text, size);
    pln_free(text);
    return fits;
}

static void encode_messages(server_request *r, server_prompt *prompt) {
    pln_json_writer variables = {0};
    write_variables(r, &variables);
    pln_chat_options options = {.tools = r->model->turns.tools ? r->tools.text.data : NULL,
                                .fit_tools = true,
                                .variables = variables.text.data,
                                .thinking = pln_json_has(r->variables, "enable_thinking")
                                                ? PLN_THINKING_DEFAULT
                                                : r->thinking,
                                .continue_last_message = r->continues_last_message,
                                .no_generation_prompt = r->no_generation_prompt};
    server_error *error = r->fields->error;
    if (server_check(error, variables.status, NULL) && might_fit_rendered(r, &options))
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

static void check_room(const server_request *r, const server_prompt *prompt) {
    if (prompt->length == 0)
        server_refuse(r->fields->error, "prompt", "it has no tokens");
    if (prompt->length > (size_t)(r->model->info.context_length - !r->no_reply))
        refuse_length(r, prompt->length, "");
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
        if (!r->only_counts && !error->status)
            check_room(r, prompt);
        /* The scheduler has a copy for each choice. */
        server_hold(r->fields->allowance, (1 + r->n) * prompt->count * sizeof(int32_t), error);
    }
    return !error->status;
}
