/* Turning a batch's spans into what its programs read. */
#ifndef PLANISH_ENGINE_INPUTS_H
#define PLANISH_ENGINE_INPUTS_H

#include "engine/run/sequence.h"

/* Gives each span its start, row and choice. One-row spans come first, as the kernels like. */
void pln_place_spans(pln_batch *batch);

/* Sends the page tables, the images' features and the body's columns. */
pln_status pln_send_body(pln_context *context, pln_batch *batch, const pln_batch *before);

/* Sends the columns of one row of a multi-token head: that of the position before a span, whose
 * first token is `next`. The row draws as the span would. With no batch `before`, a token that
 * stands for a choice is one of the latest program's. */
pln_status pln_send_head_row(const pln_span *span, const pln_batch *before, int32_t next);

/* Fills the head's columns, but for their lists, and sends the rows that come from a `hidden`. */
pln_status pln_prepare_head(pln_context *context, pln_batch *batch);

static inline int32_t *pln_head_column(const pln_batch *batch, size_t column) {
    return (int32_t *)batch->head_inputs.data + column * batch->head_key.head_rows;
}

#endif
