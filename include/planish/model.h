/* Language models: loading one, feeding it tokens and generating text.
 *
 * A model is immutable, and any number of threads may share it. A context holds the compiled
 * programs and the attention cache of one model. A sequence is a list of tokens in a context. A
 * context and its sequences are for one thread at a time, and making or freeing a sequence counts.
 *
 * The caller frees all three. A sequence keeps its context alive, and a context its model. */
#ifndef PLANISH_MODEL_H
#define PLANISH_MODEL_H

#include <planish/chat.h>
#include <planish/checkpoint.h>
#include <planish/image.h>
#include <planish/program.h>

typedef struct pln_model pln_model;
typedef struct pln_context pln_context;
typedef struct pln_sequence pln_sequence;

/* What a context is made with. Loading a model may need to know that. */

#define PLN_MAX_SNAPSHOTS 32

typedef struct pln_context_options {
    pln_precision precision;
    bool no_fusion;
    int chunk;             /* prompt tokens a run: by default 2,048 on a GPU and 256 on a CPU */
    int context_length;    /* the most tokens in a sequence; see pln_model_info */
    uint64_t memory_limit; /* device bytes for the cache and programs; by default no limit */
    int kv_bits;           /* 8 or 4 quantises the cached keys and values; 16 by default */
    int image_tokens; /* the most that one image takes, by shrinking it; 2,048, or Gemma's 280 */

    /* How many earlier states a sequence keeps of recurrent and sliding layers, so that a rewind
     * runs fewer tokens again: 4 by default, at most PLN_MAX_SNAPSHOTS, and none if negative. */
    int snapshots;
    uint64_t reserved[6];
} pln_context_options;

/* Models */

#define PLN_MAX_ADAPTERS 256

/* A LoRA adapter that a request or a sequence may choose by its name. */
typedef struct pln_named_adapter {
    const char *name, *folder;
    uint64_t reserved[4];
} pln_named_adapter;

typedef struct pln_model_options {
    pln_progress_callback on_progress; /* both are called only while loading, on that thread */
    pln_warning_callback on_warning;
    void *user;
    bool no_text;        /* leave out the tokenizer and the chat template */
    bool no_images;      /* leave out the vision tower */
    const char *adapter; /* the folder of a LoRA adapter to apply, from PEFT or mlx-lm; or NULL */
    uint32_t no_draft_head; /* unless it is zero, leave out a checkpoint's multi-token head */
    uint32_t needs_images;  /* unless it is zero, refuse a model that takes no images, unread */

    /* Adapters that apply only where they are chosen, on top of the one above. */
    const pln_named_adapter *adapters;
    size_t adapter_count;

    /* Those of the context to come, so that a model that barely fits leaves room for it; or NULL.
     */
    const pln_context_options *context;
    uint64_t reserved[1];
} pln_model_options;

/* Loads the checkpoint at `path`. If it is too large for a GPU, its experts stay in host memory,
 * with a warning. One that is still too large is refused unread. */
PLN_API pln_status pln_model_load(pln_device *device, const char *path,
                                  const pln_model_options *options, pln_model **model);
PLN_API void pln_model_free(pln_model *model);

/* These lend what the model owns, for as long as it or one of its contexts lives. A decoder or a
 * template made from the tokenizer may outlive that. A checkpoint loads without these parts, and
 * the calls then fail, saying what was missing or wrong. */
PLN_API pln_status pln_model_tokenizer(const pln_model *model, const pln_tokenizer **tokenizer);
PLN_API pln_status pln_model_chat_template(const pln_model *model,
                                           const pln_chat_template **chat_template);

/* How a token is chosen from logits. Zero turns each setting off, so {0} is greedy. */
typedef struct pln_sampling {
    float temperature;
    int top_k;
    float top_p;
    float min_p;
    float repeat_penalty; /* on every token already in the sequence, the prompt included */

    /* In a checkpoint's own settings, names one that is broken or unsupported, such as beam search.
     * Generating then fails with this text. Set it to NULL to go without that setting. */
    const char *refusal;

    /* Taken from a token's logit once if the reply has it, and for each time that it has it. */
    float presence_penalty, frequency_penalty;
    uint64_t reserved[7];
} pln_sampling;

