/* The kinds of op, each with the order of its inputs. Device code includes this file too. */
#ifndef PLANISH_CORE_OP_KIND_H
#define PLANISH_CORE_OP_KIND_H

#include "core/elementwise_ops.h"

#define PLN_ENUMERATE_OP(number, op, name, form, definition) PLN_OP_##op = (number),

typedef enum pln_op {
    PLN_OP_NONE,
    PLN_ELEMENTWISE_OPS(PLN_ENUMERATE_OP) /* a cast to the same dtype, i32 included, is a copy */

    PLN_OP_INPUT,   /* a tensor or constant; never reaches a back end */
    PLN_OP_RESHAPE, /* x; shares its memory, and never reaches a back end */

    PLN_OP_L2_NORM, /* x, weight, bias, gate: the same places for every norm */
    PLN_OP_RMS_NORM,
    PLN_OP_GATED_RMS_NORM,
    PLN_OP_LAYER_NORM,
    PLN_OP_SOFTMAX, /* x, mask */
    PLN_OP_LOG_SOFTMAX,

    PLN_OP_EMBED,  /* table, ids */
    PLN_OP_LINEAR, /* x, weight */
    PLN_OP_MATMUL, /* a, b */

    PLN_OP_ROPE,            /* x, positions, frequencies, axes */
    PLN_OP_ATTENTION,       /* q, k, v, segments, none, sinks, bias */
    PLN_OP_CACHE_WRITE,     /* k, sequences, positions, page tables, v; no output */
    PLN_OP_CACHE_ATTENTION, /* q, sequences, positions, page tables, horizons, sinks, bias, value
                               queries */

    PLN_OP_CAUSAL_CONV, /* x, slots, positions, weight */
    PLN_OP_GATED_DELTA, /* q, slots, positions, k, v, log_decay, beta */

    PLN_OP_ROUTE,          /* logits, bias; gives shares and experts */
    PLN_OP_EXPERT_LINEAR,  /* x, weight, experts, bias */
    PLN_OP_EXPERT_COMBINE, /* x, shares */

    PLN_OP_PERMUTE, /* x */
    PLN_OP_SLICE,
    PLN_OP_REPEAT,
    PLN_OP_CONCAT,       /* a, b */
    PLN_OP_GATHER_ROWS,  /* x, indices */
    PLN_OP_SCATTER_ROWS, /* x, indices, rows */

    PLN_OP_SUM, /* x */
    PLN_OP_MEAN,
    PLN_OP_CUMSUM,
    PLN_OP_AMAX,
    PLN_OP_ARGMAX,
    PLN_OP_TOP_K,    /* x; gives values and indices */
    PLN_OP_PENALIZE, /* logits, tokens, penalties */
    /* logits, settings, ranges, history, latest, bias tokens, biases, masks; gives tokens, and may
     * give failures */
    PLN_OP_SAMPLE,
    PLN_OP_LOG_PROBABILITIES, /* logits, tokens, counts; gives values and the top tokens */

    PLN_OP_HADAMARD, /* x */
    PLN_OP_RESIZE_BILINEAR,

    PLN_OP_CUSTOM, /* as many inputs as the caller gave, maybe none */

    PLN_OP_ALL_GATHER, /* x, or none on a rank that sends nothing */
    PLN_OP_ALL_REDUCE,
    PLN_OP_BROADCAST,

    PLN_OP_FETCH_EXPERTS, /* weight, experts; gives their slots, and the slots' experts */

    PLN_OP_COUNT
} pln_op;

/* The inputs that have one place in both kinds of attention. */
enum { PLN_ATTENTION_SINKS = 5, PLN_ATTENTION_BIASES = 6 };

#endif
