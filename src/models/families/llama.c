/* Llama, which SmolLM and SmolLM2 also are, and Mistral, which is Llama with a sliding window. */
#include "models/family.h"

#include "formats/gguf/config.h"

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
    q = pln_rotate(pass, q, &m->rope);
    k = pln_rotate(pass, k, &m->rope);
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

/* With a window, every layer slides unless layer_types says otherwise. */
static void plan(pln_planner *p, pln_size_defaults defaults, int window) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p, defaults);
    pln_read_mlp_size(p);
    pln_require_silu(p->config);
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "rms_norm_eps", 1e-6);
    pln_want_rope(p, &m->rope, (pln_rope_defaults){.theta = 1e4});
    pln_want_ends(p, PLN_ENDS, &m->ends);
    for (int i = 0; i < p->network->layer_count; i++) {
        bool slides = window && pln_layer_has_type(p->config, i, "sliding_attention", true);
        m->layers[i].cache = pln_declare_attention(p, slides ? window : 0);
        pln_want_table(p, i, LAYER, &m->layers[i]);
    }
}

static void plan_llama(pln_planner *p) {
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(p->config, "attention_bias", false);
    p->sizes[PLN_MLP_BIAS] = pln_config_flag(p->config, "mlp_bias", false);
    plan(p, (pln_size_defaults){.context_length = 2048}, 0);
}

static void plan_mistral(pln_planner *p) {
    plan(p, (pln_size_defaults){.context_length = 131072, .kv_heads = 8},
         pln_read_window(p->config, 4096));
}

/* GGUF calls Mixtral "llama" too. Its tensors get their names, though it does not run. */
static pln_status from_gguf(pln_checkpoint *checkpoint) {
    bool has_experts = pln_gguf_size(checkpoint, "expert_count");
    return has_experts ? pln_set_text(checkpoint->config, "model_type", "mixtral") : PLN_OK;
}

const pln_family pln_llama = {"llama",
                              plan_llama,
                              body,
                              head,
                              PLN_ENDS,
                              {LAYER, PLN_EXPERT_WEIGHTS},
                              .gguf = {"llama", .translate = from_gguf}};
const pln_family pln_mistral = {"mistral", plan_mistral, body, head, .ends = PLN_ENDS};
const pln_family pln_ministral = {"ministral", plan_mistral, body, head, .ends = PLN_ENDS};
