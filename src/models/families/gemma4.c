/* Gemma 4's text model. Most layers slide, and the others have heads of twice the size. Each half
 * of a layer norms its output as well as its input. Beyond that, the sizes differ in kind:
 *
 *   E2B, E4B   every layer has an embedding of its own for each token, and the last layers store
 *              no keys or values, but read an earlier layer's
 *   12B and up the full layers' values come from the keys' projection
 *   26B-A4B    experts run beside each MLP */
#include "models/family.h"

#include "formats/gguf/config.h"
#include "formats/gguf/tensors.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct layer {
    pln_cache_layer cache; /* an earlier layer's, if this one has no k */
    int head_size;
    pln_tensor *before_attention, *after_attention, *q_norm, *k_norm, *before_mlp, *after_mlp,
        *gain;
    pln_projection q, k, v, o;
    pln_mlp mlp;

    pln_experts experts;
    pln_tensor *before_router, *expert_gains, *before_experts, *after_experts, *after_shared;

    pln_projection own_gate, own_up;
    pln_tensor *after_own;
} layer;

typedef struct ends {
    pln_ends usual;
    pln_projection own_embeddings, own_projection; /* a row has each layer's in turn */
    pln_tensor *own_norm;
} ends;

typedef struct model {
    int experts_used, own_size; /* each 0 in a model without */
    int32_t pad_token;
    float eps, logit_cap; /* or 0 */
    pln_rope_table ropes[PLN_LAYER_RECURRENT];
    ends ends;
    layer layers[];
} model;

/* A size of 0 leaves a weight out of a layer. */
enum { KEYS = PLN_OWN_SIZES, KEY_NORM, VALUES, OWN, ALL_OWN };

#define INTO(member) PLN_INTO(ends, member)

static const pln_weight_spec ENDS[] = {
    {"model.embed_tokens",
     "token_embd",
     {PLN_VOCABULARY, PLN_HIDDEN},
     PLN_GATHERED,
     INTO(usual.embedding)},
    {"model.embed_tokens_per_layer",
     "per_layer_token_embd",
     {PLN_VOCABULARY, ALL_OWN},
     PLN_GATHERED,
     INTO(own_embeddings)},
    {"model.per_layer_model_projection",
     "per_layer_model_proj",
     {ALL_OWN, PLN_HIDDEN},
     PLN_GATHERED,
     INTO(own_projection)},
    {"model.per_layer_projection_norm", "per_layer_proj_norm", {OWN}, INTO(own_norm)},
    {"model.norm", "output_norm", {PLN_HIDDEN}, INTO(usual.norm)},
    {"lm_head", "output", {PLN_UNTIED, PLN_HIDDEN}, PLN_GATHERED, INTO(usual.head)},
    {0},
};

#undef INTO
#define INTO(member) PLN_INTO(layer, member)
#define BIASED(member) INTO(member), .bias = PLN_ATTENTION_BIAS

