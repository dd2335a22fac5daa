/* Gives a folder's text model one set of names and arrangements, whichever program wrote it. */
#include "formats/safetensors/safetensors.h"
#include "formats/view.h"

#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_SIZE = PLN_MAX_NAME_BYTES + 64, MAX_EXPERTS = 1024 };

static const char *after(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* A multimodal checkpoint nests its text model in one of two ways. Some versions of transformers
 * saved it nested three times over, and many fine-tuned models are published so. A decoder that was
 * saved without its head, as embedders are, lacks the outer "model.". */
static pln_status unnest_text_model(pln_checkpoint *checkpoint) {
    bool is_bare = pln_checkpoint_find(checkpoint, "embed_tokens.weight");
    bool is_bare_part = pln_checkpoint_find(checkpoint, "language_model.embed_tokens.weight");
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_tensor_info *info = &pln_stored_tensors(checkpoint)[i].info;
        const char *outer = after(info->name, "language_model.");
        const char *inner = (is_bare && !after(info->name, "lm_head.")) || (is_bare_part && outer)
                                ? info->name
                                : after(info->name, "model.language_model.");
        if (outer && !is_bare_part) {
            info->name = outer;
        } else if (inner) {
            while (after(inner, "language_model."))
                inner = after(inner, "language_model.");
            char name[NAME_SIZE];
            (void)snprintf(name, sizeof name, "model.%s", inner);
            PLN_TRY(pln_checkpoint_rename(checkpoint, info, name));
        }
    }
    return pln_checkpoint_sort(checkpoint);
}

/* The experts of one layer. Their names start with the `length` bytes of `mlp`. */
typedef struct experts {
    pln_checkpoint *checkpoint;
    const char *mlp;
    int length;
    pln_bytes *stacks; /* pln_stored_tensor: added once nothing more is looked up */
} experts;

static pln_stored_tensor *find_member(const experts *e, const char *member) {
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s.experts.%s", e->length, e->mlp, member);
    return pln_checkpoint_find_stored(e->checkpoint, name);
}

static pln_stored_tensor *find_expert(const experts *e, int index, const char *projection) {
    char member[48];
    (void)snprintf(member, sizeof member, "%d.%s.weight", index, projection);
    return find_member(e, member);
}

/* A stack of weights has three axes, and one of biases two. */
static pln_status add_stack(const experts *e, pln_stored_tensor stack, const char *projection) {
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s.switch_mlp.%s.%s", e->length, e->mlp, projection,
                   stack.info.shape.rank == 3 ? "weight" : "bias");
    PLN_TRY(pln_checkpoint_rename(e->checkpoint, &stack.info, name));
    return pln_bytes_append(e->stacks, &stack, sizeof stack);
}

static bool can_stack(const pln_stored_tensor *a, const pln_stored_tensor *b) {
    const pln_encoding *x = &a->info.encoding, *y = &b->info.encoding;
    return a->info.shape.rank == 2 && pln_has_shape(b, a->info.shape) &&
           pln_has_type(b, a->info.type) && x->scale_type == y->scale_type &&
           x->group == y->group && x->has_bias == y->has_bias &&
           x->has_zero_points == y->has_zero_points && !a->packing == !b->packing;
}

static pln_status stack_separate(const experts *e, const char *projection) {
    int count = 0;
    while (count < MAX_EXPERTS && find_expert(e, count, projection))
        count++;
    if (count == 0)
        return PLN_OK;
    pln_stored_tensor *matrices =
        pln_checkpoint_own(e->checkpoint, calloc((size_t)count, sizeof *matrices));
    if (!matrices)
        return PLN_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        pln_stored_tensor *matrix = find_expert(e, i, projection);
        matrices[i] = *matrix;
        matrix->data.file = NULL;
        if (matrix->packing && matrix->packing->is_act_order)
            return pln_fail(PLN_ERROR_UNSUPPORTED,
                            "%s: experts with act-order (desc_act, or actorder by group) are not "
                            "supported: use a checkpoint without it",
                            matrix->info.name);
        if (matrices[i].matrix_scales.file)
            matrices[i].info.encoding.scale_type = PLN_SCALE_E4M3_BY_ROW;
        if (!can_stack(&matrices[0], &matrices[i]))
            return pln_fail(PLN_ERROR_FORMAT,
                            "%s is not a matrix of the other experts' shape and type",
                            matrix->info.name);
    }
    pln_stored_tensor stack = matrices[0];
    stack.view.matrices = matrices;
    stack.info.shape = PLN_SHAPE(count, stack.info.shape.dims[0], stack.info.shape.dims[1]);
    stack.info.file_bytes *= (uint64_t)count;
    if (pln_element_count(stack.info.shape) < 0)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the experts have more than 2^40 elements", e->mlp);
    return add_stack(e, stack, projection);
}

