/* Qwen3.5, dense or with experts. Most layers mix tokens by the gated delta rule, which keeps a
 * state of fixed size. The others are attention, gated, with RoPE on a part of each head. Every
 * norm but the delta rule's multiplies by one plus its weight. */
#include "models/family.h"

#include "formats/gguf/config.h"
#include "formats/gguf/tensors.h"
#include "formats/listing.h"
#include "formats/view.h"

#include <math.h>
#include <string.h>

#define L2_EPS 1e-6f /* not the config's: transformers fixes it */

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *mixer_norm, *mlp_norm;
    pln_projection gate, output; /* of either mixer */

    pln_projection q, k, v;
    pln_tensor *q_norm, *k_norm;

    pln_projection qkv, decay, beta;
    pln_tensor *convolution, *decay_bias, *decay_rate, *delta_norm;

    pln_mlp mlp; /* beside experts, the shared one */
    pln_projection shared_gate;
    pln_experts experts;
} layer;

/* The multi-token head. It shares the model's embedding and output head. */
typedef struct predictor {
    pln_projection join;
    pln_tensor *token_norm, *hidden_norm, *last_norm;
    layer layer;
} predictor;

typedef struct model {
    int head_size;
    int experts_used; /* 0 in a dense model */
    pln_recurrence delta;
    float eps;
    pln_rope_table rope;
    pln_ends ends;
    predictor predictor;
    layer layers[];
} model;

enum { CHANNELS = PLN_OWN_SIZES, TAPS, VALUE_HEADS, VALUE_HEAD, VALUES, SHARED, JOINED };

#define INTO(member) PLN_INTO(layer, member)
#define NORM(member) INTO(member), .gguf_fold = PLN_FOLD_PLUS_ONE

static const pln_weight_spec NORMS[] = {
    {"input_layernorm", "attn_norm", {PLN_HIDDEN}, NORM(mixer_norm)},
    {"post_attention_layernorm", "post_attention_norm", {PLN_HIDDEN}, NORM(mlp_norm)},
    {0},
};

/* Each head of q_proj is a query and then a gate. */
static const pln_weight_spec ATTENTION[] = {
    {"self_attn.q_proj",
     "attn_q",
     {PLN_QUERIES, PLN_HIDDEN},
     PLN_BY_HEADS,
     INTO(q),
     .bias = PLN_ATTENTION_BIAS,
     .alternations = PLN_HEADS},
    {PLN_NEXT_ROWS, {PLN_QUERIES, PLN_HIDDEN}, PLN_BY_HEADS, INTO(gate)},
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
    {"self_attn.q_norm", "attn_q_norm", {PLN_HEAD}, NORM(q_norm)},
    {"self_attn.k_norm", "attn_k_norm", {PLN_HEAD}, NORM(k_norm)},
    {"self_attn.o_proj",
     "attn_output",
     {PLN_HIDDEN, PLN_QUERIES},
     PLN_AFTER_HEADS,
     INTO(output),
     .bias = PLN_ATTENTION_BIAS},
    {0},
};

static const pln_weight_spec DELTA[] = {
    {"linear_attn.in_proj_qkv", "attn_qkv", {CHANNELS, PLN_HIDDEN}, PLN_BY_KKV, INTO(qkv)},
    {"linear_attn.in_proj_z", "attn_gate", {VALUES, PLN_HIDDEN}, PLN_BY_STATES, INTO(gate)},
    {"linear_attn.in_proj_a", "ssm_alpha", {VALUE_HEADS, PLN_HIDDEN}, PLN_BY_STATES, INTO(decay)},
    {"linear_attn.in_proj_b", "ssm_beta", {VALUE_HEADS, PLN_HIDDEN}, PLN_BY_STATES, INTO(beta)},
    {"linear_attn.out_proj", "ssm_out", {PLN_HIDDEN, VALUES}, PLN_AFTER_STATES, INTO(output)},
    {"linear_attn.conv1d", "ssm_conv1d", {CHANNELS, PLN_ONE, TAPS}, PLN_BY_KKV, INTO(convolution)},
    {"linear_attn.dt_bias",
     "ssm_dt.bias",
     {VALUE_HEADS},
     PLN_BY_STATES,
     INTO(decay_bias),
     .bare = true},
    {"linear_attn.A_log",
     "ssm_a",
     {VALUE_HEADS},
     PLN_BY_STATES,
     INTO(decay_rate),
     .bare = true,
     .negated_exp = true,
     .gguf_fold = PLN_FOLD_NEGATED_EXP},
    {"linear_attn.norm", "ssm_norm", {VALUE_HEAD}, INTO(delta_norm)},
    {0},
};

