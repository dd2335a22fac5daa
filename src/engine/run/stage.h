/* A stage is one compiled piece of a network, for a fixed number of rows, with the tensors through
 * which it is given work and gives results. */
#ifndef PLANISH_ENGINE_STAGE_H
#define PLANISH_ENGINE_STAGE_H

#include "engine/cache/pages.h"

typedef enum pln_stage_kind {
    PLN_STAGE_PROMPT, /* tokens to the residual stream */
    PLN_STAGE_HEAD,   /* the residual stream to logits and a chosen token */
    PLN_STAGE_STEP,   /* both: the chosen token replaces the one that came in */
    PLN_STAGE_KINDS,
} pln_stage_kind;

typedef struct pln_stage_key {
    pln_stage_kind kind;
    pln_phase phase;
    int rows;
    int history; /* tokens a row for the repeat penalty; 0 leaves the penalty out */
    bool images; /* some rows of a prompt are parts of images */
} pln_stage_key;

/* What changes from run to run. These are one host array and one tensor, so one write sends all. */
typedef struct pln_stage_inputs {
    float *settings; /* [rows, PLN_SAMPLE_COLUMNS] */
    float *penalties;
    int32_t *sequences;
    int32_t *positions;
    int32_t *slots;
    int32_t *rope_positions; /* [3, rows] */
    int32_t *image_indices;
} pln_stage_inputs;

typedef struct pln_stage {
    pln_stage_key key;
    pln_program *program;
    uint64_t device_bytes;

    pln_tensor *inputs;
    pln_tensor *tokens;                           /* i32 [rows] */
    pln_tensor *page_tables[PLN_LAYER_RECURRENT]; /* i32 [sequences, table_width]; not in a head */
    pln_tensor *hidden;   /* f32 [rows, hidden]; in a step, only with recurrent layers */
    pln_tensor *logits;   /* f32 [rows, vocabulary]; not in a prompt stage */
    pln_tensor *history;  /* i32 [rows, key.history] */
    pln_tensor *features; /* f32 [planes, rows, hidden], with key.images */

    pln_stage_inputs next; /* for the next run */
    int32_t *next_tokens;
    int32_t *sent_tables[PLN_LAYER_RECURRENT]; /* what page_tables hold */
    size_t table_width;
} pln_stage;

pln_status pln_stage_new(pln_context *context, pln_stage_key key, pln_stage **stage);
void pln_stage_free(pln_stage *stage);

/* Makes every row of `next` greedy padding, and every next token 0. */
void pln_stage_clear(pln_stage *stage);

pln_status pln_stage_send_inputs(pln_stage *stage);
pln_status pln_stage_send_tokens(pln_stage *stage);

/* Sends whatever part of a sequence's page tables the device does not have yet. */
pln_status pln_stage_send_pages(pln_stage *stage, size_t sequence,
                                const pln_page_table tables[PLN_LAYER_KINDS]);

/* Sends the next tokens and inputs, runs, and waits. */
pln_status pln_stage_run(pln_stage *stage);

#endif
