/* The codebooks of GGUF's i-quants. */
#ifndef PLANISH_CORE_GRIDS_H
#define PLANISH_CORE_GRIDS_H

#include <stdint.h>

extern const uint16_t PLN_IQ1_S_GRID[2048];
extern const uint16_t PLN_IQ2_XXS_GRID[256];
extern const uint16_t PLN_IQ2_XS_GRID[512];
extern const uint16_t PLN_IQ2_S_GRID[1024];
extern const uint16_t PLN_IQ3_XXS_GRID[256];
extern const uint16_t PLN_IQ3_S_GRID[512];

#endif