static const pln_weight_spec LAYER[] = {
    {"input_layernorm", "attn_norm", {PLN_HIDDEN}, INTO(before_attention)},
    {"self_attn.q_proj", "attn_q", {PLN_QUERIES, PLN_HIDDEN}, PLN_BY_HEADS, BIASED(q)},
    {"self_attn.k_proj", "attn_k", {KEYS, PLN_HIDDEN}, PLN_BY_KEY_HEADS, BIASED(k)},
    {"self_attn.v_proj", "attn_v", {VALUES, PLN_HIDDEN}, PLN_BY_KEY_HEADS, BIASED(v)},
    {"self_attn.q_norm", "attn_q_norm", {PLN_HEAD}, INTO(q_norm)},
    {"self_attn.k_norm", "attn_k_norm", {KEY_NORM}, INTO(k_norm)},
    {"self_attn.o_proj", "attn_output", {PLN_HIDDEN, PLN_QUERIES}, PLN_AFTER_HEADS, BIASED(o)},
    {"post_attention_layernorm", "post_attention_norm", {PLN_HIDDEN}, INTO(after_attention)},
    {"pre_feedforward_layernorm", "ffn_norm", {PLN_HIDDEN}, INTO(before_mlp)},
    {"mlp.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"mlp.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {"post_feedforward_layernorm", "post_ffw_norm", {PLN_HIDDEN}, INTO(after_mlp)},
    {"layer_scalar", "layer_output_scale.weight", {PLN_ONE}, INTO(gain), .bare = true},
    {0},
};

static const pln_weight_spec EXPERTS[] = {
    {"router.scale", "ffn_gate_inp.scale", {PLN_HIDDEN}, INTO(before_router), .bare = true},
    {"router.per_expert_scale",
     "ffn_down_exps.scale",
     {PLN_EXPERTS},
     INTO(expert_gains),
     .bare = true},
    {"router.proj", "ffn_gate_inp", {PLN_EXPERTS, PLN_HIDDEN}, INTO(experts.router)},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2", {PLN_HIDDEN}, INTO(before_experts)},
    {"experts.switch_glu.gate_proj",
     "ffn_gate_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     INTO(experts.stacks.gate)},
    {"experts.switch_glu.up_proj",
     "ffn_up_exps",
     {PLN_EXPERTS, PLN_EXPERT, PLN_HIDDEN},
     PLN_BY_EXPERTS,
     INTO(experts.stacks.up)},
    {"experts.switch_glu.down_proj",
     "ffn_down_exps",
     {PLN_EXPERTS, PLN_HIDDEN, PLN_EXPERT},
     PLN_BY_EXPERTS,
     INTO(experts.stacks.down)},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1", {PLN_HIDDEN}, INTO(after_shared)},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2", {PLN_HIDDEN}, INTO(after_experts)},
    {0},
};

static const pln_weight_spec OWN_EMBEDDING[] = {
    {"per_layer_input_gate", "inp_gate", {OWN, PLN_HIDDEN}, INTO(own_gate)},
    {"per_layer_projection", "proj", {PLN_HIDDEN, OWN}, INTO(own_up)},
    {"post_per_layer_input_norm", "post_norm", {PLN_HIDDEN}, INTO(after_own)},
    {0},
};

/* The norms of the queries and keys set the scores' scale, so it has no other. */
static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    const pln_rope_table *rope = &m->ropes[l->cache.kind];
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), l->head_size);
    q = pln_rotate(pass, pln_rms(pass, q, l->q_norm, m->eps), rope);
    if (l->k.weight) {
        pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), l->head_size);
        pln_value v =
            l->v.weight ? pln_split_heads(pass, pln_project(pass, x, l->v), l->head_size) : k;
        k = pln_rotate(pass, pln_rms(pass, k, l->k_norm, m->eps), rope);
        pln_remember(pass, l->cache, k, pln_rms_norm(pass->g, v, PLN_NONE, m->eps, NULL));
    }
    pln_value mixed = pln_recall(pass, l->cache, q, (pln_attention_options){.scale = 1});
    return pln_project(pass, pln_join_heads(pass, mixed), l->o);
}

static pln_value experts(const pln_pass *pass, const model *m, const layer *l, pln_value stream) {
    pln_graph *g = pass->g;
    pln_value logits =
        pln_project(pass, pln_rms(pass, stream, l->before_router, m->eps), l->experts.router);
    logits = pln_scale(g, logits, 1 / sqrtf((float)pass->network->hidden_size));
    pln_value chosen = PLN_NONE;
    pln_value shares =
        pln_route(g, logits, m->experts_used, &chosen, &(pln_route_options){.renormalize = true});
    pln_value gains =
        pln_gather_rows(g, pln_input(g, l->expert_gains), pln_reshape(g, chosen, PLN_SHAPE(-1)));
    shares = pln_mul(g, shares, pln_reshape(g, gains, PLN_SHAPE(-1, m->experts_used)));
    pln_value x = pln_rms(pass, stream, l->before_experts, m->eps);
    return pln_run_experts(pass, x, &l->experts.stacks, pln_gelu_tanh_mul, chosen, shares);
}

