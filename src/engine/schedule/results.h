/* Following a task's span through its pass: from its lists to the tokens that it gave. */
#ifndef PLANISH_ENGINE_RESULTS_H
#define PLANISH_ENGINE_RESULTS_H

#include "engine/schedule/task.h"

/* These come in turn: as soon as the span is queued, before its head is, and after the pass. */
void pln_task_submitted(pln_task *task, pln_span *span, size_t slot);
void pln_task_fill_lists(pln_task *task, pln_batch *batch, const pln_span *span);
void pln_task_collect(pln_task *task, const pln_batch *batch, const pln_span *span);

#endif
