/* SmolLM3: Llama with RoPE left out of some layers. */
#include "models/family.h"

#include "formats/gguf/config.h"

typedef struct layer {
    pln_cache_layer cache;
    bool rotates;
    pln_tensor *attention_norm, *mlp_norm;
    pln_projection q, k, v, o;
    pln_mlp mlp;
} layer;

typedef struct model {
    int head_size;
    float eps;
    pln_rope_table rope;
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
     .bias = PLN_ATTENTION_BIAS,
     .gguf_interleaves = true},
    {"self_attn.k_proj",
     "attn_k",
     {PLN_KEYS, PLN_HIDDEN},
     PLN_BY_KEY_HEADS,
     INTO(k),
     .bias = PLN_ATTENTION_BIAS,
     .gguf_interleaves = true},
    {"self_attn.v_proj",
     "attn_v",
     {PLN_KEYS, PLN_HIDDEN},
     PLN_BY_KEY_HEADS,
     INTO(v),
     .bias = PLN_ATTENTION_BIAS},
    {"self_attn.o_proj",
     "attn_output",
     {PLN_HIDDEN, PLN_QUERIES},
     PLN_AFTER_HEADS,
     INTO(o),
     .bias = PLN_ATTENTION_BIAS},
    {"post_attention_layernorm", "ffn_norm", {PLN_HIDDEN}, INTO(mlp_norm)},
    {"mlp.gate_proj",
     "ffn_gate",
     {PLN_MLP, PLN_HIDDEN},
     PLN_BY_ROWS,
     INTO(mlp.gate),
     .bias = PLN_MLP_BIAS},
    {"mlp.up_proj",
     "ffn_up",
     {PLN_MLP, PLN_HIDDEN},
     PLN_BY_ROWS,
     INTO(mlp.up),
     .bias = PLN_MLP_BIAS},
    {"mlp.down_proj",
     "ffn_down",
     {PLN_HIDDEN, PLN_MLP},
     PLN_AFTER_ROWS,
     INTO(mlp.down),
     .bias = PLN_MLP_BIAS},
    {0},
};

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    if (l->rotates) {
        q = pln_rotate(pass, q, &m->rope);
        k = pln_rotate(pass, k, &m->rope);
    }
    return pln_project(pass, pln_attend(pass, l->cache, q, k, v, 0), l->o);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        x = pln_add(pass->g, x, attention(pass, m, l, pln_rms(pass, x, l->attention_norm, m->eps)));
        x = pln_add(pass->g, x, pln_swiglu(pass, pln_rms(pass, x, l->mlp_norm, m->eps), &l->mlp));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

/* Despite its name, no_rope_layers has 0 for the layers without RoPE. */
static bool has_rope(pln_config config, int index) {
    const pln_json *flags = pln_json_get(config.json, "no_rope_layers");
    if (!flags)
        return (index + 1) % pln_config_size(config, "no_rope_layer_interval", 4, INT32_MAX) != 0;
    if (pln_json_length(flags) <= (size_t)index)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "no_rope_layers needs an entry for each layer");
    return pln_json_is_true(pln_json_at(flags, (size_t)index));
}

static void plan(pln_planner *p) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p, (pln_size_defaults){.context_length = 32768, .kv_heads = 4});
    pln_read_mlp_size(p);
    pln_require_silu(p->config);
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "rms_norm_eps", 1e-6);
    pln_want_rope(p, &m->rope, (pln_rope_defaults){.theta = 2e6});
    pln_want_ends(p, PLN_ENDS, &m->ends);
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(p->config, "attention_bias", false);
    p->sizes[PLN_MLP_BIAS] = pln_config_flag(p->config, "mlp_bias", false);
    int window = pln_read_window(p->config, 0);
    bool uses_window = pln_config_flag(p->config, "use_sliding_window", false);
    for (int i = 0; i < p->network->layer_count; i++) {
        layer *l = &m->layers[i];
        l->rotates = has_rope(p->config, i);
        bool slides = window && pln_layer_has_type(p->config, i, "sliding_attention",
                                                   uses_window && !l->rotates);
        l->cache = pln_declare_attention(p, slides ? window : 0);
        pln_want_table(p, i, LAYER, l);
    }
}

static pln_status from_gguf(pln_checkpoint *checkpoint) {
    return pln_gguf_copy_list(checkpoint, "attention.rope_pattern", checkpoint->config,
                              "no_rope_layers");
}

const pln_family pln_smollm3 = {
    "smollm3", plan, body, head, PLN_ENDS, {LAYER}, .gguf = {"smollm3", .translate = from_gguf}};
