/* Choosing devices, running cases in their modes, and reporting. */
#include "harness.h"

#include <stdio.h>

enum { MAX_LINES_A_TEST = 12, MAX_LISTED = 32 };

const pln_dtype float_dtypes[3] = {PLN_F32, PLN_F16, PLN_BF16};

static pln_device *tested, *reference;
static const char *tested_name;
static bool is_real_gpu;
static int case_count, failure_count;

pln_device *tested_device(void) {
    return tested;
}

pln_device_info tested_info(void) {
    pln_device_info info;
    assert_ok(pln_device_describe(tested, &info));
    return info;
}

pln_device *reference_device(void) {
    return reference;
}

bool is_device(const char *kind) {
    return strncmp(tested_name, kind, strlen(kind)) == 0;
}

bool has_driver(void) {
    return is_device("cuda") || is_device("vulkan");
}

/* A software Vulkan device is not listed. */
static bool has_vulkan_gpu(void) {
    pln_device_info infos[MAX_LISTED];
    size_t count = 0;
    (void)pln_device_list(infos, MAX_LISTED, &count);
    for (size_t i = 0; i < count && i < MAX_LISTED; i++) {
        if (strncmp(infos[i].name, "vulkan", 6) == 0)
            return true;
    }
    return false;
}

bool is_thorough(void) {
    const char *asked = getenv("PLANISH_TEST_THOROUGH");
    return asked ? strcmp(asked, "0") != 0 : is_real_gpu;
}

void assert_status_ok(pln_status status, const char *file, int line) {
    if (status != PLN_OK)
        fail_msg("%s:%d: %s", file, line, pln_last_error());
}

static void absent_device(void **state) {
    (void)state;
    skip();
}

static int run_on_device(const char *name, bool is_required, const struct CMUnitTest *tests,
                         size_t count) {
    /* Three threads split work unevenly, however many cores there are. */
    tested_name = name;
    if (pln_device_open(name, &(pln_device_options){.threads = 3}, &tested) != PLN_OK) {
        print_message("%s %s: %s\n", name, is_required ? "FAILED" : "skipped", pln_last_error());
        const struct CMUnitTest absent[] = {cmocka_unit_test(absent_device)};
        return cmocka_run_group_tests_name(name, absent, NULL, NULL) + is_required;
    }
    pln_device_info info;
    is_real_gpu = has_driver() && pln_device_describe(tested, &info) == PLN_OK &&
                  !strstr(info.description, "in software");
    print_message("device %s\n", name);
    int failures = _cmocka_run_group_tests(name, tests, count, NULL, NULL);
    pln_device_free(tested);
    return failures;
}

int run_on_devices(const struct CMUnitTest *tests, size_t count) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (setenv("PLANISH_POISON", "1", 1) != 0 ||
        pln_device_open("reference", NULL, &reference) != PLN_OK)
        return EXIT_FAILURE;
    if (getenv("PLANISH_TEST_NAME"))
        cmocka_set_test_filter(getenv("PLANISH_TEST_NAME"));
    const char *only = getenv("PLANISH_TEST_DEVICE");
    int failures = run_on_device(only ? only : "cpu", true, tests, count);
    if (!only)
        failures += run_on_device("cuda", false, tests, count);
    if (!only && has_vulkan_gpu())
        failures += run_on_device("vulkan", false, tests, count);
    pln_device_free(reference);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static uint64_t seed_of(const char *name) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3;
    return hash;
}

enum { MODE_DECODE = 1, MODE_EXACT = 2, MODE_COUNT = 4 };

/* Adds to `failed_modes` if the case fails, and keeps the first problem. */
static void try_mode(case_builder build, const void *spec, const trial *want, uint64_t seed,
                     int mode, bool is_unaligned, char failed_modes[128], char problem[400]) {
    if (mode & MODE_EXACT && getenv("PLANISH_TEST_FAST_ONLY"))
        return;
    trial got = {.device = tested, .random = seed, .is_unaligned = is_unaligned};
    got.options.phase = mode & MODE_DECODE ? PLN_DECODE : PLN_PREFILL;
    got.options.precision = mode & MODE_EXACT ? PLN_EXACT : PLN_FAST;
    trial_run(&got, build, spec);
    char found[400];
    if (!trial_matches(&got, want, found, sizeof found)) {
        size_t length = strlen(failed_modes);
        if (length == 0)
            memcpy(problem, found, sizeof found);
        (void)snprintf(failed_modes + length, 128 - length, "%s%s-%s%s", length ? " " : "",
                       mode & MODE_EXACT ? "exact" : "fast",
                       mode & MODE_DECODE ? "decode" : "prefill", is_unaligned ? "-unaligned" : "");
    }
    trial_free(&got);
}

static void run_case(case_builder build, const void *spec, bool all_modes, const char *format,
                     va_list arguments) {
    char name[200];
    (void)vsnprintf(name, sizeof name, format, arguments);
    const char *filter = getenv("PLANISH_TEST_CASE");
    if (filter && !strstr(name, filter))
        return;
    if (getenv("PLANISH_TEST_VERBOSE"))
        print_message("%s\n", name);

    /* The name seeds the inputs and picks the modes, so a case is the same when run alone. */
    uint64_t seed = seed_of(name);
    int picked = (int)(seed >> 32) & (MODE_COUNT - 1);
    trial want = {.device = reference, .random = seed};
    trial_run(&want, build, spec);
    char failed_modes[128] = "", problem[400] = "";
    for (int mode = 0; mode < MODE_COUNT; mode++) {
        if (all_modes || mode == MODE_COUNT - 1 - picked)
            try_mode(build, spec, &want, seed, mode, false, failed_modes, problem);
    }
    try_mode(build, spec, &want, seed, picked, true, failed_modes, problem);
    trial_free(&want);

    case_count++;
    if (*failed_modes && (++failure_count <= MAX_LINES_A_TEST || getenv("PLANISH_TEST_VERBOSE")))
        print_message("FAIL %s (%s): %s\n", name, failed_modes, problem);
}

void check(case_builder build, const void *spec, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    run_case(build, spec, false, format, arguments);
    va_end(arguments);
}

void check_all_modes(case_builder build, const void *spec, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    run_case(build, spec, true, format, arguments);
    va_end(arguments);
}

void finish_cases(void) {
    int cases = case_count, failures = failure_count;
    case_count = failure_count = 0;
    if (cases == 0)
        skip();
    if (failures > 0)
        fail_msg("%d of %d cases failed on %s", failures, cases, tested_name);
}
