/* A scheduler's tasks, in the order that they came and by their ids. */
#ifndef PLANISH_ENGINE_QUEUE_H
#define PLANISH_ENGINE_QUEUE_H

#include "engine/schedule/task.h"

/* Start from {0}. */
typedef struct pln_task_queue {
    pln_job *oldest, *newest;
    size_t count;
    pln_bytes places; /* pln_task *: an id's low bits are its task's index */
    pln_bytes vacant; /* uint32_t indices */
    uint64_t serial;
} pln_task_queue;

/* Gives the task its id. */
pln_status pln_task_queue_push(pln_task_queue *queue, pln_task *task);
void pln_task_queue_remove(pln_task_queue *queue, pln_task *task);

/* NULL if there is none. */
pln_task *pln_task_queue_find(const pln_task_queue *queue, pln_request_id id);

void pln_task_queue_free(pln_task_queue *queue);

#endif
