/* Gemma 3's text model. Most layers slide, with a RoPE of their own, and each half of a layer norms
 * its output as well as its input. Every norm multiplies by one plus its weight. */
#include "models/family.h"

#include "formats/gguf/config.h"

#include <math.h>

typedef struct layer {
    pln_cache_layer cache;
    pln_tensor *before_attention, *after_attention, *q_norm, *k_norm, *before_mlp, *after_mlp;
    pln_projection q, k, v, o;
    pln_mlp mlp;
} layer;

typedef struct model {
    int head_size;
    float eps, score_scale;
    float logit_cap; /* or 0 */
    pln_rope_table global_rope, local_rope;
    pln_ends ends;
    layer layers[];
} model;

#define INTO(member) PLN_INTO(layer, member)
#define NORM(member) INTO(member), .gguf_fold = PLN_FOLD_PLUS_ONE

static const pln_weight_spec LAYER[] = {
    {"input_layernorm", "attn_norm", {PLN_HIDDEN}, NORM(before_attention)},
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
    {"self_attn.q_norm", "attn_q_norm", {PLN_HEAD}, NORM(q_norm)},
    {"self_attn.k_norm", "attn_k_norm", {PLN_HEAD}, NORM(k_norm)},
    {"self_attn.o_proj",
     "attn_output",
     {PLN_HIDDEN, PLN_QUERIES},
     PLN_AFTER_HEADS,
     INTO(o),
     .bias = PLN_ATTENTION_BIAS},
    {"post_attention_layernorm", "post_attention_norm", {PLN_HIDDEN}, NORM(after_attention)},
    {"pre_feedforward_layernorm", "ffn_norm", {PLN_HIDDEN}, NORM(before_mlp)},
    {"mlp.gate_proj", "ffn_gate", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.gate)},
    {"mlp.up_proj", "ffn_up", {PLN_MLP, PLN_HIDDEN}, PLN_BY_ROWS, INTO(mlp.up)},
    {"mlp.down_proj", "ffn_down", {PLN_HIDDEN, PLN_MLP}, PLN_AFTER_ROWS, INTO(mlp.down)},
    {"post_feedforward_layernorm", "post_ffw_norm", {PLN_HIDDEN}, NORM(after_mlp)},
    {0},
};

static pln_value attention(const pln_pass *pass, const model *m, const layer *l, pln_value x) {
    const pln_rope_table *rope =
        l->cache.kind == PLN_LAYER_SLIDING ? &m->local_rope : &m->global_rope;
    pln_value q = pln_split_heads(pass, pln_project(pass, x, l->q), m->head_size);
    pln_value k = pln_split_heads(pass, pln_project(pass, x, l->k), m->head_size);
    pln_value v = pln_split_heads(pass, pln_project(pass, x, l->v), m->head_size);
    q = pln_rms_one_plus(pass, q, l->q_norm, m->eps);
    k = pln_rms_one_plus(pass, k, l->k_norm, m->eps);
    q = pln_rotate(pass, q, rope);
    k = pln_rotate(pass, k, rope);
    return pln_project(pass, pln_attend(pass, l->cache, q, k, v, m->score_scale), l->o);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const model *m = pass->network->model;
    pln_value x = pln_embed_tokens(pass, &m->ends, tokens);
    x = pln_scale(g, x, sqrtf((float)pass->network->hidden_size));
    for (int i = pln_enter_layers(pass, &x); i < pass->network->end_layer; i++) {
        const layer *l = &m->layers[i];
        pln_value y = attention(pass, m, l, pln_rms_one_plus(pass, x, l->before_attention, m->eps));
        x = pln_add(g, x, pln_rms_one_plus(pass, y, l->after_attention, m->eps));
        y = pln_geglu(pass, pln_rms_one_plus(pass, x, l->before_mlp, m->eps), &l->mlp);
        x = pln_add(g, x, pln_rms_one_plus(pass, y, l->after_mlp, m->eps));
    }
    return x;
}

static pln_value head(const pln_pass *pass, pln_value hidden) {
    const model *m = pass->network->model;
    pln_value logits =
        pln_logits(pass, &m->ends, pln_rms_one_plus(pass, hidden, m->ends.norm, m->eps));
    return m->logit_cap > 0 ? pln_soft_cap(pass->g, logits, m->logit_cap) : logits;
}

static void configure(pln_planner *p, model *m) {
    pln_config config = p->config;
    pln_read_sizes(p, (pln_size_defaults){
                          .context_length = 131072, .heads = 8, .kv_heads = 4, .head_size = 256});
    pln_read_mlp_size(p);
    pln_require_activation(config, "hidden_activation", "gelu_pytorch_tanh", "gelu_new");
    p->sizes[PLN_ATTENTION_BIAS] = pln_config_flag(config, "attention_bias", false);
    p->network->end_of_turn = "<end_of_turn>"; /* GGUF files name only <eos> */
    m->head_size = p->sizes[PLN_HEAD];
    m->eps = (float)pln_config_number(config, "rms_norm_eps", 1e-6);
    m->score_scale = (float)(1 / sqrt(pln_config_positive(config, "query_pre_attn_scalar", 256)));
    /* transformers caps the logits of a text model alone, and not those of a multimodal one. */
    if (config.json == pln_checkpoint_config_json(p->network->weights.checkpoint))
        m->logit_cap = (float)pln_config_number(config, "final_logit_softcapping", 0);
    if (pln_config_flag(config, "use_bidirectional_attention", false))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "use_bidirectional_attention is set: this is not a model for generation");
}

static void plan(pln_planner *p) {
    model *m = PLN_NEW_MODEL(p, model);
    if (!m)
        return;
    configure(p, m);
    pln_want_rope(p, &m->global_rope,
                  (pln_rope_defaults){.theta = 1e6, .layer_type = "full_attention"});
    pln_want_rope(p, &m->local_rope,
                  (pln_rope_defaults){.theta = 1e4, .layer_type = "sliding_attention"});
    pln_want_ends(p, PLN_ENDS_ONE_PLUS, &m->ends);
    int window = pln_read_window(p->config, 4096);
    int pattern = pln_config_size(p->config, "sliding_window_pattern", 6, INT32_MAX);
    for (int i = 0; i < p->network->layer_count; i++) {
        bool slides =
            window && pln_layer_has_type(p->config, i, "sliding_attention", (i + 1) % pattern != 0);
        m->layers[i].cache = pln_declare_attention(p, slides ? window : 0);
        pln_want_table(p, i, LAYER, &m->layers[i]);
    }
}

/* No key holds the scale of the scores. It follows from the head size, except in the 27B model. */
static pln_status from_gguf(pln_checkpoint *checkpoint) {
    enum { LAYERS_OF_27B = 62 };
    int64_t heads = pln_gguf_size(checkpoint, "attention.head_count");
    int64_t scalar = pln_setting_size(checkpoint, "head_dim");
    if (pln_gguf_size(checkpoint, "block_count") == LAYERS_OF_27B && heads)
        scalar = pln_gguf_size(checkpoint, "embedding_length") / heads;
    if (scalar)
        PLN_TRY(pln_set_size(checkpoint->config, "query_pre_attn_scalar", scalar));
    return pln_gguf_add_sliding_layers(checkpoint, 6);
}

const pln_family pln_gemma3 = {"gemma3",
                               plan,
                               body,
                               head,
                               PLN_ENDS_ONE_PLUS,
                               {LAYER},
                               .gguf = {"gemma3", "gemma3_text", .translate = from_gguf}};
