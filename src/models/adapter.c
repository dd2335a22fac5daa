/* Laying adapters out so that a pass runs few, wide products: see pln_lora. */
#include "models/adapter.h"

#include "common/arithmetic.h"
#include "models/adapter_file.h"
#include "models/adapter_stacks.h"
#include "models/family.h"

#include <stdlib.h>
#include <string.h>

enum {
    STACK_MULTIPLE = 16, /* of the rows in a stack's matrices, as for experts */
    MOST_MEMBERS = 4,
    /* Of a dense layout, whose zeros a CPU pays for sooner than it would for more products. */
    HOST_WIDEST = 96,
    GPU_WIDEST = 768,
};

typedef struct adapting {
    pln_network *network;
    pln_adapter_file *files;
    int64_t count;
    bool is_named, rounds_to_bf16;
    int64_t widest;
} adapting;

/* Linears that are taken to read one input. If they do not, that costs only time. */
typedef struct group {
    pln_wanted_weight members[MOST_MEMBERS];
    int64_t ranks[MOST_MEMBERS]; /* the largest in any adapter */
    int64_t count, width;        /* the ranks' sum */
} group;

static pln_status find_pairs(const adapting *self, pln_wanted_weight item, int64_t *rank) {
    *rank = 0;
    for (pln_adapter_file *a = self->files; a < self->files + self->count; a++) {
        PLN_TRY(pln_in_context(pln_adapter_file_find(a, item), a->folder));
        *rank = pln_max(*rank, a->down.rows);
    }
    return PLN_OK;
}

/* The length of the name of the block that has the weight: "mlp" in "mlp.up_proj.weight". */
static size_t block_length(const char *name) {
    size_t length = strlen(name);
    for (int dots = 0; length && dots < 2;)
        dots += name[--length] == '.';
    return length;
}

static bool can_join(const adapting *self, const group *g, pln_wanted_weight item, int64_t rank) {
    const pln_tensor_info *first = g->members[0].info, *next = item.info;
    size_t length = block_length(first->name);
    bool is_output = strstr(next->name, ".o_proj.") || strstr(next->name, ".out_proj.");
    return g->count < MOST_MEMBERS && g->width + rank <= self->widest / 2 && !is_output &&
           next->shape.dims[1] == first->shape.dims[1] && block_length(next->name) == length &&
           strncmp(first->name, next->name, length) == 0;
}

static pln_lora *lora_of(const adapting *self, pln_wanted_weight item) {
    return self->is_named ? &item.linear->named : &item.linear->adapter;
}

/* In a dense layout, the adapters take turns along the ranks. In stacks, each has a matrix. */
static pln_status add_member(const adapting *self, const group *g, int64_t member,
                             int64_t first_rank, float *down, pln_shape down_shape) {
    pln_wanted_weight item = g->members[member];
    pln_weight_list *list = &self->network->weights;
    bool is_stack = down_shape.rank == 3;
    int64_t width = down_shape.dims[is_stack], columns = item.info->shape.dims[1];
    int64_t rows = item.info->shape.dims[0], step = is_stack ? 1 : self->count, rank;
    rows = pln_count_runs(item.runs, rows);
    rows = is_stack ? pln_round_up(rows, STACK_MULTIPLE) : rows;
    pln_lora *lora = lora_of(self, item);
    lora->first = lora_of(self, g->members[0]);
    float *up = pln_want_computed_matrix(
        list, is_stack ? PLN_SHAPE(self->count, rows, width) : PLN_SHAPE(rows, width), &lora->up);
    if (!up)
        return list->status;
    PLN_TRY(find_pairs(self, item, &rank));
    for (int64_t i = 0; i < self->count; i++) {
        int64_t matrix = is_stack ? i : 0, first = first_rank * step + (is_stack ? 0 : i);
        pln_matrix_place a = {down + (matrix * width + first) * columns, step * columns, 1};
        pln_matrix_place b = {up + matrix * rows * width + first, width, step};
        PLN_TRY(pln_in_context(pln_adapter_file_read(&self->files[i], item.runs, a, b),
                               self->files[i].folder));
    }
    pln_keep_own_computed(list, &lora->up, &item.own, is_stack, is_stack ? STACK_MULTIPLE : 1);
    return list->status;
}

