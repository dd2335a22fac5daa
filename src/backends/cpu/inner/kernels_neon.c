/* Arm NEON with the dot-product extension. */
#define DOT_PAIRS_ROWS 0

#include "backends/cpu/inner/neon.h"

#include "backends/cpu/inner/kernels.h"

const pln_isa pln_isa_neon = KERNELS_NAMED("NEON");
