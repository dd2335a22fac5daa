/* Reading one LoRA adapter's folder, a linear at a time. */
#ifndef PLANISH_MODELS_ADAPTER_FILE_H
#define PLANISH_MODELS_ADAPTER_FILE_H

#include "models/network.h"

enum { PLN_MAX_ADAPTER_RANK = 1024 };

/* One of a pair, as [rows, columns] whichever way it is stored. */
typedef struct pln_adapter_matrix {
    const pln_tensor_info *info;
    int64_t rows, columns;
} pln_adapter_matrix;

/* Start from {.network, .folder}. */
typedef struct pln_adapter_file {
    const pln_network *network;
    const char *folder;
    pln_checkpoint *file;
    bool is_mlx;   /* which stores both matrices transposed, and the scale itself */
    bool has_root; /* PEFT divides alpha by the rank, or with use_rslora by its root */
    double alpha;
    const pln_json *alphas; /* of single modules */
    bool *used;             /* for each tensor, and then for each of those */

    /* For the linear in hand; all zero if it has no pair for that. */
    pln_adapter_matrix down, up;
    double scale;
} pln_adapter_file;

/* Close it whatever this returns. */
pln_status pln_adapter_file_open(pln_adapter_file *a);
void pln_adapter_file_close(pln_adapter_file *a);

/* Takes the linear in hand, and checks its pair. */
pln_status pln_adapter_file_find(pln_adapter_file *a, pln_wanted_weight item);

/* Where a matrix is read to: element (i, k) goes to values[i * row_step + k * column_step]. */
typedef struct pln_matrix_place {
    float *values;
    int64_t row_step, column_step;
} pln_matrix_place;

/* Reads the pair in hand, if any: all of A, and the linear's own rows of B, times the scale. */
pln_status pln_adapter_file_read(const pln_adapter_file *a, pln_row_runs runs,
                                 pln_matrix_place down, pln_matrix_place up);

/* What a module's B is multiplied by. */
double pln_adapter_file_scale(pln_adapter_file *a, const char *module, int64_t rank);

/* All of a tensor that is not empty, times the scale, in an array for the caller to free. */
pln_status pln_adapter_file_take(const pln_adapter_file *a, const pln_tensor_info *info,
                                 double scale, float **values);

/* Fails if it holds anything that has not been read and could change a result. */
pln_status pln_adapter_file_check_used(pln_adapter_file *a);

#endif
