/* planish bench ops: each kernel's speed beside the rate at which the device copies memory. */
#include "bench/bench.h"
#include "bench/op_cases.h"
#include "model/open.h"
#include "system/clock.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* A trial queues runs for about this long, so that waiting for the last one hardly counts. */
#define TRIAL_SECONDS 0.01
/* A graphics driver lowers the GPU's clock while a case is set up, and takes a few tenths of a
 * second of work to raise it again. */
#define VULKAN_WARM_UP_SECONDS 0.5

typedef struct op_bench {
    int mebibytes, trials;
    cli_texts only;
    bool json;
    pln_device *device;
    pln_compile_options options;
    double copy_rate, warm_up_seconds;
} op_bench;

static pln_status time_runs(pln_program *program, int runs, double *seconds) {
    double start = cli_seconds();
    pln_status status = PLN_OK;
    for (int i = 0; i < runs && !status; i++)
        status = pln_submit(program, NULL);
    status = status ? status : pln_wait(program, 0);
    *seconds = (cli_seconds() - start) / runs;
    return status;
}

static int runs_in_trial(double seconds_a_run) {
    return (int)ceil(TRIAL_SECONDS / fmax(seconds_a_run, 1e-5));
}

/* The best trial counts, as it does for the copy rate. */
static pln_status time_program(const op_bench *b, pln_program *program, double *best) {
    pln_status status = time_runs(program, 1, best);
    double warm_at = cli_seconds() + b->warm_up_seconds;
    while (!status && cli_seconds() < warm_at)
        status = time_runs(program, runs_in_trial(*best), best);
    for (int trial = 0; trial < b->trials && !status; trial++) {
        double seconds;
        status = time_runs(program, runs_in_trial(*best), &seconds);
        *best = trial == 0 ? seconds : fmin(*best, seconds);
    }
    return status;
}

static pln_shape input_shape(const op_bench *b, const cli_op_case *c, pln_dtype dtype) {
    pln_shape shape = c->shape;
    if (shape.dims[0] == 0) {
        shape.dims[0] = ((int64_t)b->mebibytes << 20) / (int64_t)pln_dtype_size(dtype);
        for (int axis = 1; axis < shape.rank; axis++)
            shape.dims[0] /= shape.dims[axis];
    }
    return shape;
}

static pln_status print_json(const op_bench *b, const char *name, const cli_op_setup *s,
                             double seconds) {
    pln_json_writer w = cli_begin_json();
    pln_json_put_text(&w, "op", name);
    pln_json_put_text(&w, "dtype", pln_dtype_name(s->dtype));
    pln_json_open_array(&w, "shape");
    for (int axis = 0; axis < s->shape.rank; axis++)
        pln_json_put_integer(&w, NULL, s->shape.dims[axis]);
    pln_json_close_array(&w);
    pln_json_put_double(&w, "seconds", seconds);
    pln_json_put_integer(&w, "bytes", llround(s->bytes));
    pln_json_put_integer(&w, "operations", llround(s->operations));
    pln_json_put_integer(&w, "copy_bytes_s", llround(b->copy_rate));
    return cli_print_json(&w);
}

static void print_text(const op_bench *b, const char *name, const cli_op_setup *s, double seconds) {
    char shape[PLN_MAX_RANK * 24] = "";
    for (int axis = 0; axis < s->shape.rank; axis++)
        snprintf(shape + strlen(shape), sizeof shape - strlen(shape), "%s%lld", axis ? ", " : "",
                 (long long)s->shape.dims[axis]);
    double rate = s->bytes / seconds;
    printf("%-18s%-6s%-18s%12.1f us", name, pln_dtype_name(s->dtype), shape, 1e6 * seconds);
    if (s->bytes > 0)
        printf("%9.1f GB/s%6.1f%% of copy", rate / 1e9, 100 * rate / b->copy_rate);
    else if (s->operations > 0)
        printf("%9.2f TFLOP/s", s->operations / seconds / 1e12);
    putchar('\n');
}

