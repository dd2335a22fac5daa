/* What a pass's programs are, and where the host and they leave data for each other. */
#ifndef PLANISH_ENGINE_LAYOUT_H
#define PLANISH_ENGINE_LAYOUT_H

#include "common/arithmetic.h"

#include <planish/model.h>
#include <planish/ops.h>

/* The programs of a multi-token head. Each reads a body's columns. */
typedef enum pln_draft_stage {
    PLN_DRAFT_NONE,
    PLN_DRAFT_FOLLOW, /* after a pass, stores the head's keys and values for its rows */
    PLN_DRAFT_RESUME, /* the same for a sequence's `hidden`, once the token after that is known */
    PLN_DRAFT_FIRST_GUESS, /* from a row of the model's residual stream */
    PLN_DRAFT_NEXT_GUESS,  /* from what the guess before left */
} pln_draft_stage;

/* A body takes tokens to the residual stream. A head takes some rows of that to logits, and chooses
 * a token from each. A plain step, whose every row needs a token and nothing more, is both in one.
 */
typedef struct pln_stage_key {
    size_t body_rows, head_rows; /* 0 leaves that part out */
    pln_phase phase;
    bool images;   /* some rows of the body are parts of images */
    bool logits;   /* the head keeps its logits, and has no lists or log-probabilities */
    bool adapters; /* some rows have chosen one */
    pln_draft_stage draft;
} pln_stage_key;

static inline pln_stage_key pln_follower_of(pln_stage_key body) {
    return (pln_stage_key){body.body_rows, 0, body.phase, body.images, .draft = PLN_DRAFT_FOLLOW};
}

#define PLN_RESUME_KEY ((pln_stage_key){1, 0, PLN_DECODE, .draft = PLN_DRAFT_RESUME})

static inline pln_stage_key pln_guess_key(bool is_first, bool keeps_logits) {
    return (pln_stage_key){1, 1, PLN_DECODE, .logits = keeps_logits,
                           .draft = is_first ? PLN_DRAFT_FIRST_GUESS : PLN_DRAFT_NEXT_GUESS};
}

/* The tensors that all of a context's programs share. Each is an array of 4-byte words. */
typedef enum pln_io {
    PLN_IO_FULL_TABLES, /* [seats, pages a sequence], in the order of pln_layer_kind */
    PLN_IO_SLIDING_TABLES,
    PLN_IO_BODY,     /* the latest head's results, and from PLN_BODY_AT the body's columns */
    PLN_IO_HEAD,     /* the head's columns */
    PLN_IO_FEATURES, /* of images: [planes, rows, hidden] */
    PLN_IO_STREAM,   /* [rows, hidden] */
    PLN_IO_LOGITS,   /* [rows, vocabulary] */
    PLN_IO_SCORES,   /* log-probabilities [rows, 1 + top], and then their tokens [rows, top] */
    PLN_IO_LISTS,    /* histories and masks */
    PLN_IO_BIAS_TOKENS,
    PLN_IO_BIASES,
    PLN_IO_GUESSING, /* [hidden]: what a multi-token head goes on from */
    PLN_IO_COUNT,
} pln_io;

/* A head's results are its tokens [rows], and then which rows failed [rows]. */
enum { PLN_BODY_AT = 2 * PLN_MAX_BATCH };

/* Where each input starts, in words a row. They lie together, so that one write sends them all. */
enum {
    PLN_BODY_TOKENS,
    PLN_BODY_NEXT_TOKENS, /* for a multi-token head */
    PLN_BODY_SOURCES,     /* the word of PLN_IO_BODY with the row's token: its own, or a result */
    PLN_BODY_NEXT_SOURCES,
    PLN_BODY_SEATS,
    PLN_BODY_POSITIONS,
    PLN_BODY_SLOTS,
    PLN_BODY_ADAPTERS,
    PLN_BODY_ROPE, /* [3, rows] */
    PLN_BODY_IMAGE_ROWS = PLN_BODY_ROPE + 3,
    PLN_BODY_HORIZONS, /* the last position that a row may see */
    PLN_BODY_COLUMNS,  /* a plain step's sampling settings follow */
};
enum {
    PLN_HEAD_SETTINGS,
    PLN_HEAD_RANGES = PLN_SAMPLE_COLUMNS,
    PLN_HEAD_SOURCES = PLN_HEAD_RANGES + 2 * PLN_LISTS, /* a row of the stream */
    PLN_HEAD_GIVEN_TOKENS, /* what to score in place of the chosen token */
    PLN_HEAD_GIVEN_ROWS,   /* the row itself if it has one, else -1 */
    PLN_HEAD_SCORE_COUNTS,
    PLN_HEAD_ADAPTERS,
    PLN_HEAD_COLUMNS,
};

enum { PLN_WORD = 4 };

/* How many of the likeliest tokens a head can list. */
static inline size_t pln_top_width(int vocabulary) {
    return (size_t)pln_min(vocabulary, PLN_MAX_TOP_LOGPROBS);
}

#endif
