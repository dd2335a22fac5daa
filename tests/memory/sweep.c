/* Usage: allocation_sweep DEVICE SCENARIO [PATH...]. The files are made by
 * tests/python/project/test_out_of_memory.py. */
#include "sweep.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#include "refusal.h"

enum { MOST_FAULTS = 10 };

/* One run of the scenario. */
static struct {
    long nth;
    bool lasts;      /* the call that meets the refusal gets no memory after it either */
    bool was_met;    /* by a call that has returned */
    bool went_on;    /* that call asked for more afterwards */
    uint64_t digest; /* of the results */
} run;

static const char *device_name;
static pln_device *kept_gpu;
static int faults;
static long errors;

/* NOLINTBEGIN(bugprone-signal-handler): after a crash nothing is left to spoil */
static void report(const char *call, const char *problem) {
    fprintf(stderr, "request %ld%s refused: %s: %s\n", run.nth, run.lasts ? " on" : "", call,
            problem);
    refusal_print_origin();
    if (++faults == MOST_FAULTS)
        _Exit(1);
}

static void report_crash(int number) {
    (void)number;
    report("the process", "crashed");
    _Exit(1);
}
/* NOLINTEND(bugprone-signal-handler) */

void sweep_begin(void) {
    refusal_start(run.nth, run.lasts);
}

void sweep_end(void) {
    refusal_stop();
}

bool sweep_must_repeat(pln_status status, const char *call) {
    bool has_met = run.nth && !run.was_met && refusal_requests() >= run.nth;
    if (has_met) {
        refusal_stop();
        run.was_met = true;
        run.went_on = refusal_requests() > run.nth;
    }
    if (status == PLN_OK)
        return false;
    if (!has_met || status != PLN_ERROR_MEMORY || !strstr(pln_last_error(), "memory"))
        report(call, pln_last_error());
    if (!has_met)
        _Exit(1);
    errors++;
    pln_fail(PLN_OK, "a stale message");
    return true;
}

void sweep_see(const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        run.digest = (run.digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
}

void sweep_see_text(const char *text) {
    sweep_see(text, strlen(text) + 1);
}

void sweep_see_tensor(const pln_tensor *tensor) {
    static char bytes[1 << 18];
    CALL(pln_tensor_read(tensor, bytes, sizeof bytes));
    sweep_see(bytes, pln_tensor_bytes(tensor));
}

bool sweep_is_on_gpu(void) {
    return strcmp(device_name, "cpu") != 0 && strcmp(device_name, "reference") != 0;
}

pln_device *sweep_open_device(int threads) {
    pln_device *device;
    CALL(pln_device_open(device_name, &(pln_device_options){.threads = threads}, &device));
    return device;
}

pln_device *sweep_borrow_device(void) {
    return kept_gpu ? kept_gpu : sweep_open_device(1);
}

/* A device keeps freed memory for reuse, until a request does not fit. */
static void drop_kept_memory(pln_device *device, uint64_t total_bytes) {
    pln_tensor *tensor;
    if (pln_tensor_new(device, PLN_F32, PLN_SHAPE((int64_t)total_bytes), NULL, &tensor) !=
        PLN_ERROR_MEMORY)
        report("a tensor larger than the device", "it was not refused for its size");
}

void sweep_return_device(pln_device *device) {
    pln_device_info info;
    sweep_end();
    CALL(pln_device_describe(device, &info));
    if (info.used_bytes != 0)
        report("a leak", "the device still holds memory");
    if (device == kept_gpu)
        drop_kept_memory(device, info.total_bytes);
    else
        pln_device_free(device);
}

static uint64_t play(scenario *chosen, char *const *paths, long nth, bool lasts) {
    memset(&run, 0, sizeof run);
    run.nth = nth;
    run.lasts = lasts;
    refusal_start(0, false);
    chosen(paths);
    refusal_stop();
    return run.digest;
}

static void play_and_check(scenario *chosen, char *const *paths, long nth, bool lasts,
                           uint64_t expected) {
    holdings before = refusal_holdings();
    if (play(chosen, paths, nth, lasts) != expected)
        report("the results", "they differ");
    holdings after = refusal_holdings();
    if (memcmp(&before, &after, sizeof before) == 0)
        return;
    char leak[128];
    snprintf(leak, sizeof leak, "%ld blocks, %ld pages, %ld threads and %ld files",
             after.blocks - before.blocks, after.mapped_pages - before.mapped_pages,
             after.threads - before.threads, after.files - before.files);
    report("a leak", leak);
}

/* The first run lets the libraries make what they keep for good, as the message does. */
static void sweep(scenario *chosen, char *const *paths) {
    pln_fail(PLN_OK, "a stale message");
    if (sweep_is_on_gpu()) {
        refusal_spare_drivers();
        kept_gpu = sweep_open_device(1);
    }
    uint64_t expected = play(chosen, paths, 0, false);
    long nth = 0;
    do {
        play_and_check(chosen, paths, ++nth, false, expected);
        if (run.went_on)
            play_and_check(chosen, paths, nth, true, expected);
    } while (refusal_requests() >= nth);
    printf("%ld requests, %ld errors, %ld ms\n", nth - 1, errors,
           clock() / (CLOCKS_PER_SEC / 1000));
    pln_device_free(kept_gpu);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        scenario *run;
    } scenarios[] = {{"kernels", sweep_kernels},
                     {"checkpoint", sweep_checkpoint},
                     {"text", sweep_text},
                     {"images", sweep_images},
                     {"load", sweep_load},
                     {"generate", sweep_generate},
                     {"serve", sweep_serve},
                     {"embed", sweep_embed},
                     {"rerank", sweep_rerank},
                     {"device", sweep_device},
                     {"replies", sweep_replies},
                     {"ranks", sweep_ranks},
                     {"host-experts", sweep_host_experts}};
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* clearing huge pages would take most of the time */
#ifndef UNDER_ADDRESS_SANITIZER
    mallopt(M_PERTURB, 0x5a); /* reading freed or unset memory then changes a result */
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    mallopt(M_MMAP_THRESHOLD, 1 << 24);
    signal(SIGSEGV, report_crash);
#endif
    signal(SIGABRT, report_crash);
    for (size_t i = 0; count > 2 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(arguments[2], scenarios[i].name) == 0) {
            device_name = arguments[1];
            sweep(scenarios[i].run, arguments + 3);
            return faults != 0;
        }
    }
    fputs("usage: allocation_sweep DEVICE SCENARIO [PATH...]\n", stderr);
    return 2;
}
