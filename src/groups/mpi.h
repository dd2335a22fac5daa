/* MPI, opened at run time. The standard ABI of MPI 5.0 fixes its types and constants, so no header
 * is needed, and one binary serves every implementation. Any thread may call these functions. */
#ifndef PLANISH_GROUPS_MPI_H
#define PLANISH_GROUPS_MPI_H

#include <planish/base.h>

typedef struct pln_mpi_handle *pln_mpi_communicator;
typedef struct pln_mpi_handle *pln_mpi_request; /* NULL for none, or one that has ended */

typedef struct pln_mpi_world {
    pln_mpi_communicator communicator;
    int rank, size;
} pln_mpi_world;

/* Starts MPI if need be, and makes a new communicator of all processes. That is never freed, so
 * that no later one can be sent what was meant for it. Both steps wait at most `timeout`. */
pln_status pln_mpi_connect(double timeout, pln_mpi_world *world);

/* None of these waits for another rank. Each returns false if MPI reports an error, has been
 * finalised, or is stuck for the timeout. */
bool pln_mpi_send(const pln_mpi_world *world, int rank, int tag, const void *data, size_t size,
                  pln_mpi_request *request);
bool pln_mpi_receive(const pln_mpi_world *world, int rank, int tag, void *data, size_t size,
                     pln_mpi_request *request);
bool pln_mpi_test(pln_mpi_request *request);
bool pln_mpi_cancel(pln_mpi_request *request); /* it must still be tested until it ends */

/* The rank that MPI got stuck in sending to, if it did; else `rank`, whose call has failed. */
int pln_mpi_blame(int rank);

/* What this process expects of the others at exit. It only ever gets worse. */
typedef enum pln_mpi_outlook {
    PLN_MPI_SOUND,    /* they will finalise, in their own time */
    PLN_MPI_DOUBTFUL, /* a group has failed: they are given a moment to */
    PLN_MPI_HOPELESS, /* one is lost. To exit without finalising makes mpiexec end it */
} pln_mpi_outlook;

/* Makes the outlook at least this bad, and returns it. */
pln_mpi_outlook pln_mpi_expect(pln_mpi_outlook least);

#endif
