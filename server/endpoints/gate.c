#include "server/endpoints/gate.h"

void server_enter(server_gate *gate) {
    pthread_mutex_lock(&gate->lock);
    if (gate->free) {
        gate->free--;
    } else {
        gate->waiting++;
        do /* even if there is a pass, which is then for one who came before */
            pthread_cond_wait(&gate->opened, &gate->lock);
        while (!gate->passes);
        gate->passes--;
    }
    pthread_mutex_unlock(&gate->lock);
}

void server_leave(server_gate *gate) {
    pthread_mutex_lock(&gate->lock);
    if (gate->waiting) {
        gate->waiting--;
        gate->passes++;
        pthread_cond_signal(&gate->opened);
    } else {
        gate->free++;
    }
    pthread_mutex_unlock(&gate->lock);
}
