/* The buffers that a kernel reads and writes, whatever its kind. */
#ifndef PLANISH_COMPILER_USES_H
#define PLANISH_COMPILER_USES_H

#include "core/kernel.h"

/* The widest kernel is a product: x, a norm, and each part's two weights and epilogue. */
enum { PLN_MAX_READS = 4 + PLN_MAX_PARTS * (2 + PLN_MAX_STEPS), PLN_MAX_WRITES = PLN_MAX_PARTS };

typedef struct pln_use {
    const pln_buffer *buffer;
    const pln_buffer *in_step_with; /* an output whose element i alone needs element i, or NULL */
} pln_use;

/* A buffer is listed once for each operand that names it. */
typedef struct pln_uses {
    int read_count, write_count;
    pln_use reads[PLN_MAX_READS];
    const pln_buffer *writes[PLN_MAX_WRITES];
} pln_uses;

void pln_kernel_uses(const pln_kernel *kernel, pln_uses *uses);

/* Whether an earlier read in the list names the same memory. */
bool pln_read_is_repeated(const pln_uses *uses, int read);

#endif
