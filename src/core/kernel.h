/* A kernel is what the compiler hands a back end: a main op, with the ops fused around it.
 *
 * Every kernel of a kind is described in that kind's terms, fused or not, so a back end has
 * one code path for both. That is half of the same-bits promise. The other half is the back end's:
 * round to each dtype named here exactly as a store and a load would. */
#ifndef PLANISH_CORE_KERNEL_H
#define PLANISH_CORE_KERNEL_H

#include "core/op.h"

enum { PLN_MAX_STEPS = 6, PLN_MAX_PARTS = 4, PLN_MAX_SPACE_RANK = PLN_MAX_RANK + 1 };

/* Element `offset + sum(index[i] * strides[i])` of a buffer, for an index into the kernel's space.
 * A map names its space. In any other kind the space is the output as [rows, last axis]. */
typedef struct pln_access {
    const pln_buffer *buffer; /* NULL for none */
    int64_t offset;
    int64_t strides[PLN_MAX_SPACE_RANK];
} pln_access;

/* One elementwise op on a running value, which is then rounded to `dtype`. */
typedef struct pln_step {
    pln_op op;
    pln_dtype dtype;
    float scalar;
    pln_access operand;    /* a binary op's other operand */
    bool operand_is_first; /* the running value is the op's second operand */
} pln_step;

/* The ops applied to each result before it is stored. */
typedef struct pln_epilogue {
    int count;
    pln_step steps[PLN_MAX_STEPS];
} pln_epilogue;

/* A norm over the last axis, rounded to its input's dtype. PLN_OP_NONE for no norm. */
typedef struct pln_norm {
    pln_op op;
    float eps;
    bool one_plus_weight;
    const pln_buffer *weight, *bias, *gate; /* each may be NULL */
} pln_norm;

/* Elementwise ops, permute, slice and repeat: a strided read, steps, and a contiguous write. Axes
 * that can be merged have been. With no steps, the source has the output's dtype and bits move
 * unchanged. */
typedef struct pln_map_kernel {
    int rank;
    int64_t space[PLN_MAX_SPACE_RANK];
    pln_access source;
    pln_epilogue epilogue;
    const pln_buffer *output;
} pln_map_kernel;

/* output = epilogue(norm(x + residual)). */
typedef struct pln_norm_kernel {
    const pln_buffer *x;
    const pln_buffer *residual; /* shaped as x, or NULL */
    pln_dtype input_dtype;      /* the norm's input: the sum is rounded to it */
    const pln_buffer *sum;      /* where the sum is kept, or NULL */
    pln_norm norm;
    pln_epilogue epilogue;
    const pln_buffer *output;
} pln_norm_kernel;

/* output = epilogue(table[ids]). */
typedef struct pln_embed_kernel {
    const pln_buffer *table, *ids;
    pln_epilogue epilogue;
    const pln_buffer *output;
} pln_embed_kernel;

/* One output of a product: `columns` of x times `weight`, from `first_column`, rounded to `dtype`.
 * With a gate, the same columns of x times `up_weight` are rounded likewise, and gate(first,
 * second) is rounded to `dtype` too. An expert's bias is added to its sum before that is first
 * rounded. The epilogue comes last. */
typedef struct pln_part {
    const pln_buffer *weight;
    int64_t first_column, columns;
    pln_dtype dtype;
    pln_op gate; /* PLN_OP_NONE, or a gated activation */
    float gate_scalar;
    const pln_buffer *up_weight;
    const pln_buffer *bias, *up_bias; /* of experts alone: f32 [experts, N], or NULL */
    pln_epilogue epilogue;
    const pln_buffer *output;
} pln_part;

/* Linears or a matmul (see the main op) of one input. With a norm, the input is norm(x) rounded
 * to `input_dtype`; without one, that is x's dtype. */
typedef struct pln_product_kernel {
    const pln_buffer *x;
    pln_norm norm;
    pln_dtype input_dtype;
    int part_count;
    pln_part parts[PLN_MAX_PARTS];
} pln_product_kernel;

typedef struct pln_rotation {
    const pln_buffer *positions, *frequencies, *axes; /* axes may be NULL */
    float amplitude;
    bool interleaved;
} pln_rotation;

/* Heads on their way to attention: an RMS norm, then RoPE, each optional and each rounded to the
 * source's dtype. */
typedef struct pln_heads {
    const pln_buffer *source; /* [rows, heads, size], or NULL for none */
    pln_norm norm;
    bool is_rotated;
} pln_heads;

/* RoPE, cache write and cache attention. In order: k is prepared, and stored in the cache with v,
 * which may get an RMS norm too; q is prepared and rounded to `q_dtype`; and `output` gets
 * attention over the cache if that is the main op, else q itself. A lone RoPE has only q, and a
 * lone cache write only k and v. The main op's parameters name the cache and layer. */