static const pln_weight_spec MLP[] = {
    {"mlp.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"mlp.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {0},
};

static const pln_weight_spec SHARED_EXPERT[] = {
    {"mlp.shared_expert.gate_proj",
     "ffn_gate_shexp",
     {SHARED, PLN_HIDDEN},
     PLN_BY_ROWS,
     INTO(mlp.gate)},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp", {SHARED, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.shared_expert.down_proj",
     "ffn_down_shexp",
     {PLN_HIDDEN, SHARED},
     PLN_AFTER_ROWS,
     INTO(mlp.down)},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", {PLN_ONE, PLN_HIDDEN}, INTO(shared_gate)},
    {0},
};

#define PREDICTOR_NORM(member) PLN_INTO(predictor, member), .gguf_fold = PLN_FOLD_PLUS_ONE

static const pln_weight_spec PREDICTOR[] = {
    {"mtp.fc", "nextn.eh_proj", {PLN_HIDDEN, JOINED}, PLN_GATHERED, PLN_INTO(predictor, join)},
    {"mtp.pre_fc_norm_embedding", "nextn.enorm", {PLN_HIDDEN}, PREDICTOR_NORM(token_norm)},
    {"mtp.pre_fc_norm_hidden", "nextn.hnorm", {PLN_HIDDEN}, PREDICTOR_NORM(hidden_norm)},
    {"mtp.norm", "nextn.shared_head_norm", {PLN_HIDDEN}, PREDICTOR_NORM(last_norm)},
    {0},
};

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    pln_value gate = pln_project(pass, x, l->gate);
    q = pln_rms_one_plus(pass, q, l->q_norm, m->eps);
    k = pln_rms_one_plus(pass, k, l->k_norm, m->eps);
    q = pln_rotate(pass, q, &m->rope);
    k = pln_rotate(pass, k, &m->rope);
    pln_value mixed = pln_attend(pass, l->cache, q, k, v, 0);
    return pln_project(pass, pln_sigmoid_mul(pass->g, gate, mixed), l->output);
}

static pln_value heads_at(const pln_pass *pass, pln_value x, int start, int heads, int size) {
    return pln_split_heads(pass, pln_slice(pass->g, x, 1, start, heads * size), size);
}

static pln_value delta_rule(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_graph *g = pass->g;
    const pln_cache_plan *own = &pass->network->caches[l->cache.kind];
    int key_size = own->state.key_size, value_size = own->state.value_size;
    int keys = own->key_heads * key_size;

    pln_value qkv = pln_project(pass, x, l->qkv);
    pln_value gate = pln_project(pass, x, l->gate);
    pln_value decay = pln_project(pass, x, l->decay);
    pln_value beta = pln_sigmoid(g, pln_project(pass, x, l->beta));
    decay = pln_softplus(g, pln_add(g, decay, pln_input(g, l->decay_bias)));
    decay = pln_mul(g, decay, pln_input(g, l->decay_rate));

    qkv = pln_silu(g, pln_convolve(pass, l->cache, qkv, l->convolution));
    pln_value q = pln_l2_norm(g, heads_at(pass, qkv, 0, own->key_heads, key_size), L2_EPS);
    pln_value k = pln_l2_norm(g, heads_at(pass, qkv, keys, own->key_heads, key_size), L2_EPS);
    pln_value v = heads_at(pass, qkv, 2 * keys, own->state.heads, value_size);
    q = pln_scale(g, q, 1 / sqrtf((float)key_size));

    pln_value mixed = pln_gated_delta(
        g, pass->caches[l->cache.kind], pln_cache_index(pass, l->cache), pass->slot_rows, q, k, v,
        decay, beta, &(pln_delta_options){.tiled_heads = m->delta.tiled});
    gate = pln_split_heads(pass, gate, value_size);
    mixed = pln_gated_rms_norm(g, mixed, gate, pln_input(g, l->delta_norm), m->eps);
    return pln_project(pass, pln_join_heads(pass, mixed), l->output);
}

/* Every token passes through the shared expert too, under a gate. */
static pln_value experts(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_graph *g = pass->g;
    pln_value share = pln_sigmoid(g, pln_project(pass, x, l->shared_gate));
    pln_value shared = pln_mul(g, pln_swiglu(pass, x, &l->mlp), share);
    return pln_add(g, pln_mix_experts(pass, x, &l->experts, m->experts_used, true), shared);
}

static pln_value block(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value y = pln_rms_one_plus(pass, x, l->mixer_norm, m->eps);
    y = l->cache.kind == PLN_LAYER_RECURRENT ? delta_rule(pass, m, l, y) : attention(pass, m, l, y);
    x = pln_add(pass->g, x, y);
    y = pln_rms_one_plus(pass, x, l->mlp_norm, m->eps);
    y = m->experts_used ? experts(pass, m, l, y) : pln_swiglu(pass, y, &l->mlp);
    return pln_add(pass->g, x, y);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++)
        x = block(pass, m, &m->layers[i], x);
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms_one_plus(pass, hidden, m->ends.norm, m->eps));
}

