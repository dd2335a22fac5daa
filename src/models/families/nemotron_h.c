/* Nemotron-H, Nemotron Nano 2 and Nemotron 3. A layer is one norm and one mixer: Mamba-2, attention
 * with no positions, an MLP of squared ReLUs, or experts of the same. */
#include "models/family.h"

#include "common/arithmetic.h"
#include "formats/gguf/config.h"
#include "formats/gguf/tensors.h"
#include "formats/listing.h"
#include "formats/view.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* As hybrid_override_pattern spells them. */
typedef enum mixer { MAMBA = 'M', ATTENTION = '*', MLP = '-', EXPERTS = 'E' } mixer;

typedef struct layer {
    mixer mixer;
    pln_cache_layer cache;
    pln_tensor *norm;
    pln_projection output; /* of Mamba or attention */

    pln_projection gate, xbc, step;
    pln_tensor *taps, *taps_bias, *step_bias, *decay_rate, *skip, *gated_norm;

    pln_projection q, k, v;

    pln_projection up, down; /* beside experts, the shared one */
    pln_projection router, experts_up, experts_down, to_latent, from_latent;
    pln_tensor *choice_bias;
} layer;

typedef struct model {
    int head_size, experts_used;
    pln_recurrence mamba; /* whose key heads are its groups */
    float eps, least_step, most_step;
    pln_route_options routing;
    pln_ends ends;
    layer layers[];
} model;

/* A size of 0 leaves out the convolution's bias, or the latent space that experts may work in. */
enum {
    INNER = PLN_OWN_SIZES,
    CHANNELS,
    CHANNEL_BIASES,
    TAPS,
    HEADS,
    BIAS,
    SHARED,
    LATENT,
    EXPERT_INPUT
};

#define INTO(member) PLN_INTO(layer, member)

static const pln_weight_spec ENDS[] = {
    {"backbone.embeddings",
     "token_embd",
     {PLN_VOCABULARY, PLN_HIDDEN},
     PLN_GATHERED,
     PLN_INTO(pln_ends, embedding)},
    {"backbone.norm_f", "output_norm", {PLN_HIDDEN}, PLN_INTO(pln_ends, norm)},
    {"lm_head", "output", {PLN_UNTIED, PLN_HIDDEN}, PLN_GATHERED, PLN_INTO(pln_ends, head)},
    {0},
};

static const pln_weight_spec NORM[] = {{"norm", "attn_norm", {PLN_HIDDEN}, INTO(norm)}, {0}};

static const pln_weight_spec MAMBA_WEIGHTS[] = {
    {"mixer.in_proj", "ssm_in", {INNER, PLN_HIDDEN}, PLN_BY_STATES, INTO(gate), .bias = BIAS},
    {PLN_NEXT_ROWS, {CHANNELS, PLN_HIDDEN}, PLN_BY_VKK, INTO(xbc)},
    {PLN_NEXT_ROWS, {HEADS, PLN_HIDDEN}, PLN_BY_STATES, INTO(step)},
    {"mixer.conv1d.bias",
     "ssm_conv1d.bias",
     {CHANNEL_BIASES},
     PLN_BY_VKK,
     INTO(taps_bias),
     .bare = true},
    {"mixer.conv1d", "ssm_conv1d", {CHANNELS, PLN_ONE, TAPS}, PLN_BY_VKK, INTO(taps)},
    {"mixer.dt_bias", "ssm_dt.bias", {HEADS}, PLN_BY_STATES, INTO(step_bias), .bare = true},
    {"mixer.A_log",
     "ssm_a",
     {HEADS},
     PLN_BY_STATES,
     INTO(decay_rate),
     .bare = true,
     .negated_exp = true,
     .gguf_fold = PLN_FOLD_NEGATED_EXP},
    {"mixer.D", "ssm_d", {HEADS}, PLN_BY_STATES, INTO(skip), .bare = true},
    {"mixer.norm", "ssm_norm", {INNER}, PLN_BY_STATES, INTO(gated_norm)},
    {"mixer.out_proj",
     "ssm_out",
     {PLN_HIDDEN, INNER},
     PLN_AFTER_STATES,
     INTO(output),
     .bias = BIAS},
    {0},
};

