/* LFM2 and LFM2.5. Most layers mix tokens by a short convolution between two gates, and remember
 * only their last few inputs. The others are attention, with a norm on each head of Q and K.
 * In the larger models, all but the first few MLPs are experts. */
#include "models/family.h"

#include "common/arithmetic.h"
#include "formats/gguf/config.h"
#include "formats/safetensors/safetensors.h"
#include "formats/view.h"

#include <math.h>

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *mixer_norm, *mlp_norm;
    pln_projection output; /* of either mixer */

    pln_projection q, k, v;
    pln_tensor *q_norm, *k_norm;

    pln_projection input;         /* both gates, and what they gate */
    pln_tensor *taps, *taps_bias; /* the bias may be NULL */

    pln_mlp mlp;
    pln_experts experts;     /* in its place */
    pln_tensor *choice_bias; /* or NULL */
} layer;

typedef struct model {
    int head_size, experts_used;
    float eps;
    pln_route_options routing;
    pln_rope_table rope;
    pln_ends ends;
    layer layers[];
} model;

/* A size of 0 leaves out the convolution's biases, or the router's. */
enum { INPUTS = PLN_OWN_SIZES, TAPS, BIASES, CHOICE_BIASES };

#define INTO(member) PLN_INTO(layer, member)

static const pln_weight_spec ENDS[] = {
    {"model.embed_tokens",
     "token_embd",
     {PLN_VOCABULARY, PLN_HIDDEN},
     PLN_GATHERED,
     PLN_INTO(pln_ends, embedding)},
    {"model.embedding_norm", "token_embd_norm", {PLN_HIDDEN}, PLN_INTO(pln_ends, norm)},
    {"lm_head", "output", {PLN_UNTIED, PLN_HIDDEN}, PLN_GATHERED, PLN_INTO(pln_ends, head)},
    {0},
};

static const pln_weight_spec LAYER[] = {
    {"operator_norm", "attn_norm", {PLN_HIDDEN}, INTO(mixer_norm)},
    {"ffn_norm", "ffn_norm", {PLN_HIDDEN}, INTO(mlp_norm)},
    {0},
};

