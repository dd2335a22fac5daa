/* The collectives on host memory. */
#include <stdio.h>
#include <string.h>

#include "core/arguments.h"
#include "core/checksum.h"
#include "groups/group.h"

enum { TOLD_BYTES = 1024 };

static pln_status gather(pln_group *group, const char *name, const void *own, size_t size,
                         void *all) {
    pln_exchange exchange = {PLN_HOST_CHANNEL, .leader = PLN_NO_RANK, .own = own, .all = all};
    pln_exchange_describe(group, name, NULL, size, 0, &exchange);
    return pln_group_exchange(group, &exchange) ? PLN_OK : pln_group_status(group);
}

static pln_status broadcast(pln_group *group, const char *name, int root, int leader, void *data,
                            size_t size) {
    int64_t widths[PLN_MAX_GROUP_SIZE] = {0};
    widths[root] = 1;
    pln_exchange exchange = {PLN_HOST_CHANNEL, .leader = leader, .own = data, .all = data};
    pln_exchange_describe(group, name, widths, size, (uint64_t)root, &exchange);
    return pln_group_exchange(group, &exchange) ? PLN_OK : pln_group_status(group);
}

pln_status pln_group_broadcast(pln_group *group, int root, void *data, size_t size) {
    if (!group || (size > 0 && !data))
        return pln_fail_null("group_broadcast", group ? "data" : "group");
    if (root < 0 || root >= group->size)
        return PLN_REFUSE("group_broadcast: root is %d, expected 0 to %d", root, group->size - 1);
    return broadcast(group, "group_broadcast", root, root, data, size);
}

pln_status pln_group_gather(pln_group *group, const void *own, size_t size, void *all) {
    if (!group || (size > 0 && (!own || !all)))
        return pln_fail_null("group_gather", !group ? "group" : own ? "all" : "own");
    if (size > SIZE_MAX / PLN_MAX_GROUP_SIZE)
        return PLN_REFUSE("group_gather: size is %zu, more than memory holds", size);
    return gather(group, "group_gather", own, size, all);
}

pln_status pln_group_agree(pln_group *group, pln_status status) {
    if (!group)
        return pln_fail_null("group_agree", "group");
    char message[TOLD_BYTES] = "";
    if (status != PLN_OK)
        (void)snprintf(message, sizeof message, "%s", pln_last_error());
    struct {
        uint64_t status, digest;
    } own = {status, pln_checksum(0, message, strlen(message))}, all[PLN_MAX_GROUP_SIZE];
    pln_status carried = gather(group, "group_agree", &own, sizeof own, all);
    if (carried != PLN_OK)
        return carried;

    int first = PLN_NO_RANK;
    bool is_unanimous = true;
    for (int rank = group->size - 1; rank >= 0; rank--) {
        first = all[rank].status != PLN_OK ? rank : first;
        is_unanimous &= all[rank].status == own.status && all[rank].digest == own.digest;
    }
    if (first == PLN_NO_RANK)
        return PLN_OK;
    if (is_unanimous) /* then it is no one rank's fault */
        return status;
    carried = broadcast(group, "group_agree", first, PLN_NO_RANK, message, sizeof message - 1);
    return carried != PLN_OK
               ? carried
               : pln_fail((pln_status)all[first].status, "rank %d: %s", first, message);
}

pln_status pln_group_match(pln_group *group, const char *what, const void *data, size_t size) {
    if (!group || !what || (size > 0 && !data))
        return pln_fail_null("group_match", !group ? "group" : what ? "data" : "what");
    uint64_t own = pln_checksum(0, data, size), all[PLN_MAX_GROUP_SIZE] = {0};
    pln_status status = gather(group, "group_match", &own, sizeof own, all);
    for (int rank = 1; rank < group->size && status == PLN_OK; rank++) {
        if (all[rank] != all[0])
            status = PLN_REFUSE("rank %d has another %s than rank 0", rank, what);
    }
    return status;
}
