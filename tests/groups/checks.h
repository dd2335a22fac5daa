/* What one rank does in a test, whether it is a thread or a process. Each check returns NULL, or
 * what went wrong: cmocka's own assertions are for one thread. */
#ifndef PLANISH_TESTS_GROUP_CHECKS_H
#define PLANISH_TESTS_GROUP_CHECKS_H

#include <planish/planish.h>

typedef const char *(*rank_check)(pln_group *group);

#define STRINGIFY(x) #x
#define LINE_TEXT(line) STRINGIFY(line)
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return __FILE__ ":" LINE_TEXT(__LINE__) ": " #condition;                               \
    } while (0)

bool failed_with(pln_status status, pln_status expected, const char *words);
void sleep_seconds(double seconds);

/* Runs an all-reduce of so many floats. */
pln_status reduce_once(pln_group *group, int64_t count);

const char *host_collectives(pln_group *group);
const char *gathers(pln_group *group);
const char *sums_in_rank_order(pln_group *group);
const char *ops_keep_their_order(pln_group *group);

/* All of those. */
const char *every_collective(pln_group *group);

/* For ranks on devices of one kind. */
const char *shares_make_the_whole(pln_group *group);

#endif
