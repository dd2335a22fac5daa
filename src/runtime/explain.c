/* Describing and profiling a compiled program. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/arithmetic.h"
#include "compiler/uses.h"
#include "ops/table.h"
#include "runtime/report.h"

pln_status pln_program_describe(const pln_program *program, pln_program_info *info) {
    if (!program || !info)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_describe: program or info is NULL");
    const pln_ir *ir = &program->ir;
    *info = (pln_program_info){.kernels = (size_t)ir->kernel_count,
                               .ops = (size_t)ir->op_count,
                               .missed_fusions = ir->miss_count,
                               .arena_bytes = ir->arena_bytes,
                               .intermediate_bytes = ir->intermediate_bytes};
    return PLN_OK;
}

/* A kernel that picks elements out reads no more of them than it writes. */
static uint64_t bytes_read(const pln_kernel *kernel, const pln_uses *uses, int read) {
    const pln_buffer *buffer = uses->reads[read].buffer;
    size_t bytes = pln_storage_of(buffer)->bytes;
    if (buffer->dtype == PLN_PACKED && buffer->weight->offload)
        return 0; /* what crosses the link depends on what the cache holds */
    if (kernel->kind == PLN_KERNEL_EXPERTS && buffer->dtype == PLN_PACKED) {
        int64_t choices = pln_min(pln_shape_elements(&kernel->experts.experts->shape),
                                  pln_choosable_experts(buffer));
        int64_t experts = buffer->shape.dims[0];
        return choices < experts ? bytes / (size_t)experts * (size_t)choices : bytes;
    }
    if (kernel->kind != PLN_KERNEL_MAP && kernel->kind != PLN_KERNEL_EMBED &&
        kernel->main.op != PLN_OP_GATHER_ROWS)
        return bytes;
    double share = (double)pln_shape_elements(&uses->writes[0]->shape) /
                   (double)pln_shape_elements(&buffer->shape);
    return share < 1 ? (uint64_t)((double)bytes * share + 0.5) : bytes;
}

static void add_op_name(pln_kernel_info *info, const pln_op_record *op) {
    size_t length = strlen(info->ops);
    snprintf(info->ops + length, sizeof info->ops - length, "%s%s", length ? " + " : "",
             op->is_copy ? "copy" : pln_op_name(op->op));
}

static pln_kernel_info measure_kernel(const pln_program *program, size_t index) {
    const pln_kernel *kernel = &program->ir.kernels[index];
    pln_kernel_info info = {.op_count = kernel->op_count,
                            .bytes = program->cache_bytes ? program->cache_bytes[index] : 0,
                            .seconds = program->seconds ? program->seconds[index] : 0};
    const pln_backend *backend = program->ir.device->backend;
    info.slow_path = backend->slow_path ? backend->slow_path(program->plan, kernel) : NULL;
    pln_uses uses;
    pln_kernel_uses(kernel, &uses);
    for (int i = 0; i < uses.read_count; i++)
        if (!pln_read_is_repeated(&uses, i))
            info.bytes += bytes_read(kernel, &uses, i);
    for (int i = 0; i < uses.write_count; i++)
        info.bytes += pln_storage_of(uses.writes[i])->bytes;
    int op = program->ir.first_ops[index];
    do
        add_op_name(&info, &program->ir.ops[op]);
    while ((op = program->ir.ops[op].next));
    return info;
}

pln_status pln_program_kernel(const pln_program *program, size_t index, pln_kernel_info *info) {
    if (!program || !info)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_kernel: program or info is NULL");
    const pln_ir *ir = &program->ir;
    if (index >= (size_t)ir->kernel_count)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_kernel: index is %zu, expected below %d",
                        index, ir->kernel_count);
    *info = measure_kernel(program, index);
    return PLN_OK;
}

/* `shortest` has room for the times of one run after its own. */
static pln_status time_kernels(pln_program *program, int runs, double *shortest) {
    int count = program->ir.kernel_count;
    double *latest = shortest + count;
    for (int run = 0; run < runs; run++) {
        pln_status status = pln_program_poison(program);
        if (status == PLN_OK)
            status = program->ir.device->backend->profile(program->plan, latest);
        if (status != PLN_OK)
            return status;
        for (int i = 0; i < count; i++)
            if (run == 0 || latest[i] < shortest[i])
                shortest[i] = latest[i];
    }
    return PLN_OK;
}

static pln_status profile(pln_program *program, int runs, double *seconds, uint64_t *cache_bytes) {
    pln_program_finish(program, program->submitted);
    pln_status status = PLN_OK;
    for (int i = 0; i < program->ir.kernel_count && status == PLN_OK; i++)
        status = pln_count_cache_bytes(&program->ir.kernels[i], &cache_bytes[i]);
    if (status == PLN_OK)
        status = time_kernels(program, runs, seconds);
    /* Only an ordinary run hands over a fault, which would otherwise fail the caller's next one. */
    return status == PLN_OK ? pln_run(program) : status;
}

pln_status pln_program_profile(pln_program *program, int runs) {
    if (!program)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_profile: program is NULL");
    if (runs < 1)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_profile: runs is %d, expected at least 1",
                        runs);
    double *seconds = calloc(2 * (size_t)program->ir.kernel_count, sizeof *seconds);
    uint64_t *cache_bytes = calloc((size_t)program->ir.kernel_count, sizeof *cache_bytes);
    pln_status status = seconds && cache_bytes ? profile(program, runs, seconds, cache_bytes)
                                               : pln_fail_host_memory("program_profile");
    free(status == PLN_OK ? program->seconds : seconds);
    free(status == PLN_OK ? program->cache_bytes : cache_bytes);
    if (status == PLN_OK)
        program->seconds = seconds, program->cache_bytes = cache_bytes;
    return status;
}

static pln_kernel_info *describe_kernels(const pln_program *program) {
    const pln_ir *ir = &program->ir;
    pln_kernel_info *kernels = calloc((size_t)ir->kernel_count, sizeof *kernels);
    if (!kernels)
        return NULL;
    for (int i = 0; i < ir->kernel_count; i++)
        kernels[i] = measure_kernel(program, (size_t)i);
    return kernels;
}

/* NULL if memory ran out. */
static char *write_report(const pln_program *program, void (*writer)(pln_report *)) {
    pln_kernel_info *kernels = describe_kernels(program);
    if (!kernels)
        return NULL;
    pln_report report = {.program = program, .kernels = kernels};
    writer(&report);
    free(kernels);
    if (!report.lacks_memory)
        return report.text;
    free(report.text);
    return NULL;
}

pln_status pln_program_explain(pln_program *program, pln_explain_format format, const char **text) {
    static void (*const writers[])(pln_report *) = {
        [PLN_EXPLAIN_TEXT] = pln_report_text,
        [PLN_EXPLAIN_DOT] = pln_report_dot,
        [PLN_EXPLAIN_PERFETTO] = pln_report_perfetto,
    };
    if (text)
        *text = NULL;
    if (!program || !text)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_explain: program or text is NULL");
    if ((size_t)format >= sizeof writers / sizeof writers[0])
        return pln_fail(PLN_ERROR_ARGUMENT, "program_explain: %d is not a format", (int)format);
    if (format == PLN_EXPLAIN_PERFETTO && !program->seconds)
        return pln_fail(PLN_ERROR_ARGUMENT, "program_explain: a trace needs a profile first");
    char *report = write_report(program, writers[format]);
    if (!report)
        return pln_fail_host_memory("program_explain");
    free(program->report);
    *text = program->report = report;
    return PLN_OK;
}