static pln_status add_group(const adapting *self, const group *g) {
    pln_weight_list *list = &self->network->weights;
    int64_t columns = g->members[0].info->shape.dims[1], width = g->width * self->count;
    pln_shape shape = self->is_named && width > self->widest
                          ? PLN_SHAPE(self->count, pln_round_up(g->width, STACK_MULTIPLE), columns)
                          : PLN_SHAPE(width, columns);
    pln_lora *first = lora_of(self, g->members[0]);
    size_t listed = list->count;
    float *down = pln_want_computed_matrix(list, shape, &first->down);
    if (!down)
        return list->status;
    for (int64_t i = 0, first_rank = 0; i < g->count; first_rank += g->ranks[i++])
        PLN_TRY(add_member(self, g, i, first_rank, down, shape));
    /* A few blocks read all of it, and the rest of the card waits for them. */
    if (self->rounds_to_bf16 && shape.rank == 2)
        pln_want_rounded_matrix(list, shape, down, &first->rounded_down);
    for (size_t i = listed; g->members[0].elsewhere && i < list->count; i++)
        pln_leave_elsewhere(list, &list->items[i]);
    return list->status;
}

static pln_status add_linears(const adapting *self) {
    const pln_weight_list *list = &self->network->weights;
    group g = {0};
    for (size_t i = 0, listed = list->count; i < listed; i++) {
        pln_wanted_weight item = list->items[i];
        int64_t rank = 0;
        if (item.linear)
            PLN_TRY(find_pairs(self, item, &rank));
        if (!rank)
            continue;
        if (g.count && !can_join(self, &g, item, rank)) {
            PLN_TRY(add_group(self, &g));
            g.count = g.width = 0;
        }
        g.members[g.count] = item;
        g.ranks[g.count++] = rank;
        g.width += rank;
    }
    return g.count ? add_group(self, &g) : PLN_OK;
}

static pln_status add_masks(const adapting *self) {
    pln_network *network = self->network;
    float *masks =
        pln_want_computed(&network->weights, PLN_F32, PLN_SHAPE(self->count, self->widest), NULL,
                          &network->adapter_masks);
    for (int64_t column = 0; masks && column < self->widest; column++)
        masks[column % self->count * self->widest + column] = 1;
    return network->weights.status;
}

static pln_status adapt_all(adapting *self) {
    pln_device_info device;
    PLN_TRY(pln_device_describe(self->network->weights.device, &device));
    self->widest = device.kind == PLN_DEVICE_CPU ? HOST_WIDEST : GPU_WIDEST;
    self->rounds_to_bf16 = device.kind == PLN_DEVICE_CUDA;
    for (pln_adapter_file *a = self->files; a < self->files + self->count; a++)
        PLN_TRY(pln_adapter_file_open(a));
    PLN_TRY(add_linears(self));
    PLN_TRY(pln_adapt_stacks(self->network, self->files, self->count, self->is_named));
    for (pln_adapter_file *a = self->files; a < self->files + self->count; a++)
        PLN_TRY(pln_in_context(pln_adapter_file_check_used(a), a->folder));
    return self->is_named ? add_masks(self) : PLN_OK;
}

static pln_status adapt(pln_network *network, const pln_named_adapter *given, size_t count,
                        bool is_named) {
    pln_adapter_file *files = calloc(count, sizeof *files);
    if (!files)
        return pln_out_of_memory();
    for (size_t i = 0; i < count; i++)
        files[i] = (pln_adapter_file){.network = network, .folder = given[i].folder};
    pln_status status =
        adapt_all(&(adapting){network, files, (int64_t)count, .is_named = is_named});
    for (size_t i = 0; i < count; i++)
        pln_adapter_file_close(&files[i]);
    free(files);
    return status;
}

pln_status pln_network_adapt(pln_network *network, const char *folder) {
    return adapt(network, &(pln_named_adapter){.folder = folder}, 1, false);
}

pln_status pln_network_stack_adapters(pln_network *network, const pln_named_adapter *adapters,
                                      size_t count) {
    pln_weight_list *list = &network->weights;
    uint64_t before = list->device_bytes;
    PLN_TRY(adapt(network, adapters, count, true));
    list->unread_bytes += list->device_bytes - before;
    return PLN_OK;
}
