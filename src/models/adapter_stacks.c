/* A stack's adapter is two more stacks, which the same choices index. Named adapters lie side by
 * side along the ranks, and a mask leaves each row its own. The files hold such pairs in four
 * arrangements, and each is read as a view with strides. */
#include "models/adapter_stacks.h"

#include "common/arithmetic.h"
#include "formats/listing.h"
#include "models/family.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANK_MULTIPLE = 16 }; /* as for the rows of any stack */
enum { NAME_SIZE = PLN_MAX_NAME_BYTES };

typedef enum share { WHOLE, FIRST, SECOND } share; /* of the rows of a tensor that joins two */

/* What Hugging Face calls each of our stacks: an expert's own linear, and the tensor of them all.
 */
typedef struct naming {
    const char *ours, *apart, *joined;
    share share;
} naming;

static const naming NAMINGS[] = {
    {".gate_proj", "gate_proj", "gate_up_proj", FIRST},
    {".up_proj", "up_proj", "gate_up_proj", SECOND},
    {".down_proj", "down_proj", "down_proj", WHOLE},
    {".fc1", "up_proj", "up_proj", WHOLE},
    {".fc2", "down_proj", "down_proj", WHOLE},
    {".embed_q", NULL, "kv_b_proj", FIRST},
    {".unembed_out", NULL, "kv_b_proj", SECOND},
};

typedef struct stack {
    char module[NAME_SIZE];
    int parent; /* the length of the name of the block that has it */
    const naming *naming;
    int64_t matrices, rows, columns;
    bool alternates;   /* gate and up, as experts with biases have them */
    int64_t head_rows; /* of latent attention's joined linear: one head's keys and values */
} stack;

/* Element (matrix, row, column) of A or B is this far into a tensor's values. */
typedef struct view {
    const pln_tensor_info *info;
    int64_t first, matrix_step, row_step, column_step;
} view;

/* A rank of 0 means that the file has none. */
typedef struct pair {
    view down, up;
    int64_t rank, first_matrix, matrices;
    double scale;
} pair;

static bool has_shape(const pln_tensor_info *info, pln_shape shape) {
    return info && info->shape.rank == shape.rank &&
           memcmp(info->shape.dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims) == 0;
}

static const pln_tensor_info *find(const pln_adapter_file *a, const char *module,
                                   const char *suffix) {
    char name[2 * NAME_SIZE];
    (void)snprintf(name, sizeof name, "%s.%s", module, suffix);
    return pln_checkpoint_find(a->file, name);
}

/* mlx-lm has A as [matrices, rank, columns], and B as [matrices, rows, rank]. */
static pair find_as_mlx(pln_adapter_file *a, const stack *s) {
    const pln_tensor_info *down = find(a, s->module, "lora_a"), *up = find(a, s->module, "lora_b");
    int64_t rank = down && down->shape.rank == 3 ? down->shape.dims[1] : 0;
    if (!has_shape(down, PLN_SHAPE(s->matrices, rank, s->columns)) ||
        !has_shape(up, PLN_SHAPE(s->matrices, s->rows, rank)))
        return (pair){0};
    return (pair){.down = {down, 0, rank * s->columns, s->columns, 1},
                  .up = {up, 0, s->rows * rank, rank, 1},
                  .rank = rank,
                  .matrices = s->matrices,
                  .scale = pln_adapter_file_scale(a, s->module, rank)};
}

/* PEFT's A is always [ranks, columns], and its B [rows, ranks]. `rows` is 0 for any number. */
static pair find_peft(const pln_adapter_file *a, const char *module, int64_t rows,
                      int64_t columns) {
    const pln_tensor_info *down = find(a, module, "lora_A.weight");
    const pln_tensor_info *up = find(a, module, "lora_B.weight");
    int64_t ranks = down ? down->shape.dims[0] : 0;
    if (!has_shape(down, PLN_SHAPE(ranks, columns)) || !up ||
        !has_shape(up, PLN_SHAPE(rows ? rows : up->shape.dims[0], ranks)))
        return (pair){0};
    return (pair){.down = {down, 0, 0, columns, 1}, .up = {up, 0, 0, ranks, 1}, .rank = ranks};
}

/* Before transformers 5, each expert was a module with linears of its own. */
static pair find_apart(pln_adapter_file *a, const stack *s, int64_t expert) {
    char module[NAME_SIZE + 64];
    (void)snprintf(module, sizeof module, "%.*s.experts.%d.%s", s->parent, s->module, (int)expert,
                   s->naming->apart);
    pair p = find_peft(a, module, s->rows, s->columns);
    p.first_matrix = expert;
    p.matrices = 1;
    p.scale = p.rank ? pln_adapter_file_scale(a, module, p.rank) : 0;
    return p;
}

