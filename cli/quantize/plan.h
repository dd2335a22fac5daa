/* What becomes of each tensor, and where it goes in model.safetensors. */
#ifndef PLANISH_CLI_QUANTIZE_PLAN_H
#define PLANISH_CLI_QUANTIZE_PLAN_H

#include "support/json_writer.h"

#include <planish/checkpoint.h>

typedef struct planned_tensor {
    const pln_tensor_info *info;
    char *name;                      /* as MLX wants it */
    int64_t matrices, rows, columns; /* a stack of experts is many matrices of that many rows */
    bool is_wanted;                  /* to be quantised, if its rows divide into any groups */
    int group;                       /* 0 if it stays as it is */
    uint64_t data, scales, biases;   /* offsets from the end of the header */
} planned_tensor;

typedef struct quantize_plan {
    const pln_checkpoint *checkpoint;
    int bits, group;
    bool is_tied;            /* the embeddings are also the head */
    planned_tensor *tensors; /* in the order of their names in the checkpoint */
    size_t count;
    pln_json_writer header;
    uint64_t data_bytes;
} quantize_plan;

/* Free the plan whatever this returns. */
pln_status quantize_plan_make(const pln_checkpoint *checkpoint, int bits, int group,
                              quantize_plan *plan);
void quantize_plan_free(quantize_plan *plan);

/* By its name in the checkpoint; NULL if there is none. */
const planned_tensor *quantize_plan_find(const quantize_plan *plan, const char *name);

/* Says which matrices could not have the group that was asked for. */
void quantize_plan_note_exceptions(const quantize_plan *plan);

#endif