static pln_status print_result(const op_bench *b, const char *name, const cli_op_setup *s,
                               double seconds) {
    pln_status status = PLN_OK;
    if (b->json)
        status = print_json(b, name, s, seconds);
    else
        print_text(b, name, s, seconds);
    return fflush(stdout) == 0 ? status : cli_output_error(errno);
}

static pln_status run_case(const op_bench *b, const cli_op_case *c, pln_dtype dtype) {
    cli_op_setup setup = {.device = b->device,
                          .g = pln_graph_new(b->device),
                          .dtype = dtype,
                          .shape = input_shape(b, c, dtype),
                          .options = b->options,
                          .layers = 1};
    c->record(&setup);
    pln_program *program = NULL;
    pln_status status =
        setup.status ? setup.status : pln_compile(setup.g, &setup.options, &program);
    double seconds = 0;
    if (!status)
        status = time_program(b, program, &seconds);
    pln_program_free(program);
    pln_graph_free(setup.g);
    return status ? pln_fail(status, "%s: %s", c->name, pln_last_error())
                  : print_result(b, c->name, &setup, seconds / setup.layers);
}

static bool is_wanted(const op_bench *b, const cli_op_case *c) {
    for (size_t i = 0; i < b->only.count; i++)
        if (strstr(c->name, b->only.items[i]))
            return true;
    return b->only.count == 0;
}

static pln_status measure_copy_rate(op_bench *b) {
    double warm_at = cli_seconds() + b->warm_up_seconds;
    do {
        pln_device_speed speed;
        pln_status status = pln_device_measure(b->device, &speed);
        if (status)
            return status;
        b->copy_rate = fmax(b->copy_rate, speed.copy_bytes_per_second);
    } while (cli_seconds() < warm_at);
    return PLN_OK;
}

static pln_status run_cases(op_bench *b) {
    pln_device_info info;
    pln_status status = pln_device_describe(b->device, &info);
    if (status)
        return status;
    b->warm_up_seconds = info.kind == PLN_DEVICE_VULKAN ? VULKAN_WARM_UP_SECONDS : 0;
    if ((status = measure_copy_rate(b)))
        return status;
    if (!b->json)
        printf("%s: %s; copies at %.1f GB/s, read plus written\n", info.name, info.description,
               b->copy_rate / 1e9);
    for (size_t i = 0; i < 2 * cli_op_case_count && !status; i++) {
        const cli_op_case *c = &cli_op_cases[i / 2];
        if (c->dtypes[i % 2] && is_wanted(b, c))
            status = run_case(b, c, c->dtypes[i % 2]);
    }
    return status;
}

int cli_bench_ops(cli_call *call) {
    op_bench b = {.mebibytes = 512, .trials = 3};
    const cli_option options[] = {
        {"only", 0, "TEXT", "only the ops whose names hold TEXT; may be repeated",
         .texts = &b.only},
        {"size", 0, "MIB", "the input of a memory-bound op (512)", .integer = &b.mebibytes,
         .min = 1, .max = 1 << 16},
        {"runs", 'r', "N", "timed trials after the warm-up (3)", .integer = &b.trials, .min = 1,
         .max = 1000},
        {"json", 0, NULL, "print one JSON object a line", .flag = &b.json},
        {0},
    };
    cli_parse(call, options);
    bool any = false;
    for (size_t i = 0; i < cli_op_case_count; i++)
        any |= is_wanted(&b, &cli_op_cases[i]);
    if (!any)
        cli_bad_usage(call, "no op's name holds \"%s\"", b.only.items[0]);
    b.options.no_fusion = call->context.no_fusion;
    b.options.precision = call->context.precision;

    pln_status status = cli_open_device(call, &b.device);
    if (!status)
        status = run_cases(&b);
    pln_device_free(b.device);
    return cli_exit_status(status);
}