typedef struct pln_model_info {
    char family[32];
    int layers;
    int vocabulary;     /* logits a row */
    int context_length; /* of a context that asks for no other length */
    uint64_t parameters;
    uint64_t weight_bytes;     /* on the device, or on all ranks' together */
    uint64_t step_bytes;       /* of the weights that one decode step reads, on this rank */
    pln_sampling sampling;     /* the checkpoint's own settings; greedy if it has none */
    int32_t image_token;       /* the id that stands for an image; -1 if the model takes none */
    const int32_t *end_tokens; /* the ids that end a reply, lent as the tokenizer is */
    size_t end_token_count;
    int64_t max_context_length; /* that a context may ask for; more only with LongRoPE */
    const char *const *stop;    /* the checkpoint's stop strings, lent likewise */
    size_t stop_count;
    uint64_t has_draft_head;     /* 1 if a multi-token head was loaded */
    const char *const *adapters; /* the names of those that may be chosen, lent as `stop` is */
    size_t adapter_count;
    uint64_t ranks, split; /* 1 and 0 on one device; see ranks.h */
    uint64_t host_bytes;   /* of experts in host memory, beside those */
    uint64_t reserved[3];
} pln_model_info;

PLN_API pln_status pln_model_describe(const pln_model *model, pln_model_info *info);

/* What this rank has copied of its experts in host memory so far. It waits for queued work. */
PLN_API pln_status pln_model_fetched_bytes(const pln_model *model, uint64_t *bytes);

/* Contexts */

/* The cache starts empty and grows with the sequences, so a long context costs nothing unused. */
PLN_API pln_status pln_context_new(pln_model *model, const pln_context_options *options,
                                   pln_context **context);
PLN_API void pln_context_free(pln_context *context);

/* How many tokens an image takes in this context. Fails, saying why, if the model takes none. Any
 * thread may call this at any time. */
PLN_API pln_status pln_context_image_tokens(const pln_context *context, const pln_image *image,
                                            size_t *count);

/* Makes the call that is feeding or generating in this context, or else the next one, fail with
 * PLN_ERROR_CANCELLED within a chunk or a step. False withdraws a request that no call has met.
 * Any thread may call this, and so may a signal handler. */
PLN_API void pln_context_cancel(pln_context *context, bool cancel);

/* Lends, until the context's next call, the program that the latest step or prompt chunk ran: for
 * explain.h. Profiling it overwrites the cache where that run wrote, so rewind its sequences past
 * those tokens, or free them. */
PLN_API pln_status pln_context_program(pln_context *context, pln_phase phase,
                                       pln_program **program);

typedef struct pln_memory_estimate {
    uint64_t weight_bytes;
    uint64_t cache_bytes;   /* for one sequence of context_length tokens, with its snapshots */
    uint64_t working_bytes; /* programs' arenas, inputs and logits */
    int context_length;

    /* The experts that would stay in host memory, given what is free now, and the part of
     * weight_bytes that would cache them. */
    uint64_t host_bytes, expert_cache_bytes;
    uint64_t reserved[4];
} pln_memory_estimate;

/* The device memory that a checkpoint and one full context would take, from headers alone. */
PLN_API pln_status pln_model_estimate(pln_device *device, const pln_checkpoint *checkpoint,
                                      const pln_context_options *options,
                                      pln_memory_estimate *estimate);

/* Sequences. A call that fails or is cancelled leaves a sequence usable, holding the tokens that
 * it had finished with. */

PLN_API pln_status pln_sequence_new(pln_context *context, pln_sequence **sequence);
PLN_API void pln_sequence_free(pln_sequence *sequence);

/* A copy in the same context. The two share cache pages until either changes one. */
PLN_API pln_status pln_sequence_fork(pln_sequence *sequence, pln_sequence **fork);

PLN_API size_t pln_sequence_length(const pln_sequence *sequence);

/* Lends the tokens, until the next call that may change the sequence. */
PLN_API const int32_t *pln_sequence_tokens(const pln_sequence *sequence);

/* Keeps the first `length` tokens. Recurrent and sliding layers may have to return to a snapshot,
 * and the next call that runs the sequence then runs the tokens after it again. An image whose
 * tokens see each other, as in Gemma 4's larger models, cannot be cut. */
PLN_API pln_status pln_sequence_rewind(pln_sequence *sequence, size_t length);

/* Chooses one of the model's named adapters, or with NULL none, for all of the sequence's tokens.
 * After a change they run again when they are next needed. A fork keeps the choice. */
