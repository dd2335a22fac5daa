/* What a family does before any weight is read: it takes its sizes from the config, and lists its
 * weights from tables. A plan keeps its first error, and later calls then do nothing. */
#ifndef PLANISH_MODELS_PLAN_H
#define PLANISH_MODELS_PLAN_H

#include "formats/contents.h"
#include "models/blocks/split.h"
#include "models/network.h"

#include <stddef.h>

enum {
    PLN_MAX_LAYERS = 1024,
    PLN_MAX_HEADS = 1024,
    PLN_MAX_HEAD_SIZE = 256,
    PLN_MAX_ATTENTION_HEAD = 512
};
enum { PLN_MAX_WIDTH = 1 << 20, PLN_MAX_CONTEXT_LENGTH = 1 << 24 };

/* The numbers that a table's shapes are written in. */
enum {
    PLN_ONE = 1,
    PLN_VOCABULARY,
    PLN_UNTIED, /* the vocabulary, or 0 if the embedding is also the head */
    PLN_HIDDEN,
    PLN_MLP,
    PLN_HEADS,
    PLN_KV_HEADS,
    PLN_HEAD,
    PLN_QUERIES, /* heads times the head size */
    PLN_KEYS,    /* KV heads times the head size */
    PLN_EXPERTS,
    PLN_EXPERT, /* the width of one */
    PLN_ATTENTION_BIAS,
    PLN_MLP_BIAS,
    PLN_OWN_SIZES, /* a family numbers its own from here */
    PLN_SIZE_COUNT = PLN_OWN_SIZES + 12,
};

/* A recurrent layer, as the whole model has it. */
typedef struct pln_recurrence {
    pln_recurrent_layout state;
    int key_heads; /* which divide the state's heads; 0 if it has none */
    bool tiled;    /* see pln_delta_options */
} pln_recurrence;

typedef struct pln_planner {
    pln_network *network;
    pln_config config; /* of the text model */
    const char *layer_prefix;
    int sizes[PLN_SIZE_COUNT];

    /* What the blocks note, for sharing the model out. */
    pln_layer_kind attention_kind; /* of the attention layer that was declared last */
    pln_recurrence recurrent;      /* likewise */
    bool in_draft_head;
    struct {
        int16_t cached[PLN_LAYER_KINDS]; /* the layers in each cache, up to and with this one */
        bool stays_with_previous;        /* no rank's run of layers may start here */
    } layers[PLN_MAX_LAYERS];
} pln_planner;

/* Settings */

/* Reads the number of layers, unless the family has set it, and makes the family's zeroed struct,
 * which ends in `layers[]`. The network frees it. NULL after an error. */
#define PLN_NEW_MODEL(p, type) pln_new_model(p, sizeof(type), sizeof(((type *)0)->layers[0]))
void *pln_new_model(pln_planner *p, size_t size, size_t layer_size);

/* What a family assumes when its config is silent. */
typedef struct pln_size_defaults {
    int context_length;
    int heads;     /* 0 where the config must say */
    int kv_heads;  /* 0 for as many as the heads */
    int head_size; /* 0 for the hidden size over the heads */
} pln_size_defaults;

/* Reads the context length, and the sizes from PLN_VOCABULARY to PLN_KEYS but for the MLP's. */
void pln_read_sizes(pln_planner *p, pln_size_defaults defaults);

/* Changes the KV heads and the head size, and what follows from them, for the tables to come. */
void pln_set_heads(pln_planner *p, int kv_heads, int size);

/* Whether layer_types gives a layer this type rather than full_attention; `usual` without a list.
 */
bool pln_layer_has_type(pln_config config, int layer, const char *type, bool usual);

/* Refuses a config whose `key` names another activation than `name`, or its `alias`. */
void pln_require_activation(pln_config config, const char *key, const char *name,
                            const char *alias);

static inline void pln_require_silu(pln_config config) {
    pln_require_activation(config, "hidden_act", "silu", "swish");
}

/* Notes the values that one row has alive at once within a block, for the estimate of memory. */
void pln_note_block(pln_planner *p, uint64_t fused, uint64_t unfused);

/* Weights */

/* LoRA's A, and its B times the scale; or all NULL. A small product costs a GPU its launch, so
 * linears of one input share `down`, which is their As together, and each `up` has zeros for the
 * others' ranks. A few named adapters lie together likewise, and a mask leaves each row its own.
 * Many are stacks, like experts. */
typedef struct pln_lora {
    const struct pln_lora *first; /* of those linears, which alone has a `down` */
    pln_tensor *down, *up;
    pln_tensor *rounded_down; /* where PLN_FAST would round `down` to bf16 anyway; or NULL */
    pln_tensor *masks;        /* of a stack's named adapters: f32 [adapters, ranks] */
} pln_lora;

typedef struct pln_projection {
    pln_tensor *weight;
    pln_tensor *bias;             /* or NULL */
    const pln_input_order *order; /* in which the weight takes its input; or NULL */
    pln_lora adapter;             /* of every row */
    pln_lora named;               /* of all the adapters that a row may choose */
    pln_cut inputs, outputs;      /* where ranks have parts of them, which it gathers */
} pln_projection;

/* The member of a struct that a weight loads into: a pln_projection takes a packed matrix or stack,
 * and a pln_tensor * takes plain f32. */
// clang-format off
#define PLN_INTO(type, member)                                                                     \
    .offset = offsetof(type, member),                                                              \
    .is_projection = _Generic(((type *)0)->member, pln_projection: true, pln_tensor *: false)
// clang-format on

/* In place of a row's two names: it takes the next rows of the tensor above it. A joined tensor so
 * loads as plain linears, and no step has to slice it. */
#define PLN_NEXT_ROWS NULL, NULL

/* One weight. A table ends with {0}. A row with a size of zero is not in the model. */
typedef struct pln_weight_spec {
    const char *name; /* Hugging Face's module, within the layer */
    const char *gguf;
    int shape[3];           /* each a PLN_HIDDEN or the like */
    pln_weight_split split; /* among ranks; it may be left out */
    unsigned offset;
    bool is_projection;

    bool bare;             /* the two names are those of the tensors, with no ".weight" */
    bool negated_exp;      /* each value x loads as -exp(x) */
    bool gguf_interleaves; /* GGUF has each head's rows in the order of interleaved RoPE */
    pln_fold gguf_fold;

    int bias;         /* it has a bias if this size is not zero, or if a GGUF file holds one */
    int alternations; /* a joined tensor's parts take turns this many times, rather than once */
} pln_weight_spec;

static inline bool pln_is_row(const pln_weight_spec *row) {
    return row->shape[0] != 0;
}

static inline int pln_row_rank(const pln_weight_spec *row) {
    return 1 + (row->shape[1] != 0) + (row->shape[2] != 0);
}

/* Lists a table's weights, to load into the struct at `into`. A layer of -1 is outside them all. */
void pln_want_table(pln_planner *p, int layer, const pln_weight_spec *table, void *into);

#endif
