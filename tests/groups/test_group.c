/* Groups of threads. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "checks.h"

enum { MOST_RANKS = 9 };

typedef struct rank {
    pln_group *group;
    rank_check check;
    pthread_t thread;
    char problem[512];
} rank;

static void *run_rank(void *argument) {
    rank *self = argument;
    const char *problem = self->check(self->group);
    if (problem)
        (void)snprintf(self->problem, sizeof self->problem, "%s (%s)", problem, pln_last_error());
    pln_group_free(self->group);
    return NULL;
}

/* `names` are devices, with commas between. */
static int make_group(const char *names, double timeout, pln_group **groups) {
    pln_device *devices[MOST_RANKS] = {0};
    int count = 0;
    for (const char *next = names; *next; next += *next == ',') {
        char name[32];
        (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(next, ","), next);
        next += strlen(name);
        assert_int_equal(
            pln_device_open(name, &(pln_device_options){.threads = 2}, &devices[count++]), PLN_OK);
    }
    if (pln_group_new(devices, count, &(pln_group_options){.timeout_seconds = timeout}, groups))
        fail_msg("%s", pln_last_error());
    for (int i = 0; i < count; i++)
        pln_device_free(devices[i]);
    return count;
}

static void run_ranks(const char *names, double timeout, rank_check check) {
    pln_group *groups[MOST_RANKS];
    rank ranks[MOST_RANKS];
    int count = make_group(names, timeout, groups);
    for (int i = 0; i < count; i++) {
        ranks[i] = (rank){groups[i], .check = check};
        assert_int_equal(pthread_create(&ranks[i].thread, NULL, run_rank, &ranks[i]), 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(ranks[i].thread, NULL);
    for (int i = 0; i < count; i++) {
        if (ranks[i].problem[0])
            fail_msg("rank %d of %s: %s", i, names, ranks[i].problem);
    }
}

static void collectives_are_right(void **state) {
    (void)state;
    run_ranks("cpu", 0, every_collective);
    run_ranks("cpu,cpu", 0, every_collective);
    run_ranks("reference,cpu,reference,cpu", 0, every_collective);
}

static void a_share_has_the_bits_of_the_whole(void **state) {
    (void)state;
    run_ranks("cpu,cpu,cpu", 0, shares_make_the_whole);
}

/* NCCL needs a card or a process for each rank, so test_nccl.py tries it with mpi_rank. */
static void cuda_relays_through_the_host(void **state) {
    (void)state;
    const char *tested = getenv("PLANISH_TEST_DEVICE");
    if (!tested || strcmp(tested, "cuda") != 0)
        skip();
    run_ranks("cuda", 0, every_collective);
    run_ranks("cuda,cpu", 0, every_collective);
    run_ranks("cpu,cuda,cpu,cpu,cpu,cpu,cpu,cpu,cuda", 0, every_collective);
    run_ranks("cuda,cuda", 0, shares_make_the_whole);
}

static const char *last_leaves(pln_group *group) {
    REQUIRE(reduce_once(group, 4) == PLN_OK);
    /* Or a slow rank's wait for that would already report the failure to come. */
    REQUIRE(pln_group_agree(group, PLN_OK) == PLN_OK);
    if (pln_group_rank(group) == 2)
        return NULL;
    REQUIRE(failed_with(reduce_once(group, 4), PLN_ERROR_DEVICE, "rank 2 has left"));
    REQUIRE(failed_with(pln_group_agree(group, PLN_OK), PLN_ERROR_DEVICE, "rank 2 has left"));
    return NULL;
}

static const char *leader_leaves(pln_group *group) {
    if (pln_group_rank(group) > 0)
        REQUIRE(failed_with(pln_group_broadcast(group, 0, NULL, 0), PLN_ERROR_DEVICE,
                            "rank 0 has left"));
    return NULL;
}

static const char *last_aborts(pln_group *group) {
    if (pln_group_rank(group) == 2)
        pln_group_abort(group, "no room");
    REQUIRE(failed_with(reduce_once(group, 4), PLN_ERROR_DEVICE, "rank 2 gave up: no room"));
    return NULL;
}

/* It comes back in the end, to a group that has failed. */
static const char *second_stalls(pln_group *group) {
    if (pln_group_rank(group) == 0) /* the others are given more time than the test has */
        REQUIRE(pln_group_set_timeout(group, 0.05) == PLN_OK);
    while (pln_group_rank(group) == 1 && pln_group_status(group) == PLN_OK)
        sleep_seconds(0.01);
    REQUIRE(failed_with(reduce_once(group, 4), PLN_ERROR_DEVICE,
                        "rank 1 has stalled: rank 0 waited 0.05 s for it in all_reduce"));
    return NULL;
}

static const char *sizes_differ(pln_group *group) {
    pln_status status = reduce_once(group, pln_group_rank(group) == 2 ? 4000 : 4);
    REQUIRE(failed_with(status, PLN_ERROR_DEVICE, "all_reduce of 48000 bytes"));
    return NULL;
}

static const char *calls_differ(pln_group *group) {
    pln_status status = pln_group_rank(group) ? pln_group_agree(group, PLN_OK)
                                              : pln_group_match(group, "model", "", 0);
    REQUIRE(failed_with(status, PLN_ERROR_DEVICE, "group_match"));
    return NULL;
}

static const char *roots_differ(pln_group *group) {
    char byte = 0;
    REQUIRE(failed_with(pln_group_broadcast(group, pln_group_rank(group), &byte, 1),
                        PLN_ERROR_DEVICE, "another dtype, shape, root or shares"));
    return NULL;
}

static void failures_reach_every_rank(void **state) {
    (void)state;
    static const rank_check checks[] = {last_leaves,  leader_leaves, last_aborts, second_stalls,
                                        sizes_differ, calls_differ,  roots_differ};
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++)
        run_ranks("cpu,reference,cpu", 1e6, checks[i]);
}

static const char *leader_is_late(pln_group *group) {
    char command = 0;
    REQUIRE(pln_group_agree(group, PLN_OK) == PLN_OK);
    if (pln_group_rank(group) == 0) {
        sleep_seconds(0.2);
        command = 'x';
    } else {
        REQUIRE(pln_group_set_timeout(group, 0.02) == PLN_OK);
    }
    REQUIRE(pln_group_broadcast(group, 0, &command, 1) == PLN_OK && command == 'x');
    return NULL;
}

static void a_follower_outwaits_the_timeout(void **state) {
    (void)state;
    run_ranks("cpu,cpu", 0, leader_is_late);
}

/* Rank 1 stops the whole process while rank 0 waits for it. */
static const char *second_suspends(pln_group *group) {
    REQUIRE(pln_group_agree(group, PLN_OK) == PLN_OK);
    REQUIRE(pln_group_set_timeout(group, 1.5) == PLN_OK);
    if (pln_group_rank(group) == 1) {
        sleep_seconds(0.05);
        (void)raise(SIGSTOP);
        sleep_seconds(0.05);
    }
    REQUIRE(pln_group_agree(group, PLN_OK) == PLN_OK);
    return NULL;
}

static void time_suspended_does_not_count(void **state) {
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failure would go on to the next test */
        run_ranks("reference,reference", 0, second_suspends);
        _exit(0);
    }
    int status;
    assert_true(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    sleep_seconds(1.6);
    kill(child, SIGCONT);
    assert_true(waitpid(child, &status, 0) == child && status == 0);
}

static void expect_refusal(pln_status status, const char *words) {
    if (!failed_with(status, PLN_ERROR_ARGUMENT, words))
        fail_msg("got %d, \"%s\"; expected \"%s\"", status, pln_last_error(), words);
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    pln_group *ranks[MOST_RANKS], *more[2];
    make_group("cpu,cpu", 0, ranks);
    pln_device *device = pln_group_device(ranks[0]);
    expect_refusal(pln_group_new((pln_device *[]){device, device}, 2, NULL, more),
                   "one device handle");
    assert_null(more[0]);
    expect_refusal(pln_group_new(&device, 65, NULL, more), "count is 65");
    expect_refusal(pln_group_new(&device, 1, &(pln_group_options){.timeout_seconds = -1}, more),
                   "timeout is -1");
    expect_refusal(pln_group_broadcast(ranks[0], 2, NULL, 0), "root is 2");
    const struct {
        pln_group *group;
        int64_t widths[2];
        const char *words;
    } cases[] = {{NULL, {2, 2}, "all_gather: group is NULL"},
                 {ranks[1], {2, 2}, "another device handle"},
                 {ranks[0], {3, 2}, "x has 2 columns, but widths[0] is 3"},
                 {ranks[0], {2, -1}, "a width is -1"},
                 {ranks[0], {2, INT64_MAX / 64}, "the result"},
                 {ranks[0], {0, 0}, "every width is 0"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        pln_graph *g = pln_graph_new(device);
        pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(2), (float[]){1, 2});
        pln_all_gather(g, cases[i].group, x, cases[i].widths);
        expect_refusal(pln_graph_status(g), cases[i].words);
        pln_graph_free(g);
    }
    pln_graph *g = pln_graph_new(device);
    pln_broadcast(g, ranks[0], PLN_NONE, 1);
    expect_refusal(pln_graph_status(g), "broadcast: x is PLN_NONE");
    pln_graph_free(g);
    pln_group_free(ranks[0]);
    pln_group_free(ranks[1]);
}

static void placement_comes_from_the_launcher(void **state) {
    (void)state;
    pln_placement placement;
    setenv("PMI_RANK", "2", 1), setenv("PMI_SIZE", "4", 1);
    assert_int_equal(pln_group_placement(&placement), PLN_OK);
    assert_true(placement.rank == 2 && placement.size == 4 && placement.local_size == 1);
    setenv("PMI_SIZE", "2", 1);
    expect_refusal(pln_group_placement(&placement), "PMI_RANK is \"2\"");
    unsetenv("PMI_RANK"), unsetenv("PMI_SIZE");
    assert_int_equal(pln_group_placement(&placement), PLN_OK);
    assert_true(placement.rank == 0 && placement.size == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(collectives_are_right),
        cmocka_unit_test(a_share_has_the_bits_of_the_whole),
        cmocka_unit_test(cuda_relays_through_the_host),
        cmocka_unit_test(failures_reach_every_rank),
        cmocka_unit_test(a_follower_outwaits_the_timeout),
        cmocka_unit_test(time_suspended_does_not_count),
        cmocka_unit_test(bad_arguments_are_named),
        cmocka_unit_test(placement_comes_from_the_launcher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