typedef struct pln_heads_kernel {
    pln_heads q, k;
    const pln_buffer *v;
    pln_norm v_norm;
    pln_rotation rotation;
    pln_dtype q_dtype;
    const pln_buffer *sequences, *positions, *page_tables; /* NULL without a cache */
    const pln_buffer *output;                              /* NULL without q */
    pln_dtype attention_dtype; /* attention is rounded to this, and then to the output's dtype */
    const pln_buffer *horizons, *sinks, *bias, *value_queries; /* attention's; each may be NULL */
    bool is_past_steady; /* once scheduled: no kernel before it writes to its layer of the cache */
} pln_heads_kernel;

/* Expert linears. `product` has one part, over all N columns of stacked weights: expert e's are
 * the packed rows from e * N. x is [rows, K], or [rows, k, K] for an input to each choice. A choice
 * that is out of range has zeros for its products. In order:
 *
 * - With `logits`, which is offered only at decode, the kernel first routes as PLN_OP_ROUTE would.
 *   It then writes `experts` and `routed_shares`, for later kernels, and does not read them.
 * - With a norm, likewise offered only at decode, the input is as in any product.
 * - Each choice's product is rounded and gated as in any part.
 * - With `shares`, a row's choices are combined as in pln_combine_kernel, so the part's epilogue
 *   and output are over [rows, N]. Without, they are over [rows * k, N].
 *
 * `shares` never comes with a gate, a norm or `logits`. */
typedef struct pln_experts_kernel {
    pln_product_kernel product; /* first, so that it is also the kernel's `product` */
    const pln_buffer *experts;  /* [rows, k] */
    const pln_buffer *shares;
    const pln_buffer *logits, *routing_bias, *routed_shares;
    pln_routing routing;
} pln_experts_kernel;

/* output = epilogue(sum), where from zero and for j = 0, 1, ... sum = fma(shares[j], x[j], sum),
 * which is at last rounded to x's dtype. */
typedef struct pln_combine_kernel {
    const pln_buffer *x, *shares;
    pln_epilogue epilogue;
    const pln_buffer *output;
} pln_combine_kernel;

/* output = epilogue(convolution, rounded to x's dtype). A padding row's convolution is zeros, which
 * go through the epilogue too. The main op's parameters name the cache and layer. */
typedef struct pln_conv_kernel {
    const pln_buffer *x, *weight, *slots, *positions;
    pln_epilogue epilogue;
    const pln_buffer *output;
} pln_conv_kernel;

/* Heads on their way to the delta rule. Row r's lie end to end from element `offset + r * pitch` of
 * the source. Each gets an L2 norm, if any, and then the scale, each rounded to the source's dtype.
 */
typedef struct pln_delta_heads {
    const pln_buffer *source;
    int64_t offset, pitch;
    pln_norm norm;
    float scale; /* 1 for none */
} pln_delta_heads;

/* The gated delta rule. The main op's parameters name the cache, layer and order of heads, and the
 * cache's layout has the other sizes. */
typedef struct pln_delta_kernel {
    pln_delta_heads q, k, v; /* v has no norm or scale */
    int64_t key_heads;
    const pln_buffer *log_decay, *beta, *slots, *positions;
    const pln_buffer *output;
} pln_delta_kernel;

typedef enum pln_kernel_kind {
    PLN_KERNEL_PLAIN, /* the main op alone: nothing fuses with it */
    PLN_KERNEL_MAP,
    PLN_KERNEL_NORM,
    PLN_KERNEL_EMBED,
    PLN_KERNEL_PRODUCT,
    PLN_KERNEL_HEADS,
    PLN_KERNEL_EXPERTS,
    PLN_KERNEL_COMBINE,
    PLN_KERNEL_CONV,
    PLN_KERNEL_DELTA,
} pln_kernel_kind;

/* No output shares memory with an input, with two exceptions: an epilogue operand, or a map's
 * source, that is read at the very element being written; and likewise a norm's x or residual. */
typedef struct pln_kernel {
    pln_kernel_kind kind;
    pln_call main; /* its buffers are all in memory only if nothing was fused */
    int op_count;  /* the ops in the kernel: 1 if nothing was fused */
    pln_precision precision;
    pln_phase phase;
    pln_address scratch; /* as many bytes as the back end asked for, with undefined contents */
    union {
        pln_map_kernel map;
        pln_norm_kernel norm;
        pln_embed_kernel embed;
        pln_product_kernel product;
        pln_heads_kernel heads;
        pln_experts_kernel experts;
        pln_combine_kernel combine;
        pln_conv_kernel conv;
        pln_delta_kernel delta;
    };
} pln_kernel;

#endif
