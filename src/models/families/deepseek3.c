/* DeepSeek-V3 and R1, and GLM-4.7-Flash, which has the same layers at other sizes.
 *
 * Attention is latent: all of a token's keys and values are linear in one short vector, and the
 * cache holds only that and one rotated key. They are never formed. The matrix that would give a
 * head's keys is absorbed into its query, and the one for its values is applied after the weighted
 * sum. That is so for a prompt too, which therefore has the bits of a step.
 *
 * After a few dense layers, each MLP is a shared expert beside routed ones. */
#include "models/family.h"

#include "formats/gguf/config.h"
#include "formats/listing.h"
#include "formats/view.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *attention_norm, *q_norm, *latent_norm, *mlp_norm;
    pln_projection q_down, q_plain, q_rotary; /* without q_down, the others read the stream */
    pln_projection latent, k_rotary;
    pln_projection absorb, expand, o; /* two stacks, with a matrix for each head */
    pln_mlp mlp;                      /* beside experts, the shared one */
    pln_experts experts;
    pln_tensor *choice_bias;
} layer;

typedef struct model {
    int plain_size, rotary_size, experts_used;
    float eps, score_scale;
    pln_route_options routing;
    pln_tensor *head_numbers; /* i32 [1, the rank's heads] */
    pln_rope_table rope;
    pln_ends ends;
    layer layers[];
} model;

/* PLN_HEAD is the rotated part of a query, and PLAIN the rest. */
enum { PLAIN = PLN_OWN_SIZES, ALL_PLAIN, Q_RANK, LATENT, VALUE, ALL_VALUES, SHARED };

#define INTO(member) PLN_INTO(layer, member)
#define BIASED(member) INTO(member), .bias = PLN_ATTENTION_BIAS

static const pln_weight_spec LOW_RANK_QUERIES[] = {
    {"self_attn.q_a_proj", "attn_q_a", {Q_RANK, PLN_HIDDEN}, PLN_GATHERED, BIASED(q_down)},
    {"self_attn.q_a_layernorm", "attn_q_a_norm", {Q_RANK}, INTO(q_norm)},
    {"self_attn.q_b_proj",
     "attn_q_b",
     {ALL_PLAIN, Q_RANK},
     PLN_BY_HEADS,
     INTO(q_plain),
     .alternations = PLN_HEADS},
    {PLN_NEXT_ROWS, {PLN_QUERIES, Q_RANK}, PLN_BY_HEADS, INTO(q_rotary)},
    {0},
};

static const pln_weight_spec FULL_RANK_QUERIES[] = {
    {"self_attn.q_proj",
     "attn_q",
     {ALL_PLAIN, PLN_HIDDEN},
     PLN_BY_HEADS,
     INTO(q_plain),
     .alternations = PLN_HEADS},
    {PLN_NEXT_ROWS, {PLN_QUERIES, PLN_HIDDEN}, PLN_BY_HEADS, INTO(q_rotary)},
    {0},
};

/* The two stacks take MLX's names: Hugging Face has them as one (see split_up_projection). */
static const pln_weight_spec LAYER[] = {
    {"input_layernorm", "attn_norm", {PLN_HIDDEN}, INTO(attention_norm)},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa", {LATENT, PLN_HIDDEN}, BIASED(latent)},
    {PLN_NEXT_ROWS, {PLN_HEAD, PLN_HIDDEN}, INTO(k_rotary)},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm", {LATENT}, INTO(latent_norm)},
    {"self_attn.embed_q", "attn_k_b", {PLN_HEADS, LATENT, PLAIN}, PLN_BY_HEADS, INTO(absorb)},
    {"self_attn.unembed_out", "attn_v_b", {PLN_HEADS, VALUE, LATENT}, PLN_BY_HEADS, INTO(expand)},
    {"self_attn.o_proj", "attn_output", {PLN_HIDDEN, ALL_VALUES}, PLN_AFTER_HEADS, BIASED(o)},
    {"post_attention_layernorm", "ffn_norm", {PLN_HIDDEN}, INTO(mlp_norm)},
    {0},
};

