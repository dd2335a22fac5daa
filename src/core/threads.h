/* Host threads for one-off jobs, such as loading a weight. */
#ifndef PLANISH_CORE_THREADS_H
#define PLANISH_CORE_THREADS_H

#include <planish/base.h>

/* The cores that CPU affinity and the cgroup quota allow; at least 1. */
int pln_available_cores(void);

/* The quota alone, from the process's list of cgroups and their mount point; INT_MAX for none. */
int pln_cgroup_cores(const char *membership, const char *root);

/* `worker` is below the thread count, and no two jobs run with the same one at once. */
typedef pln_status (*pln_job)(void *user, int worker, int64_t index);

/* Runs jobs 0 to count - 1 on up to `threads` threads, the caller's among them. After a failure no
 * more jobs start, and its status and message become the caller's. */
pln_status pln_run_jobs(int threads, int64_t count, pln_job job, void *user);

#endif
