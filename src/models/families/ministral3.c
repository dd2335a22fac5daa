/* Ministral 3: Llama whose attention sharpens with the position, by a step at each multiple of the
 * trained length. Its checkpoints, and Mistral Small 3's, wrap the text model in the type mistral3.
 */
#include "models/family.h"

#include "formats/gguf/config.h"

#include <math.h>

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *attention_norm, *mlp_norm;
    pln_projection q, k, v, o;
    pln_mlp mlp;
} layer;

typedef struct model {
    int head_size;
    float eps;
    pln_rope_table rope;
    pln_tensor *temperatures; /* f32 [positions, 1]; or NULL */
    pln_ends ends;
    layer layers[];
} model;

#define INTO(member) PLN_INTO(layer, member)

static const pln_weight_spec LAYER[] = {
    {"input_layernorm", "attn_norm", {PLN_HIDDEN}, INTO(attention_norm)},
    {"self_attn.q_proj",
     "attn_q",
     {PLN_QUERIES, PLN_HIDDEN},
     PLN_BY_HEADS,
     INTO(q),
     .gguf_interleaves = true},
    {"self_attn.k_proj",
     "attn_k",
     {PLN_KEYS, PLN_HIDDEN},
     PLN_BY_KEY_HEADS,
     INTO(k),
     .gguf_interleaves = true},
    {"self_attn.v_proj", "attn_v", {PLN_KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, INTO(v)},
    {"self_attn.o_proj", "attn_output", {PLN_HIDDEN, PLN_QUERIES}, PLN_AFTER_HEADS, INTO(o)},
    {"post_attention_layernorm", "ffn_norm", {PLN_HIDDEN}, INTO(mlp_norm)},
    {"mlp.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"mlp.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {0},
};

/* RoPE only turns a head, so the queries may be scaled first, where the product's kernel can do it.
 */
static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x,
                           pln_value temperature) {
    pln_value q = pln_project(pass, x, l->q);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    if (m->temperatures)
        q = pln_mul(pass->g, q, temperature);
    q = pln_rotate(pass, pln_split_heads(pass, q, m->head_size), &m->rope);
    k = pln_rotate(pass, k, &m->rope);
    return pln_project(pass, pln_attend(pass, l->cache, q, k, v, 0), l->o);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    const model *m = pass->network->model;
    pln_value temperature = PLN_NONE;
    if (m->temperatures)
        temperature =
            pln_gather_rows(pass->g, pln_input(pass->g, m->temperatures), pass->rope_positions);
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        pln_value normed = pln_rms(pass, x, l->attention_norm, m->eps);
        x = pln_add(pass->g, x, attention(pass, m, l, normed, temperature));
        x = pln_add(pass->g, x, pln_swiglu(pass, pln_rms(pass, x, l->mlp_norm, m->eps), &l->mlp));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

static void want_temperatures(pln_planner *p, model *m) {
    pln_config settings = pln_rope_settings(p->config, NULL);
    if (!settings.json)
        PLN_CONFIG_FAIL(settings, PLN_ERROR_FORMAT, "rope_parameters is missing");
    float beta = (float)pln_config_number(settings, "llama_4_scaling_beta", 0);
    if (beta == 0 || *settings.status)
        return;
    int length = p->network->context_length;
    float *values = pln_want_computed(&p->network->weights, PLN_F32, PLN_SHAPE(length, 1), NULL,
                                      &m->temperatures);
    for (int position = 0; values && position < length; position++) {
        int steps = position / m->rope.trained_length;
        values[position] = 1 + beta * logf(1 + (float)steps);
    }
}

static void plan(pln_planner *p) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p,
                   (pln_size_defaults){.context_length = 262144, .kv_heads = 8, .head_size = 128});
    pln_read_mlp_size(p);
    pln_require_silu(p->config);
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "rms_norm_eps", 1e-5);
    pln_want_rope(p, &m->rope, (pln_rope_defaults){.theta = 1e4});
    want_temperatures(p, m);
    pln_want_ends(p, PLN_ENDS, &m->ends);
    int window = pln_read_window(p->config, 0);
    for (int i = 0; i < p->network->layer_count; i++) {
        m->layers[i].cache = pln_declare_attention(p, window);
        pln_want_table(p, i, LAYER, &m->layers[i]);
    }
}

/* GGUF keeps mscale_all_dim alone, and llama.cpp takes mscale to be 1. */
static pln_status from_gguf(pln_checkpoint *checkpoint) {
    static const pln_renaming keys[] = {
        {"rope.scaling.yarn_log_multiplier", "mscale_all_dim"},
        {"rope.scaling.original_context_length", "original_max_position_embeddings"},
        {"attention.temperature_scale", "llama_4_scaling_beta"},
        {0},
    };
    pln_json *scaling;
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    PLN_TRY(pln_set_size(scaling, "mscale", 1));
    return pln_gguf_copy_numbers(checkpoint, "mistral3", keys, scaling);
}

const pln_family pln_ministral3 = {"ministral3",
                                   plan,
                                   body,
                                   head,
                                   PLN_ENDS,
                                   {LAYER},
                                   .gguf = {"mistral3", .translate = from_gguf}};
const pln_family pln_mistral3 = {"mistral3", .wraps = "mistral"};
