#include "engine/schedule/queue.h"

#include "support/try.h"

enum { PLACE_BITS = 22, PLACES = 1 << PLACE_BITS };

static pln_task **places_of(const pln_task_queue *queue) {
    return (pln_task **)queue->places.data;
}

static pln_status add_place(pln_task_queue *queue) {
    uint32_t place = (uint32_t)queue->count;
    pln_task *none = NULL;
    if (place == PLACES)
        return pln_fail(PLN_ERROR_LIMIT, "a scheduler holds at most %d requests", PLACES);
    /* With room for every place to be vacant, removing cannot fail. */
    PLN_TRY(pln_bytes_reserve(&queue->vacant, (place + 1) * sizeof place));
    PLN_TRY(pln_bytes_append(&queue->places, &none, sizeof(pln_task *)));
    return pln_bytes_append(&queue->vacant, &place, sizeof place);
}

pln_status pln_task_queue_push(pln_task_queue *queue, pln_task *task) {
    if (!queue->vacant.size)
        PLN_TRY(add_place(queue));
    size_t last = queue->vacant.size / sizeof(uint32_t) - 1;
    uint32_t place = ((uint32_t *)queue->vacant.data)[last];
    pln_bytes_set_size(&queue->vacant, last * sizeof place);
    places_of(queue)[place] = task;
    task->outcome.id = ++queue->serial << PLACE_BITS | place;
    task->job.older = queue->newest;
    *(queue->newest ? &queue->newest->newer : &queue->oldest) = &task->job;
    queue->newest = &task->job;
    queue->count++;
    return PLN_OK;
}

void pln_task_queue_remove(pln_task_queue *queue, pln_task *task) {
    pln_job *job = &task->job;
    *(job->older ? &job->older->newer : &queue->oldest) = job->newer;
    *(job->newer ? &job->newer->older : &queue->newest) = job->older;
    uint32_t place = task->outcome.id % PLACES;
    places_of(queue)[place] = NULL;
    pln_bytes_append(&queue->vacant, &place, sizeof place);
    queue->count--;
}

pln_task *pln_task_queue_find(const pln_task_queue *queue, pln_request_id id) {
    size_t place = id % PLACES;
    pln_task *task =
        place < queue->places.size / sizeof(pln_task *) ? places_of(queue)[place] : NULL;
    return task && task->outcome.id == id ? task : NULL;
}

void pln_task_queue_free(pln_task_queue *queue) {
    pln_bytes_free(&queue->places);
    pln_bytes_free(&queue->vacant);
}