PLN_API pln_status pln_sequence_set_adapter(pln_sequence *sequence, const char *name);

typedef struct pln_feed_options {
    float *logits;   /* if set, receives the last token's logits: [vocabulary] */
    bool all_logits; /* or rather every token's: [count, vocabulary] */
    pln_phase phase; /* PLN_DECODE takes the tokens one step each, as generation does */

    /* Each image takes the next run of the model's image token. A run of one, as a chat template
     * writes, is expanded, except with all_logits; any other must have the image's length. The
     * sequence keeps the images alive. With no images, that token is like any other. */
    pln_image *const *images;
    size_t image_count;
    uint64_t reserved[4];
} pln_feed_options;

/* Appends tokens and runs the model on them. */
PLN_API pln_status pln_sequence_feed(pln_sequence *sequence, const int32_t *tokens, size_t count,
                                     const pln_feed_options *options);

typedef struct pln_prompt_options {
    pln_image *const *images; /* as in pln_feed_options; one is reused if its pixels are the same */
    size_t image_count;
    uint64_t reserved[6];
} pln_prompt_options;

/* Makes the sequence hold exactly `tokens`, feeding only what follows the longest prefix that it
 * has already processed and can return to. That prefix's length, with images expanded, goes to
 * *reused unless that is NULL. It keeps a snapshot where the last turn starts, since a chat
 * template may rewrite that. */
PLN_API pln_status pln_sequence_set_prompt(pln_sequence *sequence, const int32_t *tokens,
                                           size_t count, const pln_prompt_options *options,
                                           size_t *reused);

#define PLN_MAX_BATCH 1024

/* Appends tokens[i] to sequences[i], for distinct sequences of one context, in one decode step.
 * `logits` is [count, vocabulary], or NULL. A row's bits do not depend on the other rows. */
PLN_API pln_status pln_sequence_step(pln_sequence *const *sequences, const int32_t *tokens,
                                     size_t count, float *logits);

/* Generation */

#define PLN_MAX_TOP_LOGPROBS 20

/* A natural logarithm of the model's own probability: before penalties, masks and temperature. */
typedef struct pln_logprob {
    int32_t token;
    float logprob;
} pln_logprob;

/* Lent, with all that it points to, until the callback returns. */
typedef struct pln_piece {
    int32_t token;    /* -1 for a last piece that only releases text held back */
    const char *text; /* whole UTF-8 characters, NUL-terminated; empty without a tokenizer */
    size_t length;    /* in bytes */

    const pln_logprob *top; /* the likeliest tokens at this position, in falling order */
    int top_count;
    float logprob; /* the token's, if the options asked for it */
    uint64_t reserved[3];
} pln_piece;

typedef struct pln_logit_bias {
    int32_t token;
    float bias; /* added to its logit; minus infinity forbids it */
} pln_logit_bias;

/* Says which tokens may follow the `count` of `reply`, by clearing the bits of the others. Token t
 * is bit t % 32 of mask[t / 32], and all are set on entry. A failure ends this reply alone.
 *
 * `reply` holds only tokens that earlier masks allowed. Its last PLN_MAX_DRAFT may be guesses, so
 * the next call's may be shorter or differ there: follow `reply`, rather than the pieces. */
typedef pln_status (*pln_mask_callback)(void *user, const int32_t *reply, size_t count,
                                        uint32_t *mask, size_t words);
#define PLN_MAX_DRAFT 15

/* Speculative decoding. A drafter guesses a reply's next tokens, and one pass checks them all. Each
 * position is drawn as it would have been anyway, and guesses count for as long as they equal those
 * draws. So a drafter changes how soon a reply comes, and never what it is. */

/* Lent until the callback returns. */
typedef struct pln_draft_query {
    const int32_t *tokens; /* the prompt and the reply so far: those of the last query, and more */
    size_t count;
    size_t most; /* guesses wanted, from 1 to PLN_MAX_DRAFT + 1 */

    /* The reply's own. A model that draws with these agrees more often than one that does not. */
    const pln_sampling *sampling;
    uint64_t seed;

    /* Equal for replies that may share cached prefixes. Reuse nothing of a reply that had another,
     * or the time saved would tell one user of another's prompt. */
    uint64_t tenant;
    uint64_t reserved[3];
} pln_draft_query;