static pln_status add_three(const experts *e, pln_stored_tensor *both, pln_stored_tensor *down,
                            bool alternate) {
    pln_stored_tensor gate = *both, up = *both;
    int64_t rows = pln_matrix_rows(both);
    PLN_TRY(alternate ? pln_view_alternate(&gate, 0) : pln_view_rows(&gate, 0, rows / 2));
    PLN_TRY(alternate ? pln_view_alternate(&up, 1) : pln_view_rows(&up, rows / 2, rows - rows / 2));
    PLN_TRY(add_stack(e, gate, "gate_proj"));
    PLN_TRY(add_stack(e, up, "up_proj"));
    PLN_TRY(add_stack(e, *down, "down_proj"));
    both->data.file = down->data.file = NULL;
    return PLN_OK;
}

/* FP8's blocks are blocks either way round, so it needs no new rounding. */
static pln_status transpose(const experts *e, pln_stored_tensor *stack) {
    const pln_packing *p = stack->packing;
    if (!p || p->codes != PLN_CODES_IN_ROWS || stack->info.encoding.code != PLN_CODE_E4M3)
        return pln_view_transposed(stack);
    pln_quantized q = {e->checkpoint, .codes = stack, .packing = *p};
    q.packing.codes = PLN_CODES_TRANSPOSED;
    q.packing.rows = p->columns;
    q.packing.columns = p->rows;
    q.packing.block_rows = p->block_columns;
    q.packing.block_columns = p->block_rows;
    return pln_in_context(pln_finish_quantized(&q, stack->info.encoding, stack->info.type),
                          stack->info.name);
}

/* Gate and up come as [E, 2I, H] beside a down of [E, H, I], or both are transposed. Either may be
 * square, so it takes the pair to tell. Experts with biases have gate and up in alternate rows. */
static pln_status split_stacked(const experts *e, pln_stored_tensor *both) {
    pln_stored_tensor *down = find_member(e, "down_proj");
    if (!down || both->info.shape.rank != 3 || down->info.shape.rank != 3)
        return PLN_OK;
    if (both->info.shape.dims[1] != 2 * down->info.shape.dims[2]) {
        PLN_TRY(transpose(e, both));
        PLN_TRY(transpose(e, down));
    }
    pln_stored_tensor *biases = find_member(e, "gate_up_proj_bias");
    pln_stored_tensor *down_biases = find_member(e, "down_proj_bias");
    PLN_TRY(add_three(e, both, down, biases != NULL));
    return biases && down_biases ? add_three(e, biases, down_biases, true) : PLN_OK;
}

static pln_status stack_if_experts(pln_checkpoint *checkpoint, pln_stored_tensor *tensor,
                                   pln_bytes *stacks) {
    static const char *const projections[] = {"gate_proj", "up_proj", "down_proj"};
    const char *name = tensor->info.name, *mlp = strstr(name, ".experts.");
    if (!mlp)
        return PLN_OK;
    experts e = {checkpoint, name, (int)(mlp - name), stacks};
    if (tensor == find_member(&e, "gate_up_proj"))
        return split_stacked(&e, tensor);
    for (size_t i = 0; i < sizeof projections / sizeof *projections; i++)
        if (tensor == find_expert(&e, 0, projections[i]))
            return stack_separate(&e, projections[i]);
    return PLN_OK;
}

static pln_status stack_experts(pln_checkpoint *checkpoint) {
    pln_bytes stacks = {0};
    pln_status status = PLN_OK;
    for (size_t i = 0; status == PLN_OK && i < pln_checkpoint_tensor_count(checkpoint); i++)
        status = stack_if_experts(checkpoint, &pln_stored_tensors(checkpoint)[i], &stacks);
    pln_checkpoint_drop_joined(checkpoint);
    for (size_t i = 0; status == PLN_OK && i < stacks.size / sizeof(pln_stored_tensor); i++)
        status = pln_checkpoint_add_tensor(checkpoint, (pln_stored_tensor *)stacks.data + i);
    pln_bytes_free(&stacks);
    return status == PLN_OK ? pln_checkpoint_sort(checkpoint) : status;
}

pln_status pln_safetensors_translate(pln_checkpoint *checkpoint) {
    PLN_TRY(unnest_text_model(checkpoint));
    return stack_experts(checkpoint);
}
