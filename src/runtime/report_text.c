/* The report for people. A model repeats its layers, so totals and misses are listed by kind. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/report.h"

typedef struct figure {
    char text[32];
} figure;

static figure with_unit(double value, const char *unit) {
    uint64_t tenths = (uint64_t)(value * 10 + 0.5);
    figure result;
    snprintf(result.text, sizeof result.text, "%" PRIu64 ".%d %s", tenths / 10, (int)(tenths % 10),
             unit);
    return result;
}

static figure size_figure(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB"};
    double value = (double)bytes / 1024;
    int unit = 0;
    for (; value >= 1024 && unit < 2; unit++)
        value /= 1024;
    return with_unit(value, units[unit]);
}

static void write_heading(pln_report *report, const char *first_column) {
    pln_report_add(report, "\n%6s %11s", first_column, "moves");
    if (report->program->seconds)
        pln_report_add(report, " %12s %13s", "time", "bandwidth");
    pln_report_add(report, "  ops\n");
}

static void write_row(pln_report *report, int number, const pln_kernel_info *row) {
    pln_report_add(report, "%6d %11s", number, size_figure(row->bytes).text);
    if (report->program->seconds) {
        double rate = row->seconds > 0 ? (double)row->bytes / row->seconds : 0;
        pln_report_add(report, " %12s %13s", with_unit(row->seconds * 1e6, "us").text,
                       with_unit(rate / 1e9, "GB/s").text);
    }
    pln_report_add(report, "  %s", row->ops);
    if (row->slow_path)
        pln_report_add(report, " (slow path: %s)", row->slow_path);
    pln_report_add(report, "\n");
}

typedef struct kind {
    const pln_kernel_info *first; /* among the report's kernels */
    int count;
    uint64_t bytes;
    double seconds;
} kind;

static int by_place(const void *a, const void *b) {
    const pln_kernel_info *x = ((const kind *)a)->first, *y = ((const kind *)b)->first;
    return (x > y) - (x < y);
}

static int compare_kernels(const pln_kernel_info *a, const pln_kernel_info *b) {
    int order = strcmp(a->ops, b->ops);
    return order ? order
                 : strcmp(a->slow_path ? a->slow_path : "", b->slow_path ? b->slow_path : "");
}

static int by_ops_then_place(const void *a, const void *b) {
    int order = compare_kernels(((const kind *)a)->first, ((const kind *)b)->first);
    return order ? order : by_place(a, b);
}

/* Sums the kernels that hold the same ops on the same path, and returns how many kinds there are.
 */
static size_t sum_kinds(const pln_kernel_info *kernels, size_t kernel_count, kind *kinds) {
    for (size_t i = 0; i < kernel_count; i++)
        kinds[i].first = &kernels[i];
    qsort(kinds, kernel_count, sizeof *kinds, by_ops_then_place);
    size_t count = 0;
    for (size_t i = 0; i < kernel_count; i++) {
        const pln_kernel_info *kernel = kinds[i].first;
        if (count == 0 || compare_kernels(kinds[count - 1].first, kernel) != 0)
            kinds[count++].first = kernel;
        kinds[count - 1].count++;
        kinds[count - 1].bytes += kernel->bytes;
        kinds[count - 1].seconds += kernel->seconds;
    }
    qsort(kinds, count, sizeof *kinds, by_place);
    return count;
}

static void write_totals(pln_report *report) {
    int kernel_count = report->program->ir.kernel_count;
    kind *kinds = calloc((size_t)kernel_count, sizeof *kinds);
    if (!kinds) {
        report->lacks_memory = true;
        return;
    }
    pln_kernel_info all = {.ops = "(all)"};
    write_heading(report, "count");
    size_t count = sum_kinds(report->kernels, (size_t)kernel_count, kinds);
    for (size_t i = 0; i < count; i++) {
        pln_kernel_info total = *kinds[i].first;
        all.bytes += total.bytes = kinds[i].bytes;
        all.seconds += total.seconds = kinds[i].seconds;
        write_row(report, kinds[i].count, &total);
    }
    write_row(report, kernel_count, &all);
    free(kinds);
}

static bool are_alike(const pln_ir *ir, const pln_miss *a, const pln_miss *b) {
    return ir->ops[a->first].op == ir->ops[b->first].op &&
           ir->ops[a->second].op == ir->ops[b->second].op && strcmp(a->reason, b->reason) == 0;
}

static void write_misses(pln_report *report, bool *is_counted) {
    const pln_ir *ir = &report->program->ir;
    const char *none = ir->options.no_fusion ? " all, since fusion is off" : " none";
    pln_report_add(report, "\nFusions missed:%s\n", ir->miss_count ? "" : none);
    for (size_t first = 0; first < ir->miss_count; first++) {
        if (is_counted[first])
            continue;
        const pln_miss *miss = &ir->misses[first];
        size_t others = 0;
        for (size_t i = first + 1; i < ir->miss_count; i++) {
            if (!is_counted[i] && are_alike(ir, miss, &ir->misses[i])) {
                is_counted[i] = true;
                others++;
            }
        }
        pln_report_add(report, "  kernels %d and %d", ir->ops[miss->first].kernel,
                       ir->ops[miss->second].kernel);
        if (others > 0)
            pln_report_add(report, " (and %zu more like them)", others);
        pln_report_add(report, ": %s\n", miss->reason);
    }
}

void pln_report_text(pln_report *report) {
    const pln_ir *ir = &report->program->ir;
    bool *is_counted = calloc(ir->miss_count + 1, sizeof *is_counted);
    if (!is_counted) {
        report->lacks_memory = true;
        return;
    }
    pln_report_add(report, "%d op%s in %d kernel%s on %s (%s, %s)\n", ir->op_count,
                   ir->op_count == 1 ? "" : "s", ir->kernel_count, ir->kernel_count == 1 ? "" : "s",
                   ir->device->name, ir->options.precision == PLN_FAST ? "fast" : "exact",
                   ir->options.phase == PLN_DECODE ? "decode" : "prefill");
    write_heading(report, "kernel");
    for (int i = 0; i < ir->kernel_count; i++)
        write_row(report, i, &report->kernels[i]);
    write_totals(report);
    write_misses(report, is_counted);
    pln_report_add(report, "\nArena: %s with scratch, for intermediates that sum to %s\n",
                   size_figure(ir->arena_bytes).text, size_figure(ir->intermediate_bytes).text);
    free(is_counted);
}
