/* Compiling CUDA source while the program runs. */
#ifndef PLANISH_CUDA_COMPILE_H
#define PLANISH_CUDA_COMPILE_H

#include <planish/base.h>

/* Makes machine code for `architecture`, such as "sm_80", which the caller frees. `name` is what
 * the compiler's messages call the source. */
pln_status pln_cuda_compile(const char *name, const char *source, const char *architecture,
                            char **cubin);

#endif
