/* Attention, and the ops on a cache. The references see a cache whose state is one host array,
 * [pages, layers, PLN_PAGE_TOKENS, heads], each a key and then its value. A head is its elements,
 * or in a quantised cache its scale and then a byte for each code. */
#include "core/cache_codes.h"
#include "ops/define.h"

enum { Q, K, V, SEGMENTS };
enum { SEQUENCES = 1, POSITIONS, PAGE_TABLES, CACHED_V, HORIZONS = CACHED_V };
enum { SINKS = PLN_ATTENTION_SINKS, BIAS = PLN_ATTENTION_BIASES, VALUE_QUERIES };

static pln_status check_bias(const pln_buffer *bias, pln_shape scores) {
    pln_shape both;
    if (!bias ||
        (pln_broadcast_shapes(&scores, &bias->shape, &both) && pln_shape_equal(&both, &scores)))
        return PLN_OK;
    return PLN_REFUSE("bias has shape %s, which does not broadcast to [heads, rows, keys], %s",
                      pln_shape_text(&bias->shape).text, pln_shape_text(&scores).text);
}

static pln_status infer_scores(pln_draft *draft, int64_t keys, int64_t key_heads,
                               int64_t value_size) {
    const pln_buffer *const *in = draft->inputs;
    pln_params *params = &draft->params;
    int64_t rows = in[Q]->shape.dims[0], heads = in[Q]->shape.dims[1], size = in[Q]->shape.dims[2];
    pln_shape result = PLN_SHAPE(rows, heads, value_size);
    if (heads % key_heads != 0)
        return PLN_REFUSE("q has %" PRId64 " heads, expected a multiple of the %" PRId64
                          " key heads",
                          heads, key_heads);
    if (pln_expect_range("the head size", size, 1, PLN_MAX_HEAD_SIZE) ||
        pln_expect_finite("scale", params->scalar) ||
        pln_expect_not_negative("soft_cap", params->soft_cap) ||
        pln_expect_range("window", params->window, 0, INT32_MAX) ||
        pln_expect_shape("sinks", in[SINKS], PLN_SHAPE(heads)) ||
        pln_expect_shape("value_queries", in[VALUE_QUERIES], result) ||
        check_bias(in[BIAS], PLN_SHAPE(heads, rows, keys)))
        return PLN_ERROR_ARGUMENT;
    if (params->scalar == 0)
        params->scalar = (float)(1 / sqrt((double)(size + (in[VALUE_QUERIES] ? value_size : 0))));
    draft->outputs[0] = (pln_buffer){.dtype = in[Q]->dtype, .shape = result};
    return PLN_OK;
}

static pln_status infer_attention(pln_draft *draft) {
    const pln_buffer *const *in = draft->inputs;
    if (pln_expect_rank("q", in[Q], 3, "[rows, heads, size]") ||
        pln_expect_rank("k", in[K], 3, "[keys, key heads, size]"))
        return PLN_ERROR_ARGUMENT;
    int64_t rows = in[Q]->shape.dims[0], keys = in[K]->shape.dims[0];
    pln_shape shape = PLN_SHAPE(keys, in[K]->shape.dims[1], in[Q]->shape.dims[2]);
    if (pln_expect_shape("k", in[K], shape) || pln_expect_shape("v", in[V], shape) ||
        pln_expect_shape("segments", in[SEGMENTS], PLN_SHAPE(keys)))
        return PLN_ERROR_ARGUMENT;
    if (rows > keys && (!draft->params.full || draft->params.window || in[SEGMENTS]))
        return PLN_REFUSE("q has %" PRId64 " rows, expected at most the %" PRId64 " keys", rows,
                          keys);
    if (in[VALUE_QUERIES])
        return PLN_REFUSE("value_queries is set, but only pln_cache_attention takes it");
    return infer_scores(draft, keys, shape.dims[1], shape.dims[2]);
}

static pln_status check_cache_rows(const pln_draft *draft, const char *name) {
    const pln_buffer *const *in = draft->inputs;
    const pln_cache *cache = draft->params.cache;
    if (!cache)
        return PLN_REFUSE("cache is NULL");
    if (cache->is_recurrent)
        return PLN_REFUSE("cache is a recurrent cache, expected an attention one");
    pln_shape rows = PLN_SHAPE(in[0]->shape.dims[0]);
    if (pln_expect_range("layer", draft->params.layer, 0, cache->layout.layers - 1) ||
        pln_expect_rank(name, in[0], 3, "[rows, heads, size]") ||
        pln_expect_shape("sequences", in[SEQUENCES], rows) ||
        pln_expect_shape("positions", in[POSITIONS], rows))
        return PLN_ERROR_ARGUMENT;
    return pln_expect_rank("page_tables", in[PAGE_TABLES], 2, "[sequences, pages]");
}

