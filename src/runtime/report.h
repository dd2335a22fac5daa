/* The writers behind pln_program_explain. They print numbers through integers alone, so that the
 * host's locale cannot change them. */
#ifndef PLANISH_RUNTIME_REPORT_H
#define PLANISH_RUNTIME_REPORT_H

#include <stdio.h>

#include "runtime/program.h"

typedef struct pln_report {
    const pln_program *program;
    const pln_kernel_info *kernels;
    FILE *stream;
} pln_report;

/* Each returns false if memory ran out. */
bool pln_report_text(const pln_report *report);
bool pln_report_dot(const pln_report *report);
bool pln_report_perfetto(const pln_report *report);

#endif
