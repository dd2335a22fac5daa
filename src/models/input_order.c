#include "models/input_order.h"

#include "formats/column_order.h"

#include <stdlib.h>
#include <string.h>

static const pln_input_order *find(const pln_input_order *list, const int32_t *columns,
                                   int64_t count) {
    while (list && (pln_tensor_shape(list->tensor).dims[0] != count ||
                    memcmp(list->columns, columns, (size_t)count * sizeof *columns) != 0))
        list = list->next;
    return list;
}

pln_status pln_load_input_order(pln_input_order **list, const pln_checkpoint *checkpoint,
                                const char *name, pln_device *device,
                                const pln_input_order **order) {
    const pln_stored_tensor *stored = pln_checkpoint_find_stored(checkpoint, name);
    int32_t *columns;
    PLN_TRY(pln_read_column_order(stored, &columns));
    *order = columns ? find(*list, columns, stored->packing->columns) : NULL;
    if (!columns || *order) {
        free(columns);
        return PLN_OK;
    }
    pln_input_order *made = malloc(sizeof *made);
    if (!made) {
        free(columns);
        return pln_out_of_memory();
    }
    *made = (pln_input_order){.next = *list, .columns = columns};
    *order = *list = made;
    return pln_tensor_new(device, PLN_I32, PLN_SHAPE(stored->packing->columns), columns,
                          &made->tensor);
}

void pln_free_input_orders(pln_input_order *list) {
    for (pln_input_order *next; list; list = next) {
        next = list->next;
        pln_tensor_free(list->tensor);
        free(list->columns);
        free(list);
    }
}

/* A single row or column is its own transpose, so that a step of one sequence needs no kernel. */
static pln_value transpose(pln_graph *g, pln_value x) {
    pln_shape shape = pln_value_shape(g, x);
    return shape.dims[0] == 1 || shape.dims[1] == 1
               ? pln_reshape(g, x, PLN_SHAPE(shape.dims[1], shape.dims[0]))
               : pln_permute(g, x, PLN_AXES(1, 0));
}

pln_value pln_sort_input(pln_graph *g, pln_value x, const pln_input_order *order) {
    if (!order)
        return x;
    pln_value rows = pln_reshape(g, x, PLN_SHAPE(-1, pln_tensor_shape(order->tensor).dims[0]));
    pln_value columns = pln_gather_rows(g, transpose(g, rows), pln_input(g, order->tensor));
    return pln_reshape(g, transpose(g, columns), pln_value_shape(g, x));
}
