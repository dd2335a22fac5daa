/* The devices that --device names, or that mpiexec's processes have between them. */
#ifndef CLI_RANKS_H
#define CLI_RANKS_H

#include "options/options.h"

typedef struct cli_ranks {
    pln_device *opened[PLN_MAX_GROUP_SIZE];
    pln_device *device; /* this process's first */
    pln_ranks ranks;    /* it points into this struct */
} cli_ranks;

/* Call cli_close_ranks whatever this returns. */
pln_status cli_open_ranks(const cli_call *call, cli_ranks *ranks);
void cli_close_ranks(cli_ranks *ranks);

static inline bool cli_is_split(const cli_ranks *ranks) {
    return ranks->ranks.group || ranks->ranks.device_count > 1;
}

/* Under mpiexec, joins the other processes; cli_open_ranks then gives their group. */
pln_status cli_join_processes(const cli_call *call, int *rank);

/* Rank 0 says whether a model is to be loaded, and the others wait to hear it. If so, all fail
 * unless each has opened its device. */
pln_status cli_start_processes(bool *starts);

/* Lets the others go, if they are still waiting. */
void cli_leave_processes(void);

#endif