static pln_value predict(const pln_pass *pass, pln_value normed, pln_value next_tokens) {
    const model *m = pass->network->model;
    const predictor *p = &m->predictor;
    pln_value token = pln_look_up(pass, m->ends.embedding, next_tokens);
    token = pln_rms_one_plus(pass, token, p->token_norm, m->eps);
    pln_value hidden = pln_rms_one_plus(pass, normed, p->hidden_norm, m->eps);
    pln_value x = pln_project(pass, pln_concat(pass->g, token, hidden, 1), p->join);
    x = block(pass, m, &p->layer, x);
    return pln_logits(pass, &m->ends, pln_rms_one_plus(pass, x, p->last_norm, m->eps));
}

static void configure_delta_rule(pln_planner *p, model *m) {
    pln_config config = p->config;
    pln_recurrent_layout *state = &m->delta.state;
    m->delta.key_heads = pln_config_size(config, "linear_num_key_heads", 16, PLN_MAX_HEADS);
    m->delta.tiled = pln_config_flag(config, "linear_value_heads_tiled", false);
    p->network->reordered = m->delta.tiled ? "linear_attn." : NULL;
    state->heads = pln_config_size(config, "linear_num_value_heads", 32, PLN_MAX_HEADS);
    state->key_size = pln_config_size(config, "linear_key_head_dim", 128, PLN_MAX_HEAD_SIZE);
    state->value_size = pln_config_size(config, "linear_value_head_dim", 128, PLN_MAX_HEAD_SIZE);
    state->taps = pln_read_taps(config, "linear_conv_kernel_dim", 4);
    state->channels = 2 * m->delta.key_heads * state->key_size + state->heads * state->value_size;
    if (state->heads % m->delta.key_heads)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "linear_num_key_heads (%d) does not divide linear_num_value_heads (%d)",
                        m->delta.key_heads, state->heads);
    p->sizes[CHANNELS] = state->channels;
    p->sizes[TAPS] = state->taps;
    p->sizes[VALUE_HEADS] = state->heads;
    p->sizes[VALUE_HEAD] = state->value_size;
    p->sizes[VALUES] = state->heads * state->value_size;
}

static void plan_layer(pln_planner *p, const model *m, int index, bool recurs, layer *l) {
    l->cache = recurs ? pln_declare_recurrent(p, m->delta) : pln_declare_attention(p, 0);
    pln_want_table(p, index, NORMS, l);
    pln_want_table(p, index, recurs ? DELTA : ATTENTION, l);
    if (m->experts_used)
        pln_want_experts(p, index, m->experts_used, PLN_EXPERT_WEIGHTS, &l->experts);
    pln_want_table(p, index, m->experts_used ? SHARED_EXPERT : MLP, l);
}

static void plan_layers(pln_planner *p, model *m) {
    int interval = pln_config_size(p->config, "full_attention_interval", 4, INT32_MAX);
    for (int i = 0; i < p->network->layer_count; i++) {
        bool recurs = pln_layer_has_type(p->config, i, "linear_attention", (i + 1) % interval != 0);
        plan_layer(p, m, i, recurs, &m->layers[i]);
    }
}

static void plan_predictor(pln_planner *p) {
    model *m = p->network->model;
    p->sizes[JOINED] = 2 * p->sizes[PLN_HIDDEN];
    pln_want_table(p, -1, PREDICTOR, &m->predictor);
    plan_layer(p, m, 0, false, &m->predictor.layer);
}

static void plan(pln_planner *p, bool has_experts) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p, (pln_size_defaults){.context_length = 32768,
                                          .kv_heads = has_experts ? 2 : 4,
                                          .head_size = 256});
    pln_require_silu(p->config);
    configure_delta_rule(p, m);
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(p->config, "attention_bias", false);
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "rms_norm_eps", 1e-6);
    if (has_experts) {
        m->experts_used = pln_read_experts(p, "num_experts");
        p->sizes[SHARED] =
            pln_config_size(p->config, "shared_expert_intermediate_size", 512, PLN_MAX_WIDTH);
    } else {
        pln_read_mlp_size(p);
    }
    pln_want_rope(p, &m->rope,
                  (pln_rope_defaults){.theta = 1e4, .share = 0.25, .sections = {11, 11, 10}});
    pln_want_ends(p, PLN_ENDS_ONE_PLUS, &m->ends);
    plan_layers(p, m);
}

