#include "formats/column_order.h"

#include "common/arithmetic.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A counting sort, which keeps a group's columns in the file's order. Only the last group may be
 * short, so each has its places before any is counted. */
static pln_status sort_columns(const pln_packing *p, const int32_t *group_of, int32_t *order) {
    int64_t size = p->block_columns, groups = pln_ceil_div(p->columns, size);
    int32_t *filled = calloc((size_t)groups, sizeof *filled);
    pln_status status = filled ? PLN_OK : pln_out_of_memory();
    for (int32_t i = 0; filled && status == PLN_OK && i < p->columns; i++) {
        int32_t group = group_of[i];
        if (group < 0 || group >= groups)
            status = pln_fail(PLN_ERROR_FORMAT,
                              "g_idx is damaged: it names group %d, and there are %" PRId64, group,
                              groups);
        else if (filled[group] == pln_min(size, p->columns - group * size))
            status = pln_fail(PLN_ERROR_FORMAT,
                              "g_idx is damaged: group %d has more than its %d columns", group,
                              filled[group]);
        else
            order[group * size + filled[group]++] = i;
    }
    free(filled);
    return status;
}

static pln_status sort_if_scattered(const pln_packing *p, const int32_t *group_of,
                                    int32_t **order) {
    int64_t in_place = 0;
    while (in_place < p->columns && group_of[in_place] == in_place / p->block_columns)
        in_place++;
    if (in_place == p->columns)
        return PLN_OK;
    int32_t *sorted = malloc((size_t)p->columns * sizeof *sorted);
    pln_status status = sorted ? sort_columns(p, group_of, sorted) : pln_out_of_memory();
    if (status == PLN_OK)
        *order = sorted;
    else
        free(sorted);
    return status;
}

pln_status pln_read_column_order(const pln_stored_tensor *tensor, int32_t **order) {
    const pln_packing *p = tensor->packing;
    *order = NULL;
    if (!p || !p->column_groups.file || tensor->view.matrices)
        return PLN_OK;
    if (p->columns > INT32_MAX)
        return pln_fail(PLN_ERROR_LIMIT, "g_idx has 2^31 columns or more");
    size_t size = (size_t)p->columns * sizeof(int32_t);
    int32_t *group_of = malloc(size);
    if (!group_of)
        return pln_out_of_memory();
    pln_status status =
        pln_file_read_at(p->column_groups.file, p->column_groups.offset, group_of, size);
    if (status == PLN_OK)
        status = sort_if_scattered(p, group_of, order);
    free(group_of);
    return status;
}

pln_status pln_sort_codes(const pln_stored_tensor *tensor, int64_t count, uint8_t *codes) {
    const int32_t *order = tensor->column_order;
    int64_t columns = tensor->packing->columns;
    bool are_bytes = tensor->info.encoding.bits == 8;
    uint8_t *apart = malloc((size_t)columns); /* a row, with a byte for each code */
    if (!apart)
        return pln_out_of_memory();
    for (int64_t row = 0; are_bytes && row < count; row++, codes += columns) {
        memcpy(apart, codes, (size_t)columns);
        for (int64_t i = 0; i < columns; i++)
            codes[i] = apart[order[i]];
    }
    for (int64_t row = 0; !are_bytes && row < count; row++, codes += columns / 2) {
        for (int64_t i = 0; i < columns / 2; i++) {
            apart[2 * i] = codes[i] & 15;
            apart[2 * i + 1] = codes[i] >> 4;
        }
        for (int64_t i = 0; i < columns / 2; i++)
            codes[i] = (uint8_t)(apart[order[2 * i]] | apart[order[2 * i + 1]] << 4);
    }
    free(apart);
    return PLN_OK;
}
