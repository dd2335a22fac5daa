/* AMX's tile registers. Their intrinsics paste a register's number into assembly, so it has to be a
 * literal or a macro. */
#ifndef PLANISH_CPU_INNER_TILES_H
#define PLANISH_CPU_INNER_TILES_H

#include "backends/cpu/inner/avx512.h"

enum { REGISTER_ROWS = 16, REGISTER_BYTES = 64 };

#define SUMS_0 0
#define SUMS_1 1
#define SUMS_2 2
#define SUMS_3 3
#define INPUT_0 4
#define INPUT_1 5
#define WEIGHT_0 6
#define WEIGHT_1 7

typedef struct tile_config {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} tile_config;

/* GCC does not know that the tile loads read memory. */
PLN_INLINE void order_memory(const void *memory) {
    __asm__ volatile("" : : "r"(memory) : "memory");
}

/* For products of `rows` by `depth` of the input and a vector of the weight's rows. */
static void shape_registers(int64_t rows, int depth) {
    tile_config config = {.palette = 1};
    for (int i = SUMS_0; i <= WEIGHT_1; i++) {
        config.bytes[i] = (uint16_t)(i == INPUT_0 || i == INPUT_1 ? 2 * depth : REGISTER_BYTES);
        config.rows[i] = (uint8_t)(i < WEIGHT_0 ? rows : depth / 2);
    }
    order_memory(&config);
    _tile_loadconfig(&config);
}

#endif
