/* What a launcher tells a process through its environment. */
#include <planish/group.h>

#include <stdlib.h>

#include "core/arguments.h"

/* The variables for a rank and a size, of the world and of this machine. */
static const char *const launchers[][4] = {
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
};

static bool parse(const char *text, int *number) {
    char *end;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return end != text && !*end && value >= 0 && value <= INT32_MAX;
}

/* Leaves the two as they are unless both variables are set. */
static pln_status read_pair(const char *const names[2], int *rank, int *size) {
    const char *rank_text = getenv(names[0]), *size_text = getenv(names[1]);
    if (!rank_text || !size_text ||
        (parse(rank_text, rank) && parse(size_text, size) && *rank < *size))
        return PLN_OK;
    return PLN_REFUSE("%s is \"%.20s\" and %s is \"%.20s\", expected a rank below a size", names[0],
                      rank_text, names[1], size_text);
}

pln_status pln_group_placement(pln_placement *placement) {
    if (!placement)
        return pln_fail_null("group_placement", "placement");
    *placement = (pln_placement){.size = 1, .local_size = 1};
    pln_placement found = *placement;
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        if (read_pair(launchers[i], &found.rank, &found.size) ||
            read_pair(launchers[i] + 2, &found.local_rank, &found.local_size))
            return PLN_ERROR_ARGUMENT;
    }
    *placement = found;
    return PLN_OK;
}
