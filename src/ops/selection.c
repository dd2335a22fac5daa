/* Argmax, top-k, the repeat penalty and sampling. */
#include "ops/define.h"

enum { MAX_TOP_K = 1024 };

static pln_status check_indexable(const pln_buffer *x) {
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

static int32_t largest_index(const pln_buffer *x, int64_t row) {
    int64_t columns = pln_shape_columns(&x->shape);
    uint64_t best = 0;
    for (int64_t i = 0; i < columns; i++) {
        uint64_t key = rank_key(pln_get(x, row * columns + i), i);
        best = key > best ? key : best;
    }
    return key_index(best);
}

/* A row's indices in falling order: a heap sort that goes only as far as it is asked. The heap is
 * at the front of `keys`, and what has left it is at the back. */
typedef struct ranking {
    uint64_t *keys;
    int64_t count, heap_size;
} ranking;

size_t pln_ranking_scratch(const pln_call *call) {
    return (size_t)pln_shape_columns(&call->inputs[0]->shape) * sizeof(uint64_t);
}

static void sift_down(ranking *r, int64_t at) {
    uint64_t key = r->keys[at];
    for (int64_t child = 2 * at + 1; child < r->heap_size; at = child, child = 2 * at + 1) {
        child += child + 1 < r->heap_size && r->keys[child + 1] > r->keys[child];
        if (r->keys[child] < key)
            break;
        r->keys[at] = r->keys[child];
    }
    r->keys[at] = key;
}

static ranking rank_row(const pln_buffer *x, int64_t row, void *scratch) {
    int64_t count = pln_shape_columns(&x->shape);
    ranking r = {scratch, count, count};
    for (int64_t i = 0; i < count; i++)
        r.keys[i] = rank_key(pln_get(x, row * count + i), i);
    for (int64_t i = count / 2; i-- > 0;)
        sift_down(&r, i);
    return r;
}

static int32_t index_at(ranking *r, int64_t place) {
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
    ranking order = rank_row(x, row, scratch);
    for (int64_t place = 0; place < k; place++)
        indices[place] = index_at(&order, place);
}

static pln_status infer_argmax(pln_draft *draft) {
    pln_shape shape = draft->inputs[0]->shape;
    shape.dims[--shape.rank] = 0;
    draft->outputs[0] = (pln_buffer){.dtype = PLN_I32, .shape = shape.rank ? shape : PLN_SHAPE(1)};
    return check_indexable(draft->inputs[0]);
}

static void argmax_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    pln_integers(call->outputs[0])[row] = largest_index(call->inputs[0], row);
}

static pln_status infer_top_k(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0];
    int64_t columns = pln_shape_columns(&x->shape);
    if (check_indexable(x) ||
        pln_expect_range("k", draft->count, 1, columns < MAX_TOP_K ? columns : MAX_TOP_K))
        return PLN_ERROR_ARGUMENT;
    pln_infer_same(draft);
    draft->outputs[0].shape.dims[x->shape.rank - 1] = draft->count;
    draft->outputs[1] = (pln_buffer){.dtype = PLN_I32, .shape = draft->outputs[0].shape};
    return PLN_OK;
}

static void top_k_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0];
    int64_t k = pln_shape_columns(&call->outputs[0]->shape);
    int32_t *indices = pln_integers(call->outputs[1]) + row * k;
    pln_largest_of_row(x, row, k, workspace->scratch, indices);
    for (int64_t place = 0; place < k; place++)
        pln_move(call->outputs[0], row * k + place, x,
                 row * pln_shape_columns(&x->shape) + indices[place], 1);
}

static pln_status check_logits(const pln_buffer *logits) {
    pln_status status = pln_expect_rank("logits", logits, 2, "[rows, vocabulary]");
    return status == PLN_OK ? check_indexable(logits) : status;
}

static pln_status infer_penalize(pln_draft *draft) {
    const pln_buffer *logits = draft->inputs[0], *tokens = draft->inputs[1];
    int64_t rows = logits->shape.dims[0];
    if (check_logits(logits) ||
        pln_expect_shape("tokens", tokens, PLN_SHAPE(rows, pln_shape_columns(&tokens->shape))) ||
        pln_expect_shape("penalties", draft->inputs[2], PLN_SHAPE(rows)))
        return PLN_ERROR_ARGUMENT;
    return pln_infer_same(draft);
}

static void penalize_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *logits = call->inputs[0], *tokens = call->inputs[1], *out = call->outputs[0];
    int64_t vocabulary = logits->shape.dims[1], start = row * vocabulary;
    int64_t count = tokens->shape.dims[1];
    float penalty = pln_get(call->inputs[2], row);
    pln_move(out, start, logits, start, vocabulary);
    for (int64_t i = 0; i < count; i++) {
        int32_t token = pln_integers(tokens)[row * count + i];
        if (token < 0 || token >= vocabulary)
            continue;
        float logit = pln_get(logits, start + token);
        pln_set(out, start + token, logit > 0 ? logit / penalty : logit * penalty);
    }
}

