/* The writers behind pln_program_explain. They print numbers through integers alone, so that the
 * host's locale cannot change them. */
#ifndef PLANISH_RUNTIME_REPORT_H
#define PLANISH_RUNTIME_REPORT_H

#include "runtime/program.h"

typedef struct pln_report {
    const pln_program *program;
    const pln_kernel_info *kernels;
    char *text;
    size_t length, capacity;
    bool lacks_memory; /* and so the text is not whole */
} pln_report;

void pln_report_add(pln_report *report, const char *format, ...) PLN_PRINTF(2);

void pln_report_text(pln_report *report);
void pln_report_dot(pln_report *report);
void pln_report_perfetto(pln_report *report);

#endif
