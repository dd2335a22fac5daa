/* What the compiler made of a graph, and where a program's time goes. Like any other call on a
 * program, these are for one thread at a time. */
#ifndef PLANISH_EXPLAIN_H
#define PLANISH_EXPLAIN_H

#include <planish/program.h>

typedef struct pln_program_info {
    size_t kernels;
    size_t ops;                /* in those kernels: reshapes and unused ops are in none */
    size_t missed_fusions;     /* patterns that were found and left apart */
    size_t arena_bytes;        /* the memory held for intermediates and scratch */
    size_t intermediate_bytes; /* what the ops' results would take, unfused and with no reuse */
    uint64_t reserved[8];
} pln_program_info;

PLN_API pln_status pln_program_describe(const pln_program *program, pln_program_info *info);

typedef struct pln_kernel_info {
    char ops[256];  /* their names in recorded order, as in "rms_norm + linear + add" */
    int op_count;   /* with a norm that the kernel repeats, which `ops` leaves to another */
    uint64_t bytes; /* read and written; those in a cache count once there is a profile */
    double seconds; /* from the latest pln_program_profile; 0 before one */
    /* NULL, or static text on why this device runs it well below the speed of its like. */
    const char *slow_path;
    uint64_t reserved[7];
} pln_kernel_info;

/* Describes the kernel that runs in place `index`. */
PLN_API pln_status pln_program_kernel(const pln_program *program, size_t index,
                                      pln_kernel_info *info);

/* Times `runs` runs and keeps each kernel's shortest time, then calls pln_run once more. All of
 * them have its effects, and it fails if one does. Kernels are timed apart, so their sum may differ
 * from the time of a whole run. */
PLN_API pln_status pln_program_profile(pln_program *program, int runs);

typedef enum pln_explain_format {
    PLN_EXPLAIN_TEXT = 0,     /* kernels, missed fusions, slow paths, the arena, any profile */
    PLN_EXPLAIN_DOT = 1,      /* the kernels and the data between them, for Graphviz */
    PLN_EXPLAIN_PERFETTO = 2, /* the profile as trace-event JSON; needs pln_program_profile */
} pln_explain_format;

/* Lends a report, until the next one or pln_program_free. */
PLN_API pln_status pln_program_explain(pln_program *program, pln_explain_format format,
                                       const char **text);

#endif