static pln_status infer_sample(pln_draft *draft) {
    int64_t rows = draft->inputs[0]->shape.dims[0];
    if (check_logits(draft->inputs[0]) ||
        pln_expect_shape("settings", draft->inputs[1], PLN_SHAPE(rows, PLN_SAMPLE_COLUMNS)))
        return PLN_ERROR_ARGUMENT;
    draft->outputs[0] = (pln_buffer){.dtype = PLN_I32, .shape = PLN_SHAPE(rows)};
    return PLN_OK;
}

/* A row's tokens, of which the likeliest `kept` are still in the draw. */
typedef struct candidates {
    const pln_buffer *logits;
    int64_t start;
    double largest, temperature;
    ranking order;
    int64_t kept;
} candidates;

/* In proportion to the token's probability, and 1 for the likeliest. */
static double token_weight(const candidates *c, int64_t token) {
    double logit = pln_get(c->logits, c->start + token);
    return logit == -INFINITY ? 0 : exp((logit - c->largest) / c->temperature);
}

static double weight_at(candidates *c, int64_t place) {
    return token_weight(c, index_at(&c->order, place));
}

static double kept_weight(candidates *c) {
    double total = 0;
    for (int64_t i = 0; i < c->kept; i++)
        total += c->kept == c->order.count ? token_weight(c, i) : weight_at(c, i);
    return total;
}

static void filter(candidates *c, const float *settings) {
    float top_k = settings[PLN_SAMPLE_TOP_K], top_p = settings[PLN_SAMPLE_TOP_P];
    float min_p = settings[PLN_SAMPLE_MIN_P];
    if (top_k >= 1 && top_k < (double)c->kept)
        c->kept = (int64_t)top_k;
    if (top_p > 0 && top_p < 1) {
        double enough = top_p * kept_weight(c), running = 0;
        int64_t count = 0;
        while (count < c->kept && running < enough)
            running += weight_at(c, count++);
        c->kept = count;
    }
    if (min_p > 0) {
        int64_t count = 1;
        while (count < c->kept && weight_at(c, count) >= min_p)
            count++;
        c->kept = count;
    }
}

static int32_t draw_token(candidates *c, float draw) {
    double goal = draw * kept_weight(c), running = weight_at(c, 0);
    int64_t place = 0;
    while (running <= goal && place + 1 < c->kept && weight_at(c, place + 1) > 0)
        running += weight_at(c, ++place);
    return index_at(&c->order, place);
}

static void sample_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *logits = call->inputs[0];
    const float *settings =
        (const float *)pln_buffer_data(call->inputs[1]) + row * PLN_SAMPLE_COLUMNS;
    int64_t vocabulary = logits->shape.dims[1];
    int32_t token = largest_index(logits, row);
    float largest = pln_get(logits, row * vocabulary + token);
    if (!isfinite(largest)) {
        token = 0;
        pln_check_index(workspace, PLN_FAULT_LOGITS, (int32_t)row, 0);
    } else if (settings[PLN_SAMPLE_TEMPERATURE] > 0) {
        candidates c = {
            .logits = logits,
            .start = row * vocabulary,
            .largest = largest,
            .temperature = settings[PLN_SAMPLE_TEMPERATURE],
            .order = rank_row(logits, row, workspace->scratch),
            .kept = vocabulary,
        };
        filter(&c, settings);
        token = draw_token(&c, settings[PLN_SAMPLE_DRAW]);
    }
    pln_integers(call->outputs[0])[row] = token;
}

const pln_op_info *pln_selection_op(pln_op op) {
    static const pln_op_info rows[] = {
        {PLN_OP_ARGMAX,
         "argmax",
         {PLN_FLOATS("x")},
         infer_argmax,
         pln_input_rows,
         argmax_row,
         NULL},
        {PLN_OP_TOP_K,
         "top_k",
         {PLN_FLOATS("x")},
         infer_top_k,
         pln_input_rows,
         top_k_row,
         pln_ranking_scratch},
        {PLN_OP_PENALIZE,
         "penalize",
         {PLN_FLOATS("logits"), PLN_INTEGERS("tokens"), PLN_F32S("penalties")},
         infer_penalize,
         pln_input_rows,
         penalize_row,
         NULL},
        {PLN_OP_SAMPLE,
         "sample",
         {PLN_FLOATS("logits"), PLN_F32S("settings")},
         infer_sample,
         pln_input_rows,
         sample_row,
         pln_ranking_scratch},
    };
    return pln_find_op(rows, sizeof rows, op);
}