static pln_value mlp(const pln_pass *pass, const model *m, const layer *l, pln_value stream) {
    pln_value y = pln_geglu(pass, pln_rms(pass, stream, l->before_mlp, m->eps), &l->mlp);
    if (!m->experts_used)
        return y;
    y = pln_rms(pass, y, l->after_shared, m->eps);
    return pln_add(pass->g, y,
                   pln_rms(pass, experts(pass, m, l, stream), l->after_experts, m->eps));
}

/* [rows, layers * own size]: the mean in power of a table's row and a projection of the stream.
 * An image's rows take the padding token's from the table. */
static pln_value embed_for_each_layer(const pln_pass *pass, const model *m, pln_value tokens,
                                      pln_value x) {
    pln_graph *g = pass->g;
    if (!pln_holds_ends(pass->network))
        return pln_zero_rows(pass, x, (int64_t)pass->network->layer_count * m->own_size);
    if (pass->images.planes) {
        pln_value pad = pln_constant(g, PLN_I32, PLN_SHAPE(1), &m->pad_token);
        pad = pln_repeat(g, pad, 0, pln_value_shape(g, x).dims[0]);
        tokens = pln_scatter_rows(g, tokens, pass->images.indices, pad);
    }
    pln_value looked_up = pln_look_up(pass, m->ends.own_embeddings, tokens);
    looked_up = pln_scale(g, looked_up, sqrtf((float)m->own_size));
    x = pln_project(pass, x, m->ends.own_projection);
    x = pln_scale(g, x, 1 / sqrtf((float)pass->network->hidden_size));
    x = pln_rms(pass, pln_split_heads(pass, x, m->own_size), m->ends.own_norm, m->eps);
    return pln_scale(g, pln_add(g, pln_join_heads(pass, x), looked_up), sqrtf(0.5f));
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const model *m = pass->network->model;
    pln_value x = pln_look_up(pass, m->ends.usual.embedding, tokens);
    x = pln_insert_images(pass, pln_scale(g, x, sqrtf((float)pass->network->hidden_size)));
    pln_value all_own =
        m->own_size ? pln_from_ends(pass, embed_for_each_layer(pass, m, tokens, x)) : PLN_NONE;
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        pln_value y = attention(pass, m, l, pln_rms(pass, x, l->before_attention, m->eps));
        x = pln_add(g, x, pln_rms(pass, y, l->after_attention, m->eps));
        x = pln_add(g, x, pln_rms(pass, mlp(pass, m, l, x), l->after_mlp, m->eps));
        if (m->own_size) {
            pln_value own = pln_slice(g, all_own, 1, (int64_t)i * m->own_size, m->own_size);
            y = pln_gelu_tanh_mul(g, pln_project(pass, x, l->own_gate), own);
            x = pln_add(g, x, pln_rms(pass, pln_project(pass, y, l->own_up), l->after_own, m->eps));
        }
        x = pln_mul(g, x, pln_input(g, l->gain));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    pln_value logits =
        pln_logits(pass, &m->ends.usual, pln_rms(pass, hidden, m->ends.usual.norm, m->eps));
    return m->logit_cap > 0 ? pln_soft_cap(pass->g, logits, m->logit_cap) : logits;
}

/* The last layer is full, whatever the config says. */
static bool slides(const pln_planner *p, int index) {
    return pln_layer_has_type(p->config, index, "sliding_attention", (index + 1) % 6 != 0) &&
           index + 1 < p->network->layer_count;
}

typedef struct heads {
    int count, size; /* of keys and values */
} heads;