static const pln_weight_spec MLP[] = {
    {"feed_forward.w1", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"feed_forward.w3", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"feed_forward.w2", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {0},
};

/* A model with experts takes MLX's names, which differ from the dense models' even for an MLP. */
static const pln_weight_spec FIRST_MLP[] = {
    {"feed_forward.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"feed_forward.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"feed_forward.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {0},
};

static const pln_weight_spec EXPERTS[] = {
    {"feed_forward.expert_bias",
     "exp_probs_b.bias",
     {CHOICE_BIASES},
     INTO(choice_bias),
     .bare = true},
    {"feed_forward.gate", "ffn_gate_inp", {PLN_EXPERTS, PLN_HIDDEN}, INTO(experts.router)},
    {"feed_forward.switch_mlp.gate_proj",
     "ffn_gate_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     INTO(experts.stacks.gate)},
    {"feed_forward.switch_mlp.up_proj",
     "ffn_up_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     INTO(experts.stacks.up)},
    {"feed_forward.switch_mlp.down_proj",
     "ffn_down_exps",
     {PLN_EXPERTS, PLN_HIDDEN, PLN_EXPERT},
     PLN_BY_EXPERTS,
     INTO(experts.stacks.down)},
    {0},
};

static const pln_weight_spec ATTENTION[] = {
    {"self_attn.q_proj", "attn_q", {PLN_QUERIES, PLN_HIDDEN}, PLN_BY_HEADS, INTO(q)},
    {"self_attn.k_proj", "attn_k", {PLN_KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, INTO(k)},
    {"self_attn.v_proj", "attn_v", {PLN_KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, INTO(v)},
    {"self_attn.q_layernorm", "attn_q_norm", {PLN_HEAD}, INTO(q_norm)},
    {"self_attn.k_layernorm", "attn_k_norm", {PLN_HEAD}, INTO(k_norm)},
    {"self_attn.out_proj", "attn_output", {PLN_HIDDEN, PLN_QUERIES}, PLN_AFTER_HEADS, INTO(output)},
    {0},
};

static const pln_weight_spec CONVOLUTION[] = {
    {"conv.in_proj",
     "shortconv.in_proj",
     {INPUTS, PLN_HIDDEN},
     PLN_BY_STATES,
     INTO(input),
     .bias = BIASES},
    {"conv.conv.bias",
     "shortconv.conv.bias",
     {BIASES},
     PLN_BY_STATES,
     INTO(taps_bias),
     .bare = true},
    {"conv.conv", "shortconv.conv", {PLN_HIDDEN, PLN_ONE, TAPS}, PLN_BY_STATES, INTO(taps)},
    {"conv.out_proj",
     "shortconv.out_proj",
     {PLN_HIDDEN, PLN_HIDDEN},
     PLN_AFTER_STATES,
     INTO(output),
     .bias = BIASES},
    {0},
};

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    q = pln_rotate(pass, pln_rms(pass, q, l->q_norm, m->eps), &m->rope);
    k = pln_rotate(pass, pln_rms(pass, k, l->k_norm, m->eps), &m->rope);
    return pln_project(pass, pln_attend(pass, l->cache, q, k, v, 0), l->output);
}

static pln_value short_convolution(const pln_pass *pass, const layer *l, pln_value x) {
    pln_graph *g = pass->g;
    int size = pass->network->caches[l->cache.kind].state.channels;
    x = pln_project(pass, x, l->input);
    pln_value before = pln_slice(g, x, 1, 0, size), after = pln_slice(g, x, 1, size, size);
    pln_value y = pln_mul(g, before, pln_slice(g, x, 1, 2 * size, size));
    y = pln_convolve(pass, l->cache, y, l->taps);
    if (l->taps_bias)
        y = pln_add(g, y, pln_input(g, l->taps_bias));
    return pln_project(pass, pln_mul(g, y, after), l->output);
}

static pln_value mlp(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    if (l->mlp.gate.weight)
        return pln_swiglu(pass, x, &l->mlp);
    pln_route_options routing = m->routing;
    routing.bias = l->choice_bias ? pln_input(pass->g, l->choice_bias) : PLN_NONE;
    pln_value logits = pln_project(pass, x, l->experts.router), chosen = PLN_NONE;
    pln_value shares = pln_route(pass->g, logits, m->experts_used, &chosen, &routing);
    return pln_run_experts(pass, x, &l->experts.stacks, pln_silu_mul, chosen, shares);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        pln_value y = pln_rms(pass, x, l->mixer_norm, m->eps);
        y = l->cache.kind == PLN_LAYER_RECURRENT ? short_convolution(pass, l, y)
                                                 : attention(pass, m, l, y);
        x = pln_add(pass->g, x, y);
        x = pln_add(pass->g, x, mlp(pass, m, l, pln_rms(pass, x, l->mlp_norm, m->eps)));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

/* The config gives the width of an MLP without a gate, of which a gated one has two thirds. */
static int mlp_size(pln_config config) {
    const char *key =
        pln_json_get(config.json, "block_ff_dim") ? "block_ff_dim" : "intermediate_size";
    int size = pln_config_size(config, key, PLN_REQUIRED, PLN_MAX_WIDTH);
    if (!pln_config_flag(config, "block_auto_adjust_ff_dim", true))
        return size;
    size = 2 * size / 3;
    key = "block_ffn_dim_multiplier";
    if (pln_json_get(config.json, key) || !pln_config_mentions(config, key))
        size =
            (int)pln_round_up((int)fmin(size * pln_config_positive(config, key, 1), PLN_MAX_WIDTH),
                              pln_config_size(config, "block_multiple_of", 256, PLN_MAX_WIDTH));
    if (size == 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "block_auto_adjust_ff_dim leaves the MLP no width");
    return size;
}

static bool convolves(pln_config config, int index) {
    const pln_json *attending = pln_json_array(config.json, "full_attn_idxs");
    bool usual = attending != NULL;
    for (size_t i = 0; i < pln_json_length(attending); i++)
        usual &= pln_json_as_int(pln_json_at(attending, i)) != index;
    return pln_layer_has_type(config, index, "conv", usual);
}

/* Gives the number of layers before the first with experts. */
static int configure_experts(pln_planner *p, model *m) {
    pln_read_mlp_size(p);
    m->experts_used = pln_read_experts(p, "num_experts");
    m->routing = pln_read_sigmoid_routing(
        p, m->experts_used, (pln_route_options){.scale = 1, .groups = 1, .groups_used = 1});
    if (pln_config_flag(p->config, "use_expert_bias", true))
        p->sizes[CHOICE_BIASES] = p->sizes[PLN_EXPERTS];
    return pln_config_count(p->config, "num_dense_layers", 2, INT32_MAX);
}

static void plan_variant(pln_planner *p, bool has_experts) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p, (pln_size_defaults){.context_length = 128000, .kv_heads = 8});
    int dense_layers = has_experts ? configure_experts(p, m) : p->network->layer_count;
    if (!has_experts)
        pln_set_mlp_size(p, mlp_size(p->config));
    p->sizes[INPUTS] = 3 * p->sizes[PLN_HIDDEN];
    p->sizes[TAPS] = pln_read_taps(p->config, "conv_L_cache", 3);
    p->sizes[BIASES] = pln_config_flag(p->config, "conv_bias", false) ? p->sizes[PLN_HIDDEN] : 0;
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "norm_eps", 1e-5);
    pln_want_rope(p, &m->rope, (pln_rope_defaults){.theta = 1e6});
    pln_want_ends(p, ENDS, &m->ends);
    pln_recurrence state = {.state = {.channels = p->sizes[PLN_HIDDEN], .taps = p->sizes[TAPS]}};
    for (int i = 0; i < p->network->layer_count; i++) {
        layer *l = &m->layers[i];
        bool recurs = convolves(p->config, i);
        l->cache = recurs ? pln_declare_recurrent(p, state) : pln_declare_attention(p, 0);
        pln_want_table(p, i, recurs ? CONVOLUTION : ATTENTION, l);
        pln_want_table(p, i, LAYER, l);
        if (i < dense_layers)
            pln_want_table(p, i, has_experts ? FIRST_MLP : MLP, l);
        else
            pln_want_experts(p, i, m->experts_used, EXPERTS, l);
    }
}

static void plan_dense(pln_planner *p) {
    plan_variant(p, false);
}

static void plan_experts(pln_planner *p) {
    plan_variant(p, true);
}

/* GGUF marks a convolution by giving its layer no KV heads. */
static pln_status add_layer_types(pln_checkpoint *checkpoint) {
    const pln_gguf_value *heads = pln_gguf_model_key(checkpoint, "attention.head_count_kv");
    int64_t layers = pln_min(pln_gguf_size(checkpoint, "block_count"), PLN_MAX_LAYERS);
    if (pln_gguf_count(heads) < 2)
        return PLN_OK;
    pln_json *types = pln_json_new_array();
    PLN_TRY(pln_json_set(checkpoint->config, "layer_types", types));
    int64_t most = 1, each = 0;
    for (int64_t i = 0; i < layers && pln_gguf_integer(heads, (size_t)i, &each); i++) {
        PLN_TRY(pln_json_push(types, pln_json_new_string(each ? "full_attention" : "conv")));
        most = pln_max(most, each);
    }
    return pln_set_size(checkpoint->config, "num_key_value_heads", most);
}

static pln_status from_gguf(pln_checkpoint *checkpoint) {
    static const pln_renaming keys[] = {
        {"shortconv.l_cache", "conv_L_cache"},
        {"attention.layer_norm_rms_epsilon", "norm_eps"},
        {0},
    };
    const char *architecture = pln_gguf_architecture(checkpoint);
    if (pln_gguf_size(checkpoint, "attention.sliding_window"))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s.attention.sliding_window is not supported",
                        architecture);
    bool has_bias = pln_checkpoint_find(checkpoint, "blk.0.shortconv.conv.bias");
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, architecture, keys, checkpoint->config));
    PLN_TRY(pln_set_flag(checkpoint->config, "block_auto_adjust_ff_dim", false));
    PLN_TRY(pln_set_flag(checkpoint->config, "conv_bias", has_bias));
    return add_layer_types(checkpoint);
}

