#include "server/reply/reply.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

/* Mistral's templates refuse a call whose id is anything but nine letters and digits. */
enum { CALL_ID_LETTERS = 9 };

static server_error *error_of(const server_reply *reply) {
    return reply->request->fields->error;
}

bool server_draw_random(void *bytes, size_t size, server_error *error) {
    return getentropy(bytes, size) == 0 ||
           server_fail(error, 500, NULL, "no random numbers: %s", strerror(errno));
}

static void draw_id(char *id, size_t letters, server_error *error) {
    static const char alphabet[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    server_draw_random(id, letters, error);
    for (size_t i = 0; i < letters; i++)
        id[i] = alphabet[(uint8_t)id[i] % (sizeof alphabet - 1)];
}

void server_reply_start(server_reply *reply, const server_request *request,
                        const server_streamer *streamer) {
    static const server_streamer silent = {0};
    *reply = (server_reply){request, streamer ? streamer : &silent, .created = time(NULL)};
    draw_id(reply->id, SERVER_ID_LETTERS, error_of(reply));
    size_t count = request->prompt_count * request->n;
    reply->choices = server_allocate(error_of(reply), count, sizeof *reply->choices);
    if (!reply->choices)
        return;
    for (size_t i = 0; i < count; i++)
        reply->choices[i] = (server_choice){i, .prompt = &request->prompts[i / request->n],
                                            .has_format = request->answer != NULL};
    reply->choice_count = count;
    if (reply->streamer->begin)
        reply->streamer->begin(reply);
}

void server_reply_free(server_reply *reply) {
    for (size_t i = 0; i < reply->choice_count; i++) {
        server_choice *choice = &reply->choices[i];
        for (size_t b = 0; b < choice->block_count; b++) {
            pln_bytes_free(&choice->blocks[b].text);
            free(choice->blocks[b].tool);
            free(choice->blocks[b].call_id);
        }
        free(choice->blocks);
        pln_bytes_free(&choice->scores);
    }
    free(reply->choices);
    pln_bytes_free(&reply->out.text);
}

static server_block *last_block(server_choice *choice) {
    return choice->block_count ? &choice->blocks[choice->block_count - 1] : NULL;
}

static void close_block(server_reply *reply, server_choice *choice) {
    if (choice->block_count && reply->streamer->close_block)
        reply->streamer->close_block(reply, choice, last_block(choice));
}

static server_block *add_block(server_reply *reply, server_choice *choice, server_event_kind kind) {
    close_block(reply, choice);
    size_t count = choice->block_count, scored = choice->scores_in_blocks;
    if (!choice->blocks || (count & (count - 1)) == 0) {
        server_block *more = realloc(choice->blocks, (count ? 2 * count : 1) * sizeof *more);
        if (!more) {
            server_check(error_of(reply), pln_out_of_memory(), NULL);
            return NULL;
        }
        choice->blocks = more;
    }
    choice->blocks[choice->block_count++] = (server_block){kind, count, .scores = {scored, scored}};
    return last_block(choice);
}

/* Leaves the arguments in *text. */
static void name_call(server_reply *reply, server_choice *choice, server_block *block,
                      pln_json_text *text) {
    const char *tool = text->data, *id = tool + strlen(tool) + 1, *arguments = id + strlen(id) + 1;
    *text = (pln_json_text){arguments, text->size - (size_t)(arguments - tool)};
    char drawn[CALL_ID_LETTERS + 1] = "";
    if (!*id)
        draw_id(drawn, CALL_ID_LETTERS, error_of(reply));
    block->call_index = choice->call_count++;
    block->tool = strdup(tool);
    block->call_id = strdup(*id ? id : drawn);
    if (!block->tool || !block->call_id)
        server_check(error_of(reply), pln_out_of_memory(), NULL);
}

static void add_text(server_reply *reply, server_choice *choice, server_event_kind kind,
                     pln_json_text text) {
    server_block *block = last_block(choice);
    if (!block || block->kind != kind || kind == SERVER_CALL) {
        if (!(block = add_block(reply, choice, kind)))
            return;
        if (kind == SERVER_CALL)
            name_call(reply, choice, block, &text);
        if (reply->streamer->open_block)
            reply->streamer->open_block(reply, choice, block);
    }
    server_delta delta = {text, {choice->scores_in_blocks, choice->score_count}};
    block->scores.end = choice->scores_in_blocks = choice->score_count;
    server_check(error_of(reply), pln_bytes_append(&block->text, text.data, text.size), NULL);
    if (reply->streamer->extend_block)
        reply->streamer->extend_block(reply, choice, block, delta);
}

static void add_event(server_reply *reply, server_event event, const char *bytes) {
    server_choice *choice = &reply->choices[event.choice];
    if (event.kind == SERVER_SCORES) {
        choice->score_count += server_check(
            error_of(reply), pln_bytes_append(&choice->scores, bytes, event.size), NULL);
    } else if (event.kind == SERVER_ENDING) {
        memcpy(&choice->ending, bytes, sizeof choice->ending);
        close_block(reply, choice);
        if (reply->streamer->finish_choice)
            reply->streamer->finish_choice(reply, choice);
    } else {
        add_text(reply, choice, event.kind, (pln_json_text){bytes, event.size});
    }
}

void server_reply_add(server_reply *reply, const pln_bytes *events) {
    for (size_t at = 0; at < events->size && !error_of(reply)->status;) {
        server_event event;
        memcpy(&event, events->data + at, sizeof event);
        add_event(reply, event, events->data + at + sizeof event);
        at += sizeof event + event.size;
    }
}

const pln_logprob *server_scores_at(const server_reply *reply, const server_choice *choice,
                                    size_t index) {
    const pln_logprob *rows = (const void *)choice->scores.data;
    return rows + index * (size_t)(1 + reply->request->top_logprobs);
}

server_usage server_reply_usage(const server_reply *reply) {
    server_usage total = {0};
    for (size_t i = 0; i < reply->choice_count; i++) {
        const server_choice *choice = &reply->choices[i];
        if (i % reply->request->n == 0) {
            total.prompt += choice->prompt->length;
            total.cached += choice->ending.usage.cached;
        }
        total.reply += choice->ending.usage.reply;
        total.reasoning += choice->ending.usage.reasoning;
    }
    return total;
}
