/* Counts and timings, in Prometheus's text format. */
#ifndef SERVER_METRICS_H
#define SERVER_METRICS_H

#include "support/bytes.h"

#include <planish/lm.h>

#include <pthread.h>

enum { SERVER_TIME_BUCKETS = 14, SERVER_STATUSES = 600 };

typedef struct server_histogram {
    uint64_t counts[SERVER_TIME_BUCKETS + 1];
    double sum;
} server_histogram;

/* Start the lock, and leave the rest zero. */
typedef struct server_metrics {
    pthread_mutex_t lock;
    uint64_t responses[SERVER_STATUSES];
    server_histogram first_token, whole_reply;
} server_metrics;

void server_count_response(server_metrics *m, int status);

/* Seconds from a request's arrival. */
void server_time_reply(server_metrics *m, double first_token, double whole_reply);

pln_status server_write_metrics(server_metrics *m, const pln_scheduler_info *scheduler,
                                size_t connections, pln_bytes *text);

#endif
