#include "quantize/parallel.h"

#include "system/signals.h"
#include "terminal/messages.h"

#include <pthread.h>
#include <stdio.h>

enum { MAX_THREADS = 64 };

typedef struct queue {
    const char *doing;
    quantize_task *task;
    void *user;
    size_t count;

    pthread_mutex_t lock; /* over all that follows */
    size_t next;
    pln_status status;
    char message[1024];
} queue;

/* Records how the caller's last task went, and hands out the next; false if there is none. */
static bool take_task(queue *q, pln_status last, size_t *index) {
    if (last == PLN_OK)
        last = cli_check_signals();
    pthread_mutex_lock(&q->lock);
    if (last != PLN_OK && q->status == PLN_OK) {
        q->status = last;
        (void)snprintf(q->message, sizeof q->message, "%s", pln_last_error());
    }
    bool has_task = q->status == PLN_OK && q->next < q->count;
    *index = q->next;
    q->next += has_task;
    if (has_task && 100 * q->next / q->count != 100 * *index / q->count)
        cli_progress("%s %3zu%%", q->doing, 100 * q->next / q->count);
    pthread_mutex_unlock(&q->lock);
    return has_task;
}

static void *work(void *shared) {
    queue *q = shared;
    pln_status status = PLN_OK;
    for (size_t index; take_task(q, status, &index);)
        status = q->task(q->user, index);
    return NULL;
}

pln_status quantize_in_parallel(const char *doing, int threads, size_t count, quantize_task *task,
                                void *user) {
    queue q = {doing, task, user, count, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_t helpers[MAX_THREADS];
    int started = 0;
    while (started + 1 < threads && started < MAX_THREADS &&
           pthread_create(&helpers[started], NULL, work, &q) == 0)
        started++;
    work(&q);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
    cli_progress_end();
    return q.status == PLN_OK ? PLN_OK : pln_fail(q.status, "%s", q.message);
}
