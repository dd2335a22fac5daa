/* Qwen3, dense or with experts: Llama with a norm on each head of Q and K. The text model of
 * Qwen3-VL is the same, with RoPE over three axes and features from inside the vision tower. */
#include "models/family.h"

#include "formats/gguf/config.h"

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *attention_norm, *q_norm, *k_norm, *mlp_norm;
    pln_projection q, k, v, o;
    bool has_experts;
    pln_mlp mlp;
    pln_experts experts;
} layer;

typedef struct model {
    int head_size, experts_used;
    bool renormalize;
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
     .bias = PLN_ATTENTION_BIAS},
    {"self_attn.k_proj",
     "attn_k",
     {PLN_KEYS, PLN_HIDDEN},
     PLN_BY_KEY_HEADS,
     INTO(k),
     .bias = PLN_ATTENTION_BIAS},
    {"self_attn.v_proj",
     "attn_v",
     {PLN_KEYS, PLN_HIDDEN},
     PLN_BY_KEY_HEADS,
     INTO(v),
     .bias = PLN_ATTENTION_BIAS},
    {"self_attn.q_norm", "attn_q_norm", {PLN_HEAD}, INTO(q_norm)},
    {"self_attn.k_norm", "attn_k_norm", {PLN_HEAD}, INTO(k_norm)},
    {"self_attn.o_proj",
     "attn_output",
     {PLN_HIDDEN, PLN_QUERIES},
     PLN_AFTER_HEADS,
     INTO(o),
     .bias = PLN_ATTENTION_BIAS},
    {"post_attention_layernorm", "ffn_norm", {PLN_HIDDEN}, INTO(mlp_norm)},
    {0},
};

static const pln_weight_spec MLP[] = {
    {"mlp.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"mlp.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {0},
};

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    q = pln_rms(pass, q, l->q_norm, m->eps);
    k = pln_rms(pass, k, l->k_norm, m->eps);
    q = pln_rotate(pass, q, &m->rope);
    k = pln_rotate(pass, k, &m->rope);
    return pln_project(pass, pln_attend(pass, l->cache, q, k, v, 0), l->o);
}

static pln_value feed_forward(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    return l->has_experts ? pln_mix_experts(pass, x, &l->experts, m->experts_used, m->renormalize)
                          : pln_swiglu(pass, x, &l->mlp);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const model *m = pass->network->model;
    const pln_image_rows *images = &pass->images;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        x = pln_add(g, x, attention(pass, m, l, pln_rms(pass, x, l->attention_norm, m->eps)));
        x = pln_add(g, x, feed_forward(pass, m, l, pln_rms(pass, x, l->mlp_norm, m->eps)));
        if (i + 1 < images->planes)
            x = pln_add(g, x, pln_gather_rows(g, images->features[i + 1], images->indices));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

static bool is_sparse(pln_config config, int index) {
    const pln_json *dense = pln_json_array(config.json, "mlp_only_layers");
    for (size_t i = 0; i < pln_json_length(dense); i++)
        if (pln_json_as_int(pln_json_at(dense, i)) == index)
            return false;
    return (index + 1) % pln_config_size(config, "decoder_sparse_step", 1, INT32_MAX) == 0;
}

/* The dense model slides from a layer on. The one with experts slides everywhere or nowhere. */
static int window_of(pln_config config, int index, bool has_experts) {
    if (!pln_config_flag(config, "use_sliding_window", false))
        return 0;
    int window = pln_read_window(config, 4096);
    int first = pln_config_count(config, "max_window_layers", 28, INT32_MAX);
    bool slides =
        has_experts || pln_layer_has_type(config, index, "sliding_attention", index >= first);
    return slides ? window : 0;
}

static void plan(pln_planner *p, pln_size_defaults defaults, bool has_experts, bool sees) {
    static const pln_rope_defaults text = {.theta = 1e4},
                                   vision = {.theta = 5e5, .sections = {24, 20, 20}};
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p, defaults);
    pln_require_silu(p->config);
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(p->config, "attention_bias", false);
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "rms_norm_eps", 1e-6);
    if (has_experts) {
        m->experts_used = pln_read_experts(p, "num_experts");
        m->renormalize = sees || pln_config_flag(p->config, "norm_topk_prob", false);
    }
    pln_want_rope(p, &m->rope, sees ? vision : text);
    pln_want_ends(p, PLN_ENDS, &m->ends);
    for (int i = 0; i < p->network->layer_count; i++) {
        layer *l = &m->layers[i];
        l->cache = pln_declare_attention(p, sees ? 0 : window_of(p->config, i, has_experts));
        l->has_experts = has_experts && is_sparse(p->config, i);
        pln_want_table(p, i, LAYER, l);
        if (l->has_experts) {
            pln_want_experts(p, i, m->experts_used, PLN_EXPERT_WEIGHTS, &l->experts);
        } else {
            pln_read_mlp_size(p);
            pln_want_table(p, i, MLP, l);
        }
    }
}

static void plan_dense(pln_planner *p) {
    plan(p, (pln_size_defaults){.context_length = 32768, .kv_heads = 32, .head_size = 128}, false,
         false);
}

static void plan_moe(pln_planner *p) {
    plan(p, (pln_size_defaults){.context_length = 32768, .kv_heads = 4}, true, false);
}

static void plan_vl(pln_planner *p) {
    plan(p, (pln_size_defaults){.context_length = 128000, .kv_heads = 32, .head_size = 128}, false,
         true);
}

static void plan_vl_moe(pln_planner *p) {
    plan(p, (pln_size_defaults){.context_length = 128000, .kv_heads = 16}, true, true);
}

/* No key says that the chosen experts' shares are renormalised. */
static pln_status moe_from_gguf(pln_checkpoint *checkpoint) {
    return pln_set_flag(checkpoint->config, "norm_topk_prob", true);
}

#define QWEN3                                                                                      \
    body, head, PLN_ENDS, {                                                                        \
        LAYER, MLP, PLN_EXPERT_WEIGHTS                                                             \
    }

extern const struct pln_tower_kind pln_qwen_deep_tower; /* in vision/qwen_weights.c */
#define TOWER .tower = {&pln_qwen_deep_tower, .image_token = 151655}

const pln_family pln_qwen3 = {"qwen3", plan_dense, QWEN3, .gguf.architecture = "qwen3"};
const pln_family pln_qwen3_moe = {"qwen3_moe", plan_moe, QWEN3,
                                  .gguf = {"qwen3moe", .translate = moe_from_gguf}};
const pln_family pln_qwen3_vl = {"qwen3_vl", plan_vl, QWEN3,
                                 .gguf = {"qwen3vl", .model_type = "qwen3_vl_text"}, TOWER};
const pln_family pln_qwen3_vl_moe = {"qwen3_vl_moe", plan_vl_moe, QWEN3,
                                     .gguf = {"qwen3vlmoe", .model_type = "qwen3_vl_moe_text"},
                                     TOWER};