static const pln_weight_spec ATTENTION_WEIGHTS[] = {
    {"mixer.q_proj",
     "attn_q",
     {PLN_QUERIES, PLN_HIDDEN},
     PLN_BY_HEADS,
     INTO(q),
     .gguf_interleaves = true},
    {"mixer.k_proj",
     "attn_k",
     {PLN_KEYS, PLN_HIDDEN},
     PLN_BY_KEY_HEADS,
     INTO(k),
     .gguf_interleaves = true},
    {"mixer.v_proj", "attn_v", {PLN_KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, INTO(v)},
    {"mixer.o_proj", "attn_output", {PLN_HIDDEN, PLN_QUERIES}, PLN_AFTER_HEADS, INTO(output)},
    {0},
};

static const pln_weight_spec MLP_WEIGHTS[] = {
    {"mixer.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(up), .bias = PLN_MLP_BIAS},
    {"mixer.down_proj",
     "ffn_down",
     {PLN_HIDDEN, PLN_MLP},
     PLN_AFTER_ROWS,
     INTO(down),
     .bias = PLN_MLP_BIAS},
    {0},
};

static const pln_weight_spec EXPERT_WEIGHTS[] = {
    {"mixer.gate.e_score_correction_bias",
     "exp_probs_b.bias",
     {PLN_EXPERTS},
     INTO(choice_bias),
     .bare = true},
    {"mixer.gate", "ffn_gate_inp", {PLN_EXPERTS, PLN_HIDDEN}, INTO(router)},
    {"mixer.fc1_latent_proj",
     "ffn_latent_down",
     {LATENT, PLN_HIDDEN},
     PLN_GATHERED,
     INTO(to_latent),
     .bias = PLN_MLP_BIAS},
    {"mixer.switch_mlp.fc1",
     "ffn_up_exps",
     {PLN_EXPERTS, PLN_EXPERT, EXPERT_INPUT},
     PLN_BY_EXPERTS,
     INTO(experts_up)},
    {"mixer.switch_mlp.fc2",
     "ffn_down_exps",
     {PLN_EXPERTS, EXPERT_INPUT, PLN_EXPERT},
     PLN_BY_EXPERTS,
     INTO(experts_down)},
    {"mixer.fc2_latent_proj",
     "ffn_latent_up",
     {PLN_HIDDEN, LATENT},
     PLN_GATHERED,
     INTO(from_latent),
     .bias = PLN_MLP_BIAS},
    {"mixer.shared_experts.up_proj",
     "ffn_up_shexp",
     {SHARED, PLN_HIDDEN},
     PLN_BY_ROWS,
     INTO(up),
     .bias = PLN_MLP_BIAS},
    {"mixer.shared_experts.down_proj",
     "ffn_down_shexp",
     {PLN_HIDDEN, SHARED},
     PLN_AFTER_ROWS,
     INTO(down),
     .bias = PLN_MLP_BIAS},
    {0},
};

/* Mamba-2's scan is S = decay S + step B x^T, read as S^T C. The delta rule is that, less a
 * correction of beta B (S^T B)^T. With beta a tiny multiple of the step, and x scaled up to match,
 * the correction falls far below what f32 can hold. Both scalings are exact. */
static pln_value scan(const pln_pass *pass, const layer *l, pln_value x, pln_value b, pln_value c,
                      pln_value step) {
    const float tiny = 0x1p-48f;
    pln_graph *g = pass->g;
    pln_value log_decay = pln_mul(g, step, pln_input(g, l->decay_rate));
    pln_value beta = pln_scale(g, step, tiny), v = pln_scale(g, x, 1 / tiny);
    return pln_gated_delta(g, pass->caches[l->cache.kind], pln_cache_index(pass, l->cache),
                           pass->slot_rows, c, b, v, log_decay, beta, NULL);
}

static pln_value mamba(const pln_pass *pass, const model *m, const layer *l, pln_value input) {
    pln_graph *g = pass->g;
    const pln_cache_plan *own = &pass->network->caches[l->cache.kind];
    int head_size = own->state.value_size, state_size = own->state.key_size;
    int inner = own->state.heads * head_size, states = own->key_heads * state_size;

    pln_value gate = pln_project(pass, input, l->gate);
    pln_value xbc = pln_project(pass, input, l->xbc);
    pln_value step = pln_project(pass, input, l->step);
    step = pln_softplus(g, pln_add(g, step, pln_input(g, l->step_bias)));
    if (m->least_step > 0 || m->most_step < INFINITY)
        step = pln_clamp(g, step, m->least_step, m->most_step);

    xbc = pln_convolve(pass, l->cache, xbc, l->taps);
    xbc = pln_silu(g, l->taps_bias ? pln_add(g, xbc, pln_input(g, l->taps_bias)) : xbc);
    pln_value x = pln_split_heads(pass, pln_slice(g, xbc, 1, 0, inner), head_size);
    pln_value b = pln_split_heads(pass, pln_slice(g, xbc, 1, inner, states), state_size);
    pln_value c = pln_split_heads(pass, pln_slice(g, xbc, 1, inner + states, states), state_size);

    pln_value y = scan(pass, l, x, b, c, step);
    y = pln_add(g, pln_mul(g, x, pln_reshape(g, pln_input(g, l->skip), PLN_SHAPE(-1, 1))), y);
    y = pln_split_heads(pass, pln_silu_mul(g, gate, pln_join_heads(pass, y)),
                        inner / own->key_heads);
    y = pln_join_heads(pass, pln_rms_norm(g, y, PLN_NONE, m->eps, NULL));
    return pln_project(pass, pln_mul(g, y, pln_input(g, l->gated_norm)), l->output);
}

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    return pln_project(pass, pln_attend(pass, l->cache, q, k, v, 0), l->output);
}

static pln_value squared_relu(pln_graph *g, pln_value x) {
    x = pln_relu(g, x);
    return pln_mul(g, x, x);
}

static pln_value mlp(const pln_pass *pass, const layer *l, pln_value x) {
    return pln_project(pass, squared_relu(pass->g, pln_project(pass, x, l->up)), l->down);
}

static pln_value experts(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    pln_graph *g = pass->g;
    pln_value shared = mlp(pass, l, x), chosen = PLN_NONE;
    pln_route_options routing = m->routing;
    routing.bias = pln_input(g, l->choice_bias);
    pln_value shares =
        pln_route(g, pln_project(pass, x, l->router), m->experts_used, &chosen, &routing);
    pln_value y = l->to_latent.weight ? pln_project(pass, x, l->to_latent) : x;
    chosen = pln_own_choices(pass, chosen);
    y = squared_relu(g, pln_project_each(pass, y, l->experts_up, chosen));
    y = pln_combine_choices(pass, pln_project_each(pass, y, l->experts_down, chosen), shares);
    return pln_add(g, l->from_latent.weight ? pln_project(pass, y, l->from_latent) : y, shared);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        pln_value y = pln_rms(pass, x, l->norm, m->eps);
        y = l->mixer == MAMBA       ? mamba(pass, m, l, y)
            : l->mixer == ATTENTION ? attention(pass, m, l, y)
            : l->mixer == MLP       ? mlp(pass, l, y)
                                    : experts(pass, m, l, y);
        x = pln_add(pass->g, x, y);
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

/* Spells layers_block_type, or the older hybrid_override_pattern, as one letter a layer. */
static int read_mixers(pln_config config, char mixers[PLN_MAX_LAYERS + 1]) {
    static const char *const names[] = {
        "mamba", "linear_attention", "attention", "full_attention", "mlp", "moe"};
    const pln_json *listed = pln_json_array(config.json, "layers_block_type");
    const char *pattern = pln_config_text(config, "hybrid_override_pattern", "");
    size_t count = listed ? pln_json_length(listed) : strlen(pattern);
    for (size_t i = 0; i < count && i < PLN_MAX_LAYERS; i++) {
        const char *name = pln_json_as_text(pln_json_at(listed, i));
        mixers[i] = listed ? '?' : pattern[i];
        for (size_t k = 0; name && k < sizeof names / sizeof *names; k++)
            if (strcmp(name, names[k]) == 0)
                mixers[i] = "MM**-E"[k];
    }
    if (count == 0 || strspn(mixers, "M*-E") != count)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "layers_block_type or hybrid_override_pattern must name from 1 to %d "
                        "layers, each of Mamba, attention, an MLP or experts",
                        PLN_MAX_LAYERS);
    return *config.status ? 0 : (int)count;
}

/* Several settings have an older name, which wins. */
static const char *either(pln_config config, const char *older, const char *key) {
    return pln_json_get(config.json, older) ? older : key;
}

/* transformers writes infinity as {"__float__": "Infinity"}. */
static float step_limit(const pln_json *limit) {
    const char *tagged = pln_json_string(limit, "__float__");
    if (tagged && strcmp(tagged, "Infinity") == 0)
        return INFINITY;
    return pln_json_is_number(limit) ? (float)pln_json_as_number(limit) : NAN;
}

/* time_step_min and time_step_max are not limits: they only start the training. */
static void read_step_limits(pln_config config, model *m) {
    const char *key = either(config, "mamba_dt_limit", "time_step_limit");
    const pln_json *limits = pln_json_get(config.json, key);
    m->least_step = limits ? step_limit(pln_json_at(limits, 0)) : 0;
    m->most_step = limits ? step_limit(pln_json_at(limits, 1)) : INFINITY;
    if (limits && !(pln_json_length(limits) == 2 && m->least_step <= m->most_step))
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "%s must be two numbers, in order", key);
}

