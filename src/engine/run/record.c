#include "engine/run/record.h"

typedef struct recorder {
    const pln_context *context;
    pln_stage *stage;
    pln_graph *g;
    pln_status status; /* the first failure */
} recorder;

/* The caller frees it. */
static pln_tensor *view_of(recorder *r, pln_io io, size_t word, pln_dtype dtype, pln_shape shape) {
    pln_tensor *view = NULL;
    r->stage->uses |= 1u << io;
    if (!r->status)
        r->status =
            pln_tensor_view(r->context->stages.io[io], word * PLN_WORD, dtype, shape, &view);
    return view;
}

static pln_value input(recorder *r, pln_io io, size_t word, pln_dtype dtype, pln_shape shape) {
    pln_tensor *view = view_of(r, io, word, dtype, shape);
    pln_value value = view ? pln_input(r->g, view) : PLN_NONE;
    pln_tensor_free(view);
    return value;
}

static void output(recorder *r, pln_io io, size_t word, pln_value value) {
    if (pln_graph_status(r->g))
        return;
    pln_tensor *view =
        view_of(r, io, word, pln_value_dtype(r->g, value), pln_value_shape(r->g, value));
    if (view)
        pln_output(r->g, view, value);
    pln_tensor_free(view);
}

/* All of a shared tensor, as a matrix if it is given columns. */
static pln_value whole(recorder *r, pln_io io, pln_dtype dtype, size_t columns) {
    size_t words = pln_tensor_bytes(r->context->stages.io[io]) / PLN_WORD;
    return input(r, io, 0, dtype, columns ? PLN_SHAPE(words / columns, columns) : PLN_SHAPE(words));
}

static pln_value body_column(recorder *r, size_t column, pln_dtype dtype, pln_shape shape) {
    return input(r, PLN_IO_BODY, PLN_BODY_AT + column * r->stage->key.body_rows, dtype, shape);
}

static pln_value head_column(recorder *r, size_t column, pln_dtype dtype, pln_shape shape) {
    return input(r, PLN_IO_HEAD, column * r->stage->key.head_rows, dtype, shape);
}

static pln_value gather_tokens(recorder *r, size_t sources) {
    size_t rows = r->stage->key.body_rows, words = PLN_BODY_AT + PLN_BODY_SOURCES * rows;
    return pln_gather_rows(r->g, input(r, PLN_IO_BODY, 0, PLN_I32, PLN_SHAPE(words)),
                           body_column(r, sources, PLN_I32, PLN_SHAPE(rows)));
}

/* On a GPU a row's token may be one that the pass before is still choosing. */
static pln_value record_tokens(recorder *r) {
    return r->context->model->on_host
               ? body_column(r, PLN_BODY_TOKENS, PLN_I32, PLN_SHAPE(r->stage->key.body_rows))
               : gather_tokens(r, PLN_BODY_SOURCES);
}

static bool has_rope_axes(const recorder *r) {
    const pln_vision *vision = &r->context->model->vision;
    return vision->planes && vision->kind->has_rope_axes;
}

static void describe_rows(recorder *r, pln_pass *pass) {
    const pln_context *context = r->context;
    pln_shape rows = PLN_SHAPE(r->stage->key.body_rows);
    pln_value seats = body_column(r, PLN_BODY_SEATS, PLN_I32, rows);
    pln_value positions = body_column(r, PLN_BODY_POSITIONS, PLN_I32, rows);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pass->caches[kind] = context->store.pools[kind].cache;
    for (int kind = 0; kind < PLN_LAYER_RECURRENT; kind++)
        if (pass->caches[kind])
            pass->rows[kind] = (pln_rows){
                .sequences = seats,
                .positions = positions,
                .page_tables = whole(r, (pln_io)kind, PLN_I32, pln_table_width(context))};
    pass->slot_rows = (pln_slot_rows){.slot_ids = body_column(r, PLN_BODY_SLOTS, PLN_I32, rows),
                                      .positions = positions};
    pass->rope_positions =
        has_rope_axes(r) ? body_column(r, PLN_BODY_ROPE, PLN_I32, rows) : positions;
}

