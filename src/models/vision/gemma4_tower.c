/* The maths of Gemma 4's tower. */
#include "models/vision/gemma4.h"

#include <math.h>

enum { MAX_PAIRS = 128 };

static pln_value rms(const pln_vision_pass *pass, pln_value x, pln_tensor *weight) {
    const pln_gemma4_vision *tower = pass->vision->tower;
    return pln_rms_norm(pass->g, x, weight ? pln_input(pass->g, weight) : PLN_NONE, tower->eps,
                        NULL);
}

static pln_value project(const pln_vision_pass *pass, pln_value x,
                         const pln_clipped_linear *linear) {
    pln_graph *g = pass->g;
    const pln_gemma4_vision *tower = pass->vision->tower;
    const float *bounds = linear->bounds;
    if (!tower->is_clipped)
        return pln_linear(g, x, pln_input(g, linear->weight));
    x = pln_clamp(g, x, bounds[PLN_INPUT_MIN], bounds[PLN_INPUT_MAX]);
    x = pln_linear(g, x, pln_input(g, linear->weight));
    return pln_clamp(g, x, bounds[PLN_OUTPUT_MIN], bounds[PLN_OUTPUT_MAX]);
}

/* The learned position of each patch's column, or of its row. */
static pln_value look_up_place(const pln_vision_pass *pass, bool is_row) {
    pln_graph *g = pass->g;
    const pln_gemma4_vision *tower = pass->vision->tower;
    int64_t count =
        (int64_t)pass->vision->patching.merge * (is_row ? pass->grid.height : pass->grid.width);
    pln_value table =
        pln_slice(g, pln_input(g, tower->position_table), tower->places_axis, 0, count);
    table = pln_reshape(g, pln_slice(g, table, 1 - tower->places_axis, is_row, 1),
                        PLN_SHAPE(count, -1));
    return pln_gather_rows(
        g, table, pln_reshape(g, pln_slice(g, pass->places, 0, !is_row, 1), PLN_SHAPE(-1)));
}

static pln_value embed(const pln_vision_pass *pass) {
    const float eps = 1e-5f; /* of the layer norms */
    pln_graph *g = pass->g;
    const pln_gemma4_vision *tower = pass->vision->tower;
    int size = pln_patch_size(pass->vision);
    pln_value x = pln_normalised_patches(pass);
    if (tower->channels_first) {
        x = pln_permute(g, pln_reshape(g, x, PLN_SHAPE(-1, size / PLN_RGB, PLN_RGB)),
                        PLN_AXES(0, 2, 1));
        x = pln_reshape(g, x, PLN_SHAPE(-1, size));
    }
    pln_value places = pln_add(g, look_up_place(pass, false), look_up_place(pass, true));
    if (tower->has_blocks)
        return pln_add(g, pln_linear(g, x, pln_input(g, tower->patch_embedding.weight)), places);
    x = pln_affine_linear(g, pln_affine_norm(g, x, tower->pixel_norm, eps), tower->patch_embedding);
    x = pln_add(g, pln_affine_norm(g, x, tower->patch_norm, eps), places);
    return pln_affine_norm(g, x, tower->placed_norm, eps);
}

/* The first half of a head turns with the patch's column and the second with its row, each as a
 * head of its own would. Swapping the middle quarters makes that one rotation, and changes no
 * score. */
static pln_value rotate(const pln_vision_pass *pass, pln_value heads) {
    pln_graph *g = pass->g;
    const pln_gemma4_vision *tower = pass->vision->tower;
    int pairs = tower->head_size / 2, quarter = pairs / 2;
    float frequencies[MAX_PAIRS];
    int32_t axes[MAX_PAIRS];
    for (int i = 0; i < pairs; i++) {
        frequencies[i] = (float)pow(tower->rope_theta, -(double)(i % quarter) / quarter);
        axes[i] = i < quarter;
    }
    pln_value x =
        pln_permute(g, pln_reshape(g, heads, PLN_SHAPE(-1, 2, 2, quarter)), PLN_AXES(0, 2, 1, 3));
    x = pln_reshape(g, x, pln_value_shape(g, heads));
    return pln_rope(g, x, pass->places, pln_constant(g, PLN_F32, PLN_SHAPE(pairs), frequencies),
                    &(pln_rope_options){.axes = pln_constant(g, PLN_I32, PLN_SHAPE(pairs), axes)});
}