static void configure_mamba(pln_planner *p, model *m) {
    pln_config config = p->config;
    pln_recurrent_layout *state = &m->mamba.state;
    pln_require_activation(config, "mamba_hidden_act", "silu", "swish");
    int groups = m->mamba.key_heads =
        pln_config_size(config, either(config, "mamba_n_groups", "n_groups"), 8, PLN_MAX_HEADS);
    read_step_limits(config, m);
    state->heads = pln_config_size(config, "mamba_num_heads", 128, PLN_MAX_HEADS);
    state->key_size = pln_config_size(config, "ssm_state_size", 128, PLN_MAX_HEAD_SIZE);
    state->value_size = pln_config_size(config, "mamba_head_dim", 64, PLN_MAX_HEAD_SIZE);
    state->taps = pln_read_taps(config, either(config, "mamba_d_conv", "conv_kernel"), 4);
    state->channels = state->heads * state->value_size + 2 * groups * state->key_size;
    if (state->heads % groups)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "n_groups (%d) does not divide mamba_num_heads (%d)", groups, state->heads);
    bool has_bias =
        pln_config_flag(config, either(config, "mamba_conv_bias", "use_conv_bias"), true);
    p->sizes[INNER] = state->heads * state->value_size;
    p->sizes[CHANNELS] = state->channels;
    p->sizes[CHANNEL_BIASES] = has_bias ? state->channels : 0;
    p->sizes[TAPS] = state->taps;
    p->sizes[HEADS] = state->heads;
    p->sizes[BIAS] = pln_config_flag(config, "use_bias", false);
}

