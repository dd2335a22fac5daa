/* AVX-512 with VNNI. */
#include "backends/cpu/inner/avx512.h"

#include "backends/cpu/inner/kernels.h"

const pln_isa pln_isa_avx512 = KERNELS_NAMED("AVX-512");