/* It is copied. Its callbacks run as on_piece does. */
typedef struct pln_drafter {
    /* Writes guesses at the tokens that follow, and returns how many; 0 if it has none, or fails.
     * *state belongs to one reply, and is NULL at first. */
    size_t (*propose)(void *user, void **state, const pln_draft_query *query, int32_t *guesses);

    /* If set, it is called when a reply ends whose state is not NULL. */
    void (*release)(void *user, void *state);
    void *user;

    /* If known, about how many plain steps a guess takes. A drafter that could not pay at that
     * price is spared its first calls, which may be dear. */
    double cost;
    uint64_t with_lookup; /* unless this is zero, lookup guesses too where the count is not fixed */
    uint64_t reserved[3];
} pln_drafter;

/* Fills in a drafter for `model` that runs a smaller one in `context`, beside lookup. The context
 * must outlive the replies, and is used on their thread. Fails if the two tokenizers differ. */
PLN_API pln_status pln_drafter_from_context(const pln_model *model, pln_context *context,
                                            pln_drafter *drafter);

/* What the model's multi-token head would guess if `next` followed the sequence, which keeps its
 * tokens. Each of the `count` guesses, up to PLN_MAX_DRAFT, is its likeliest after those before.
 * `logits` is [count, vocabulary], or NULL. Generation uses a head without this call. */
PLN_API pln_status pln_sequence_guess(pln_sequence *sequence, int32_t next, size_t count,
                                      int32_t *guesses, float *logits);

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the ABI fixes the order */
typedef struct pln_generate_options {
    /* Gets each token as it is chosen, except the end token, and stops by returning false. Text is
     * held back while it may be part of a character or of a stop string, and a stop string is never
     * delivered. It runs on the calling thread, and may use the context only to cancel. */
    bool (*on_piece)(void *user, const pln_piece *piece);
    void *user;
    size_t max_tokens;            /* by default the checkpoint's, or until the context is full */
    const pln_sampling *sampling; /* by default the model's own: see pln_model_info */
    uint64_t seed;                /* a draw depends on this and on its position alone */
    const char *const *stop;      /* strings that end the text; by default the checkpoint's */
    size_t stop_count;
    bool ignore_end; /* go past the checkpoint's end tokens, stop strings and limit on length */

    /* Unless this is zero, the text spells out control tokens, all but the end token. Stop strings
     * match their spelling either way. */
    uint64_t keep_control;

    const pln_logit_bias *biases; /* those of one token add up */
    size_t bias_count;
    pln_mask_callback fill_mask; /* called as on_piece is, before each token is chosen */
    void *mask_user;
    int top_logprobs; /* how many of the likeliest tokens each piece lists; implies `logprobs` */
    bool logprobs;    /* give each piece its token's log-probability */

    /* By default, guesses are what followed the last few tokens earlier in the sequence, or those
     * of the model's multi-token head if it has one and they promise more. */
    const pln_drafter *drafter;

    /* How many guesses a pass checks, up to PLN_MAX_DRAFT: none if negative, and by default as many
     * as prove to save time. */
    int draft_tokens;
    uint64_t reserved[8];
} pln_generate_options;

typedef enum pln_finish {
    PLN_FINISH_ERROR = 0, /* the call failed or was cancelled first */
    PLN_FINISH_END_TOKEN = 1,
    PLN_FINISH_STOP_STRING = 2,
    PLN_FINISH_MAX_TOKENS = 3,
    PLN_FINISH_CONTEXT_FULL = 4,
    PLN_FINISH_CALLBACK = 5,
} pln_finish;

typedef struct pln_generation {
    pln_finish finish;
    size_t tokens;                          /* appended to the sequence, an end token included */
    size_t drafted_tokens, accepted_tokens; /* guesses that were checked, and those that held */
    uint64_t reserved[2];
} pln_generation;

/* Continues a sequence that is not empty. `result` may be NULL; it is filled in on failure too. */
PLN_API pln_status pln_generate(pln_sequence *sequence, const pln_generate_options *options,
                                pln_generation *result);

/* The same for distinct sequences of one context, stepping together. `options` and `results` are
 * NULL or hold one entry a sequence. Each gets the tokens that it would get alone. If one fails
 * the others go on, and the call then gives the first failure. */
PLN_API pln_status pln_generate_batch(pln_sequence *const *sequences, size_t count,
                                      const pln_generate_options *options, pln_generation *results);

#endif
