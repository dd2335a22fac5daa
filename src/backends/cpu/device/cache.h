/* The paged cache. A page holds one KV tile for each layer and head. A KV tile is the keys as
 * [size, PLN_PAGE_TOKENS] and then the values as [PLN_PAGE_TOKENS, padded value size], so that both
 * of attention's products run along vectors and neither needs a sum across lanes.
 *
 * A quantised KV tile ends with the keys' scales and the values'. At 4 bits, an element of a head's
 * first half has the low bits of a byte, and the same element of its second half has the high.
 *
 * A recurrent slot holds for each layer the convolution's rows, and then each head's state as
 * panels of [key size, PLN_STATE_COLUMNS]. */
#ifndef PLANISH_CPU_CACHE_H
#define PLANISH_CPU_CACHE_H

#include "backends/cpu/device/isa.h"

/* The offsets of a KV tile's arrays, and its size. */
typedef struct pln_kv_tile_layout {
    int64_t values, scales, bytes;
} pln_kv_tile_layout;

static inline pln_kv_tile_layout pln_kv_tile_layout_of(const pln_cache_layout *layout) {
    int64_t bits = layout->bits ? layout->bits : 8 * pln_element_bytes(layout->dtype);
    int64_t element_bytes = PLN_PAGE_TOKENS * bits / 8;
    pln_kv_tile_layout kv_tile = {.values = layout->head_size * element_bytes};
    kv_tile.scales = kv_tile.values + pln_padded(layout->value_size) * element_bytes;
    kv_tile.bytes = kv_tile.scales + (layout->bits ? 2 * PLN_PAGE_TOKENS * 4 : 0);
    return kv_tile;
}

static inline int64_t pln_conv_floats(const pln_recurrent_layout *layout) {
    return pln_padded(layout->channels) * (layout->taps - 1);
}

static inline int64_t pln_head_state_floats(const pln_recurrent_layout *layout) {
    return layout->key_size * pln_round_up(layout->value_size, PLN_STATE_COLUMNS);
}

char *pln_cpu_cache_kv_tile(const pln_cache *cache, int64_t page, int layer, int64_t head);
float *pln_cpu_cache_state(const pln_cache *cache, int64_t slot, int layer);

/* Stores one position's key and value, given as padded floats, which it may change. */
void pln_store_in_kv_tile(const pln_isa *isa, const pln_cache_layout *layout, char *kv_tile,
                          int64_t position, float *key, float *value);

pln_status pln_cpu_cache_open(pln_cache *cache);
void pln_cpu_cache_close(pln_cache *cache);
pln_status pln_cpu_cache_grow(pln_cache *cache, int64_t pages);
pln_status pln_cpu_cache_shrink(pln_cache *cache, int64_t *pages);
pln_status pln_cpu_cache_copy_page(pln_cache *cache, int64_t target, int64_t source);

#endif