static void plan_dense(pln_planner *p) {
    plan(p, false);
}

static void plan_moe(pln_planner *p) {
    plan(p, true);
}

/* attn_qkv is the delta rule's own input, but in a layer of attention it joins three tensors. */
static pln_status split_gguf_tensors(pln_checkpoint *checkpoint) {
    const pln_json *types = pln_json_array(checkpoint->config, "layer_types");
    pln_joint gated = {
        "attn_qkv_gate", {"attn_qkv", "attn_gate"}, pln_gguf_size(checkpoint, "ssm.inner_size")};
    pln_joint rates = {"ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}, 0};
    for (size_t i = 0, count = pln_checkpoint_tensor_count(checkpoint); i < count; i++) {
        int index = pln_gguf_parse_name(pln_checkpoint_tensor(checkpoint, i)->name).layer;
        const char *type = pln_json_as_text(pln_json_at(types, (size_t)index));
        if (!type || strcmp(type, "full_attention") == 0) /* the predictor's has no type */
            PLN_TRY(pln_gguf_split(checkpoint, i, pln_gguf_qkv_joint(checkpoint)));
        PLN_TRY(pln_gguf_split(checkpoint, i, gated));
        PLN_TRY(pln_gguf_split(checkpoint, i, rates));
    }
    return PLN_OK;
}

/* The converter tiles the value heads, and with them out_proj's columns. Those cannot be put back
 * across quantised blocks, so every tensor keeps that order and the config says so. */
static pln_status from_gguf(pln_checkpoint *checkpoint) {
    static const pln_renaming keys[] = {
        {"ssm.conv_kernel", "linear_conv_kernel_dim"},
        {"ssm.state_size", "linear_key_head_dim"},
        {"ssm.group_count", "linear_num_key_heads"},
        {"ssm.time_step_rank", "linear_num_value_heads"},
        {0},
    };
    pln_json *config = checkpoint->config;
    int64_t heads = pln_gguf_size(checkpoint, "ssm.time_step_rank");
    int64_t interval = pln_gguf_size(checkpoint, "full_attention_interval");
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, pln_gguf_architecture(checkpoint), keys, config));
    PLN_TRY(pln_set_flag(config, "linear_value_heads_tiled", true));
    if (heads)
        PLN_TRY(pln_set_size(config, "linear_value_head_dim",
                             pln_gguf_size(checkpoint, "ssm.inner_size") / heads));
    PLN_TRY(pln_gguf_add_layer_types(checkpoint, "linear_attention",
                                     pln_gguf_model_key(checkpoint, "attention.recurrent_layers"),
                                     interval ? interval : 4));
    return split_gguf_tensors(checkpoint);
}

static bool is_one_plus_norm(const char *name) {
    if (strncmp(name, "mtp.", strlen("mtp.")) == 0)
        return strstr(name, "norm");
    return strcmp(name, "model.norm.weight") == 0 ||
           (strncmp(name, "model.layers.", strlen("model.layers.")) == 0 &&
            pln_ends_with(name, "norm.weight") && !pln_ends_with(name, "linear_attn.norm.weight"));
}

/* MLX turns the convolutions and adds one to the norms, always both. */
static pln_status from_folder(pln_checkpoint *checkpoint) {
    if (!pln_view_mlx_convolutions(checkpoint, ".conv1d.weight"))
        return PLN_OK;
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_stored_tensor *tensor = &pln_stored_tensors(checkpoint)[i];
        if (is_one_plus_norm(tensor->info.name))
            PLN_TRY(pln_view_unfolded(tensor, PLN_FOLD_PLUS_ONE));
    }
    return PLN_OK;
}

static const pln_draft_head DRAFT_HEAD = {PREDICTOR, "mtp.layers.", plan_predictor, predict};

extern const struct pln_tower_kind pln_qwen_tower; /* in vision/qwen_weights.c */

#define QWEN3_5                                                                                    \
    body, head, PLN_ENDS_ONE_PLUS,                                                                 \
        {NORMS, ATTENTION, DELTA, MLP, SHARED_EXPERT, PLN_EXPERT_WEIGHTS},                         \
        .translate_folder = from_folder, .tower = {&pln_qwen_tower, .image_token = 248056},        \
        .draft_head = &DRAFT_HEAD

const pln_family pln_qwen3_5 = {"qwen3_5", plan_dense, QWEN3_5,
                                .gguf = {"qwen35", "qwen3_5_text", .translate = from_gguf}};
const pln_family pln_qwen3_5_moe = {
    "qwen3_5_moe", plan_moe, QWEN3_5,
    .gguf = {"qwen35moe", "qwen3_5_moe_text", .translate = from_gguf}};
