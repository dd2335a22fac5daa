#include "engine/ranks/link.h"

#include "common/arithmetic.h"
#include "support/bytes.h"
#include "support/try.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

pln_status pln_link_new(pln_group *group, pln_link **link) {
    pln_link *made = *link = malloc(sizeof *made);
    if (!made)
        return pln_out_of_memory();
    *made = (pln_link){.group = group,
                       .rank = pln_group_rank(group),
                       .ranks = pln_group_size(group),
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    made->answers = calloc((size_t)made->ranks, sizeof *made->answers);
    made->threads = calloc((size_t)made->ranks, sizeof *made->threads);
    made->packet = malloc(PLN_PACKET_BYTES);
    if (made->answers && made->threads && made->packet)
        return PLN_OK;
    pln_link_free(made);
    *link = NULL;
    return pln_out_of_memory();
}

void pln_link_free(pln_link *link) {
    if (!link)
        return;
    if (link->is_followed)
        pln_dismiss((pln_mirrors){link, 0}, PLN_END);
    for (int i = 0; i < link->thread_count; i++)
        pthread_join(link->threads[i], NULL);
    if (link->owns_group)
        pln_group_free(link->group);
    pthread_mutex_destroy(&link->lock);
    free(link->packet);
    free(link->threads);
    free(link->answers);
    free(link);
}

pln_status pln_link_start(pln_link *link, void *(*run)(void *), void *user) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* a fault is its own thread's, and blocking it only hides it */
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&link->threads[link->thread_count], NULL, run, user);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    link->thread_count += !error;
    return error ? pln_fail(PLN_ERROR_MEMORY, "out of memory for a rank's thread") : PLN_OK;
}

pln_status pln_link_break(pln_link *link, pln_status status) {
    if (status)
        pln_group_abort(link->group, pln_last_error());
    return status;
}

pln_status pln_link_meet(pln_link *link, pln_status status, const uint64_t *values) {
    pln_rank_answer own = {.status = status};
    if (status)
        snprintf(own.message, sizeof own.message, "%s", pln_last_error());
    if (values)
        memcpy(own.values, values, sizeof own.values);
    PLN_TRY(pln_group_gather(link->group, &own, sizeof own, link->answers));
    return status ? status : pln_link_verdict(link);
}

pln_status pln_link_verdict(const pln_link *link) {
    for (int rank = 0; rank < link->ranks; rank++) {
        const pln_rank_answer *answer = &link->answers[rank];
        if (answer->status)
            return pln_fail((pln_status)answer->status, "rank %d: %.*s", rank,
                            (int)sizeof answer->message, answer->message);
    }
    return PLN_OK;
}

pln_status pln_link_refuse_packet(void) {
    return pln_fail(PLN_ERROR_DEVICE, "rank 0 sent something other than this build's commands");
}

pln_status pln_link_pass_packet(pln_link *link) {
    PLN_TRY(pln_group_broadcast(link->group, 0, &link->used, sizeof link->used));
    if (link->used > PLN_PACKET_BYTES)
        return pln_link_refuse_packet();
    return pln_group_broadcast(link->group, 0, link->packet, link->used);
}

static pln_status flush(pln_link *link) {
    pln_status status = pln_link_pass_packet(link);
    link->used = 0;
    return status;
}

static pln_status append(pln_mirrors mirrors, pln_command command, const void *data, size_t size) {
    pln_link *link = mirrors.link;
    if (link->used + sizeof command + size > PLN_PACKET_BYTES)
        PLN_TRY(flush(link));
    command.context = mirrors.context;
    command.size = size;
    memcpy(link->packet + link->used, &command, sizeof command);
    if (size)
        memcpy(link->packet + link->used + sizeof command, data, size);
    link->used += sizeof command + size;
    return PLN_OK;
}

pln_mirrors pln_mirrors_new(pln_link *link) {
    if (!link || link->rank)
        return (pln_mirrors){0};
    pthread_mutex_lock(&link->lock);
    pln_mirrors mirrors = {link, ++link->contexts};
    pthread_mutex_unlock(&link->lock);
    return mirrors;
}

pln_status pln_tell(pln_mirrors mirrors, pln_command command, const void *data, size_t size) {
    if (!mirrors.link)
        return PLN_OK;
    const size_t most = PLN_PACKET_BYTES - sizeof command;
    pln_status status = PLN_OK;
    pthread_mutex_lock(&mirrors.link->lock);
    for (; size > most && !status; size -= most) {
        status = append(mirrors, command, data, most);
        data = (const char *)data + most;
        command.arguments[1] += most;
    }
    if (!status)
        status = append(mirrors, command, data, size);
    pthread_mutex_unlock(&mirrors.link->lock);
    return status;
}

pln_status pln_announce(pln_mirrors mirrors, pln_command command, const void *data, size_t size) {
    if (!mirrors.link)
        return PLN_OK;
    pthread_mutex_lock(&mirrors.link->lock);
    PLN_TRY(append(mirrors, command, data, size));
    return flush(mirrors.link);
}

pln_status pln_conclude(pln_mirrors mirrors, pln_status status) {
    if (!mirrors.link)
        return status;
    status = pln_link_break(mirrors.link, status);
    pthread_mutex_unlock(&mirrors.link->lock);
    return status;
}

void pln_dismiss(pln_mirrors mirrors, pln_verb verb) {
    if (!mirrors.link)
        return;
    char error[1024];
    snprintf(error, sizeof error, "%s", pln_last_error());
    if (pln_conclude(mirrors, pln_announce(mirrors, (pln_command){.verb = verb}, NULL, 0)))
        pln_fail(PLN_OK, "%s", error);
}

static void add_to_tally(pln_tally *tally, const uint64_t *values) {
    for (int i = 0; i < PLN_ANSWER_VALUES; i++) {
        tally->least[i] = pln_min(tally->least[i], values[i]);
        tally->most[i] = pln_max(tally->most[i], values[i]);
    }
}

pln_status pln_collect(pln_mirrors mirrors, pln_status status, const uint64_t *values,
                       pln_tally *tally) {
    pln_link *link = mirrors.link;
    if (tally) {
        memcpy(tally->least, values, sizeof tally->least);
        memcpy(tally->most, values, sizeof tally->most);
    }
    if (!link)
        return status;
    status = pln_link_meet(link, status, values);
    for (int rank = 1; tally && !status && rank < link->ranks; rank++)
        add_to_tally(tally, link->answers[rank].values);
    pthread_mutex_unlock(&link->lock);
    return status;
}