static const pln_weight_spec DENSE[] = {
    {"mlp.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"mlp.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {0},
};

static const pln_weight_spec BESIDE_EXPERTS[] = {
    {"mlp.gate.e_score_correction_bias",
     "exp_probs_b.bias",
     {PLN_EXPERTS},
     INTO(choice_bias),
     .bare = true},
    {"mlp.shared_experts.gate_proj",
     "ffn_gate_shexp",
     {SHARED, PLN_HIDDEN},
     PLN_BY_ROWS,
     INTO(mlp.gate)},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp", {SHARED, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.shared_experts.down_proj",
     "ffn_down_shexp",
     {PLN_HIDDEN, SHARED},
     PLN_AFTER_ROWS,
     INTO(mlp.down)},
    {0},
};

/* A stack's product with one matrix for each head is that of experts which every row chooses. */
static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x,
                           pln_value every_head) {
    const float eps = 1e-6f; /* transformers' for these two norms, whatever the config says */
    pln_value narrow = l->q_down.weight ? pln_project(pass, x, l->q_down) : x;
    pln_value latent = pln_project(pass, x, l->latent);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k_rotary), m->rotary_size);
    if (l->q_down.weight)
        narrow = pln_rms(pass, narrow, l->q_norm, eps);
    pln_value plain = pln_split_heads(pass, pln_project(pass, narrow, l->q_plain), m->plain_size);
    pln_value q = pln_split_heads(pass, pln_project(pass, narrow, l->q_rotary), m->rotary_size);
    pln_value absorbed = pln_project_each(pass, plain, l->absorb, every_head);

    int latent_size = (int)pln_tensor_shape(l->latent_norm).dims[0];
    latent = pln_rms(pass, pln_split_heads(pass, latent, latent_size), l->latent_norm, eps);
    q = pln_rotate(pass, q, &m->rope);
    pln_remember(pass, l->cache, pln_rotate(pass, k, &m->rope), latent);
    pln_value mixed =
        pln_recall(pass, l->cache, q,
                   (pln_attention_options){.scale = m->score_scale, .value_queries = absorbed});
    pln_value values = pln_project_each(pass, mixed, l->expand, every_head);
    return pln_project(pass, pln_join_heads(pass, values), l->o);
}

static pln_value add_mlp(const pln_pass *pass, const model *m, const layer *l, pln_value stream) {
    pln_graph *g = pass->g;
    pln_value x = pln_rms(pass, stream, l->mlp_norm, m->eps);
    if (l->mlp.gate.weight)
        stream = pln_add(g, stream, pln_swiglu(pass, x, &l->mlp));
    if (!l->choice_bias)
        return stream;
    pln_route_options routing = m->routing;
    routing.bias = pln_input(g, l->choice_bias);
    pln_value logits = pln_project(pass, x, l->experts.router), chosen = PLN_NONE;
    pln_value shares = pln_route(g, logits, m->experts_used, &chosen, &routing);
    return pln_add(g, stream,
                   pln_run_experts(pass, x, &l->experts.stacks, pln_silu_mul, chosen, shares));
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    pln_value every_head =
        pln_repeat(g, pln_input(g, m->head_numbers), 0, pln_value_shape(g, x).dims[0]);
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        pln_value normed = pln_rms(pass, x, l->attention_norm, m->eps);
        x = add_mlp(pass, m, l, pln_add(g, x, attention(pass, m, l, normed, every_head)));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    return pln_logits(pass, &m->ends, pln_rms(pass, hidden, m->ends.norm, m->eps));
}

/* What transformers assumes of each model type. */
typedef struct variant {
    int context_length, dense_layers;
    double eps;
    pln_route_options routing;
} variant;