static pln_value normed_heads(const pln_vision_pass *pass, pln_value x,
                              const pln_clipped_linear *linear, pln_tensor *norm) {
    const pln_gemma4_vision *tower = pass->vision->tower;
    int64_t patches = pln_value_shape(pass->g, x).dims[0];
    x = pln_reshape(pass->g, project(pass, x, linear), PLN_SHAPE(patches, -1, tower->head_size));
    return pln_cast(pass->g, rms(pass, x, norm), pass->attention_dtype);
}

static pln_value attention(const pln_vision_pass *pass, const pln_gemma4_block *block,
                           pln_value x) {
    pln_graph *g = pass->g;
    pln_value q = rotate(pass, normed_heads(pass, x, &block->linears[PLN_Q], block->q_norm));
    pln_value k = rotate(pass, normed_heads(pass, x, &block->linears[PLN_K], block->k_norm));
    pln_value v = normed_heads(pass, x, &block->linears[PLN_V], NULL);
    pln_value mixed = pln_attention(g, q, k, v, &(pln_attention_options){.scale = 1, .full = true});
    mixed = pln_reshape(g, mixed, PLN_SHAPE(pln_value_shape(g, x).dims[0], -1));
    return project(pass, pln_cast(g, mixed, PLN_F32), &block->linears[PLN_O]);
}

static pln_value mlp(const pln_vision_pass *pass, const pln_gemma4_block *block, pln_value x) {
    pln_value gate = project(pass, x, &block->linears[PLN_GATE]);
    pln_value up = project(pass, x, &block->linears[PLN_UP]);
    return project(pass, pln_gelu_tanh_mul(pass->g, gate, up), &block->linears[PLN_DOWN]);
}

/* A token is the mean of its patches. */
static pln_value pool(const pln_vision_pass *pass, pln_value x) {
    pln_graph *g = pass->g;
    const pln_gemma4_vision *tower = pass->vision->tower;
    int64_t width = pass->vision->hidden_size;
    x = pln_mean(g, pln_reshape(g, x, PLN_SHAPE(pln_grid_tokens(pass->grid), -1, width)), 1);
    x = pln_scale(g, pln_reshape(g, x, PLN_SHAPE(-1, width)), sqrtf((float)width));
    if (!tower->mean)
        return x;
    return pln_mul(g, pln_subtract(g, x, pln_input(g, tower->mean)), pln_input(g, tower->scale));
}

pln_value pln_gemma4_record(const pln_vision_pass *pass, pln_value planes[PLN_MAX_PLANES]) {
    pln_graph *g = pass->g;
    const pln_gemma4_vision *tower = pass->vision->tower;
    pln_value x = pass->first ? pass->input : embed(pass);
    for (int i = pass->first; tower->has_blocks && i < pass->end; i++) {
        const pln_gemma4_block *block = &tower->blocks[i];
        pln_value y = attention(pass, block, rms(pass, x, block->before_attention));
        x = pln_add(g, x, rms(pass, y, block->after_attention));
        y = mlp(pass, block, rms(pass, x, block->before_mlp));
        x = pln_add(g, x, rms(pass, y, block->after_mlp));
    }
    if (pass->end == pass->vision->depth) {
        pln_value tokens = tower->has_blocks ? pool(pass, x) : x;
        planes[0] = pln_linear(g, rms(pass, tokens, NULL), pln_input(g, tower->projection));
    }
    return x;
}
