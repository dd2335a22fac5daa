/* The maths of Qwen's tower. */
#include "models/vision/qwen.h"

#include <math.h>

enum { MAX_PAIRS = 128 };
static const float NORM_EPS = 1e-6f;

typedef struct rotation {
    pln_value frequencies;
    pln_rope_options options;
} rotation;

/* The first half of a head's pairs turns with the patch's row, and the second with its column. */
static rotation make_rotation(pln_graph *g, const pln_vision *vision) {
    const pln_qwen *qwen = vision->tower;
    int pairs = vision->hidden_size / qwen->heads / 2, half = pairs / 2;
    float frequencies[MAX_PAIRS];
    int32_t axes[MAX_PAIRS];
    for (int i = 0; i < pairs; i++) {
        frequencies[i] = (float)pow(qwen->rope_theta, -(double)(i % half) / half);
        axes[i] = i / half;
    }
    return (rotation){pln_constant(g, PLN_F32, PLN_SHAPE(pairs), frequencies),
                      {.axes = pln_constant(g, PLN_I32, PLN_SHAPE(pairs), axes)}};
}

static pln_value embed(const pln_vision_pass *pass) {
    pln_graph *g = pass->g;
    const pln_vision *vision = pass->vision;
    const pln_qwen *qwen = vision->tower;
    int64_t merge = vision->patching.merge, height = pass->grid.height, width = pass->grid.width;

    /* The learned positions are stretched over the image, then put in the patches' order. */
    pln_value table = pln_reshape(g, pln_input(g, qwen->position_table),
                                  PLN_SHAPE(qwen->table_side, qwen->table_side, -1));
    table = pln_resize_bilinear(g, table, height * merge, width * merge,
                                &(pln_resize_options){.align_corners = true});
    table = pln_reshape(g, table, PLN_SHAPE(height, merge, width, -1));
    table = pln_permute(g, table, PLN_AXES(0, 2, 1, 3));

    pln_value x = pln_affine_linear(g, pln_normalised_patches(pass), qwen->patch_embedding);
    return pln_add(g, x, pln_reshape(g, table, PLN_SHAPE(-1, vision->hidden_size)));
}

static pln_value attention(const pln_vision_pass *pass, const pln_qwen_block *block,
                           const rotation *turn, pln_value x) {
    pln_graph *g = pass->g;
    const pln_vision *vision = pass->vision;
    const pln_qwen *qwen = vision->tower;
    int64_t width = vision->hidden_size, heads = qwen->heads;
    pln_shape by_head = PLN_SHAPE(-1, heads, width / heads);

    pln_value qkv = pln_cast(g, pln_affine_linear(g, x, block->qkv), pass->attention_dtype);
    pln_value q = pln_reshape(g, pln_slice(g, qkv, -1, 0, width), by_head);
    pln_value k = pln_reshape(g, pln_slice(g, qkv, -1, width, width), by_head);
    pln_value v = pln_reshape(g, pln_slice(g, qkv, -1, 2 * width, width), by_head);
    q = pln_rope(g, q, pass->places, turn->frequencies, &turn->options);
    k = pln_rope(g, k, pass->places, turn->frequencies, &turn->options);
    pln_value mixed = pln_attention(g, q, k, v, &(pln_attention_options){.full = true});
    mixed = pln_cast(g, pln_reshape(g, mixed, PLN_SHAPE(-1, width)), PLN_F32);
    return pln_affine_linear(g, mixed, block->output);
}

static pln_value mlp(pln_graph *g, pln_value x, pln_affine up, pln_activation activation,
                     pln_affine down) {
    return pln_affine_linear(g, activation(g, pln_affine_linear(g, x, up)), down);
}

/* The last merger norms each patch, and the deep-stack ones each token. */
static pln_value merge(const pln_vision_pass *pass, const pln_merger *merger, pln_value x) {
    pln_graph *g = pass->g;
    x = pln_reshape(g, x, PLN_SHAPE(-1, pln_tensor_shape(merger->norm.weight).dims[0]));
    x = pln_affine_norm(g, x, merger->norm, NORM_EPS);
    x = pln_reshape(g, x, PLN_SHAPE(pln_grid_tokens(pass->grid), -1));
    return mlp(g, x, merger->up, pln_gelu, merger->down);
}

pln_value pln_qwen_record(const pln_vision_pass *pass, pln_value planes[PLN_MAX_PLANES]) {
    pln_graph *g = pass->g;
    const pln_vision *vision = pass->vision;
    const pln_qwen *qwen = vision->tower;
    rotation turn = make_rotation(g, vision);
    pln_value x = pass->first ? pass->input : embed(pass);
    for (int i = pass->first; i < pass->end; i++) {
        const pln_qwen_block *block = &qwen->blocks[i];
        pln_value normed = pln_affine_norm(g, x, block->attention_norm, NORM_EPS);
        x = pln_add(g, x, attention(pass, block, &turn, normed));
        normed = pln_affine_norm(g, x, block->mlp_norm, NORM_EPS);
        x = pln_add(g, x, mlp(g, normed, block->up, qwen->activation, block->down));
        for (int plane = 0; plane < vision->planes; plane++)
            if (vision->plane_blocks[plane] == i)
                planes[plane] = merge(pass, &qwen->mergers[plane], x);
    }
    return x;
}
