/* The memory pool, ordered pairs, host jobs and the cgroup quota. */
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "core/backend.h"
#include "core/ordered.h"
#include "core/pool.h"
#include "core/threads.h"

/* A device that only counts its memory. */
typedef struct counted {
    pln_device device;
    size_t capacity, held;
    int allocations;
} counted;

static pln_status counted_allocate(pln_device *device, size_t size, pln_memory *memory) {
    counted *c = (counted *)device;
    if (c->held + size > c->capacity)
        return pln_fail(PLN_ERROR_MEMORY, "full");
    c->held += size;
    *memory = (pln_memory){.address = (pln_address)++c->allocations, .size = size};
    return PLN_OK;
}

static void counted_release(pln_device *device, pln_memory *memory) {
    ((counted *)device)->held -= memory->size;
}

static const pln_backend counting = {.allocate = counted_allocate, .release = counted_release};

static void allocate_and_release(counted *c, size_t size) {
    pln_memory memory;
    assert_int_equal(pln_pool_allocate(&c->device, size, &memory), PLN_OK);
    assert_true(memory.size >= size);
    pln_pool_release(&c->device, &memory);
}

static void pool_reuses_and_trims(void **state) {
    (void)state;
    counted c = {.device.backend = &counting, .capacity = 2000};
    assert_int_equal(pln_pool_open(&c.device), PLN_OK);
    allocate_and_release(&c, 1000);
    allocate_and_release(&c, 900);
    assert_int_equal(c.allocations, 1);
    allocate_and_release(&c, 100);
    assert_int_equal(c.held, 1100);
    allocate_and_release(&c, 1500);
    assert_int_equal(c.held, 1500);

    pln_memory memory;
    assert_int_equal(pln_pool_allocate(&c.device, 2001, &memory), PLN_ERROR_MEMORY);
    pln_pool_usage usage = pln_pool_usage_of(&c.device);
    assert_true(usage.used == 0 && usage.peak == 1500 && usage.kept == 0);
    pln_pool_close(&c.device);
}

static void pool_is_bounded(void **state) {
    (void)state;
    counted c = {.device.backend = &counting, .capacity = SIZE_MAX};
    assert_int_equal(pln_pool_open(&c.device), PLN_OK);
    for (size_t size = 1; size < (size_t)1 << 32; size += size / 16 + 1) {
        allocate_and_release(&c, size);
        assert_true(c.held <= 512 << 20);
    }
    pln_pool_close(&c.device);
    assert_int_equal(c.held, 0);
}

enum { THREADS = 3, JOBS = 500 };

static pln_status count_job(void *user, int worker, int64_t index) {
    int *runs = user;
    runs[index] += worker >= 0 && worker < THREADS;
    return index == JOBS ? pln_fail(PLN_ERROR_IO, "job %d broke", JOBS) : PLN_OK;
}

static void jobs_run_once_and_report_failure(void **state) {
    (void)state;
    int runs[2 * JOBS] = {0};
    assert_int_equal(pln_run_jobs(THREADS, 0, count_job, runs), PLN_OK);
    assert_int_equal(pln_run_jobs(THREADS, JOBS, count_job, runs), PLN_OK);
    for (int i = 0; i < 2 * JOBS; i++)
        assert_int_equal(runs[i], i < JOBS);
    assert_int_equal(pln_run_jobs(THREADS, 2 * JOBS, count_job, runs), PLN_ERROR_IO);
    assert_string_equal(pln_last_error(), "job 500 broke");
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static int cores_in(const char *groups) {
    write_file("groups", groups);
    return pln_cgroup_cores("groups", ".");
}

static void the_tightest_quota_counts(void **state) {
    (void)state;
    static const char *const entries[][2] = {
        {"a", NULL},
        {"a/b", NULL},
        {"cpu", NULL},
        {"groups", ""},
        {"a/cpu.max", "350000 100000\n"},
        {"a/b/cpu.max", "max 100000\n"},
        {"cpu/cpu.cfs_quota_us", "50000\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
    };
    enum { ENTRIES = sizeof entries / sizeof *entries };
    char root[] = "/tmp/planish-cgroup-XXXXXX";
    assert_true(mkdtemp(root) && chdir(root) == 0);
    for (int i = 0; i < ENTRIES; i++) {
        if (entries[i][1])
            write_file(entries[i][0], entries[i][1]);
        else
            assert_int_equal(mkdir(entries[i][0], 0700), 0);
    }
    assert_int_equal(cores_in("0::/a/b\n"), 3);
    assert_int_equal(cores_in("0::/\n"), INT_MAX);
    assert_int_equal(cores_in("4:cpu,cpuacct:/hidden/by/a/container\n0::/a\n"), 1);
    assert_int_equal(cores_in("3:cpuset:/\nnonsense\n"), INT_MAX);
    assert_int_equal(pln_cgroup_cores("absent", "."), INT_MAX);
    for (int i = ENTRIES; i-- > 0;)
        assert_int_equal(remove(entries[i][0]), 0);
    assert_true(chdir("/") == 0 && rmdir(root) == 0);
}

/* Against a table of flags, in which entry i stands for the pair (i / 4, i % 4). */
static void pairs_stay_in_order(void **state) {
    (void)state;
    enum { PAIRS = 400 };
    bool is_there[PAIRS] = {0};
    pln_ordered pairs = {0};
    size_t count = 0;
    for (uint32_t step = 0, random = 1; step < 20000; step++) {
        random = random * 1664525u + 1013904223u;
        size_t i = (random >> 8) % PAIRS, key = (random >> 20) % (PAIRS / 4 + 1), first = 4 * key;
        is_there[i] = !is_there[i];
        count += is_there[i] ? 1 : -1;
        assert_true(pln_ordered_reserve(&pairs, count));
        (is_there[i] ? pln_ordered_add : pln_ordered_remove)(&pairs, (pln_pair){i / 4, i % 4});
        while (first < PAIRS && !is_there[first])
            first++;
        pln_pair found = {PAIRS / 4, 0};
        assert_int_equal(pln_ordered_first_from(&pairs, key, &found), first < PAIRS);
        assert_int_equal(4 * found.key + found.value, first);
    }
    pln_ordered_free(&pairs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pool_reuses_and_trims),
        cmocka_unit_test(pool_is_bounded),
        cmocka_unit_test(pairs_stay_in_order),
        cmocka_unit_test(jobs_run_once_and_report_failure),
        cmocka_unit_test(the_tightest_quota_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