static void configure_attention(pln_planner *p, model *m, const variant *usual) {
    pln_config config = p->config;
    int *sizes = p->sizes;
    m->rotary_size = pln_config_size(config, "qk_rope_head_dim", 64, PLN_MAX_ATTENTION_HEAD);
    m->plain_size =
        pln_config_size(config, "qk_nope_head_dim", PLN_REQUIRED, PLN_MAX_ATTENTION_HEAD);
    pln_read_sizes(p, (pln_size_defaults){.context_length = usual->context_length,
                                          .head_size = m->rotary_size});
    pln_set_heads(p, 1, m->rotary_size);
    int heads = sizes[PLN_HEADS], own_heads = pln_own_heads(p);
    sizes[PLAIN] = m->plain_size;
    sizes[ALL_PLAIN] = heads * m->plain_size;
    sizes[Q_RANK] = pln_config_count(config, "q_lora_rank", 0, PLN_MAX_WIDTH);
    sizes[LATENT] = pln_config_size(config, "kv_lora_rank", 512, PLN_MAX_ATTENTION_HEAD);
    sizes[VALUE] = pln_config_size(config, "v_head_dim", PLN_REQUIRED, PLN_MAX_ATTENTION_HEAD);
    sizes[ALL_VALUES] = heads * sizes[VALUE];
    sizes[PLN_ATTENTION_BIAS] = pln_config_flag(config, "attention_bias", false);
    if (sizes[LATENT] % 16 || sizes[VALUE] % 16)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "kv_lora_rank and v_head_dim must be multiples of 16");

    int32_t *numbers = pln_want_computed(&p->network->weights, PLN_I32, PLN_SHAPE(1, own_heads),
                                         NULL, &m->head_numbers);
    for (int i = 0; numbers && i < own_heads; i++)
        numbers[i] = i;
}

/* YaRN sharpens the whole of each score here, and not only its rotated part. */
static void configure_rope(pln_planner *p, model *m) {
    pln_want_rope(p, &m->rope, (pln_rope_defaults){.theta = 1e4});
    const char *key = "rope_interleave"; /* null is false */
    m->rope.interleaved = pln_config_flag(p->config, key, !pln_config_mentions(p->config, key));
    double magnitude = pln_rope_overall_magnitude(p->config);
    m->score_scale = (float)(magnitude * magnitude / sqrt(m->plain_size + m->rotary_size));
}

static void configure_experts(pln_planner *p, model *m, const variant *usual) {
    pln_config config = p->config;
    pln_require_activation(config, "scoring_func", "sigmoid", "sigmoid");
    pln_require_activation(config, "topk_method", "noaux_tc", "noaux_tc");
    m->experts_used = pln_read_experts(p, "n_routed_experts");
    m->routing = pln_read_sigmoid_routing(p, m->experts_used, usual->routing);
    p->sizes[SHARED] = p->sizes[PLN_EXPERT] * pln_config_count(config, "n_shared_experts", 1, 1024);
}

static bool is_dense(pln_config config, int index, const variant *usual) {
    const pln_json *types = pln_json_array(config.json, "mlp_layer_types");
    if (!types)
        return index <
               pln_config_count(config, "first_k_dense_replace", usual->dense_layers, INT32_MAX);
    const char *type = pln_json_as_text(pln_json_at(types, (size_t)index));
    if (!type || (strcmp(type, "dense") != 0 && strcmp(type, "sparse") != 0))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "mlp_layer_types[%d] is neither dense nor sparse", index);
    return type && strcmp(type, "dense") == 0;
}

static void plan_variant(pln_planner *p, const variant *usual) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    configure_attention(p, m, usual);
    configure_rope(p, m);
    pln_require_silu(p->config);
    m->eps = (float)pln_config_number(p->config, "rms_norm_eps", usual->eps);
    pln_want_ends(p, PLN_ENDS, &m->ends);
    for (int i = 0; i < p->network->layer_count; i++) {
        layer *l = &m->layers[i];
        l->cache = pln_declare_latent_attention(p, p->sizes[LATENT]);
        pln_want_table(p, i, p->sizes[Q_RANK] ? LOW_RANK_QUERIES : FULL_RANK_QUERIES, l);
        pln_want_table(p, i, LAYER, l);
        if (is_dense(p->config, i, usual)) {
            pln_read_mlp_size(p);
            pln_want_table(p, i, DENSE, l);
        } else {
            configure_experts(p, m, usual);
            pln_want_experts(p, i, m->experts_used, PLN_EXPERT_WEIGHTS, &l->experts);
            pln_want_table(p, i, BESIDE_EXPERTS, l);
        }
    }
}