static void configure_experts(pln_planner *p, model *m) {
    pln_config config = p->config;
    m->experts_used = pln_read_experts(p, "n_routed_experts");
    m->routing = pln_read_sigmoid_routing(
        p, m->experts_used, (pln_route_options){.scale = 1, .groups = 1, .groups_used = 1});
    p->sizes[SHARED] =
        pln_config_size(config, "moe_shared_expert_intermediate_size", PLN_REQUIRED, PLN_MAX_WIDTH);
    p->sizes[LATENT] = pln_config_count(config, "moe_latent_size", 0, PLN_MAX_WIDTH);
    p->sizes[EXPERT_INPUT] = p->sizes[LATENT] ? p->sizes[LATENT] : p->sizes[PLN_HIDDEN];
    if (p->sizes[LATENT] % 16)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "moe_latent_size must be a multiple of 16");
}

static void plan_layer(pln_planner *p, model *m, int index) {
    layer *l = &m->layers[index];
    pln_want_table(p, index, NORM, l);
    if (l->mixer == MAMBA) {
        l->cache = pln_declare_recurrent(p, m->mamba);
        pln_want_table(p, index, MAMBA_WEIGHTS, l);
    } else if (l->mixer == ATTENTION) {
        l->cache = pln_declare_attention(p, 0);
        pln_want_table(p, index, ATTENTION_WEIGHTS, l);
    } else if (l->mixer == MLP) {
        pln_read_mlp_size(p);
        pln_want_table(p, index, MLP_WEIGHTS, l);
    } else {
        configure_experts(p, m);
        pln_want_experts(p, index, m->experts_used, EXPERT_WEIGHTS, l);
    }
}