static pln_status infer_cache_write(pln_draft *draft) {
    if (check_cache_rows(draft, "k") != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    const pln_cache_layout *layout = &draft->params.cache->layout;
    pln_shape shape = PLN_SHAPE(draft->inputs[0]->shape.dims[0], layout->heads, layout->head_size);
    pln_status status = pln_expect_shape("k", draft->inputs[0], shape);
    shape.dims[2] = layout->value_size;
    return status == PLN_OK ? pln_expect_shape("v", draft->inputs[CACHED_V], shape) : status;
}

static pln_status infer_cache_attention(pln_draft *draft) {
    if (check_cache_rows(draft, "q") != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    const pln_buffer *const *in = draft->inputs;
    const pln_cache_layout *layout = &draft->params.cache->layout;
    pln_shape shape = in[Q]->shape;
    shape.dims[2] = layout->head_size;
    if (pln_expect_shape("q", in[Q], shape) ||
        pln_expect_shape("horizons", in[HORIZONS], PLN_SHAPE(shape.dims[0])))
        return PLN_ERROR_ARGUMENT;
    return infer_scores(draft, in[PAGE_TABLES]->shape.dims[1] * PLN_PAGE_TOKENS, layout->heads,
                        layout->value_size);
}

/* One query's softmax-weighted sum of values, kept relative to the largest score so far. */
typedef struct stream {
    const pln_call *call;
    int64_t row, head, size, value_size;
    float query[PLN_MAX_HEAD_SIZE], value_query[PLN_MAX_HEAD_SIZE];
    double largest, total, sums[PLN_MAX_HEAD_SIZE];
} stream;

static void stream_start(stream *s, const pln_call *call, int64_t unit) {
    const pln_buffer *const *in = call->inputs;
    int64_t heads = in[Q]->shape.dims[1];
    *s = (stream){call,
                  unit / heads,
                  unit % heads,
                  in[Q]->shape.dims[2],
                  call->outputs[0]->shape.dims[2],
                  .largest = -INFINITY};
    pln_get_floats(in[Q], unit * s->size, s->size, s->query);
    if (in[VALUE_QUERIES])
        pln_get_floats(in[VALUE_QUERIES], unit * s->value_size, s->value_size, s->value_query);
    if (in[SINKS])
        s->largest = pln_get(in[SINKS], s->head), s->total = 1;
}

static double stream_score(const stream *s, int64_t position, const float *key,
                           const float *value) {
    const pln_params *params = &s->call->params;
    const pln_buffer *bias = s->call->inputs[BIAS];
    double score = pln_dot(s->query, key, s->size);
    if (s->call->inputs[VALUE_QUERIES])
        score += pln_dot(s->value_query, value, s->value_size);
    score *= params->scalar;
    if (params->soft_cap > 0)
        score = params->soft_cap * tanh(score / params->soft_cap);
    if (!bias)
        return score;
    pln_bias_strides strides = pln_bias_strides_of(bias);
    return score +
           pln_get(bias, s->head * strides.head + s->row * strides.row + position * strides.key);
}

static void stream_add(stream *s, int64_t position, const float *key, const float *value) {
    double score = stream_score(s, position, key, value);
    if (score == -INFINITY)
        return;
    if (score > s->largest) {
        double shrink = exp(s->largest - score);
        for (int64_t i = 0; i < s->value_size; i++)
            s->sums[i] *= shrink;
        s->total *= shrink;
        s->largest = score;
    }
    double weight = exp(score - s->largest);
    for (int64_t i = 0; i < s->value_size; i++)
        s->sums[i] += weight * value[i];
    s->total += weight;
}

static void stream_finish(const stream *s, const pln_buffer *out, int64_t unit) {
    for (int64_t i = 0; i < s->value_size; i++)
        pln_set(out, unit * s->value_size + i, s->total == 0 ? 0 : s->sums[i] / s->total);
}

/* A unit is one head of one row. */
static void attend(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *const *in = call->inputs;
    int64_t heads = in[Q]->shape.dims[1], keys = in[K]->shape.dims[0];
    int64_t key_heads = in[K]->shape.dims[1], key_head = unit % heads / (heads / key_heads);
    int64_t position = keys - in[Q]->shape.dims[0] + unit / heads, window = call->params.window;
    const int32_t *segments = in[SEGMENTS] ? pln_integers(in[SEGMENTS]) : NULL;

    stream s;
    stream_start(&s, call, unit);
    for (int64_t key = 0; key < (call->params.full ? keys : position + 1); key++) {
        bool is_far = window && (key <= position - window || key >= position + window);
        if (is_far || (segments && segments[key] != segments[position]))
            continue;
        float k[PLN_MAX_HEAD_SIZE], v[PLN_MAX_HEAD_SIZE];
        pln_get_floats(in[K], (key * key_heads + key_head) * s.size, s.size, k);
        pln_get_floats(in[V], (key * key_heads + key_head) * s.size, s.size, v);
        stream_add(&s, key, k, v);
    }
    stream_finish(&s, call->outputs[0], unit);
}

/* The page table of a row; NULL for padding, and after a fault. */
static const int32_t *page_table(const pln_call *call, int64_t row,
                                 const pln_workspace *workspace) {
    const pln_buffer *tables = call->inputs[PAGE_TABLES];
    int32_t sequence = pln_integers(call->inputs[SEQUENCES])[row];
    int32_t position = pln_integers(call->inputs[POSITIONS])[row];
    if (sequence < 0 || position < 0 ||
        !pln_check_index(workspace, PLN_FAULT_SEQUENCE, sequence, tables->shape.dims[0]) ||
        !pln_check_index(workspace, PLN_FAULT_POSITION, position,
                         tables->shape.dims[1] * PLN_PAGE_TOKENS))
        return NULL;
    return pln_integers(tables) + sequence * tables->shape.dims[1];
}

static size_t head_bytes(const pln_cache_layout *layout, int64_t size) {
    return layout->bits ? sizeof(float) + (size_t)size
                        : (size_t)size * pln_dtype_size(layout->dtype);
}

size_t pln_reference_entry_bytes(const pln_cache_layout *layout) {
    return head_bytes(layout, layout->head_size) + head_bytes(layout, layout->value_size);
}

typedef struct cached_head {
    char *key, *value;
} cached_head;

/* One head of one position in the call's layer. False after a fault. */
static bool find_head(const pln_call *call, const int32_t *table, int64_t position, int64_t head,
                      const pln_workspace *workspace, cached_head *found) {
    const pln_cache *cache = call->params.cache;
    int32_t page = table[position / PLN_PAGE_TOKENS];
    if (!pln_check_index(workspace, PLN_FAULT_PAGE, page, cache->pages))
        return false;
    const pln_cache_layout *layout = &cache->layout;
    int64_t slot = (int64_t)call->params.layer * PLN_PAGE_TOKENS + position % PLN_PAGE_TOKENS;
    found->key = (char *)cache->state + (size_t)page * cache->page_bytes +
                 (size_t)(slot * layout->heads + head) * pln_reference_entry_bytes(layout);
    found->value = found->key + head_bytes(layout, layout->head_size);
    return true;
}

static void store_head(const pln_cache_layout *layout, const pln_buffer *source, int64_t unit,
                       char *target) {
    int size = (int)source->shape.dims[2];
    float head[PLN_MAX_HEAD_SIZE];
    pln_get_floats(source, unit * size, size, head);
    if (!layout->bits) {
        (void)pln_convert(PLN_F32, head, layout->dtype, target, (size_t)size);
        return;
    }
    pln_rotate_head(head, size);
    float scale = pln_quantize_head(head, size, layout->bits, (int8_t *)target + sizeof scale);
    memcpy(target, &scale, sizeof scale);
}

static void load_head(const pln_cache_layout *layout, const char *source, int size, float *head) {
    if (!layout->bits) {
        (void)pln_convert(layout->dtype, source, PLN_F32, head, (size_t)size);
        return;
    }
    float scale;
    memcpy(&scale, source, sizeof scale);
    const int8_t *codes = (const int8_t *)source + sizeof scale;
    for (int i = 0; i < size; i++)
        head[i] = scale * (float)codes[i];
    pln_rotate_head(head, size);
}

static void write_head(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    const pln_cache_layout *layout = &call->params.cache->layout;
    int64_t row = unit / layout->heads;
    const int32_t *table = page_table(call, row, workspace);
    int32_t position = pln_integers(call->inputs[POSITIONS])[row];
    cached_head head;
    if (!table || !find_head(call, table, position, unit % layout->heads, workspace, &head))
        return;
    store_head(layout, call->inputs[0], unit, head.key);
    store_head(layout, call->inputs[CACHED_V], unit, head.value);
}

static void attend_to_cache(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    int64_t heads = call->inputs[Q]->shape.dims[1], row = unit / heads;
    int64_t key_head = unit % heads / (heads / call->params.cache->layout.heads);
    int64_t position = pln_integers(call->inputs[POSITIONS])[row], window = call->params.window;
    const int32_t *table = page_table(call, row, workspace);

    stream s;
    stream_start(&s, call, unit);
    pln_clear(call->outputs[0], unit * s.value_size, s.value_size);
    const pln_buffer *horizons = call->inputs[HORIZONS];
    int32_t last = (int32_t)pln_max(position, horizons ? pln_integers(horizons)[row] : 0);
    if (!table || !pln_check_index(workspace, PLN_FAULT_POSITION, last,
                                   call->inputs[PAGE_TABLES]->shape.dims[1] * PLN_PAGE_TOKENS))
        return;
    for (int64_t key = window && position >= window ? position - window + 1 : 0; key <= last;
         key++) {
        cached_head head;
        if (!find_head(call, table, key, key_head, workspace, &head))
            return;
        float k[PLN_MAX_HEAD_SIZE], v[PLN_MAX_HEAD_SIZE];
        load_head(&call->params.cache->layout, head.key, (int)s.size, k);
        load_head(&call->params.cache->layout, head.value, (int)s.value_size, v);
        stream_add(&s, key, k, v);
    }
    stream_finish(&s, call->outputs[0], unit);
}

#define CACHE_ROWS PLN_INTEGERS("sequences"), PLN_INTEGERS("positions"), PLN_INTEGERS("page_tables")
#define SCORING                                                                                    \
    [SINKS] = PLN_OPTIONAL_F32S("sinks"), PLN_OPTIONAL_FLOATS("bias"), {                           \
        "value_queries", PLN_OPERAND_FLOAT, true, .is_rounded_too = true                           \
    }

const pln_op_info pln_attention_ops[] = {
    {PLN_OP_ATTENTION,
     "attention",
     {PLN_FLOATS("q"), PLN_FLOATS("k"), PLN_FLOATS("v"), PLN_OPTIONAL_INTEGERS("segments"),
      SCORING},
     .infer = infer_attention,
     .units = pln_input_rows,
     .reference = attend,
     .may_round = true},
    {PLN_OP_CACHE_WRITE,
     "cache_write",
     {PLN_FLOATS("k"), CACHE_ROWS, PLN_FLOATS("v")},
     .infer = infer_cache_write,
     .units = pln_input_rows,
     .reference = write_head,
     .kind = PLN_KERNEL_HEADS,
     .has_effect = true},
    {PLN_OP_CACHE_ATTENTION,
     "cache_attention",
     {PLN_FLOATS("q"), CACHE_ROWS, PLN_OPTIONAL_INTEGERS("horizons"), SCORING},
     .infer = infer_cache_attention,
     .units = pln_input_rows,
     .reference = attend_to_cache,
     .kind = PLN_KERNEL_HEADS,
     .may_round = true},
    {0},
};

static pln_params attention_params(const pln_attention_options *options, pln_cache *cache,
                                   int layer) {
    return (pln_params){.scalar = options->scale,
                        .soft_cap = options->soft_cap,
                        .window = options->window,
                        .full = options->full,
                        .cache = cache,
                        .layer = layer};
}

pln_value pln_attention(pln_graph *g, pln_value q, pln_value k, pln_value v,
                        const pln_attention_options *options) {
    pln_attention_options given = options ? *options : (pln_attention_options){0};
    return PLN_RECORD(
        g, pln_attention_ops, PLN_OP_ATTENTION,
        .inputs = {q, k, v, given.segments, [SINKS] = given.sinks, given.bias, given.value_queries},
        .params = attention_params(&given, NULL, 0), PLN_OPTIONS_TAIL(given));
}

void pln_cache_write(pln_graph *g, pln_cache *cache, int layer, pln_rows rows, pln_value k,
                     pln_value v) {
    PLN_RECORD(g, pln_attention_ops, PLN_OP_CACHE_WRITE,
               .inputs = {k, rows.sequences, rows.positions, rows.page_tables, v},
               PLN_ROWS_TAIL(rows), .params = {.cache = cache, .layer = layer});
}

pln_value pln_cache_attention(pln_graph *g, pln_cache *cache, int layer, pln_rows rows, pln_value q,
                              const pln_attention_options *options) {
    pln_attention_options given = options ? *options : (pln_attention_options){0};
    if (pln_graph_is_sound(g) && (given.full || given.segments.index))
        return pln_graph_fail(g, "cache_attention",
                              PLN_REFUSE("%s is set, but only pln_attention takes it",
                                         given.full ? "full" : "segments"));
    return PLN_RECORD(g, pln_attention_ops, PLN_OP_CACHE_ATTENTION,
                      .inputs = {q, rows.sequences, rows.positions, rows.page_tables, rows.horizons,
                                 given.sinks, given.bias, given.value_queries},
                      PLN_ROWS_TAIL(rows), .params = attention_params(&given, cache, layer),
                      PLN_OPTIONS_TAIL(given));
}
