/* Ops between the ranks of a group. A transport only carries bytes: the adding is done here, in
 * rank order, so that a sum depends on neither the size of a message nor the way that it came. */
#include "ops/collective.h"

#include "core/checksum.h"
#include "ops/define.h"

enum { RUN = 256 };

static pln_status infer_gathered(pln_draft *draft) {
    const pln_group *group = draft->params.group;
    pln_shape *shape = &draft->outputs[0].shape;
    int64_t *columns = &shape->dims[shape->rank - 1], own = draft->params.widths[group->rank];
    if (own > 0 && own != *columns)
        return PLN_REFUSE("x has %" PRId64 " columns, but widths[%d] is %" PRId64, *columns,
                          group->rank, own);
    *columns = 0;
    for (int rank = 0; rank < group->size; rank++)
        *columns += draft->params.widths[rank];
    return *columns > 0 ? PLN_OK : PLN_REFUSE("every width is 0, expected a rank with columns");
}

bool pln_gathers_in_place(const pln_call *call) {
    return call->op == PLN_OP_BROADCAST ||
           (call->op == PLN_OP_ALL_GATHER && pln_output_rows(call) == 1);
}

void pln_collective_describe(const pln_call *call, pln_exchange *exchange) {
    const pln_buffer *output = call->outputs[0];
    int64_t detail[] = {output->dtype, pln_output_rows(call)};
    *exchange = (pln_exchange){PLN_OP_CHANNEL, .leader = PLN_NO_RANK};
    pln_exchange_describe(call->params.group, pln_find_op(pln_collective_ops, call->op)->name,
                          call->params.widths,
                          (size_t)pln_output_rows(call) * pln_dtype_size(output->dtype),
                          pln_checksum(0, detail, sizeof detail), exchange);
}

static size_t gathered_bytes(const pln_call *call) {
    size_t copies = call->op == PLN_OP_ALL_REDUCE ? (size_t)call->params.group->size : 1;
    return pln_gathers_in_place(call) ? 0 : copies * pln_buffer_bytes(call->outputs[0]);
}

void pln_collective_gather(const pln_call *call, void *scratch) {
    pln_exchange exchange;
    pln_collective_describe(call, &exchange);
    exchange.own = call->inputs[0] ? pln_buffer_data(call->inputs[0]) : NULL;
    exchange.all = pln_gathers_in_place(call) ? pln_buffer_data(call->outputs[0]) : scratch;
    if (!pln_group_exchange(call->params.group, &exchange))
        memset(exchange.all, 0, exchange.label.bytes);
}

static void join_row(const pln_call *call, const pln_buffer *gathered, int64_t row) {
    const pln_buffer *output = call->outputs[0];
    int64_t rows = pln_output_rows(call), columns = pln_shape_columns(&output->shape), before = 0;
    for (int rank = 0; rank < call->params.group->size; rank++) {
        int64_t width = call->params.widths[rank];
        pln_move(output, row * columns + before, gathered, before * rows + row * width, width);
        before += width;
    }
}

static void add_row(const pln_call *call, const pln_buffer *gathered, int64_t row) {
    const pln_buffer *output = call->outputs[0];
    int64_t columns = pln_shape_columns(&output->shape), end = (row + 1) * columns;
    for (int64_t start = row * columns; start < end; start += RUN) {
        int64_t count = pln_min(RUN, end - start);
        float sums[RUN], terms[RUN];
        pln_get_floats(gathered, start, count, sums);
        for (int rank = 1; rank < call->params.group->size; rank++) {
            pln_get_floats(gathered, rank * pln_shape_elements(&output->shape) + start, count,
                           terms);
            for (int64_t i = 0; i < count; i++)
                sums[i] += terms[i];
        }
        (void)pln_convert(PLN_F32, sums, output->dtype, pln_element_at(output, start),
                          (size_t)count);
    }
}

void pln_collective_finish_row(const pln_call *call, const void *scratch, int64_t row) {
    pln_buffer gathered = {.dtype = call->outputs[0]->dtype, .address = (uintptr_t)scratch};
    if (call->op == PLN_OP_ALL_REDUCE)
        add_row(call, &gathered, row);
    else
        join_row(call, &gathered, row);
}

static void run_collective(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)unit;
    pln_collective_gather(call, workspace->scratch);
    for (int64_t row = 0; !pln_gathers_in_place(call) && row < pln_output_rows(call); row++)
        pln_collective_finish_row(call, workspace->scratch, row);
}

#define COLLECTIVE                                                                                 \
    .units = pln_one_unit, .reference = run_collective, .scratch_bytes = gathered_bytes,           \
    .has_effect = true

const pln_op_info pln_collective_ops[] = {
    {PLN_OP_ALL_GATHER, "all_gather", {PLN_PLAIN("x")}, .infer = infer_gathered, COLLECTIVE},
    {PLN_OP_ALL_REDUCE, "all_reduce", {PLN_FLOATS("x")}, .infer = pln_infer_same, COLLECTIVE},
    {PLN_OP_BROADCAST, "broadcast", {PLN_PLAIN("x")}, .infer = infer_gathered, COLLECTIVE},
    {0},
};

/* Every collective has widths. Unless they are given, they are x's, on all ranks or on the root. */
static pln_status find_widths(const pln_group *group, int64_t columns, const int64_t *given,
                              const int *root, int64_t *widths) {
    if (!group)
        return PLN_REFUSE("group is NULL");
    pln_status status = root ? pln_expect_range("root", *root, 0, group->size - 1) : PLN_OK;
    for (int rank = 0; rank < group->size && status == PLN_OK; rank++) {
        widths[rank] = given ? given[rank] : !root || rank == *root ? columns : 0;
        status = pln_expect_range("a width", widths[rank], 0, INT64_MAX / PLN_MAX_GROUP_SIZE);
    }
    return status;
}

static pln_value record(pln_graph *g, pln_op op, pln_group *group, pln_value x,
                        const int64_t *given, const int *root) {
    if (!pln_graph_is_sound(g))
        return PLN_NONE;
    const pln_op_info *info = pln_find_op(pln_collective_ops, op);
    pln_op_request request = {
        .inputs = {x},
        .params = {.group = group},
        .output = {.dtype = pln_value_dtype(g, x), .shape = pln_value_shape(g, x)}};
    const pln_shape *shape = &request.output.shape;
    int64_t widths[PLN_MAX_GROUP_SIZE];
    if (find_widths(group, shape->rank ? pln_shape_columns(shape) : 1, given, root, widths))
        return pln_graph_fail(g, info->name, PLN_ERROR_ARGUMENT);
    request.params.widths = pln_group_keep_widths(group, widths);
    if (!request.params.widths)
        return pln_graph_fail(g, info->name, pln_fail(PLN_ERROR_MEMORY, "out of host memory"));
    pln_value result = pln_record(g, info, &request);
    /* A rank with nothing to send has shown x only for its dtype and shape. */
    if (result.index && widths[group->rank] == 0)
        g->nodes[g->node_count - 1].inputs[0] = 0;
    return result;
}

pln_value pln_all_gather(pln_graph *g, pln_group *group, pln_value x, const int64_t *widths) {
    return record(g, PLN_OP_ALL_GATHER, group, x, widths, NULL);
}

pln_value pln_all_reduce(pln_graph *g, pln_group *group, pln_value x) {
    return record(g, PLN_OP_ALL_REDUCE, group, x, NULL, NULL);
}

pln_value pln_broadcast(pln_graph *g, pln_group *group, pln_value x, int root) {
    return record(g, PLN_OP_BROADCAST, group, x, NULL, &root);
}
