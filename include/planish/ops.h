/* The ops. Unless it says otherwise an op takes f32, f16 and bf16 operands in any mix, computes in
 * f32 and rounds once, to nearest even, into its first operand's dtype. A negative axis counts
 * from the end.
 *
 * Each is a builder, under the rules in graph.h: it is for its graph's thread, its result belongs
 * to the graph, and the graph keeps alive any cache that it names. */
#ifndef PLANISH_OPS_H
#define PLANISH_OPS_H

#include <planish/cache.h>
#include <planish/graph.h>

/* Elementwise. Two operands broadcast as in NumPy, and give f32 if their dtypes differ. */

PLN_API pln_value pln_add(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_subtract(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_mul(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_divide(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_scale(pln_graph *g, pln_value x, float factor);
PLN_API pln_value pln_cast(pln_graph *g, pln_value x, pln_dtype dtype);
PLN_API pln_value pln_relu(pln_graph *g, pln_value x);
PLN_API pln_value pln_silu(pln_graph *g, pln_value x);
PLN_API pln_value pln_sigmoid(pln_graph *g, pln_value x);
PLN_API pln_value pln_tanh(pln_graph *g, pln_value x);
PLN_API pln_value pln_gelu(pln_graph *g, pln_value x);
PLN_API pln_value pln_gelu_tanh(pln_graph *g, pln_value x);
PLN_API pln_value pln_softplus(pln_graph *g, pln_value x);
PLN_API pln_value pln_exp(pln_graph *g, pln_value x);
PLN_API pln_value pln_log(pln_graph *g, pln_value x);
PLN_API pln_value pln_sqrt(pln_graph *g, pln_value x);

/* NaN if either is. */
PLN_API pln_value pln_minimum(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_maximum(pln_graph *g, pln_value a, pln_value b);

/* x brought within the bounds, of which either may be infinite. NaN stays. */
PLN_API pln_value pln_clamp(pln_graph *g, pln_value x, float low, float high);

/* 1 where the comparison holds and 0 elsewhere, as floats. Only not_equal holds for NaN. */
PLN_API pln_value pln_less(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_less_equal(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_greater(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_greater_equal(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_equal(pln_graph *g, pln_value a, pln_value b);
PLN_API pln_value pln_not_equal(pln_graph *g, pln_value a, pln_value b);

/* a where the float `condition` is not zero, and b elsewhere; the other may be anything, even NaN.
 * All three broadcast, and a and b alone settle the dtype. */
PLN_API pln_value pln_where(pln_graph *g, pln_value condition, pln_value a, pln_value b);

/* cap * tanh(x / cap), for a positive cap. */
PLN_API pln_value pln_soft_cap(pln_graph *g, pln_value x, float cap);

/* activation(gate) * up, for operands of one shape. */
PLN_API pln_value pln_silu_mul(pln_graph *g, pln_value gate, pln_value up);
PLN_API pln_value pln_sigmoid_mul(pln_graph *g, pln_value gate, pln_value up);
PLN_API pln_value pln_gelu_mul(pln_graph *g, pln_value gate, pln_value up);
PLN_API pln_value pln_gelu_tanh_mul(pln_graph *g, pln_value gate, pln_value up);

/* gpt-oss's gate: g * sigmoid(1.702 g) * (u + 1), where g is the gate held to at most `limit`, and
 * u is up held between minus that and that. The limit is positive. */
PLN_API pln_value pln_clamped_swiglu(pln_graph *g, pln_value gate, pln_value up, float limit);

/* Norms, over the last axis. A weight or bias is as long as that axis, or PLN_NONE. */

typedef struct pln_norm_options {
    bool one_plus_weight; /* multiply by 1 + weight */
    uint64_t reserved[3];
} pln_norm_options;

/* x / sqrt(sum(x^2) + eps) */
PLN_API pln_value pln_l2_norm(pln_graph *g, pln_value x, float eps);

/* x / sqrt(mean(x^2) + eps) * weight */
PLN_API pln_value pln_rms_norm(pln_graph *g, pln_value x, pln_value weight, float eps,
                               const pln_norm_options *options);

/* rms_norm(x) * silu(gate), with `gate` shaped as x. */
PLN_API pln_value pln_gated_rms_norm(pln_graph *g, pln_value x, pln_value gate, pln_value weight,
                                     float eps);

/* (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias */
PLN_API pln_value pln_layer_norm(pln_graph *g, pln_value x, pln_value weight, pln_value bias,
                                 float eps);

/* softmax(x * scale + mask) over the last axis. The mask broadcasts to x, or is PLN_NONE. A row
 * that is all minus infinity gives zeros. */
PLN_API pln_value pln_softmax(pln_graph *g, pln_value x, pln_value mask, float scale);

/* Its logarithm, which stays accurate where that would be zero. */
PLN_API pln_value pln_log_softmax(pln_graph *g, pln_value x, pln_value mask, float scale);

/* Products */

/* f32 rows of a dense or packed [N, K] table: ids [...] give [..., K]. An id out of range reads
 * nothing, gives zeros and fails the run. */
PLN_API pln_value pln_embed(pln_graph *g, pln_value table, pln_value ids);

/* x [..., K] times the transpose of a dense or packed [N, K] weight. Packed is faster. */
PLN_API pln_value pln_linear(pln_graph *g, pln_value x, pln_value weight);

/* a [..., M, K] times b [..., K, N], where b has a's leading axes or none. PLN_FAST never rounds
 * these operands. */
PLN_API pln_value pln_matmul(pln_graph *g, pln_value a, pln_value b);

/* Positions and attention */

typedef struct pln_rope_options {
    bool interleaved; /* pair i is elements 2i and 2i + 1, rather than i and i + pairs */
    float amplitude;  /* a factor on the rotated elements; 1 by default */
    pln_value axes;   /* i32 [pairs]: which row of positions [axes, rows] turns each pair */
    uint64_t reserved[4];
} pln_rope_options;

/* Turns pair i of each head of x [rows, heads, size] by the angle position * frequencies[i], from
 * i32 positions [rows] and f32 frequencies [pairs]. Elements past 2 * pairs pass through. */
PLN_API pln_value pln_rope(pln_graph *g, pln_value x, pln_value positions, pln_value frequencies,
                           const pln_rope_options *options);

typedef struct pln_attention_options {
    float scale;        /* on the scores; 1 / sqrt(head size) by default */
    float soft_cap;     /* if positive, scaled scores become cap * tanh(score / cap) */
    int window;         /* if positive, a query sees only keys less than `window` positions away */
    bool full;          /* pln_attention only: a query sees later keys too */
    pln_value segments; /* pln_attention only: i32 [keys]; a query sees the keys of its segment */
    pln_value sinks;    /* f32 [heads]: one more score in each softmax, which has no value */
    /* Broadcasts to [heads, rows, keys], and is added to the scores after the scale and the cap.
     * Minus infinity hides a key, and a query that sees none gives zeros. Over a cache, the keys
     * are all the positions of a page table. */
    pln_value bias;
    /* pln_cache_attention only: [rows, heads, value size], whose products with the values are added
     * to those of q with the keys. This is latent attention in its absorbed form: the values are
     * the latents, and the keys only their rotated part. The default scale counts both sizes. */
    pln_value value_queries;
    uint64_t reserved[1];
} pln_attention_options;

/* Attention of q [rows, heads, size] over k and v [keys, key heads, size], causal by default. The
 * queries stand at the last `rows` of the key positions; with `full` alone, rows may exceed keys.
 * Key heads divide heads, and size is at most 512. Scores are never stored. */
PLN_API pln_value pln_attention(pln_graph *g, pln_value q, pln_value k, pln_value v,
                                const pln_attention_options *options);

/* Where each row of a batch stands in a cache. All are i32. A row whose sequence or position
 * is negative is padding: it writes nothing and its attention is zeros. Any other entry that is
 * needed and out of range fails the run. */
typedef struct pln_rows {
    pln_value sequences;   /* [rows]: a row of page_tables */
    pln_value positions;   /* [rows] */
    pln_value page_tables; /* [sequences, pages a sequence] */
    /* [rows], or left out: a row also sees the later positions up to this one, as the tokens of an
     * image see each other. Its window still counts back from its own position. */
    pln_value horizons;
    uint64_t reserved[2];
} pln_rows;

/* Stores k [rows, heads, head size] and v [rows, heads, value size] in one layer of a cache. No two
 * rows may share a place. Ops on a cache run in recorded order, and a write is never eliminated. */
PLN_API void pln_cache_write(pln_graph *g, pln_cache *cache, int layer, pln_rows rows, pln_value k,
                             pln_value v);

/* Attention of q [rows, heads, size] over its sequence's cache, up to and including its position.
 * The result is [rows, heads, value size]. Any number of these may read what one write stored.
 * With a window, a row needs no page that lies wholly before its window: the table's entry for one
 * may be -1, and the page may serve something else. */
PLN_API pln_value pln_cache_attention(pln_graph *g, pln_cache *cache, int layer, pln_rows rows,
                                      pln_value q, const pln_attention_options *options);

/* Recurrent layers. Each op reads and advances its own state in one layer of a recurrent cache, in
 * f32 at either precision. They run in recorded order and are never eliminated. */

/* Whose state each row of a batch advances. Both are i32 [rows]. A row whose slot or position is
 * negative is padding: it changes no state and gives zeros. A slot past the end fails the run.
 *
 * The rows of one slot must be adjacent, oldest first, with no padding among them. If the first of
 * them has position 0, the state starts from zeros, whatever the slot held. */
typedef struct pln_slot_rows {
    pln_value slot_ids;
    pln_value positions;
    uint64_t reserved[2];
} pln_slot_rows;

/* Causal depthwise convolution of x [rows, channels] with weight [channels, taps]. The last tap
 * weighs the row itself, and the state is the taps - 1 rows of x before it. */
PLN_API pln_value pln_causal_conv(pln_graph *g, pln_cache *cache, int layer, pln_slot_rows rows,
                                  pln_value x, pln_value weight);

typedef struct pln_delta_options {
    bool tiled_heads; /* value head h uses key head h % key heads, not h / (heads / key heads) */
    uint64_t reserved[3];
} pln_delta_options;

/* The gated delta rule, for q and k [rows, key heads, key size], v [rows, heads, value size], and
 * log_decay (at most zero) and beta [rows, heads]. Key heads divide heads. Row by row, each head's
 * state S [key size, value size] becomes
 *
 *     S = exp(log_decay) S,  then  S = S + beta k (v - S^T k)^T
 *
 * and the result, shaped as v, is S^T q. It neither normalises nor scales q and k. */
PLN_API pln_value pln_gated_delta(pln_graph *g, pln_cache *cache, int layer, pln_slot_rows rows,
                                  pln_value q, pln_value k, pln_value v, pln_value log_decay,
                                  pln_value beta, const pln_delta_options *options);

/* Experts */

typedef struct pln_route_options {
    bool renormalize; /* a row's shares sum to one */
    double scale;     /* a last factor on the shares, rounded to f32; 1 by default */
    /* This and the groups need `sigmoid`, and change which experts are picked but not their shares.
     * It is f32 [experts], and is added to the scores. */
    pln_value bias;
    bool sigmoid; /* an expert's score, and so its share, is the sigmoid of its logit */
    /* The experts form up to 32 equal groups, each ranked by the sum of its two best biased scores,
     * and are picked from the best `groups_used` alone. Zero for no groups. */
    uint8_t groups, groups_used;
    uint8_t reserved[5];
} pln_route_options;

/* Picks the k largest of each row of logits [rows, experts] as pln_top_k does, for up to 1024
 * experts and k up to 32. Their i32 indices [rows, k] go to *experts, and the result is their f32
 * shares [rows, k] of the row's softmax. With `sigmoid` it picks by the biased scores instead. */
PLN_API pln_value pln_route(pln_graph *g, pln_value logits, int k, pln_value *experts,
                            const pln_route_options *options);

/* For each of the i32 experts [rows, k], x times the transpose of that matrix of a packed stack
 * [experts, N, K], where N is a multiple of 16. x is [rows, K], or [rows, k, K] for an input to
 * each choice, and the result is [rows, k, N]. A negative expert gives zeros; one past the end
 * gives zeros and fails the run. k is at most 1024, so with experts 0, 1, ... in every row this
 * also gives each head a matrix of its own. */
PLN_API pln_value pln_expert_linear(pln_graph *g, pln_value x, pln_value weight, pln_value experts);

typedef struct pln_expert_options {
    pln_value bias; /* f32 [experts, N], added to each product before it is rounded */
    uint64_t reserved[3];
} pln_expert_options;

PLN_API pln_value pln_expert_linear_with(pln_graph *g, pln_value x, pln_value weight,
                                         pln_value experts, const pln_expert_options *options);

/* The sum over k of x [rows, k, N] times f32 shares [rows, k], as [rows, N]. */
PLN_API pln_value pln_expert_combine(pln_graph *g, pln_value x, pln_value shares);

/* Layout. These take i32 too, and keep every bit. */

/* One size may be -1, for what the others leave. */
PLN_API pln_value pln_reshape(pln_graph *g, pln_value x, pln_shape shape);
PLN_API pln_value pln_permute(pln_graph *g, pln_value x, pln_axes axes);
PLN_API pln_value pln_slice(pln_graph *g, pln_value x, int axis, int64_t start, int64_t length);

/* Each entry of an axis `times` times in a row: a b becomes a a b b. */
PLN_API pln_value pln_repeat(pln_graph *g, pln_value x, int axis, int64_t times);

/* Joins two values of one dtype. */
PLN_API pln_value pln_concat(pln_graph *g, pln_value a, pln_value b, int axis);

/* Entries of x's first axis, by i32 indices [n]. A negative index gives zeros; one past the end
 * fails the run. */
PLN_API pln_value pln_gather_rows(pln_graph *g, pln_value x, pln_value indices);

/* x, with entry indices[i] of its first axis replaced by rows[i]. A negative index is skipped, one
 * past the end fails the run, and among equal indices the last wins. */
PLN_API pln_value pln_scatter_rows(pln_graph *g, pln_value x, pln_value indices, pln_value rows);

/* Reductions and selection. Ties go to the lowest index. */

/* These three keep the axis, with size 1. The largest element is NaN if any is. */
PLN_API pln_value pln_amax(pln_graph *g, pln_value x, int axis);
PLN_API pln_value pln_sum(pln_graph *g, pln_value x, int axis);
PLN_API pln_value pln_mean(pln_graph *g, pln_value x, int axis);
PLN_API pln_value pln_cumsum(pln_graph *g, pln_value x, int axis);

/* The i32 index of the largest element of the last axis, which it drops ([n] gives [1]). Here and
 * in pln_top_k, NaN counts as the largest. */
PLN_API pln_value pln_argmax(pln_graph *g, pln_value x);

/* The k largest elements of the last axis, largest first, for k up to 1024. Their i32 positions go
 * to *indices unless that is NULL. */
PLN_API pln_value pln_top_k(pln_graph *g, pln_value x, int k, pln_value *indices);

/* logits [rows, vocabulary], with those of each row's i32 tokens [rows, n] divided by the row's
 * f32 penalty [rows] if positive, and multiplied by it otherwise. A repeated token counts once,
 * and one outside the vocabulary is skipped. */
PLN_API pln_value pln_penalize(pln_graph *g, pln_value logits, pln_value tokens,
                               pln_value penalties);

/* The columns of pln_sample's settings. The filters apply in this order; zero turns each off. */
enum {
    PLN_SAMPLE_TEMPERATURE = 0, /* zero picks the largest logit */
    PLN_SAMPLE_TOP_K = 1,
    PLN_SAMPLE_TOP_P = 2,
    PLN_SAMPLE_MIN_P = 3,
    PLN_SAMPLE_DRAW = 4, /* the caller's random number in [0, 1); zero picks the likeliest */
    PLN_SAMPLE_REPEAT_PENALTY = 5, /* these three are for pln_sample_with's lists */
    PLN_SAMPLE_PRESENCE_PENALTY = 6,
    PLN_SAMPLE_FREQUENCY_PENALTY = 7,
    PLN_SAMPLE_COLUMNS = 8,
};

/* One i32 token a row of logits [rows, vocabulary], by f32 settings [rows, PLN_SAMPLE_COLUMNS]:
 * with the kept tokens in falling order, the first whose running share passes the draw. A row with
 * NaN or plus infinity, or with no finite logit, gives 0 and fails the run. */
PLN_API pln_value pln_sample(pln_graph *g, pln_value logits, pln_value settings);

/* The lists that adjust a row's logits before it is sampled, in f32 and in this order. */
enum {
    PLN_LIST_SEEN = 0,    /* of history: these tokens get the repeat penalty, as in pln_penalize */
    PLN_LIST_COUNTED = 1, /* of history: a token there n > 0 times loses presence + n * frequency */
    PLN_LIST_BIASES = 2,  /* of bias_tokens and biases: added; of equal tokens, the last counts */
    PLN_LIST_MASK = 3,    /* of masks: only tokens t with bit t % 32 of word t / 32 set are left */
    PLN_LISTS = 4,
};

/* A list is a range of an array's elements, so rows may share one, and it can stay on the device
 * from step to step. An empty list changes nothing, and a range outside its array fails the run.
 * Tokens outside the vocabulary are skipped. Any array may be left out. */
typedef struct pln_sample_options {
    pln_value ranges;      /* i32 [rows, PLN_LISTS, 2]: where each list starts, and its length */
    pln_value history;     /* i32 [h] */
    pln_value latest;      /* i32 [rows, n]: tokens that join both of a row's lists of history */
    pln_value bias_tokens; /* i32 [b] */
    pln_value biases;      /* f32 [b] */
    pln_value masks;       /* i32 [m] */
    uint64_t reserved[4];
} pln_sample_options;

/* pln_sample, of adjusted logits. A row with no penalty, bias or mask costs what it does there.
 * Unless `failed` is NULL it gets i32 [rows], and a row that pln_sample would fail the run for
 * instead has 1 there; its token is still 0, which is safe to feed back. */
PLN_API pln_value pln_sample_with(pln_graph *g, pln_value logits, pln_value settings,
                                  pln_value *failed, const pln_sample_options *options);

/* f32 [rows, 1 + k] entries of the log-softmax of logits [rows, vocabulary]: that of the row's i32
 * token [rows], and then the k largest, whose i32 tokens [rows, k] go to *top as in pln_top_k.
 *
 * Only a row's first i32 counts [rows] entries are computed, so a count of 0 costs nothing. The
 * rest are 0, with tokens of -1. A token outside the vocabulary has minus infinity, and a row that
 * cannot be sampled has NaN. */
PLN_API pln_value pln_log_probabilities(pln_graph *g, pln_value logits, pln_value tokens,
                                        pln_value counts, int k, pln_value *top);

/* Transforms */

/* The orthonormal Walsh-Hadamard transform of the last axis, a power of two up to 8192. */
PLN_API pln_value pln_hadamard(pln_graph *g, pln_value x);

typedef struct pln_resize_options {
    bool align_corners; /* plain bilinear sampling with the corners aligned */
    uint64_t reserved[3];
} pln_resize_options;

/* x [H, W, C] to [height, width, C]. By default it samples at pixel centres and antialiases. */
PLN_API pln_value pln_resize_bilinear(pln_graph *g, pln_value x, int64_t height, int64_t width,
                                      const pln_resize_options *options);

#endif
