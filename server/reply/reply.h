/* A reply, whatever its dialect: choices, each a list of blocks. It grows from a job's events. A
 * dialect writes it whole at the end, or streams each change as it is made. */
#ifndef SERVER_REPLY_H
#define SERVER_REPLY_H

#include "server/reply/events.h"
#include "server/request/request.h"

/* Of a choice's scored tokens. */
typedef struct server_range {
    size_t begin, end;
} server_range;

typedef struct server_block {
    server_event_kind kind; /* SERVER_TEXT, SERVER_REASONING or SERVER_CALL */
    size_t index;
    pln_bytes text; /* a call's arguments */
    server_range scores;
    char *tool, *call_id;
    size_t call_index;
} server_block;

typedef struct server_choice {
    size_t index;
    const server_prompt *prompt;
    bool has_format;
    server_block *blocks;
    size_t block_count, call_count;
    pln_bytes scores; /* see server_scores_at */
    size_t score_count, scores_in_blocks;
    server_ending ending; /* all zero until it has finished */

    /* For the dialect: what its stream has sent of this choice. */
    bool has_begun;
    int64_t characters_scored;
} server_choice;

typedef struct server_reply server_reply;

/* More of a choice's last block. */
typedef struct server_delta {
    pln_json_text text;
    server_range scores;
} server_delta;

/* A dialect's stream. Any may be NULL. Blocks never overlap, and the one at issue is the last. */
typedef struct server_streamer {
    void (*begin)(server_reply *reply);
    void (*open_block)(server_reply *reply, server_choice *choice, const server_block *block);
    void (*extend_block)(server_reply *reply, server_choice *choice, const server_block *block,
                         server_delta delta);
    void (*close_block)(server_reply *reply, server_choice *choice, const server_block *block);
    void (*finish_choice)(server_reply *reply, server_choice *choice);
    void (*end)(server_reply *reply);
    void (*fail)(server_reply *reply, const server_error *error);
} server_streamer;

enum { SERVER_ID_LETTERS = 24 };

struct server_reply {
    const server_request *request;
    const server_streamer *streamer;
    char id[SERVER_ID_LETTERS + 1];
    int64_t created; /* Unix time */
    server_choice *choices;
    size_t choice_count;
    pln_json_writer out;
    int64_t events_written;
};

/* Failures go to the request's error. `streamer` is NULL for a reply that is written whole. */
void server_reply_start(server_reply *reply, const server_request *request,
                        const server_streamer *streamer);
void server_reply_add(server_reply *reply, const pln_bytes *events);
void server_reply_free(server_reply *reply);

/* A token's own log-probability, and then those of top_logprobs others, of which some may be -1. */
const pln_logprob *server_scores_at(const server_reply *reply, const server_choice *choice,
                                    size_t index);

/* A prompt counts once, however many choices it has. */
server_usage server_reply_usage(const server_reply *reply);

/* A stop string takes away a part of what a format allowed, so the rest may not follow it. */
static inline bool server_was_cut_short(const server_choice *choice) {
    pln_finish finish = choice->ending.finish;
    return finish == PLN_FINISH_MAX_TOKENS || finish == PLN_FINISH_CONTEXT_FULL ||
           (finish == PLN_FINISH_STOP_STRING && choice->has_format);
}

/* Fills a buffer from the system's source of randomness. */
bool server_draw_random(void *bytes, size_t size, server_error *error);

#endif
