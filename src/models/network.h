/* A network is a checkpoint as the engine sees it: its sizes, its caches, its weights, and how to
 * record a pass over them. All else is its family's own (family.h). */
#ifndef PLANISH_MODELS_NETWORK_H
#define PLANISH_MODELS_NETWORK_H

#include <planish/group.h>
#include <planish/ops.h>

#include "models/config.h"
#include "models/weights.h"

/* What a layer remembers of earlier tokens. The layers of one kind share a cache. */
typedef enum pln_layer_kind {
    PLN_LAYER_FULL,      /* every key and value */
    PLN_LAYER_SLIDING,   /* those within the window */
    PLN_LAYER_RECURRENT, /* a state of fixed size */
    PLN_LAYER_KINDS,
} pln_layer_kind;

/* The cache that the layers of one kind share. */
typedef struct pln_cache_plan {
    int layers;              /* 0 if there are none, and so no cache */
    int window;              /* of sliding layers: the positions that a query sees, with its own */
    pln_cache_layout layout; /* of attention layers; the context chooses the dtype or bits */
    pln_recurrent_layout state; /* of recurrent layers */
    int key_heads;              /* among which those share their heads */
    int first;                  /* the layers of this kind that earlier ranks hold */
} pln_cache_plan;

/* Which part of a model a network is. All zero for the whole. Every rank records the same calls
 * below on the same inputs, and they communicate as they need. */
typedef struct pln_share {
    int rank, ranks;
    bool has_cpu_rank;
    bool by_layers; /* rather than by heads, rows and experts */
    double
        portions[PLN_MAX_GROUP_SIZE]; /* by layers: each rank's, in any unit; or all 0 for equal */
    pln_group *group;                 /* only recording needs it */
} pln_share;

typedef struct pln_network {
    pln_share share;            /* set before planning */
    int first_layer, end_layer; /* of those that this rank runs */
    const char *model_type;     /* of the family */
    int layer_count, vocabulary, hidden_size;
    int context_length;         /* the most that a context may ask for */
    int default_context_length; /* what one gets that does not ask */
    pln_cache_plan caches[PLN_LAYER_KINDS];
    const char *end_of_turn; /* a token that ends a reply though no file may say so; or NULL */
    bool headless;           /* set before planning by an embedder: no head is listed */
    bool wants_draft_head;   /* set before planning, to list a multi-token head that is there */
    bool has_draft_head;
    char draft_head_fault[256]; /* why one that is there is left out; or empty */
    const char
        *reordered; /* part of the names of linears whose rows are not in their usual order */
    bool images_see_ahead; /* in sliding layers, an image's token sees the whole image */
    pln_weight_list weights;
    const pln_tensor_info *head; /* among those: the embedding, if it is tied */
    /* Where ranks share out tokens or experts: each one's i32 number among this rank's own. Another
     * rank's token is 0, as is its f32 flag, and its expert is -1. */
    pln_tensor *token_numbers, *token_is_own, *expert_numbers;
    pln_tensor *adapter_masks; /* f32 [named adapters, ranks]: ones at each one's own; or NULL */
    uint64_t widest_fused, widest_unfused; /* see pln_network_widest_block */

    const struct pln_family *family;
    void *model; /* the family's struct */
} pln_network;

/* The rows of a prompt chunk that are parts of images. */
typedef struct pln_image_rows {
    int planes;          /* 0 in a pass without images */
    pln_value indices;   /* i32 [rows]: a row of each plane, or -1 for text */
    pln_value *features; /* f32 [rows, hidden] each: the input, then what to add after each layer */
} pln_image_rows;

/* A product that the linears of one input share. */
typedef struct pln_narrowed {
    const pln_tensor *down;
    pln_value x, result;
} pln_narrowed;

/* What a pass's adapted linears have in common. Start from {0}, but for the first two. */
typedef struct pln_pass_adapters {
    pln_precision precision;
    pln_value chosen; /* i32 [rows]: each row's named adapter, or -1; or none */
    pln_value masks;
    pln_narrowed latest, latest_named;
} pln_pass_adapters;

/* The input that was sorted last. Linears fuse only if they read one value. Start from {0}. */
typedef struct pln_sorted_input {
    const pln_input_order *order;
    pln_value x, result;
} pln_sorted_input;

/* One recording of a network, over a batch of rows. */
typedef struct pln_pass {
    pln_graph *g;
    const pln_network *network;
    int context_length; /* the context's */
    pln_cache *caches[PLN_LAYER_KINDS];
    pln_rows rows[PLN_LAYER_RECURRENT]; /* of the two attention caches */
    pln_slot_rows slot_rows;
    pln_value rope_positions; /* i32 [rows], or with images [3, rows] */
    pln_image_rows images;
    pln_pass_adapters *adapters; /* it may be NULL if the network has none */
    pln_sorted_input *sorted;    /* likewise, if no weight has act-order */
    pln_value *normed;           /* if set, the head leaves there what its last norm gives */
    bool skips_logits; /* and stops there: among ranks, even unread logits would be gathered */
} pln_pass;

/* Reads the config and lists the weights into a zeroed network, from the checkpoint's headers
 * alone. Call pln_network_free whatever this returns. */
pln_status pln_network_plan(pln_network *network, const pln_checkpoint *checkpoint,
                            pln_device *device);
pln_status pln_network_load(pln_network *network, const pln_model_options *options);
void pln_network_free(pln_network *network);

/* The body takes i32 tokens [rows] to the residual stream [rows, hidden], and the head takes that
 * to logits. They are apart because most rows of a prompt need none. The head reads only the
 * pass's graph and network. Among ranks that go by layers, only the first needs the tokens or gets
 * logits, here or from the multi-token head: the others get zeros. */
pln_value pln_network_body(const pln_pass *pass, pln_value tokens);
pln_value pln_network_head(const pln_pass *pass, pln_value hidden);

/* The logits of a multi-token head (family.h), whose keys and values go to the pass's rows. */
pln_value pln_network_draft(const pln_pass *pass, pln_value normed, pln_value next_tokens);

/* The most values that one row has alive at once within any block, beside the residual stream. */
uint64_t pln_network_widest_block(const pln_network *network, bool no_fusion);

/* The weight bytes that one decode step reads. */
uint64_t pln_network_step_bytes(const pln_network *network);

#endif
