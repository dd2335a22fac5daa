/* The jobs that bench/scaling.py times. Each does its own set-up, and marks the part to measure. */
#ifndef PLANISH_BENCH_SCALING_JOBS_H
#define PLANISH_BENCH_SCALING_JOBS_H

#include <planish/lm.h>
#include <planish/planish.h>

typedef struct job {
    pln_device *device;
    int size;
    const char *path, *variant;
} job;

/* These bracket a measurement, and the second prints it. */
void start(void);
void stop(const char *label);

/* Ends the process if a call has failed. */
void require(pln_status status);

/* Records a graph of the job's variant, then compiles it and explains it. */
void graph_job(const job *j);

#endif