/* Newer configs list how each layer differs. The layers of a kind share a cache, and must agree. */
static heads read_full_heads(const pln_planner *p, heads sliding) {
    pln_config config = p->config;
    const pln_json *listed = pln_json_object(config.json, "per_layer_config");
    if (!pln_config_mentions(config, "per_layer_config")) {
        bool has_own = pln_config_flag(config, "attention_k_eq_v", false) ||
                       pln_gguf_architecture(p->network->weights.checkpoint);
        const char *key = has_own ? "num_global_key_value_heads" : "num_key_value_heads";
        return (heads){pln_config_size(config, key, sliding.count, PLN_MAX_HEADS),
                       pln_config_size(config, "global_head_dim", 512, PLN_MAX_ATTENTION_HEAD)};
    }
    heads full = sliding;
    for (size_t i = 0; i < pln_json_member_count(listed); i++) {
        pln_config own = {pln_json_at(listed, i), config.status};
        heads each = {pln_config_size(own, "num_key_value_heads", sliding.count, PLN_MAX_HEADS),
                      pln_config_size(own, "head_dim", sliding.size, PLN_MAX_ATTENTION_HEAD)};
        size_t known = (size_t)pln_json_has(own.json, "num_key_value_heads") +
                       pln_json_has(own.json, "head_dim");
        long index = strtol(pln_json_key_at(listed, i), NULL, 10);
        if (pln_json_member_count(own.json) != known || index < 0 ||
            index >= p->network->layer_count || slides(p, (int)index) ||
            (i && (each.count != full.count || each.size != full.size)))
            PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                            "per_layer_config may only give the full layers one head_dim and one "
                            "num_key_value_heads");
        full = each;
    }
    return full;
}

static void configure(pln_planner *p, model *m, int usual_own_size) {
    pln_config config = p->config;
    pln_read_sizes(p, (pln_size_defaults){
                          .context_length = 131072, .heads = 8, .kv_heads = 4, .head_size = 256});
    pln_require_activation(config, "hidden_activation", "gelu_pytorch_tanh", "gelu_new");
    if (pln_config_flag(config, "enable_moe_block", false))
        m->experts_used =
            pln_read_experts_under(p, "num_experts", "top_k_experts", "moe_intermediate_size");
    m->own_size = usual_own_size ? pln_config_count(config, "hidden_size_per_layer_input",
                                                    usual_own_size, PLN_MAX_WIDTH / PLN_MAX_LAYERS)
                                 : 0;
    m->pad_token = pln_config_count(config, "pad_token_id", 0, p->network->vocabulary - 1);
    m->eps = (float)pln_config_number(config, "rms_norm_eps", 1e-6);
    m->logit_cap = (float)pln_config_number(config, "final_logit_softcapping", 0);
    p->sizes[OWN] = m->own_size;
    p->sizes[ALL_OWN] = m->own_size * p->network->layer_count;
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(config, "attention_bias", false);
    p->network->end_of_turn = "<turn|>";

    const char *key = "use_bidirectional_attention";
    const char *both_ways = pln_config_text(
        config, key, usual_own_size || pln_config_mentions(config, key) ? "" : "vision");
    p->network->images_see_ahead = strcmp(both_ways, "vision") == 0;
    if (*both_ways && !p->network->images_see_ahead)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "%s is \"%.40s\": this is not a model for generation", key, both_ways);
}

/* A layer that shares reads the cache of the last one of its kind that does not. */
static void plan_layer(pln_planner *p, model *m, int index, int window, bool shares) {
    layer *l = &m->layers[index];
    int *sizes = p->sizes;
    bool reuses_keys = !window && pln_config_flag(p->config, "attention_k_eq_v", false);
    bool is_wide = shares && pln_config_flag(p->config, "use_double_wide_mlp", false);
    pln_read_mlp_size(p);
    pln_set_mlp_size(p, sizes[PLN_MLP] * (is_wide ? 2 : 1));
    sizes[KEYS] = shares ? 0 : sizes[PLN_KEYS];
    sizes[KEY_NORM] = shares ? 0 : sizes[PLN_HEAD];
    sizes[VALUES] = reuses_keys ? 0 : sizes[KEYS];
    l->head_size = sizes[PLN_HEAD];
    l->cache = shares ? pln_reuse_attention(p, index, window) : pln_declare_attention(p, window);
    if (l->cache.index < 0)
        PLN_CONFIG_FAIL(p->config, PLN_ERROR_FORMAT,
                        "num_kv_shared_layers leaves layer %d no earlier one of its type", index);
    pln_want_table(p, index, LAYER, l);
    if (m->experts_used)
        pln_want_experts(p, index, m->experts_used, EXPERTS, l);
    if (m->own_size)
        pln_want_table(p, index, OWN_EMBEDDING, l);
}

