#include "quantize/quantize.h"

#include "hub/companions.h"
#include "hub/hub.h"
#include "model/open.h"
#include "quantize/config.h"
#include "quantize/divergence.h"
#include "quantize/weights.h"
#include "system/signals.h"
#include "terminal/messages.h"

#include <stdlib.h>
#include <string.h>

typedef struct job {
    const cli_call *call;
    const char *output, *text_path;
    int bits, group;
    bool no_report;

    pln_device *cpu;
    pln_device_info cpu_info;
    char *source;
    pln_checkpoint *checkpoint;
    quantize_plan plan;
    samples seen, held_out;
    calibration *inputs;
} job;

/* The estimate checks that the family is known and that its tensors are all there. */
static pln_status check_source(const job *j, const char *path, const pln_checkpoint *checkpoint,
                               pln_memory_estimate *estimate) {
    const char *format = pln_checkpoint_format(checkpoint);
    if (strcmp(format, "safetensors") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "%s: the format is %s, and quantize needs unquantised safetensors", path,
                        format);
    return pln_model_estimate(j->cpu, checkpoint, NULL, estimate);
}

static pln_status check_download(const void *user, const char *path) {
    pln_checkpoint *checkpoint;
    PLN_TRY(pln_checkpoint_open(path, NULL, &checkpoint));
    pln_status status = check_source(user, path, checkpoint, &(pln_memory_estimate){0});
    pln_checkpoint_free(checkpoint);
    return status;
}

static pln_status prepare(job *j) {
    PLN_TRY(pln_device_open("cpu", &j->call->device, &j->cpu));
    PLN_TRY(pln_device_describe(j->cpu, &j->cpu_info));
    hub_check check = {.run = check_download, .user = j};
    PLN_TRY(hub_resolve_checked(j->call->operands[0], HUB_NEED_MODEL, &check, &j->source));
    pln_checkpoint_options options = {.on_warning = cli_warning};
    PLN_TRY(pln_checkpoint_open(j->source, &options, &j->checkpoint));
    pln_memory_estimate estimate = {0};
    PLN_TRY(check_source(j, j->source, j->checkpoint, &estimate));
    PLN_TRY(quantize_plan_make(j->checkpoint, j->bits, j->group, &j->plan));
    if (!j->text_path)
        return PLN_OK;
    return samples_from_file(j->checkpoint, estimate.context_length, j->text_path, &j->seen,
                             &j->held_out);
}

static pln_status fill_folder(const job *j, staged_folder *folder) {
    PLN_TRY(quantize_write_config(&j->plan, folder));
    for (const cli_companion *file = cli_companions; file->name; file++)
        PLN_TRY(staged_folder_copy(folder, j->source, file->name));
    PLN_TRY(quantize_write_weights(&j->plan, j->inputs, j->cpu_info.threads, folder));
    return staged_folder_commit(folder);
}

/* A trial leaves nothing, but finds a bad destination before a long calibration. */
static pln_status write_folder(const job *j, bool is_trial) {
    cli_hold_signals();
    staged_folder folder;
    pln_status status = staged_folder_open(j->output, &folder);
    if (status == PLN_OK && !is_trial)
        status = fill_folder(j, &folder);
    staged_folder_close(&folder);
    cli_release_signals();
    return status;
}

/* The folder is whole by now, so a failure here, as when the source is too large to run, is none of
 * the command's. */
static void report(const job *j) {
    pln_device *device;
    pln_status status = cli_open_device(j->call, &device);
    if (!status)
        status = quantize_report_divergence(device, j->source, j->output, &j->held_out);
    if (status)
        cli_error("warning: the KL divergence was not measured: %s", pln_last_error());
    pln_device_free(device);
}

static pln_status quantize(job *j) {
    PLN_TRY(prepare(j));
    if (j->text_path) {
        PLN_TRY(write_folder(j, true));
        PLN_TRY(calibration_run(j->source, &j->plan, &j->seen, j->cpu_info.threads, &j->inputs));
    }
    PLN_TRY(write_folder(j, false));
    quantize_plan_note_exceptions(&j->plan);
    cli_note("wrote %s: %.1f MB of weights", j->output, (double)j->plan.data_bytes / 1e6);
    return PLN_OK;
}

int cli_quantize(cli_call *call) {
    job j = {.call = call, .bits = 4, .group = 64};
    const cli_option options[] = {
        {"output", 'o', "DIR", "the folder to make", .text = &j.output},
        {"bits", 0, "N", "2, 3, 4, 5, 6 or 8 bits a weight (default 4)", .integer = &j.bits},
        {"group-size", 0, "N", "32, 64 or 128 weights to a scale (default 64)",
         .integer = &j.group},
        {"calibrate", 0, "FILE", "round so as to keep the model's results on text like this",
         .text = &j.text_path},
        {"no-report", 0, NULL, "do not run the two models to measure their KL divergence",
         .flag = &j.no_report},
        {0},
    };
    cli_parse(call, options);
    if (!j.output || !*j.output)
        cli_bad_usage(call, "-o DIR is required");
    if (j.bits < 2 || j.bits > 8 || j.bits == 7)
        cli_bad_usage(call, "--bits must be 2, 3, 4, 5, 6 or 8");
    if (j.group != 32 && j.group != 64 && j.group != 128)
        cli_bad_usage(call, "--group-size must be 32, 64 or 128");

    int exit_status = cli_exit_status(quantize(&j));
    calibration_free(j.inputs);
    if (exit_status == CLI_OK && !j.no_report)
        report(&j);
    free(j.seen.tokens);
    free(j.held_out.tokens);
    quantize_plan_free(&j.plan);
    pln_checkpoint_free(j.checkpoint);
    free(j.source);
    pln_device_free(j.cpu);
    return exit_status;
}
