/* The reports for other tools. Their only text is op names and dtypes, which need no escapes. */
#include <inttypes.h>

#include "compiler/uses.h"
#include "runtime/report.h"

static void write_label(pln_report *report, const pln_buffer *buffer) {
    pln_report_add(report, "label=\"%s %s\"", pln_dtype_name(buffer->dtype),
                   pln_shape_text(&buffer->shape).text);
}

static void write_tensor(pln_report *report, const pln_buffer *buffer) {
    pln_report_add(report, "  tensor%zu [shape=ellipse, ", pln_storage_of(buffer)->number);
    write_label(report, buffer);
    pln_report_add(report, "];\n");
}

static void write_edges(pln_report *report, int index, const pln_uses *uses) {
    for (int i = 0; i < uses->read_count; i++) {
        const pln_buffer *buffer = uses->reads[i].buffer;
        const pln_storage *storage = pln_storage_of(buffer);
        if (pln_read_is_repeated(uses, i))
            continue;
        if (storage->is_input) {
            write_tensor(report, buffer);
            pln_report_add(report, "  tensor%zu -> kernel%d;\n", storage->number, index);
        } else {
            pln_report_add(report, "  kernel%d -> kernel%d [", storage->writer, index);
            write_label(report, buffer);
            pln_report_add(report, "];\n");
        }
    }
    for (int i = 0; i < uses->write_count; i++) {
        const pln_storage *storage = pln_storage_of(uses->writes[i]);
        if (!storage->is_output)
            continue;
        write_tensor(report, uses->writes[i]);
        pln_report_add(report, "  kernel%d -> tensor%zu;\n", index, storage->number);
    }
}

/* Dashed edges give the order of the kernels on each cache. */
static void write_cache_order(pln_report *report, const pln_ir *ir, const pln_cache *cache) {
    int previous = -1;
    for (int i = 0; i < ir->kernel_count; i++) {
        if (ir->kernels[i].main.params.cache != cache)
            continue;
        if (previous >= 0)
            pln_report_add(report, "  kernel%d -> kernel%d [style=dashed];\n", previous, i);
        previous = i;
    }
}

void pln_report_dot(pln_report *report) {
    const pln_ir *ir = &report->program->ir;
    pln_report_add(report, "digraph program {\n  node [shape=box];\n");
    for (int i = 0; i < ir->kernel_count; i++) {
        pln_report_add(report, "  kernel%d [label=\"%d: %s\"];\n", i, i, report->kernels[i].ops);
        pln_uses uses;
        pln_kernel_uses(&ir->kernels[i], &uses);
        write_edges(report, i, &uses);
    }
    for (int i = 0; i < ir->cache_count; i++)
        write_cache_order(report, ir, ir->caches[i].cache);
    pln_report_add(report, "}\n");
}

/* Trace events count in microseconds. The kernels are laid end to end. */
void pln_report_perfetto(pln_report *report) {
    uint64_t start = 0;
    pln_report_add(report, "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [");
    for (int i = 0; i < report->program->ir.kernel_count; i++) {
        const pln_kernel_info *kernel = &report->kernels[i];
        uint64_t nanoseconds = (uint64_t)(kernel->seconds * 1e9 + 0.5);
        pln_report_add(report,
                       "%s\n{\"name\": \"%s\", \"ph\": \"X\", \"pid\": 1, \"tid\": 1, "
                       "\"ts\": %" PRIu64 ".%03d, \"dur\": %" PRIu64 ".%03d, "
                       "\"args\": {\"kernel\": %d, \"bytes\": %" PRIu64 "}}",
                       i ? "," : "", kernel->ops, start / 1000, (int)(start % 1000),
                       nanoseconds / 1000, (int)(nanoseconds % 1000), i, kernel->bytes);
        start += nanoseconds;
    }
    pln_report_add(report, "\n]}\n");
}
