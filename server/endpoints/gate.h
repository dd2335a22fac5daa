/* Lets a few threads at a time through, in the order that they came. */
#ifndef SERVER_GATE_H
#define SERVER_GATE_H

#include <pthread.h>

typedef struct server_gate {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    int free, waiting, passes;
} server_gate;

#define SERVER_GATE(width)                                                                         \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .free = (width) }

void server_enter(server_gate *gate);
void server_leave(server_gate *gate);

#endif