/* Now they are two parameters of one module. PEFT wraps that once for each, the first innermost,
 * so only a shape tells which of them a lone pair is for. A has each expert's ranks together, and
 * B each rank's experts. */
static pair find_joined(pln_adapter_file *a, const stack *s) {
    const naming *n = s->naming;
    char outer[NAME_SIZE + 16], inner[NAME_SIZE + 32], parameter[NAME_SIZE + 64];
    (void)snprintf(outer, sizeof outer, "%.*s.experts", s->parent, s->module);
    (void)snprintf(inner, sizeof inner, "%s.base_layer", outer);
    (void)snprintf(parameter, sizeof parameter, "%s.%s", outer, n->joined);
    bool has_both = find(a, inner, "lora_A.weight");
    bool is_inner = has_both && strcmp(n->joined, "down_proj") != 0;
    bool is_unclear = !has_both && s->rows == s->columns && strstr(n->ours, ".fc");
    pair p = find_peft(a, is_inner ? inner : outer, s->rows * (n->share ? 2 : 1), s->columns);
    if (!p.rank || p.rank % s->matrices || is_unclear)
        return (pair){0};
    if (n->share == SECOND)
        p.up.first = p.rank * (s->alternates ? 1 : s->rows);
    if (n->share && s->alternates)
        p.up.row_step *= 2;
    p.up.matrix_step = 1;
    p.up.column_step = p.matrices = s->matrices;
    p.rank /= s->matrices;
    p.down.matrix_step = p.rank * s->columns;
    p.scale = pln_adapter_file_scale(a, parameter, p.rank);
    return p;
}

/* One linear gives each head's keys, then its values. The heads share its A. The keys' matrix is
 * absorbed into the queries, transposed, so there A and B change places. */
static pair find_latent(pln_adapter_file *a, const stack *s) {
    bool is_keys = s->naming->share == FIRST;
    int64_t own = is_keys ? s->columns : s->rows;
    char module[NAME_SIZE + 16];
    (void)snprintf(module, sizeof module, "%.*s.%s", s->parent, s->module, s->naming->joined);
    pair p = find_peft(a, module, 0, is_keys ? s->rows : s->columns);
    if (!p.rank || p.up.info->shape.dims[0] != s->matrices * s->head_rows)
        return (pair){0};
    p.up.matrix_step = s->head_rows * p.rank;
    p.up.first = is_keys ? 0 : (s->head_rows - own) * p.rank;
    p.matrices = s->matrices;
    p.scale = pln_adapter_file_scale(a, module, p.rank);
    if (is_keys) {
        view shared = p.down;
        p.down = (view){p.up.info, 0, p.up.matrix_step, 1, p.rank};
        p.up = (view){shared.info, 0, 0, 1, shared.row_step};
    }
    return p;
}

/* Call it for each matrix in turn, and skip those that a pair covers. */
static pair find_pair(pln_adapter_file *a, const stack *s, int64_t matrix) {
    pair whole = {0};
    if (matrix == 0)
        whole = a->is_mlx          ? find_as_mlx(a, s)
                : s->naming->apart ? find_joined(a, s)
                                   : find_latent(a, s);
    return whole.rank || a->is_mlx || !s->naming->apart ? whole : find_apart(a, s, matrix);
}

static int64_t largest_rank(pln_adapter_file *a, const stack *s) {
    int64_t rank = 0;
    for (int64_t matrix = 0; matrix < s->matrices;) {
        pair p = find_pair(a, s, matrix);
        rank = pln_max(rank, p.rank);
        matrix += pln_max(p.matrices, 1);
    }
    return rank;
}

/* Copies the pair's matrices of one view, each [rows, columns], to their place in a stack. */
static pln_status read_view(pln_adapter_file *a, const pair *p, view from, pln_shape shape,
                            double scale, view to, float *stack_values) {
    float *stored;
    PLN_TRY(pln_adapter_file_take(a, from.info, scale, &stored));
    for (int64_t m = 0; m < p->matrices; m++) {
        const float *source = stored + from.first + m * from.matrix_step;
        float *target = stack_values + to.first + (p->first_matrix + m) * to.matrix_step;
        for (int64_t i = 0; i < shape.dims[0]; i++)
            for (int64_t k = 0; k < shape.dims[1]; k++)
                target[i * to.row_step + k] = source[i * from.row_step + k * from.column_step];
    }
    free(stored);
    return PLN_OK;
}

/* The stacks being filled, with `ranks` in all. */
typedef struct filling {
    float *down, *up;
    int64_t ranks;
} filling;