static void plan_variant(pln_planner *p, int usual_own_size, int usual_window) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    pln_network *network = p->network;
    configure(p, m, usual_own_size);
    heads sliding = {p->sizes[PLN_KV_HEADS], p->sizes[PLN_HEAD]},
          full = read_full_heads(p, sliding);
    pln_want_rope(p, &m->ropes[PLN_LAYER_SLIDING],
                  (pln_rope_defaults){.theta = 1e4, .layer_type = "sliding_attention"});
    pln_set_heads(p, full.count, full.size);
    pln_want_rope(
        p, &m->ropes[PLN_LAYER_FULL],
        (pln_rope_defaults){.theta = 1e6, .layer_type = "full_attention", .proportion = 0.25});
    pln_want_ends(p, ENDS, &m->ends.usual);
    pln_note_looked_up(p, &m->ends.own_embeddings);
    int window = pln_config_size(p->config, "sliding_window", usual_window, INT32_MAX);
    int shared = pln_config_count(p->config, "num_kv_shared_layers", 0, network->layer_count);
    for (int i = 0; i < network->layer_count; i++) {
        bool is_sliding = slides(p, i);
        heads own = is_sliding ? sliding : full;
        pln_set_heads(p, own.count, own.size);
        plan_layer(p, m, i, is_sliding ? window : 0, i >= network->layer_count - shared);
    }
    uint64_t all_own = 3 * (uint64_t)p->sizes[ALL_OWN]; /* they outlive every block */
    pln_note_block(p, network->widest_fused + all_own, network->widest_unfused + all_own);
}

static void plan(pln_planner *p) {
    plan_variant(p, 256, 512);
}

static void plan_unified(pln_planner *p) {
    plan_variant(p, 0, 1024);
}

/* The published files hold keys' and values' weights for the layers that have no use for them. */
static void drop_unused(pln_checkpoint *checkpoint, const char *prefix,
                        const char *const stems[3]) {
    const pln_json *text = pln_json_object(checkpoint->config, "text_config");
    const pln_json *config = text ? text : checkpoint->config;
    int64_t layers = pln_json_as_int(pln_json_get(config, "num_hidden_layers"));
    int64_t first = layers - pln_json_as_int(pln_json_get(config, "num_kv_shared_layers"));
    for (int64_t i = first; first > 0 && i < layers && i < PLN_MAX_LAYERS; i++) {
        for (int k = 0; k < 6; k++) {
            char name[96];
            (void)snprintf(name, sizeof name, "%s%d.%s.%s", prefix, (int)i, stems[k / 2],
                           k % 2 ? "bias" : "weight");
            pln_stored_tensor *tensor = pln_checkpoint_find_stored(checkpoint, name);
            if (tensor)
                tensor->data.file = NULL;
        }
    }
    pln_checkpoint_drop_joined(checkpoint);
}

static pln_status from_folder(pln_checkpoint *checkpoint) {
    static const char *const stems[] = {"self_attn.k_proj", "self_attn.v_proj", "self_attn.k_norm"};
    static const pln_renaming as_mlx[] = {{".moe.switch_mlp.", ".experts.switch_glu."},
                                          {".switch_mlp.", ".experts.switch_glu."},
                                          {0}};
    drop_unused(checkpoint, "model.layers.", stems);
    return pln_checkpoint_rename_parts(checkpoint, as_mlx);
}

/* A key's number for one layer, whether it lists them or has one for all. */
static int64_t layer_key(const pln_checkpoint *checkpoint, const char *name, int64_t index) {
    int64_t value = pln_gguf_size(checkpoint, name);
    pln_gguf_integer(pln_gguf_model_key(checkpoint, name), (size_t)index, &value);
    return value >= 0 && value <= INT32_MAX ? value : 0;
}

static pln_status split_joined_qkv(pln_checkpoint *checkpoint) {
    pln_joint joint = pln_gguf_qkv_joint(checkpoint);
    for (size_t i = 0, count = pln_checkpoint_tensor_count(checkpoint); i < count; i++) {
        int index = pln_gguf_parse_name(pln_checkpoint_tensor(checkpoint, i)->name).layer;
        bool is_sliding = layer_key(checkpoint, "attention.sliding_window_pattern", index);
        joint.later_rows = layer_key(checkpoint, "attention.head_count_kv", index) *
                           pln_gguf_size(checkpoint, is_sliding ? "attention.key_length_swa"
                                                                : "attention.key_length");
        PLN_TRY(pln_gguf_split(checkpoint, i, joint));
    }
    return pln_checkpoint_sort(checkpoint);
}

