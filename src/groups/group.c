/* A rank's life, and how it fails. */
#include "groups/group.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/checksum.h"

static const double default_timeout = 60, longest_timeout = 1e6;

static pln_status check_timeout(const char *call, double seconds) {
    if (seconds >= 0 && seconds <= longest_timeout)
        return PLN_OK;
    return PLN_REFUSE("%s: the timeout is %g seconds, expected 0 to %.0f", call, seconds,
                      longest_timeout);
}

pln_status pln_group_create(const char *call, pln_device *device, const pln_group_options *options,
                            pln_group **group) {
    pln_group_options given = options ? *options : (pln_group_options){0};
    if (!device)
        return pln_fail_null(call, "device");
    if (PLN_CHECK_RESERVED("options", &given) != PLN_OK)
        return PLN_REFUSE("%s: %s", call, pln_last_error());
    if (check_timeout(call, given.timeout_seconds) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    *group = malloc(sizeof **group);
    if (!*group)
        return pln_fail_host_memory(call);
    double timeout = given.timeout_seconds > 0 ? given.timeout_seconds : default_timeout;
    **group = (pln_group){.references = 1,
                          .device = pln_device_retain(device),
                          .size = 1,
                          .usual_timeout = timeout,
                          .timeout = timeout,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    return PLN_OK;
}

pln_status pln_group_connect(pln_group *const *ranks, int count) {
    pln_group *first = ranks[0];
    pln_device_kind kinds[PLN_MAX_GROUP_SIZE] = {0};
    for (int i = 0; i < count; i++)
        kinds[ranks[i]->rank] = ranks[i]->device->kind;
    pln_exchange e = {PLN_HOST_CHANNEL, .leader = PLN_NO_RANK, .own = &kinds[first->rank],
                      .all = (char *)kinds};
    pln_exchange_describe(first, "group_join", NULL, sizeof *kinds, 0, &e);
    if (count < first->size && !pln_group_exchange(first, &e))
        return pln_group_status(first);
    bool is_of_one_kind = first->size > 1;
    for (int rank = 0; rank < first->size; rank++)
        is_of_one_kind &= kinds[rank] == first->device->kind;
    const pln_backend *backend = first->device->backend;
    return is_of_one_kind && backend->connect ? backend->connect(ranks, count) : PLN_OK;
}

pln_group *pln_group_retain(pln_group *group) {
    atomic_fetch_add(&group->references, 1);
    return group;
}

void pln_group_free(pln_group *group) {
    if (!group || atomic_fetch_sub(&group->references, 1) > 1)
        return;
    if (group->carrier)
        group->device->backend->disconnect(group);
    if (group->transport)
        group->transport->leave(group);
    for (pln_width_table *table = group->width_tables, *next; table; table = next) {
        next = table->next;
        free(table);
    }
    pthread_mutex_destroy(&group->lock);
    pln_device_free(group->device);
    free(group);
}

int pln_group_rank(const pln_group *group) {
    return group ? group->rank : 0;
}

int pln_group_size(const pln_group *group) {
    return group ? group->size : 1;
}

pln_device *pln_group_device(const pln_group *group) {
    return group ? group->device : NULL;
}

pln_status pln_group_set_timeout(pln_group *group, double seconds) {
    if (!group)
        return pln_fail_null("group_set_timeout", "group");
    pln_status status = check_timeout("group_set_timeout", seconds);
    if (status == PLN_OK)
        group->timeout = seconds > 0 ? seconds : group->usual_timeout;
    return status;
}

const int64_t *pln_group_keep_widths(pln_group *group, const int64_t *widths) {
    size_t bytes = (size_t)group->size * sizeof *widths;
    pthread_mutex_lock(&group->lock);
    pln_width_table *table = group->width_tables;
    while (table && memcmp(table->widths, widths, bytes) != 0)
        table = table->next;
    if (!table && (table = malloc(sizeof *table + bytes))) {
        memcpy(table->widths, widths, bytes);
        table->next = group->width_tables;
        group->width_tables = table;
    }
    pthread_mutex_unlock(&group->lock);
    return table ? table->widths : NULL;
}

pln_status pln_group_status(const pln_group *group) {
    if (!group)
        return pln_fail_null("group_status", "group");
    return group->has_failed ? pln_fail(PLN_ERROR_DEVICE, "%s", group->message) : PLN_OK;
}

bool pln_group_note_failure(pln_group *group, const char *message) {
    pthread_mutex_lock(&group->lock);
    bool is_first = !group->has_failed;
    if (is_first) {
        (void)snprintf(group->message, sizeof group->message, "%s", message);
        group->has_failed = true;
    }
    pthread_mutex_unlock(&group->lock);
    return is_first;
}

bool pln_group_fail(pln_group *group, const char *format, ...) {
    char message[PLN_GROUP_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (pln_group_note_failure(group, message) && group->transport)
        group->transport->announce(group, message);
    return false;
}

void pln_group_abort(pln_group *group, const char *reason) {
    if (group)
        pln_group_fail(group, "rank %d gave up: %s", group->rank, reason ? reason : "no reason");
}

bool pln_group_fail_late(pln_group *group, int rank, const char *name, double seconds) {
    return pln_group_fail(group, "rank %d has stalled: rank %d waited %g s for it in %s", rank,
                          group->rank, seconds, name);
}

bool pln_group_fail_left(pln_group *group, int rank, const char *name) {
    return pln_group_fail(group, "rank %d has left the group, and rank %d needs it for %s", rank,
                          group->rank, name);
}

bool pln_group_check_label(pln_group *group, const pln_label *own, int rank,
                           const pln_label *other) {
    if (other->version != own->version)
        return pln_group_fail(group, "rank %d has Planish %d.%d.%d, but rank %d has %s", rank,
                              other->version / 1000000, other->version / 1000 % 1000,
                              other->version % 1000, group->rank, pln_version());
    if (memcmp(own, other, sizeof *own) == 0)
        return true;
    if (own->bytes == 0 && other->bytes == 0)
        return pln_group_fail(group, "rank %d is in %.19s, which is not what rank %d is in: %s",
                              rank, other->name, group->rank, own->name);
    bool looks_alike =
        own->bytes == other->bytes && memcmp(own->name, other->name, sizeof own->name) == 0;
    return pln_group_fail(group,
                          "rank %d is in %.19s of %" PRIu64
                          " bytes, but rank %d is in %s of %" PRIu64 " bytes%s",
                          rank, other->name, other->bytes, group->rank, own->name, own->bytes,
                          looks_alike ? " with another dtype, shape, root or shares" : "");
}

void pln_exchange_describe(const pln_group *group, const char *name, const int64_t *widths,
                           size_t unit, uint64_t detail, pln_exchange *exchange) {
    size_t *starts = exchange->starts;
    starts[0] = 0;
    for (int rank = 0; rank < group->size; rank++)
        starts[rank + 1] = starts[rank] + unit * (widths ? (size_t)widths[rank] : 1);
    exchange->label =
        (pln_label){.version = pln_version_number(),
                    .bytes = starts[group->size],
                    .digest = pln_checksum(detail, starts, (size_t)group->size * sizeof *starts)};
    memcpy(exchange->label.name, name, strnlen(name, sizeof exchange->label.name - 1));
}

bool pln_group_exchange(pln_group *group, const pln_exchange *exchange) {
    if (group->has_failed)
        return false;
    size_t bytes = pln_exchange_bytes(exchange, group->rank);
    if (bytes > 0 && exchange->all + exchange->starts[group->rank] != exchange->own)
        memmove(exchange->all + exchange->starts[group->rank], exchange->own, bytes);
    return group->transport->exchange(group, exchange);
}