static pln_status read_file(pln_adapter_file *a, const stack *s, filling f, int64_t first_rank) {
    view down = {NULL, first_rank * s->columns, f.ranks * s->columns, s->columns, 1};
    view up = {NULL, first_rank, s->rows * f.ranks, f.ranks, 1};
    for (int64_t matrix = 0; matrix < s->matrices;) {
        pair p = find_pair(a, s, matrix);
        matrix += pln_max(p.matrices, 1);
        if (!p.rank)
            continue;
        PLN_TRY(read_view(a, &p, p.down, PLN_SHAPE(p.rank, s->columns), 1, down, f.down));
        PLN_TRY(read_view(a, &p, p.up, PLN_SHAPE(s->rows, p.rank), p.scale, up, f.up));
    }
    return PLN_OK;
}

static const pln_tensor_info *find_in_model(const pln_network *network, const stack *s, int length,
                                            const char *rest) {
    char name[2 * NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s%s", length, s->module, rest);
    return pln_checkpoint_find(network->weights.checkpoint, name);
}

/* Its naming is NULL if no adapter could name it. */
static stack describe(const pln_network *network, const pln_tensor_info *weight) {
    const int64_t *dims = weight->shape.dims;
    stack s = {.matrices = dims[0], .rows = dims[1], .columns = dims[2]};
    int length = (int)(strlen(weight->name) - strlen(".weight"));
    (void)snprintf(s.module, sizeof s.module, "%.*s", length, weight->name);
    for (size_t i = 0; i < sizeof NAMINGS / sizeof *NAMINGS; i++)
        if (pln_ends_with(s.module, NAMINGS[i].ours))
            s.naming = &NAMINGS[i];
    if (!s.naming)
        return s;
    const char *end = strstr(s.module, ".experts.");
    end = end ? end : strstr(s.module, ".switch_mlp.");
    s.parent = (int)((end ? end : strrchr(s.module, '.')) - s.module);
    s.alternates = find_in_model(network, &s, length, ".bias");
    const pln_tensor_info *keys = find_in_model(network, &s, s.parent, ".embed_q.weight");
    const pln_tensor_info *values = find_in_model(network, &s, s.parent, ".unembed_out.weight");
    s.head_rows = keys && values ? keys->shape.dims[2] + values->shape.dims[1] : 0;
    return s;
}

static pln_status adapt_stack(pln_weight_list *list, const stack *s, pln_adapter_file *files,
                              int64_t count, bool are_named, pln_lora *lora) {
    filling f = {0};
    for (pln_adapter_file *a = files; a < files + count; a++) {
        int64_t rank = largest_rank(a, s);
        if (rank > PLN_MAX_ADAPTER_RANK)
            return pln_fail(PLN_ERROR_LIMIT, "%s: %s: the rank must be from 1 to %d", a->folder,
                            s->module, PLN_MAX_ADAPTER_RANK);
        f.ranks += rank;
    }
    if (!f.ranks)
        return PLN_OK;
    f.ranks = pln_round_up(f.ranks, RANK_MULTIPLE);
    lora->first = lora;
    f.down =
        pln_want_computed_matrix(list, PLN_SHAPE(s->matrices, f.ranks, s->columns), &lora->down);
    f.up = pln_want_computed_matrix(list, PLN_SHAPE(s->matrices, s->rows, f.ranks), &lora->up);
    float *masks =
        are_named ? pln_want_computed(list, PLN_F32, PLN_SHAPE(count, f.ranks), NULL, &lora->masks)
                  : NULL;
    for (int64_t i = 0, first = 0; i < count && !list->status; i++) {
        PLN_TRY(pln_in_context(read_file(&files[i], s, f, first), files[i].folder));
        for (int64_t end = first + largest_rank(&files[i], s); masks && first < end; first++)
            masks[i * f.ranks + first] = 1;
    }
    return list->status;
}

/* Leaves the rank as much of an adapter, listed from item `first` on, as it has of the stack. */
static pln_status share_like(pln_weight_list *list, const pln_wanted_weight *base, pln_lora *lora,
                             size_t first) {
    pln_keep_own_computed(list, &lora->down, &base->own, 0, 1);
    pln_keep_own_computed(list, &lora->up, &base->own, 0, 1);
    for (size_t i = first; base->elsewhere && i < list->count; i++)
        pln_leave_elsewhere(list, &list->items[i]);
    return list->status;
}

pln_status pln_adapt_stacks(pln_network *network, pln_adapter_file *files, int64_t count,
                            bool are_named) {
    pln_weight_list *list = &network->weights;
    for (size_t i = 0, listed = list->count; i < listed; i++) {
        pln_projection *projection = list->items[i].stack;
        if (!projection)
            continue;
        stack s = describe(network, list->items[i].info);
        pln_lora *lora = are_named ? &projection->named : &projection->adapter;
        size_t first = list->count;
        if (s.naming)
            PLN_TRY(adapt_stack(list, &s, files, count, are_named, lora));
        if (list->count > first)
            PLN_TRY(share_like(list, &list->items[i], lora, first));
    }
    return PLN_OK;
}
