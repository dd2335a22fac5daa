/* gpt-oss. Every other layer slides, and each head has a sink: a learned score that takes a share
 * of the softmax and gives nothing. Every MLP is a mixture of experts, with biases and a clamped
 * gate. */
#include "models/family.h"

#include "formats/gguf/config.h"

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *attention_norm, *sinks, *mlp_norm;
    pln_projection q, k, v, o;
    pln_experts experts;
} layer;

typedef struct model {
    int head_size, experts_used;
    float eps, gate_limit;
    pln_rope_table rope;
    pln_ends ends;
    layer layers[];
} model;

#define INTO(member) PLN_INTO(layer, member)
#define ATTENTION(member) INTO(member), .bias = PLN_ATTENTION_BIAS
#define EXPERTS(member) INTO(experts.member), .bias = PLN_ONE

static const pln_weight_spec LAYER[] = {
    {"input_layernorm", "attn_norm", {PLN_HIDDEN}, INTO(attention_norm)},
    {"self_attn.q_proj", "attn_q", {PLN_QUERIES, PLN_HIDDEN}, PLN_BY_HEADS, ATTENTION(q)},
    {"self_attn.k_proj", "attn_k", {PLN_KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, ATTENTION(k)},
    {"self_attn.v_proj", "attn_v", {PLN_KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, ATTENTION(v)},
    {"self_attn.sinks", "attn_sinks.weight", {PLN_HEADS}, PLN_BY_HEADS, INTO(sinks), .bare = true},
    {"self_attn.o_proj", "attn_output", {PLN_HIDDEN, PLN_QUERIES}, PLN_AFTER_HEADS, ATTENTION(o)},
    {"post_attention_layernorm", "post_attention_norm", {PLN_HIDDEN}, INTO(mlp_norm)},
    {"mlp.router", "ffn_gate_inp", {PLN_EXPERTS, PLN_HIDDEN}, EXPERTS(router)},
    {"mlp.experts.gate_proj",
     "ffn_gate_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     EXPERTS(stacks.gate)},
    {"mlp.experts.up_proj",
     "ffn_up_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     EXPERTS(stacks.up)},
    {"mlp.experts.down_proj",
     "ffn_down_exps",
     {PLN_EXPERTS, PLN_HIDDEN, PLN_EXPERT},
     PLN_BY_EXPERTS,
     EXPERTS(stacks.down)},
    {0},
};

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    q = pln_rotate(pass, q, &m->rope);
    k = pln_rotate(pass, k, &m->rope);
    pln_remember(pass, l->cache, k, v);
    pln_attention_options options = {.sinks = pln_input(pass->g, l->sinks)};
    return pln_project(pass, pln_join_heads(pass, pln_recall(pass, l->cache, q, options)), l->o);
}

static pln_value experts(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_graph *g = pass->g;
    const pln_mlp *stacks = &l->experts.stacks;
    pln_value chosen = PLN_NONE;
    pln_value shares = pln_route(g, pln_project(pass, x, l->experts.router), m->experts_used,
                                 &chosen, &(pln_route_options){.renormalize = true});
    chosen = pln_own_choices(pass, chosen);
    pln_value gate = pln_project_each(pass, x, stacks->gate, chosen);
    pln_value up = pln_project_each(pass, x, stacks->up, chosen);
    pln_value gated = pln_clamped_swiglu(g, gate, up, m->gate_limit);
    return pln_combine_choices(pass, pln_project_each(pass, gated, stacks->down, chosen), shares);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        x = pln_add(pass->g, x, attention(pass, m, l, pln_rms(pass, x, l->attention_norm, m->eps)));
        x = pln_add(pass->g, x, experts(pass, m, l, pln_rms(pass, x, l->mlp_norm, m->eps)));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

static void configure(pln_planner *p, model *m) {
    pln_config config = p->config;
    pln_read_sizes(p, (pln_size_defaults){
                          .context_length = 131072, .heads = 64, .kv_heads = 8, .head_size = 64});
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(config, "attention_bias", true);
    m->experts_used =
        pln_read_experts_under(p, "num_experts", "num_experts_per_tok", "intermediate_size");
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(config, "rms_norm_eps", 1e-5);
    m->gate_limit = (float)pln_config_positive(config, "swiglu_limit", 7);
    if (pln_config_positive(config, "swiglu_alpha", 1.702) != 1.702)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "swiglu_alpha must be 1.702");
    p->network->end_of_turn = "<|call|>"; /* the first release's files left it out */
    double theta = pln_config_positive(config, "rope_theta", 150000);
    if (pln_config_positive(config, "rope_local_base_freq", theta) != theta)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "rope_local_base_freq must be rope_theta");
    /* transformers would assume the published models' YaRN. */
    if (!pln_rope_settings(config, NULL).json)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "rope_parameters is missing");
}

static void plan(pln_planner *p) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    configure(p, m);
    pln_want_rope(p, &m->rope, (pln_rope_defaults){.theta = 150000});
    pln_want_ends(p, PLN_ENDS, &m->ends);
    int window = pln_read_window(p->config, 128);
    for (int i = 0; i < p->network->layer_count; i++) {
        bool slides = pln_layer_has_type(p->config, i, "sliding_attention", i % 2 == 0);
        m->layers[i].cache = pln_declare_attention(p, slides ? window : 0);
        pln_want_experts(p, i, m->experts_used, LAYER, &m->layers[i]);
    }
}

/* The published models do not truncate YaRN's range, and their files predate the key for that. */
static pln_status from_gguf(pln_checkpoint *checkpoint) {
    pln_json *config = checkpoint->config, *scaling;
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    if (!pln_json_has(scaling, "truncate"))
        PLN_TRY(pln_set_flag(scaling, "truncate", false));
    PLN_TRY(pln_set_flag(config, "attention_bias", false)); /* each that it holds is still added */
    PLN_TRY(pln_set_size(config, "intermediate_size",
                         pln_gguf_size(checkpoint, "expert_feed_forward_length")));
    return pln_gguf_add_sliding_layers(checkpoint, 2);
}

static pln_status from_folder(pln_checkpoint *checkpoint) {
    static const pln_renaming as_mlx[] = {{".mlp.switch_mlp.", ".mlp.experts."}, {0}};
    return pln_checkpoint_rename_parts(checkpoint, as_mlx);
}

const pln_family pln_gpt_oss = {"gpt_oss",
                                plan,
                                body,
                                head,
                                PLN_ENDS,
                                {LAYER},
                                .gguf = {"gpt-oss", .translate = from_gguf},
                                .translate_folder = from_folder};
