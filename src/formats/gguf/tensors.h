/* GGUF's names for tensors, and the tensors that its converter joins into one. */
#ifndef PLANISH_FORMATS_GGUF_TENSORS_H
#define PLANISH_FORMATS_GGUF_TENSORS_H

#include "formats/contents.h"

/* A name such as "blk.3.attn_q.weight", in parts. */
typedef struct pln_gguf_name {
    int layer;        /* -1 outside the layers */
    const char *stem; /* runs on into the suffix */
    const char *suffix;
} pln_gguf_name;

pln_gguf_name pln_gguf_parse_name(const char *name);
bool pln_gguf_has_stem(pln_gguf_name name, const char *stem);

/* How a joined tensor comes apart. Its first part has the rows that the others leave. */
typedef struct pln_joint {
    const char *stem, *parts[3];
    int64_t later_rows; /* of each part but the first; 0 for equal parts */
} pln_joint;

/* attn_qkv as the queries, keys and values of the config's heads. */
pln_joint pln_gguf_qkv_joint(const pln_checkpoint *checkpoint);

/* The first of the layers for multi-token prediction, which follow the model's own; or -1. */
int64_t pln_gguf_draft_layer(const pln_checkpoint *checkpoint);

/* Puts "mtp." before the names of those layers' tensors, or of all but the first layer's. */
pln_status pln_gguf_set_draft_layers_apart(pln_checkpoint *checkpoint, bool keeps_first);

/* These leave the tensors in need of sorting. */

/* Takes the tensor at `index` apart if it has the joint's stem. */
pln_status pln_gguf_split(pln_checkpoint *checkpoint, size_t index, pln_joint joint);

/* The joints that the converter makes of any architecture on request. */
pln_status pln_gguf_split_usual_joints(pln_checkpoint *checkpoint, bool with_qkv);

#endif