static pln_status experts_from_gguf(pln_checkpoint *checkpoint) {
    enum { SIGMOID = 2 };
    if (pln_gguf_size(checkpoint, "expert_gating_func") != SIGMOID)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "lfm2moe.expert_gating_func must be the sigmoid");
    PLN_TRY(pln_set_size(checkpoint->config, "num_dense_layers",
                         pln_gguf_size(checkpoint, "leading_dense_block_count")));
    return from_gguf(checkpoint);
}

static pln_status from_folder(pln_checkpoint *checkpoint) {
    pln_view_mlx_convolutions(checkpoint, ".conv.conv.weight");
    return PLN_OK;
}

/* Experts that come apart can be stacked once they have the usual names. */
static pln_status experts_from_folder(pln_checkpoint *checkpoint) {
    static const pln_renaming as_mlx[] = {
        {".w1.", ".gate_proj."}, {".w3.", ".up_proj."}, {".w2.", ".down_proj."}, {0}};
    PLN_TRY(pln_checkpoint_rename_parts(checkpoint, as_mlx));
    PLN_TRY(pln_safetensors_translate(checkpoint));
    return from_folder(checkpoint);
}

const pln_family pln_lfm2 = {"lfm2",
                             plan_dense,
                             body,
                             head,
                             ENDS,
                             {LAYER, ATTENTION, CONVOLUTION, MLP},
                             .gguf = {"lfm2", .translate = from_gguf},
                             .translate_folder = from_folder};
const pln_family pln_lfm2_moe = {"lfm2_moe",
                                 plan_experts,
                                 body,
                                 head,
                                 ENDS,
                                 {LAYER, ATTENTION, CONVOLUTION, FIRST_MLP, EXPERTS},
                                 .gguf = {"lfm2moe", .translate = experts_from_gguf},
                                 .translate_folder = experts_from_folder};
