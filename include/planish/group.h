/* Groups: devices that work on one job, and the collectives between them.
 *
 * A rank is one thread or one process, with one device and one pln_group. Every rank makes the same
 * collective calls in the same order, and runs programs with the same collective ops in the same
 * order. A rank's calls come from one thread at a time, but any thread may call the getters,
 * pln_group_status and pln_group_abort.
 *
 * A group fails, for good and on every rank, if one is waited for past the timeout, has died or
 * left, calls another collective than the rest, or aborts. Each call and run that uses it then
 * gives PLN_ERROR_DEVICE at once, with a message that names the rank and the cause. */
#ifndef PLANISH_GROUP_H
#define PLANISH_GROUP_H

#include <planish/graph.h>

typedef struct pln_group pln_group;

#define PLN_MAX_GROUP_SIZE 64

typedef struct pln_group_options {
    /* How long a rank waits for another, and how long a process may give no sign of life; 60 by
     * default, and at most a million. */
    double timeout_seconds;
    uint64_t reserved[7];
} pln_group_options;

/* A group of threads in this process. It stores `count` handles in `ranks`, one for each device, to
 * be used by a thread each. No device handle may come twice: open "cpu" once for each rank. */
PLN_API pln_status pln_group_new(pln_device *const *devices, int count,
                                 const pln_group_options *options, pln_group **ranks);

/* Where mpiexec put this process. Without mpiexec, it is rank 0 of 1. */
typedef struct pln_placement {
    int rank, size;
    int local_rank, local_size; /* among the processes of this machine */
    uint64_t reserved[4];
} pln_placement;

/* Reads the environment and loads nothing, so it can help to choose the device. */
PLN_API pln_status pln_group_placement(pln_placement *placement);

/* A group of the processes that mpiexec started, all of which call this. It opens an MPI with the
 * standard ABI: libmpi_abi, or the file that PLANISH_MPI_LIBRARY names. Unless the program has
 * initialised MPI, with MPI_THREAD_MULTIPLE, this does so, and finalises it at exit. Every rank
 * must have the same version of Planish. A program that finalises MPI itself frees the group first.
 */
PLN_API pln_status pln_group_join(pln_device *device, const pln_group_options *options,
                                  pln_group **group);

/* The rank leaves once its graphs and programs are freed too. It does not wait for the others'
 * work, but a process waits, up to the timeout, until they have heard that it leaves. */
PLN_API void pln_group_free(pln_group *group);

/* A NULL group is rank 0 of 1, on no device. The device is lent. */
PLN_API int pln_group_rank(const pln_group *group);
PLN_API int pln_group_size(const pln_group *group);
PLN_API pln_device *pln_group_device(const pln_group *group);

/* Changes how long this rank waits for the others, as while they load; 0 restores the options'. A
 * process that has died is noticed as soon as before. */
PLN_API pln_status pln_group_set_timeout(pln_group *group, double seconds);

/* The group's failure, which also becomes pln_last_error(); or PLN_OK. */
PLN_API pln_status pln_group_status(const pln_group *group);

/* Fails the group, so that no rank goes on waiting for this one. They are told `reason`. */
PLN_API void pln_group_abort(pln_group *group, const char *reason);

/* Collectives on host memory. Each returns once every rank has called it. They do not wait for
 * queued programs. */

/* Copies `size` bytes from the root's `data` to the others'. They wait for the root without a time
 * limit, and asleep, for as long as it lives: this is how followers take a leader's commands. */
PLN_API pln_status pln_group_broadcast(pln_group *group, int root, void *data, size_t size);

/* Fills `all` with each rank's `size` bytes, in rank order. */
PLN_API pln_status pln_group_gather(pln_group *group, const void *own, size_t size, void *all);

/* PLN_OK if every rank gave that. Otherwise all get the status and pln_last_error() of the first
 * rank that did not, and the group stays sound. */
PLN_API pln_status pln_group_agree(pln_group *group, pln_status status);

/* Compares a hash of each rank's bytes, which may differ in number. If any differs, all get
 * PLN_ERROR_ARGUMENT, as "rank 1 has another `what` than rank 0", and the group stays sound. */
PLN_API pln_status pln_group_match(pln_group *group, const char *what, const void *data,
                                   size_t size);

/* Collective ops. They run in the order recorded, even if nothing reads their results, and every
 * rank gets the same bits. The graph is on the group's device, and keeps the group alive. Even
 * pln_submit may wait for the other ranks, and with NCCL so may pln_compile; every rank must then
 * also divide its collectives among programs alike. pln_wait reports a group that has failed. */

/* Joins the ranks' x along the last axis, in rank order. Rank r has widths[r] columns, and NULL
 * means as many as this rank. A rank of width 0 gives any x with the right dtype and leading axes,
 * which is neither read nor, for this op's sake, computed. */
PLN_API pln_value pln_all_gather(pln_graph *g, pln_group *group, pln_value x,
                                 const int64_t *widths);

/* ((x of rank 0 + x of rank 1) + ...) in f32, rounded once to x's float dtype. */
PLN_API pln_value pln_all_reduce(pln_graph *g, pln_group *group, pln_value x);

/* The root's x. The others give any x of that dtype and shape, as a rank of width 0 does. */
PLN_API pln_value pln_broadcast(pln_graph *g, pln_group *group, pln_value x, int root);

#endif
