#include "scene.h"

enum { MOST_ROWS = 256, MOST_PAGES = 64 };

typedef struct decoder {
    scene *s;
    const decoder_settings *settings;
    pln_cache *cache;
    int sequences, pages_each;
    pln_rows rows;
    pln_value frequencies;
    int weight_count;
} decoder;

/* The rows of one sequence from position `first`, or with sequence -1, one row of each. */
static pln_rows make_rows(const decoder *d, pln_graph *g, int count, int sequence, int first) {
    int32_t sequences[MOST_ROWS], positions[MOST_ROWS], pages[MOST_PAGES];
    int page_count = d->sequences * d->pages_each;
    assert_true(count <= MOST_ROWS && page_count <= MOST_PAGES);
    for (int row = 0; row < count; row++) {
        sequences[row] = sequence < 0 ? row : sequence;
        positions[row] = sequence < 0 ? first - row % (first + 1) : first + row;
    }
    if (sequence < 0 && count > 2)
        sequences[count - 2] = -1; /* padding */
    for (int i = 0; i < page_count; i++)
        pages[i] = page_count - 1 - i;
    return (pln_rows){.sequences = pln_constant(g, PLN_I32, PLN_SHAPE(count), sequences),
                      .positions = pln_constant(g, PLN_I32, PLN_SHAPE(count), positions),
                      .page_tables =
                          pln_constant(g, PLN_I32, PLN_SHAPE(d->sequences, d->pages_each), pages)};
}

static int value_size_of(const decoder_settings *c) {
    return c->latent_size ? c->latent_size : c->head_size;
}

static void write_history(const decoder *d) {
    const decoder_settings *c = d->settings;
    scene past;
    scene_open(&past, d->s->device, d->s->random);
    pln_shape shape = PLN_SHAPE(c->history, c->key_heads, c->head_size);
    for (int sequence = 0; sequence < d->sequences; sequence++) {
        pln_rows rows = make_rows(d, past.g, c->history, sequence, 0);
        pln_value k = scene_input(&past, PLN_F32, shape);
        pln_value v =
            scene_input(&past, PLN_F32, PLN_SHAPE(c->history, c->key_heads, value_size_of(c)));
        for (int layer = 0; layer < c->layers; layer++)
            pln_cache_write(past.g, d->cache, layer, rows, k, v);
    }
    pln_program *program = scene_compile(&past, (pln_compile_options){0});
    assert_ok(pln_run(program));
    pln_program_free(program);
    scene_close(&past);
}

static int64_t last_axis(const decoder *d, pln_value x) {
    pln_shape shape = pln_value_shape(d->s->g, x);
    return shape.rank > 0 ? shape.dims[shape.rank - 1] : 1;
}

static pln_value linear(decoder *d, pln_value x, int columns) {
    int bits = d->settings->bits[d->weight_count++ % 2];
    return pln_linear(d->s->g, x, scene_weight(d->s, bits, columns, last_axis(d, x)));
}

static pln_value norm(const decoder *d, pln_value x) {
    pln_value weight = scene_input(d->s, PLN_F32, PLN_SHAPE(last_axis(d, x)));
    return pln_rms_norm(d->s->g, x, weight, 1e-6f, NULL);
}

static pln_value project_heads(decoder *d, pln_value x, int heads, int size) {
    const decoder_settings *c = d->settings;
    pln_value y = linear(d, x, heads * size);
    if (c->has_bias)
        y = pln_add(d->s->g, y, scene_input(d->s, PLN_F32, PLN_SHAPE(heads * size)));
    return pln_reshape(d->s->g, y, PLN_SHAPE(c->rows, heads, size));
}

static pln_value place_heads(const decoder *d, pln_value x) {
    if (d->settings->has_head_norm)
        x = norm(d, x);
    return pln_rope(d->s->g, x, d->rows.positions, d->frequencies, NULL);
}

static pln_value decoder_layer(decoder *d, int layer, pln_value x) {
    const decoder_settings *c = d->settings;
    pln_graph *g = d->s->g;
    pln_value h = norm(d, x);
    pln_value q = place_heads(d, project_heads(d, h, c->heads, c->head_size));
    pln_value k = place_heads(d, project_heads(d, h, c->key_heads, c->head_size));
    pln_value v = project_heads(d, h, c->key_heads, value_size_of(c));
    pln_cache_write(g, d->cache, layer, d->rows, k, c->has_value_norm ? norm(d, v) : v);
    pln_attention_options options = {0};
    if (c->has_sinks)
        options.sinks = scene_input(d->s, PLN_F32, PLN_SHAPE(c->heads));
    if (c->latent_size)
        options.value_queries = project_heads(d, h, c->heads, c->latent_size);
    pln_value seen = pln_cache_attention(g, d->cache, layer, d->rows, q, &options);
    x = pln_add(g, x, linear(d, pln_reshape(g, seen, PLN_SHAPE(c->rows, -1)), c->hidden));
    h = norm(d, x);
    pln_value gate = linear(d, h, c->intermediate);
    d->weight_count--; /* a back end may fuse a gate only where its two weights are alike */
    pln_value up = linear(d, h, c->intermediate);
    return pln_add(g, x, linear(d, pln_silu_mul(g, gate, up), c->hidden));
}

void build_decoder(scene *s) {
    const decoder_settings *c = s->settings;
    decoder d = {.s = s,
                 .settings = c,
                 .sequences = c->is_one_sequence ? 1 : c->rows,
                 .pages_each = (c->history + c->rows) / PLN_PAGE_TOKENS + 1};
    pln_cache_layout layout = {.layers = c->layers,
                               .heads = c->key_heads,
                               .head_size = c->head_size,
                               .dtype = c->cache_dtype,
                               .bits = c->cache_bits,
                               .value_size = c->latent_size};
    assert_ok(pln_cache_new(s->device, &layout, &d.cache));
    assert_ok(pln_cache_reserve(d.cache, d.sequences * d.pages_each));
    if (c->history > 0)
        write_history(&d);

    float frequencies[256];
    for (int i = 0; i < 256; i++)
        frequencies[i] = powf(10000, -2.0f * (float)i / (float)c->head_size);
    d.frequencies = pln_constant(s->g, PLN_F32, PLN_SHAPE(c->head_size / 2), frequencies);
    d.rows = make_rows(&d, s->g, c->rows, c->is_one_sequence ? 0 : -1, c->history);

    pln_value table = scene_weight(s, c->bits[0], c->vocabulary, c->hidden);
    pln_value x = pln_embed(s->g, table, scene_indices(s, PLN_SHAPE(c->rows), c->vocabulary));
    for (int layer = 0; layer < c->layers; layer++)
        x = decoder_layer(&d, layer, x);
    scene_output(s, pln_linear(s->g, norm(&d, x), table));
    pln_cache_free(d.cache);
}