static void describe_images(recorder *r, pln_pass *pass) {
    size_t rows = r->stage->key.body_rows, hidden = (size_t)pass->network->hidden_size;
    pln_image_rows *images = &pass->images;
    if (has_rope_axes(r))
        pass->rope_positions = body_column(r, PLN_BODY_ROPE, PLN_I32, PLN_SHAPE(3, rows));
    if (pass->network->images_see_ahead)
        pass->rows[PLN_LAYER_SLIDING].horizons =
            body_column(r, PLN_BODY_HORIZONS, PLN_I32, PLN_SHAPE(rows));
    images->indices = body_column(r, PLN_BODY_IMAGE_ROWS, PLN_I32, PLN_SHAPE(rows));
    images->planes = r->context->model->vision.planes;
    for (int plane = 0; plane < images->planes; plane++)
        images->features[plane] = input(r, PLN_IO_FEATURES, (size_t)plane * rows * hidden, PLN_F32,
                                        PLN_SHAPE(rows, hidden));
}

static pln_value record_body(recorder *r, pln_pass *pass) {
    pln_value tokens = record_tokens(r);
    describe_rows(r, pass);
    if (r->stage->key.images)
        describe_images(r, pass);
    pln_value stream = pln_network_body(pass, tokens);
    if (!r->stage->key.head_rows || pln_context_keeps_stream(r->context))
        output(r, PLN_IO_STREAM, 0, stream);
    return stream;
}

static pln_value record_choice(recorder *r, pln_value logits, pln_value settings,
                               const pln_sample_options *lists) {
    pln_tensor *suppression = r->context->model->suppression;
    if (suppression)
        logits = pln_add(r->g, logits, pln_input(r->g, suppression));
    pln_value failed = PLN_NONE, tokens = pln_sample_with(r->g, logits, settings, &failed, lists);
    output(r, PLN_IO_BODY, 0, tokens);
    output(r, PLN_IO_BODY, r->stage->key.head_rows, failed);
    return tokens;
}

static pln_sample_options describe_lists(recorder *r) {
    pln_shape ranges = PLN_SHAPE(r->stage->key.head_rows, PLN_LISTS, 2);
    pln_value lists = whole(r, PLN_IO_LISTS, PLN_I32, 0);
    return (pln_sample_options){.ranges = head_column(r, PLN_HEAD_RANGES, PLN_I32, ranges),
                                .history = lists,
                                .masks = lists,
                                .bias_tokens = whole(r, PLN_IO_BIAS_TOKENS, PLN_I32, 0),
                                .biases = whole(r, PLN_IO_BIASES, PLN_F32, 0)};
}

static void record_scores(recorder *r, pln_value logits, pln_value chosen) {
    size_t rows = r->stage->key.head_rows;
    size_t width = pln_top_width(r->context->model->network.vocabulary);
    pln_value given_rows = head_column(r, PLN_HEAD_GIVEN_ROWS, PLN_I32, PLN_SHAPE(rows));
    pln_value given = head_column(r, PLN_HEAD_GIVEN_TOKENS, PLN_I32, PLN_SHAPE(rows));
    pln_value counts = head_column(r, PLN_HEAD_SCORE_COUNTS, PLN_I32, PLN_SHAPE(rows));
    pln_value tokens = pln_scatter_rows(r->g, chosen, given_rows, given), top = PLN_NONE;
    pln_value scores = pln_log_probabilities(r->g, logits, tokens, counts, (int)width, &top);
    output(r, PLN_IO_SCORES, 0, scores);
    output(r, PLN_IO_SCORES, rows * (1 + width), top);
}

