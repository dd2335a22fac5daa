/* MPI does not say when a process has died, so each rank has a thread that sends heartbeats and
 * listens for the others'. A rank's last notice says that it has left, or why the group failed.
 * It stays until each of the others has sent a last notice too, in answer if need be: finalising
 * need not wait for them, and a send to a process that has ended blocks. */
#ifndef PLANISH_GROUPS_WATCH_H
#define PLANISH_GROUPS_WATCH_H

#include "groups/group.h"
#include "groups/mpi.h"

typedef struct pln_watch pln_watch;

/* NULL if memory or threads ran out. It uses the tag PLN_CHANNELS. */
pln_watch *pln_watch_start(pln_group *group, const pln_mpi_world *world);

/* Trades last notices, if that is still to do, and frees the watch. */
void pln_watch_stop(pln_watch *watch);

/* Has the thread look at the group now. */
void pln_watch_wake(pln_watch *watch);

/* Ranks count the rounds that they finish, to know whether one that left did its part first. */
void pln_watch_count_round(pln_watch *watch, pln_channel channel);
bool pln_watch_is_deserted(const pln_watch *watch, pln_channel channel, int rank);

/* Fails the group over a rank that was waited for, as dead if it has been silent too. */
bool pln_watch_fail_late(const pln_watch *watch, int rank, const char *name, double seconds);

bool pln_fail_unreachable(pln_group *group, int rank);

/* Withdraws a request. False if MPI may yet touch its memory, which then must go to pln_abandon. */
bool pln_withdraw(pln_mpi_request *request, bool is_receive, double deadline);

/* Keeps a block for ever. Its first word is overwritten. */
void pln_abandon(void *block);

#endif