/* Sizes that differ by layer come as lists. The first layer slides, and the last is full. */
static pln_status add_layer_settings(pln_checkpoint *checkpoint) {
    pln_json *config = checkpoint->config;
    int64_t last = pln_setting_size(checkpoint, "num_hidden_layers") - 1;
    int64_t width = layer_key(checkpoint, "feed_forward_length", 0);
    PLN_TRY(pln_set_size(config, "intermediate_size", width));
    PLN_TRY(pln_set_flag(config, "use_double_wide_mlp",
                         layer_key(checkpoint, "feed_forward_length", last) != width));
    PLN_TRY(pln_set_size(config, "num_key_value_heads",
                         layer_key(checkpoint, "attention.head_count_kv", 0)));
    PLN_TRY(pln_set_size(config, "num_global_key_value_heads",
                         layer_key(checkpoint, "attention.head_count_kv", last)));

    bool reuses_keys = false;
    for (int64_t i = 0; i <= last && i < PLN_MAX_LAYERS; i++) {
        char keys[48], values[48];
        (void)snprintf(keys, sizeof keys, "blk.%d.attn_k.weight", (int)i);
        (void)snprintf(values, sizeof values, "blk.%d.attn_v.weight", (int)i);
        reuses_keys |=
            pln_checkpoint_find(checkpoint, keys) && !pln_checkpoint_find(checkpoint, values);
    }
    PLN_TRY(pln_set_flag(config, "attention_k_eq_v", reuses_keys));
    return pln_gguf_add_sliding_layers(checkpoint, 6);
}

/* The tensor of RoPE's divisors stops the pairs that do not turn. No key says whether an image's
 * tokens see each other: they do in the models without an embedding for each layer. */
static pln_status from_gguf(pln_checkpoint *checkpoint) {
    static const char *const stems[] = {"attn_k", "attn_v", "attn_k_norm"};
    static const pln_renaming keys[] = {
        {"attention.key_length", "global_head_dim"},
        {"attention.key_length_swa", "head_dim"},
        {"attention.shared_kv_layers", "num_kv_shared_layers"},
        {"expert_used_count", "top_k_experts"},
        {0},
    };
    pln_json *config = checkpoint->config, *scaling;
    int64_t own_size = pln_gguf_size(checkpoint, "embedding_length_per_layer_input");
    int64_t turned = pln_gguf_size(checkpoint, "rope.dimension_count_swa");
    if (turned && turned != pln_gguf_size(checkpoint, "attention.key_length_swa"))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "gemma4.rope.dimension_count_swa must be the whole head");
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, "gemma4", keys, config));
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    PLN_TRY(pln_set_size(config, "hidden_size_per_layer_input", own_size));
    PLN_TRY(pln_set_flag(config, "enable_moe_block", pln_gguf_size(checkpoint, "expert_count")));
    if (!own_size)
        PLN_TRY(pln_set_text(config, "use_bidirectional_attention", "vision"));
    PLN_TRY(split_joined_qkv(checkpoint));
    drop_unused(checkpoint, "blk.", stems);
    return add_layer_settings(checkpoint);
}

extern const struct pln_tower_kind pln_gemma4_tower; /* in vision/gemma4_weights.c */

#define FAMILY(type, plan)                                                                         \
    type, plan, body, head, ENDS, {LAYER, EXPERTS, OWN_EMBEDDING},                                 \
        .translate_folder = from_folder, .tower = {&pln_gemma4_tower, .image_token = 258880},      \
        .reads_per_layer_config = true

const pln_family pln_gemma4 = {
    FAMILY("gemma4", plan),
    .gguf = {"gemma4", "gemma4_text", from_gguf,
             .own_keys = "attention.value_length rope.dimension_count_swa"}};
const pln_family pln_gemma4_unified = {FAMILY("gemma4_unified", plan_unified)};