static void plan(pln_planner *p) {
    char mixers[PLN_MAX_LAYERS + 1] = "";
    p->network->layer_count = read_mixers(p->config, mixers);
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_read_sizes(p, (pln_size_defaults){.context_length = 4096, .kv_heads = 8, .head_size = 128});
    pln_require_activation(p->config, "mlp_hidden_act", "relu2", "relu2");
    configure_mamba(p, m);
    p->sizes[PLN_MLP_BIAS] = pln_config_flag(p->config, "mlp_bias", false);
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(p->config, "layer_norm_epsilon", 1e-5);
    pln_want_ends(p, ENDS, &m->ends);
    for (int i = 0; i < p->network->layer_count; i++) {
        m->layers[i].mixer = (mixer)mixers[i];
        plan_layer(p, m, i);
    }
}

static const pln_tensor_info *find_in_layer(const pln_checkpoint *checkpoint, int index,
                                            const char *stem) {
    char name[48];
    (void)snprintf(name, sizeof name, "blk.%d.%s.weight", index, stem);
    return pln_checkpoint_find(checkpoint, name);
}

/* The keys give each layer KV heads and an MLP's width, but some converters write 0 for every
 * width. The tensors are the surer guide. */
static pln_status add_mixers(pln_checkpoint *checkpoint) {
    const pln_gguf_value *heads = pln_gguf_model_key(checkpoint, "attention.head_count_kv");
    int64_t layers = pln_setting_size(checkpoint, "num_hidden_layers"), most_heads = 1, width = 1;
    char mixers[PLN_MAX_LAYERS + 2] = "";
    for (int i = 0; i < layers && i <= PLN_MAX_LAYERS; i++) {
        const pln_tensor_info *up = find_in_layer(checkpoint, i, "ffn_up");
        mixers[i] = up                                             ? MLP
                    : find_in_layer(checkpoint, i, "ffn_gate_inp") ? EXPERTS
                    : find_in_layer(checkpoint, i, "attn_output")  ? ATTENTION
                                                                   : MAMBA;
        int64_t count = 0;
        pln_gguf_integer(heads, (size_t)i, &count);
        most_heads = pln_max(most_heads, count);
        width = up ? up->shape.dims[0] : width;
    }
    PLN_TRY(pln_set_size(checkpoint->config, "num_key_value_heads", most_heads));
    PLN_TRY(pln_set_size(checkpoint->config, "intermediate_size", width));
    return pln_set_text(checkpoint->config, "hybrid_override_pattern", mixers);
}