static void plan_deepseek(pln_planner *p) {
    plan_variant(p, &(variant){4096, 3, 1e-6, {.scale = 2.5f, .groups = 8, .groups_used = 4}});
}

static void plan_glm(pln_planner *p) {
    plan_variant(p, &(variant){202752, 1, 1e-5, {.scale = 1.8f, .groups = 1, .groups_used = 1}});
}

static pln_status rename_end(pln_checkpoint *checkpoint, pln_tensor_info *info, const char *end,
                             const char *new_end) {
    char name[PLN_MAX_NAME_BYTES + 32];
    (void)snprintf(name, sizeof name, "%.*s%s", (int)(strlen(info->name) - strlen(end)), info->name,
                   new_end);
    return pln_checkpoint_rename(checkpoint, info, name);
}

/* The tensors whose names end in `both` have each head's rows for keys, then those for values. */
static pln_status split_up_projection(pln_checkpoint *checkpoint, const char *both,
                                      const char *absorb, const char *expand) {
    int64_t heads = pln_setting_size(checkpoint, "num_attention_heads");
    int64_t plain = pln_setting_size(checkpoint, "qk_nope_head_dim");
    for (size_t i = 0, count = pln_checkpoint_tensor_count(checkpoint); i < count; i++) {
        pln_stored_tensor keys = pln_stored_tensors(checkpoint)[i];
        const pln_shape whole = keys.info.shape;
        if (!pln_ends_with(keys.info.name, both) || whole.rank != 2 || !heads || !plain)
            continue;
        if (whole.dims[0] % heads)
            return pln_fail(PLN_ERROR_FORMAT, "%s does not divide into heads", keys.info.name);
        keys.info.shape = PLN_SHAPE(heads, whole.dims[0] / heads, whole.dims[1]);
        pln_stored_tensor values = keys;
        PLN_TRY(pln_view_rows(&keys, 0, plain));
        PLN_TRY(pln_view_rows(&values, plain, whole.dims[0] / heads - plain));
        PLN_TRY(pln_view_transposed_copy(checkpoint, &keys));
        PLN_TRY(rename_end(checkpoint, &keys.info, both, absorb));
        PLN_TRY(rename_end(checkpoint, &values.info, both, expand));
        pln_stored_tensors(checkpoint)[i] = keys;
        PLN_TRY(pln_checkpoint_add_tensor(checkpoint, &values));
    }
    return pln_checkpoint_sort(checkpoint);
}

static void drop_named(pln_checkpoint *checkpoint, const char *part) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++)
        if (strstr(pln_checkpoint_tensor(checkpoint, i)->name, part))
            pln_stored_tensors(checkpoint)[i].data.file = NULL;
    pln_checkpoint_drop_joined(checkpoint);
}

/* The layer for multi-token prediction is numbered after the model's own, and goes unused. */
static pln_status from_folder(pln_checkpoint *checkpoint) {
    char next[48], its_own[64];
    (void)snprintf(next, sizeof next, "model.layers.%d.",
                   (int)pln_setting_size(checkpoint, "num_hidden_layers"));
    (void)snprintf(its_own, sizeof its_own, "%seh_proj.weight", next);
    if (pln_checkpoint_find(checkpoint, its_own))
        drop_named(checkpoint, next);
    return split_up_projection(checkpoint, ".kv_b_proj.weight", ".embed_q.weight",
                               ".unembed_out.weight");
}

