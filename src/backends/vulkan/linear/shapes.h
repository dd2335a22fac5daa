/* Which shader runs a part of a product, and in what sizes. */
#ifndef PLANISH_VULKAN_SHAPES_H
#define PLANISH_VULKAN_SHAPES_H

#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/linear/product_arguments.h"

/* Each kind sums in an order of its own, so neither the rows nor fusion has a say in the choice. */
typedef enum pln_vk_product_kind {
    PLN_VK_F32_DECODE,
    PLN_VK_F32_TILES,
    PLN_VK_F16_TILES, /* this and the rest take x in f16 */
    PLN_VK_MATRIX_TILES,
    PLN_VK_PREFILL_PANELS,
    PLN_VK_DECODE_PANELS, /* this and the rest go by the codings of panel_chunks.glsl */
    PLN_VK_DECODE_ODD_PANELS,
    PLN_VK_DECODE_DENSE_PANELS,
    PLN_VK_PRODUCT_KINDS,
} pln_vk_product_kind;

static inline bool pln_vk_takes_halves(pln_vk_product_kind kind) {
    return kind >= PLN_VK_F16_TILES;
}

pln_vk_product_kind pln_vk_kind_of(const pln_vk_abilities *can, const pln_kernel *kernel,
                                   const pln_part *part);

/* Fills in the shader, its sizes and its cost, and the arguments' grouping and segments. Returns
 * the rows of weights that a workgroup takes. */
uint32_t pln_vk_shape_product(const pln_vk_recorder *r, pln_vk_product_kind kind,
                              pln_vk_dispatch *d, pln_vk_product_arguments *a);

#endif
