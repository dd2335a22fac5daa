#include "ops/ranking.h"

pln_status pln_expect_indexable(const pln_buffer *x) {
    return pln_expect_range("the last axis", pln_shape_columns(&x->shape), 1, INT32_MAX);
}

/* A number that orders elements: by value, with NaN the largest, and then by lower index. */
static uint64_t rank_key(float value, int64_t index) {
    uint32_t bits = pln_f32_bits(value == 0 ? 0 : value);
    uint32_t order = isnan(value) ? UINT32_MAX : bits >> 31 ? ~bits : bits | 0x80000000;
    return (uint64_t)order << 32 | (uint32_t)~index;
}

static int32_t key_index(uint64_t key) {
    return (int32_t)(uint32_t)~key;
}

int32_t pln_largest_index(const pln_buffer *x, int64_t row) {
    int64_t columns = pln_shape_columns(&x->shape);
    uint64_t best = 0;
    for (int64_t i = 0; i < columns; i++) {
        uint64_t key = rank_key(pln_get(x, row * columns + i), i);
        best = pln_max(best, key);
    }
    return key_index(best);
}

size_t pln_ranking_scratch(const pln_call *call) {
    return (size_t)pln_shape_columns(&call->inputs[0]->shape) * sizeof(uint64_t);
}

static void sift_down(pln_ranking *r, int64_t at) {
    uint64_t key = r->keys[at];
    for (int64_t child = 2 * at + 1; child < r->heap_size; at = child, child = 2 * at + 1) {
        child += child + 1 < r->heap_size && r->keys[child + 1] > r->keys[child];
        if (r->keys[child] < key)
            break;
        r->keys[at] = r->keys[child];
    }
    r->keys[at] = key;
}

pln_ranking pln_rank_row(const pln_buffer *x, int64_t row, void *scratch) {
    int64_t count = pln_shape_columns(&x->shape);
    pln_ranking r = {scratch, count, count};
    for (int64_t i = 0; i < count; i++)
        r.keys[i] = rank_key(pln_get(x, row * count + i), i);
    for (int64_t i = count / 2; i-- > 0;)
        sift_down(&r, i);
    return r;
}

int32_t pln_index_at(pln_ranking *r, int64_t place) {
    while (r->count - r->heap_size <= place) {
        uint64_t largest = r->keys[0];
        r->keys[0] = r->keys[--r->heap_size];
        sift_down(r, 0);
        r->keys[r->heap_size] = largest;
    }
    return key_index(r->keys[r->count - 1 - place]);
}

void pln_largest_of_row(const pln_buffer *x, int64_t row, int64_t k, void *scratch,
                        int32_t *indices) {
    pln_ranking order = pln_rank_row(x, row, scratch);
    for (int64_t place = 0; place < k; place++)
        indices[place] = pln_index_at(&order, place);
}