/* Older files give the heads' sizes as the keys' and values', and have one up-projection. */
static pln_status add_attention_settings(pln_checkpoint *checkpoint) {
    pln_json *config = checkpoint->config;
    bool is_split = pln_gguf_size(checkpoint, "attention.key_length_mla");
    int64_t rotary = pln_gguf_size(checkpoint, "rope.dimension_count");
    int64_t key =
        pln_gguf_size(checkpoint, is_split ? "attention.key_length_mla" : "attention.key_length");
    int64_t value = pln_gguf_size(checkpoint, is_split ? "attention.value_length_mla"
                                                       : "attention.value_length");
    PLN_TRY(pln_set_size(config, "head_dim", rotary));
    PLN_TRY(pln_set_size(config, "partial_rotary_factor", 1));
    PLN_TRY(pln_set_size(config, "qk_rope_head_dim", rotary));
    PLN_TRY(pln_set_size(config, "qk_nope_head_dim", key - rotary));
    PLN_TRY(pln_set_size(config, "v_head_dim", value));

    double tenth = 0;
    if (!pln_gguf_number(pln_gguf_model_key(checkpoint, "rope.scaling.yarn_log_multiplier"), 0,
                         &tenth))
        return PLN_OK;
    pln_json *scaling;
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    PLN_TRY(pln_json_set(scaling, "mscale", pln_json_new_real(10 * tenth, true)));
    return pln_json_set(scaling, "mscale_all_dim", pln_json_new_real(10 * tenth, true));
}

/* DeepSeek-V2 has this architecture too, and routes by a softmax with no bias. GLM's files may not
 * say that they do otherwise. */
static pln_status add_routing_settings(pln_checkpoint *checkpoint) {
    enum { SIGMOID = 2 };
    char bias[48];
    (void)snprintf(bias, sizeof bias, "blk.%d.exp_probs_b.bias",
                   (int)pln_setting_size(checkpoint, "num_hidden_layers") - 1);
    int64_t function = pln_gguf_size(checkpoint, "expert_gating_func");
    bool is_sigmoid =
        function ? function == SIGMOID : pln_checkpoint_find(checkpoint, bias) != NULL;
    PLN_TRY(pln_set_text(checkpoint->config, "scoring_func", is_sigmoid ? "sigmoid" : "softmax"));
    return pln_gguf_add_routing(checkpoint);
}

static pln_status from_gguf(pln_checkpoint *checkpoint) {
    static const pln_renaming keys[] = {
        {"attention.q_lora_rank", "q_lora_rank"},
        {"attention.kv_lora_rank", "kv_lora_rank"},
        {"leading_dense_block_count", "first_k_dense_replace"},
        {"expert_shared_count", "n_shared_experts"},
        {0},
    };
    if (pln_gguf_model_key(checkpoint, "attention.temperature_scale"))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "deepseek2.attention.temperature_scale is not supported");
    PLN_TRY(pln_set_size(checkpoint->config, "first_k_dense_replace", 0));
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, "deepseek2", keys, checkpoint->config));
    PLN_TRY(add_attention_settings(checkpoint));
    PLN_TRY(add_routing_settings(checkpoint));

    /* Some files have the up-projection in both forms. */
    if (!pln_checkpoint_find(checkpoint, "blk.0.attn_k_b.weight"))
        return split_up_projection(checkpoint, ".attn_kv_b.weight", ".attn_k_b.weight",
                                   ".attn_v_b.weight");
    drop_named(checkpoint, ".attn_kv_b.");
    return PLN_OK;
}

#define FAMILY(type, plan)                                                                         \
    type, plan, body, head, PLN_ENDS,                                                              \
        {LAYER, LOW_RANK_QUERIES, FULL_RANK_QUERIES, DENSE, BESIDE_EXPERTS, PLN_EXPERT_WEIGHTS},   \
        .translate_folder = from_folder

const pln_family pln_deepseek_v3 = {
    FAMILY("deepseek_v3", plan_deepseek),
    .gguf = {"deepseek2", .translate = from_gguf,
             .own_keys = "attention.value_length expert_group_count"}};
const pln_family pln_glm4_moe_lite = {FAMILY("glm4_moe_lite", plan_glm)};
