/* The harness that checks every op on every device against the reference device.
 *
 * A case is a function that records a graph from seeded inputs. The harness builds it on the
 * reference and then, in several modes, on the device under test. Every tensor lies between guard
 * bytes, and outputs, arena and unused cache start as NaN. A failing case prints one line and the
 * test goes on. docs/testing-ops.md lists the environment variables. */
#ifndef PLANISH_TESTS_HARNESS_H
#define PLANISH_TESTS_HARNESS_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <planish/planish.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Entry `index` of an array, going round. */
#define CYCLE(array, index) ((array)[(index) % COUNT(array)])

/* Half the gap between 1 and the next f32. */
#define ROUNDOFF 0x1p-24

extern const pln_dtype float_dtypes[3];

/* Devices */

/* A program's main: runs the tests once for each device, and reports an absent one as skipped. */
int run_on_devices(const struct CMUnitTest *tests, size_t count);
#define RUN_ON_DEVICES(tests) run_on_devices(tests, COUNT(tests))

pln_device *tested_device(void);
pln_device_info tested_info(void);
pln_device *reference_device(void);

/* Whether the tested device is of this kind, such as "cuda". */
bool is_device(const char *kind);

/* Whether it works through a GPU's driver, and so cannot reach the host's memory or functions. */
bool has_driver(void);

/* Whether to run the cases too slow for a small CI machine: on a GPU, or when asked. */
bool is_thorough(void);

#define assert_ok(call) assert_status_ok((call), __FILE__, __LINE__)
void assert_status_ok(pln_status status, const char *file, int line);

/* Cases */

/* An element may be off by absolute + relative * |expected|, plus one step of a 16-bit dtype, since
 * the slightest error can tip a rounding. With both zero the bits must match, NaN payloads aside.
 */
typedef struct tolerance {
    double relative, absolute;
    bool keeps_payloads;
    bool is_unchecked; /* only the guards are looked at */
} tolerance;

#define EXACTLY ((tolerance){0})
#define SAME_BITS ((tolerance){.keeps_payloads = true})
#define UNCHECKED ((tolerance){.is_unchecked = true})
#define WITHIN(relative_error, absolute_error)                                                     \
    ((tolerance){.relative = (relative_error), .absolute = (absolute_error)})

typedef struct guarded_tensor {
    pln_tensor *whole, *view;
    unsigned char *image; /* what `whole` held at the start */
    size_t offset;        /* of the view */
    bool is_output;
    unsigned char *result; /* what `whole` held after the run */
    tolerance allowed;
    int twin; /* if not -1, another output whose bytes from twin_offset on equal this one's */
    size_t twin_offset;
} guarded_tensor;

enum { MAX_TENSORS = 64, MAX_BLOCKS = 256 };

/* One case on one device in one mode. Builders use the first four fields. */
typedef struct trial {
    pln_device *device;
    pln_graph *g;
    pln_compile_options options;
    uint64_t random;

    const char *fault;
    guarded_tensor tensors[MAX_TENSORS];
    void *blocks[MAX_BLOCKS];
    int tensor_count, block_count;
    pln_status status;
    bool is_unaligned;
    char message[256];
} trial;

typedef void (*case_builder)(trial *t, const void *spec);

/* Runs a case on aligned and on unaligned tensors. The rest of the arguments name it. */
void check(case_builder build, const void *spec, const char *format, ...) PLN_PRINTF(3);

/* The same in both phases and both precisions, for linears and attention. */
void check_all_modes(case_builder build, const void *spec, const char *format, ...) PLN_PRINTF(3);

/* Ends a test: it fails if any of its cases did. */
void finish_cases(void);

/* For builders */

uint32_t random_bits(uint64_t *random);
int32_t random_below(uint64_t *random, int64_t limit);
float random_float(uint64_t *random, float spread); /* uniform within plus or minus `spread` */
void shuffle(uint64_t *random, int32_t *values, int64_t count);

int64_t elements_of(pln_shape shape);

/* "4x512", valid until the second call after this one. */
const char *shape_name(pln_shape shape);

/* Keeps the trial's first failure; true for PLN_OK. */
bool trial_note(trial *t, pln_status status);

/* Zeroed host memory that lasts as long as the trial. */
void *trial_memory(trial *t, size_t size);
float *random_floats(trial *t, int64_t count, float spread);

/* Inputs: from elements of the dtype, from floats, and random. */
pln_value raw_input(trial *t, pln_dtype dtype, pln_shape shape, const void *data);
pln_value float_input(trial *t, pln_dtype dtype, pln_shape shape, const float *values);
pln_value random_input(trial *t, pln_dtype dtype, pln_shape shape, float spread);

/* Makes `value` an output that must match the reference's, and returns the output's number. */
int expect(trial *t, pln_value value, tolerance allowed);

/* The same, and it must equal an earlier output from element `first` on, bit for bit. */
void expect_twin(trial *t, pln_value value, tolerance allowed, int output, int64_t first);

/* The run must fail with the reference's message, which holds `text`. */
void expect_fault(trial *t, const char *text);

/* Runs what has been recorded, and starts a new graph. */
void trial_flush(trial *t);

/* For the harness itself */

void trial_run(trial *t, case_builder build, const void *spec);
void trial_free(trial *t);

/* False, with the first difference described, unless `got` is as good as `want`. */
bool trial_matches(const trial *got, const trial *want, char *problem, size_t size);

#endif