static pln_value record_wanted_rows(recorder *r) {
    size_t hidden = (size_t)r->context->model->network.hidden_size;
    pln_value sources =
        head_column(r, PLN_HEAD_SOURCES, PLN_I32, PLN_SHAPE(r->stage->key.head_rows));
    return pln_gather_rows(r->g, whole(r, PLN_IO_STREAM, PLN_F32, hidden), sources);
}

/* In following a pass, the compiler drops all but the head's keys and values, and collectives. */
static pln_value record_draft_head(recorder *r, pln_pass *pass) {
    pln_stage_key key = r->stage->key;
    pln_value normed = input(r, key.draft == PLN_DRAFT_FOLLOW ? PLN_IO_STREAM : PLN_IO_GUESSING, 0,
                             PLN_F32, PLN_SHAPE(key.body_rows, pass->network->hidden_size));
    describe_rows(r, pass);
    if (key.images)
        describe_images(r, pass);
    pass->normed = &normed;
    pass->skips_logits = true;
    if (key.draft != PLN_DRAFT_NEXT_GUESS)
        pln_network_head(pass, normed);
    pass->skips_logits = !key.head_rows;
    pln_value logits = pln_network_draft(pass, normed, gather_tokens(r, PLN_BODY_NEXT_SOURCES));
    pass->normed = NULL;
    if (key.head_rows)
        output(r, PLN_IO_GUESSING, 0, normed);
    return logits;
}

static pln_value record_model(recorder *r, pln_pass *pass) {
    pln_stage_key key = r->stage->key;
    pln_value stream = key.body_rows ? record_body(r, pass) : record_wanted_rows(r);
    return key.head_rows ? pln_network_head(pass, stream) : PLN_NONE;
}

static void record(recorder *r) {
    pln_stage_key key = r->stage->key;
    pln_value features[PLN_MAX_PLANES];
    pln_pass_adapters adapters = {.precision = r->context->options.precision};
    pln_pass pass = {.g = r->g,
                     .network = &r->context->model->network,
                     .context_length = r->context->options.context_length,
                     .images.features = features,
                     .adapters = &adapters,
                     .sorted = &(pln_sorted_input){0}};
    if (key.adapters)
        adapters.chosen =
            key.body_rows ? body_column(r, PLN_BODY_ADAPTERS, PLN_I32, PLN_SHAPE(key.body_rows))
                          : head_column(r, PLN_HEAD_ADAPTERS, PLN_I32, PLN_SHAPE(key.head_rows));
    pln_value logits = key.draft ? record_draft_head(r, &pass) : record_model(r, &pass);
    if (!key.head_rows)
        return;
    pln_shape shape = PLN_SHAPE(key.head_rows, PLN_SAMPLE_COLUMNS);
    pln_value settings = key.body_rows ? body_column(r, PLN_BODY_COLUMNS, PLN_F32, shape)
                                       : head_column(r, PLN_HEAD_SETTINGS, PLN_F32, shape);
    if (key.logits)
        output(r, PLN_IO_LOGITS, 0, logits);
    if (key.logits || key.body_rows) {
        record_choice(r, logits, settings, NULL);
    } else {
        pln_sample_options lists = describe_lists(r);
        record_scores(r, logits, record_choice(r, logits, settings, &lists));
    }
}

pln_status pln_stage_compile(pln_context *context, pln_stage *stage) {
    recorder r = {.context = context, .stage = stage, .g = pln_graph_new(context->model->device)};
    record(&r);
    pln_compile_options options = {.precision = context->options.precision,
                                   .phase = stage->key.phase,
                                   .no_fusion = context->options.no_fusion,
                                   .arena = context->stages.arena};
    if (r.status == PLN_ERROR_MEMORY)
        pln_out_of_memory(); /* the ops recorded after a failed view have replaced its message */
    if (!r.status)
        r.status = pln_compile(r.g, &options, &stage->program);
    pln_graph_free(r.g);
    return r.status;
}