static pln_status from_gguf(pln_checkpoint *checkpoint) {
    static const pln_renaming keys[] = {
        {"attention.layer_norm_rms_epsilon", "layer_norm_epsilon"},
        {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
        {"ssm.conv_kernel", "conv_kernel"},
        {"ssm.state_size", "ssm_state_size"},
        {"ssm.group_count", "n_groups"},
        {"ssm.time_step_rank", "mamba_num_heads"},
        {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"},
        {"moe_latent_size", "moe_latent_size"},
        {0},
    };
    pln_json *config = checkpoint->config;
    bool has_bias = false;
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_tensor_info *info = &pln_stored_tensors(checkpoint)[i].info;
        pln_gguf_name name = pln_gguf_parse_name(info->name);
        has_bias |= strcmp(name.stem, "ssm_conv1d.bias") == 0;
        if (pln_gguf_has_stem(name, "ssm_a") || pln_gguf_has_stem(name, "ssm_d") ||
            pln_gguf_has_stem(name, "ssm_norm"))
            info->shape = PLN_SHAPE(pln_element_count(info->shape)); /* vectors, which GGUF folds */
    }
    int64_t heads = pln_gguf_size(checkpoint, "ssm.time_step_rank");
    if (heads)
        PLN_TRY(pln_set_size(config, "mamba_head_dim",
                             pln_gguf_size(checkpoint, "ssm.inner_size") / heads));
    PLN_TRY(pln_set_flag(config, "use_conv_bias", has_bias));
    PLN_TRY(pln_gguf_add_routing(checkpoint));
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, pln_gguf_architecture(checkpoint), keys, config));
    return add_mixers(checkpoint);
}

/* The published names stay. transformers also writes "model." for "backbone.", or nothing in a
 * model without its head. Stacks of experts take MLX's names. */
static pln_status from_folder(pln_checkpoint *checkpoint) {
    static const pln_renaming stacks[] = {
        {"switch_mlp.up_proj.weight", "switch_mlp.fc1.weight"},
        {"switch_mlp.down_proj.weight", "switch_mlp.fc2.weight"},
        {"experts.up_proj", "switch_mlp.fc1.weight"},
        {"experts.down_proj", "switch_mlp.fc2.weight"},
        {"", ""},
    };
    const char *other = pln_checkpoint_find(checkpoint, "embeddings.weight") ? "" : "model.";
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_tensor_info *info = &pln_stored_tensors(checkpoint)[i].info;
        bool is_renamed = strncmp(info->name, other, strlen(other)) == 0;
        const char *rest = info->name + (is_renamed ? strlen(other) : 0);
        const pln_renaming *end = stacks;
        while (!pln_ends_with(rest, end->from))
            end++;
        char name[PLN_MAX_NAME_BYTES + 96];
        (void)snprintf(name, sizeof name, "%s%.*s%s", is_renamed ? "backbone." : "",
                       (int)(strlen(rest) - strlen(end->from)), rest, end->to);
        PLN_TRY(pln_checkpoint_rename(checkpoint, info, name));
    }
    pln_view_mlx_convolutions(checkpoint, ".conv1d.weight");
    return pln_checkpoint_sort(checkpoint);
}

const pln_family pln_nemotron_h = {
    "nemotron_h",
    plan,
    body,
    head,
    ENDS,
    {NORM, MAMBA_WEIGHTS, ATTENTION_WEIGHTS, MLP_WEIGHTS, EXPERT_WEIGHTS},
    .layer_prefix = "backbone.layers.",
    .gguf = {"nemotron_h", .translate = from_gguf, .with_experts = "nemotron_h_moe",
             .own_keys = "expert_group_count"},
    .translate_folder = from_folder};
