/* A scheduler serves many requests with one context. They come and go at any time, share each pass
 * over the weights, and share the cache for whatever their prompts have in common. A reply's tokens
 * and log-probabilities have the bits that they would have alone.
 *
 * It starts no thread: all work, and every callback, happens inside pln_scheduler_step. Like its
 * context, it is for one thread at a time. A callback may add and cancel requests and describe the
 * scheduler, but may not step or free it. */
#ifndef PLANISH_SCHEDULER_H
#define PLANISH_SCHEDULER_H

#include <planish/model.h>

typedef struct pln_scheduler pln_scheduler;

typedef struct pln_scheduler_options {
    int max_running; /* requests served at once, up to PLN_MAX_BATCH: 256 on a GPU, 16 on a CPU */

    /* The most rows in a pass that has both prompts and replies, which bounds the time between two
     * tokens. By default, the context's chunk. */
    int pass_tokens;
    bool no_prefix_cache;

    /* For the requests that leave these two of their pln_generate_options zero. */
    const pln_drafter *drafter;
    int draft_tokens;
    uint64_t reserved[6];
} pln_scheduler_options;

/* The caller frees the scheduler, which keeps its context alive. A context has one at a time, and
 * its sequences cannot run while that has requests. The cache stays within the context's
 * memory_limit, or else within what the device has free now. */
PLN_API pln_status pln_scheduler_new(pln_context *context, const pln_scheduler_options *options,
                                     pln_scheduler **scheduler);

/* Cancels the requests that are left, which calls their on_finish. */
PLN_API void pln_scheduler_free(pln_scheduler *scheduler);

/* Compiles now every program that a pass may need, so that no request waits for one. */
PLN_API pln_status pln_scheduler_warm_up(pln_scheduler *scheduler);

/* Never 0, and never given twice by one scheduler. */
typedef uint64_t pln_request_id;

/* How a request ended. Lent, with its message, until the callback returns. */
typedef struct pln_outcome {
    pln_request_id id;
    pln_status status;   /* its own: PLN_OK, PLN_ERROR_CANCELLED, or why it failed */
    pln_finish finish;   /* PLN_FINISH_ERROR unless the status is PLN_OK */
    const char *message; /* what pln_last_error would say of that status; "" for PLN_OK */

    size_t prompt_tokens; /* with images expanded */
    size_t cached_tokens; /* of those, how many the prefix cache supplied */
    size_t reply_tokens;  /* an end token included */
    int32_t last_token;   /* of the reply, or -1 */
    int stop_index;       /* which of the request's stop strings ended it; or -1 */
    size_t drafted_tokens, accepted_tokens; /* guesses that were checked, and those that held */
    const pln_piece *end_piece;             /* the end token, with its log-probabilities; or NULL */
    uint64_t reserved[6];
} pln_outcome;

/* pln_scheduler_add copies all that this points to, and keeps the images alive. */
typedef struct pln_request {
    const int32_t *tokens; /* the prompt */
    size_t count;
    pln_image *const *images; /* as in pln_feed_options */
    size_t image_count;

    /* Sampling, stop strings, masks and on_piece, as for pln_generate. Its `user` also goes to the
     * two callbacks below. max_tokens may be more than the context has room for. */
    pln_generate_options generate;

    /* Called once, last, for each request that was added. */
    void (*on_finish)(void *user, const pln_outcome *outcome);

    /* If set, gets each token of the prompt from position `score_from` on, in order and before the
     * reply, with its log-probability, generate.top_logprobs others, and no text. The token at
     * position 0 has none, and is left out. Only what comes before can be taken from the cache. */
    void (*on_prompt_piece)(void *user, const pln_piece *piece);
    size_t score_from;
    bool no_reply; /* end after the prompt, with PLN_FINISH_MAX_TOKENS */

    const char *salt; /* requests share cached prefixes only if their salts are equal; NULL is "" */
    const char *adapter; /* the name of one of the model's adapters; or NULL */
    uint64_t reserved[7];
} pln_request;

/* Queues a request, behind those before it. One that is wrong, or whose prompt can never fit the
 * context or its memory, is refused here, and gets no callback. `id` may be NULL. */
PLN_API pln_status pln_scheduler_add(pln_scheduler *scheduler, const pln_request *request,
                                     pln_request_id *id);

/* The request gets no more pieces, and the next step ends it with PLN_ERROR_CANCELLED. Says whether
 * it had yet to end. */
PLN_API bool pln_scheduler_cancel(pln_scheduler *scheduler, pln_request_id id);

/* Queues one pass, and waits for at most one: on a GPU the earlier one, so that the device works
 * while the caller does. Call it until pln_scheduler_unfinished is 0; with none it does nothing.
 *
 * A request's failure goes to its on_finish, and is not the step's. After pln_context_cancel a step
 * gives PLN_ERROR_CANCELLED, and the requests carry on at the next. */
PLN_API pln_status pln_scheduler_step(pln_scheduler *scheduler);

/* How many requests have not had their on_finish. */
PLN_API size_t pln_scheduler_unfinished(const pln_scheduler *scheduler);

typedef struct pln_scheduler_info {
    size_t running, waiting; /* requests that hold cache now, and the rest */
    uint64_t held_bytes;     /* of the cache, what running requests hold */
    uint64_t cached_bytes;   /* what only the prefix cache holds, and gives up on demand */
    uint64_t capacity_bytes; /* the most that the cache may grow to */

    /* Totals since the scheduler was made. */
    uint64_t finished, failed, cancelled; /* requests: each is counted as one of the three */
    uint64_t prompt_tokens;               /* of the requests that have started */
    uint64_t cached_tokens;               /* of those, how many the prefix cache supplied */
    uint64_t reply_tokens;
    uint64_t drafted_tokens, accepted_tokens;
    uint64_t passes, rows; /* rows are tokens run, those run again included */
    uint64_t preemptions;  /* times that a request gave up its cache, to run its tokens again */
    uint64_t compiles;     /* programs compiled by the context */
    uint64_t reserved[8];
} pln_scheduler_info;

PLN_API pln_status pln_scheduler_describe(const pln_scheduler *scheduler, pln_scheduler_info *info);

#endif
