/* Reads a request's body in the dialect that the first byte picks, makes its prompts, and writes a
 * reply or an error, which must be strict JSON. PLANISH_FUZZ_MODEL names a chat model's folder. */
#include "server/dialects/dialect.h"
#include "server/dialects/writing.h"
#include "server/request/prompt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static server_model model = {.name = "model", .info = {.context_length = 4096}};

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count;
    (void)arguments;
    static pln_tokenizer *tokenizer;
    static pln_chat_template *chat;
    pln_checkpoint *checkpoint;
    if (pln_checkpoint_open(getenv("PLANISH_FUZZ_MODEL"), NULL, &checkpoint) ||
        pln_tokenizer_load(checkpoint, &tokenizer) ||
        pln_chat_template_load(checkpoint, tokenizer, &chat)) {
        fprintf(stderr, "PLANISH_FUZZ_MODEL: %s\n", pln_last_error());
        exit(1);
    }
    pln_checkpoint_free(checkpoint);
    model.tokenizer = tokenizer;
    model.chat = chat;
    model.info.vocabulary = pln_tokenizer_size(tokenizer);
    return 0;
}

/* An event adds a level to the parts of the request that it repeats. */
static void require_json(const char *text, size_t size) {
    pln_json *value;
    if (pln_json_parse_strict(text, size, "the reply", &value) == PLN_ERROR_FORMAT)
        abort();
    pln_json_free(value);
}

static void add_event(pln_bytes *events, server_event event, const void *bytes) {
    if (pln_bytes_append(events, &event, sizeof event) ||
        pln_bytes_append(events, bytes, event.size))
        abort();
}

static void add_choice(pln_bytes *events, const server_request *r, uint32_t choice) {
    static const char call[] = "tool\0\0{\"a\": 1}";
    pln_logprob row[1 + PLN_MAX_TOP_LOGPROBS] = {{r->prompts->ids[0], -1}};
    size_t row_bytes = (size_t)(1 + r->top_logprobs) * sizeof *row;
    if (r->logprobs)
        add_event(events, (server_event){SERVER_SCORES, choice, row_bytes}, row);
    add_event(events, (server_event){SERVER_TEXT, choice, 2}, "\"\n");
    if (server_is_chat(r)) {
        add_event(events, (server_event){SERVER_REASONING, choice, 1}, "?");
        add_event(events, (server_event){SERVER_CALL, choice, sizeof call - 1}, call);
    }
    server_ending ending = {.finish = (pln_finish)(1 + r->seed % 4), .stop = r->stop[0]};
    add_event(events, (server_event){SERVER_ENDING, choice, sizeof ending}, &ending);
}

static void reply_to(const server_request *r, const server_dialect *dialect) {
    server_reply reply;
    pln_bytes events = {0};
    server_reply_start(&reply, r, r->streams ? dialect->streamer : NULL);
    for (uint32_t choice = 0; choice < reply.choice_count; choice++)
        add_choice(&events, r, choice);
    server_reply_add(&reply, &events);
    (r->streams ? dialect->streamer->end : dialect->write_whole)(&reply);
    if (!r->streams)
        require_json(reply.out.text.data, reply.out.text.size);
    for (const char *line = reply.out.text.data; r->streams && *line; line = strchr(line, '\n') + 1)
        if (strncmp(line, "data: {", 7) == 0)
            require_json(line + 6, strcspn(line + 6, "\n"));
    pln_bytes_free(&events);
    server_reply_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const server_dialect *const dialects[] = {&server_chat, &server_completions, &server_responses,
                                              &server_messages};
    if (size == 0)
        return 0;
    const server_dialect *dialect = dialects[data[0] % 4];
    model.turns =
        (server_turns){.system = data[0] & 16, .repeats = data[0] & 32, .tools = !(data[0] & 64)};
    atomic_size_t held = 0;
    server_allowance allowance = {.held_by_all = &held};
    server_error error = {0};
    server_fields fields = {.error = &error, .allowance = &allowance};
    server_request request;
    server_request_start(&request, &fields, &model, data[0] / 4);
    if (server_parse_body(&fields, (const char *)data + 1, size - 1))
        dialect->read(&request);
    if (!error.status && server_prepare(&request))
        reply_to(&request, dialect);
    if (!server_refuse_unknown(&fields, NULL, 0)) {
        pln_json_writer w = {0};
        server_put_openai_error(&w, &error);
        require_json(w.text.data, w.text.size);
        pln_bytes_free(&w.text);
    }
    server_request_free(&request);
    pln_json_free(fields.body);
    return 0;
}
