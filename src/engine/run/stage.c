#include "engine/run/stage.h"

#include "engine/context.h"

#include <stdlib.h>
#include <string.h>

/* Where each input starts, in words a row. Both dtypes have four bytes. */
enum {
    SETTINGS_AT = 0,
    PENALTIES_AT = PLN_SAMPLE_COLUMNS,
    SEQUENCES_AT,
    POSITIONS_AT,
    SLOTS_AT,
    ROPE_POSITIONS_AT,
    IMAGE_INDICES_AT = ROPE_POSITIONS_AT + 3,
    INPUT_WORDS,
    WORD = 4,
};

typedef struct builder {
    pln_context *context;
    pln_stage *stage;
    pln_graph *g;
    pln_status status; /* the first failure */
} builder;

static pln_tensor *add_tensor(builder *b, pln_dtype dtype, pln_shape shape) {
    pln_tensor *tensor = NULL;
    if (!b->status)
        b->status = pln_tensor_new(b->context->model->device, dtype, shape, NULL, &tensor);
    if (!b->status)
        b->stage->device_bytes += pln_tensor_bytes(tensor);
    return tensor;
}

static size_t table_count(pln_stage_key key) {
    return key.kind == PLN_STAGE_STEP ? (size_t)key.rows : 1;
}

static void add_tensors(builder *b) {
    pln_stage *stage = b->stage;
    const pln_network *network = &b->context->model->network;
    pln_stage_key key = stage->key;
    stage->inputs = add_tensor(b, PLN_I32, PLN_SHAPE(INPUT_WORDS, key.rows));
    stage->tokens = add_tensor(b, PLN_I32, PLN_SHAPE(key.rows));
    for (int kind = 0; kind < PLN_LAYER_RECURRENT && key.kind != PLN_STAGE_HEAD; kind++)
        if (network->caches[kind].layers)
            stage->page_tables[kind] =
                add_tensor(b, PLN_I32, PLN_SHAPE(table_count(key), stage->table_width));
    if (key.kind != PLN_STAGE_STEP || pln_context_is_recurrent(b->context))
        stage->hidden = add_tensor(b, PLN_F32, PLN_SHAPE(key.rows, network->hidden_size));
    if (key.kind != PLN_STAGE_PROMPT)
        stage->logits = add_tensor(b, PLN_F32, PLN_SHAPE(key.rows, network->vocabulary));
    if (key.history)
        stage->history = add_tensor(b, PLN_I32, PLN_SHAPE(key.rows, key.history));
    if (key.images)
        stage->features =
            add_tensor(b, PLN_F32,
                       PLN_SHAPE(b->context->model->vision.planes, key.rows, network->hidden_size));
}

static pln_value view_of(builder *b, pln_tensor *tensor, size_t word, pln_dtype dtype,
                         pln_shape shape) {
    pln_tensor *view = NULL;
    if (!b->status)
        b->status =
            pln_tensor_view(tensor, word * WORD * (size_t)b->stage->key.rows, dtype, shape, &view);
    pln_value value = b->status ? PLN_NONE : pln_input(b->g, view);
    pln_tensor_free(view);
    return value;
}

static pln_value input_view(builder *b, size_t word, pln_dtype dtype, pln_shape shape) {
    return view_of(b, b->stage->inputs, word, dtype, shape);
}

static void record_choice(builder *b, pln_value logits, pln_value tokens) {
    pln_graph *g = b->g;
    pln_stage *stage = b->stage;
    int rows = stage->key.rows;
    pln_output(g, stage->logits, logits);
    if (stage->history) {
        /* The host may not know the latest token yet, so it joins the history here. */
        pln_value latest = pln_reshape(g, tokens, PLN_SHAPE(rows, 1));
        pln_value seen = pln_concat(g, pln_input(g, stage->history), latest, 1);
        logits =
            pln_penalize(g, logits, seen, input_view(b, PENALTIES_AT, PLN_F32, PLN_SHAPE(rows)));
    }
    if (b->context->model->suppression)
        logits = pln_add(g, logits, pln_input(g, b->context->model->suppression));
    pln_value settings = input_view(b, SETTINGS_AT, PLN_F32, PLN_SHAPE(rows, PLN_SAMPLE_COLUMNS));
    pln_output(g, stage->tokens, pln_sample(g, logits, settings));
}

static void describe_rows(builder *b, pln_pass *pass) {
    pln_shape rows = PLN_SHAPE(b->stage->key.rows);
    pln_value sequences = input_view(b, SEQUENCES_AT, PLN_I32, rows);
    pln_value positions = input_view(b, POSITIONS_AT, PLN_I32, rows);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pass->caches[kind] = b->context->pools[kind].cache;
    for (int kind = 0; kind < PLN_LAYER_RECURRENT; kind++)
        if (pass->caches[kind])
            pass->rows[kind] =
                (pln_rows){.sequences = sequences,
                           .positions = positions,
                           .page_tables = pln_input(b->g, b->stage->page_tables[kind])};
    pass->slot_rows =
        (pln_slot_rows){.slot_ids = input_view(b, SLOTS_AT, PLN_I32, rows), .positions = positions};
    pass->rope_positions = b->context->model->vision.planes
                               ? input_view(b, ROPE_POSITIONS_AT, PLN_I32, rows)
                               : positions;
}

static void describe_images(builder *b, pln_pass *pass) {
    int rows = b->stage->key.rows, hidden = pass->network->hidden_size;
    pln_image_rows *images = &pass->images;
    pass->rope_positions = input_view(b, ROPE_POSITIONS_AT, PLN_I32, PLN_SHAPE(3, rows));
    images->indices = input_view(b, IMAGE_INDICES_AT, PLN_I32, PLN_SHAPE(rows));
    images->planes = b->context->model->vision.planes;
    for (int plane = 0; plane < images->planes; plane++)
        images->features[plane] = view_of(b, b->stage->features, (size_t)plane * (size_t)hidden,
                                          PLN_F32, PLN_SHAPE(rows, hidden));
}

static void record(builder *b) {
    pln_graph *g = b->g;
    pln_stage *stage = b->stage;
    pln_value features[PLN_MAX_PLANES];
    pln_pass pass = {.g = g,
                     .network = &b->context->model->network,
                     .context_length = b->context->options.context_length,
                     .images.features = features};
    pln_value tokens = pln_input(g, stage->tokens);
    pln_value hidden;
    if (stage->key.kind == PLN_STAGE_HEAD) {
        hidden = pln_input(g, stage->hidden);
    } else {
        describe_rows(b, &pass);
        if (stage->key.images)
            describe_images(b, &pass);
        hidden = pln_network_body(&pass, tokens);
        if (stage->hidden)
            pln_output(g, stage->hidden, hidden);
    }
    if (stage->key.kind != PLN_STAGE_PROMPT)
        record_choice(b, pln_network_head(&pass, hidden), tokens);
}

static pln_status compile(pln_context *context, pln_stage *stage) {
    builder b = {.context = context, .stage = stage};
    add_tensors(&b);
    if (b.status)
        return b.status;
    b.g = pln_graph_new(context->model->device);
    record(&b);
    pln_compile_options options = {.precision = context->options.precision,
                                   .phase = stage->key.phase,
                                   .no_fusion = context->options.no_fusion};
    if (b.status == PLN_ERROR_MEMORY)
        pln_out_of_memory(); /* the ops recorded after a failed view have replaced its message */
    if (!b.status)
        b.status = pln_compile(b.g, &options, &stage->program);
    if (!b.status)
        stage->device_bytes += pln_arena_bytes(stage->program);
    pln_graph_free(b.g);
    return b.status;
}

static pln_status allocate_host_side(pln_stage *stage) {
    size_t rows = (size_t)stage->key.rows;
    stage->next.settings = calloc(rows * INPUT_WORDS, WORD);
    stage->next_tokens = calloc(rows, sizeof *stage->next_tokens);
    size_t entries = table_count(stage->key) * stage->table_width;
    stage->sent_tables[PLN_LAYER_FULL] = calloc(entries, sizeof(int32_t));
    stage->sent_tables[PLN_LAYER_SLIDING] = calloc(entries, sizeof(int32_t));
    if (!stage->next.settings || !stage->next_tokens || !stage->sent_tables[PLN_LAYER_FULL] ||
        !stage->sent_tables[PLN_LAYER_SLIDING])
        return pln_out_of_memory();
    stage->next.penalties = stage->next.settings + PENALTIES_AT * rows;
    int32_t *words = (int32_t *)stage->next.settings;
    stage->next.sequences = words + SEQUENCES_AT * rows;
    stage->next.positions = words + POSITIONS_AT * rows;
    stage->next.slots = words + SLOTS_AT * rows;
    stage->next.rope_positions = words + ROPE_POSITIONS_AT * rows;
    stage->next.image_indices = words + IMAGE_INDICES_AT * rows;
    return PLN_OK;
}

pln_status pln_stage_new(pln_context *context, pln_stage_key key, pln_stage **stage) {
    *stage = NULL;
    pln_stage *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    made->key = key;
    made->table_width = pln_pages_for((size_t)context->options.context_length);
    pln_status status = allocate_host_side(made);
    if (!status)
        status = compile(context, made);
    if (status)
        pln_stage_free(made);
    else
        *stage = made;
    return status;
}

void pln_stage_free(pln_stage *stage) {
    if (!stage)
        return;
    pln_program_free(stage->program);
    pln_tensor *tensors[] = {stage->inputs, stage->tokens,  stage->hidden,
                             stage->logits, stage->history, stage->features};
    for (size_t i = 0; i < sizeof tensors / sizeof(pln_tensor *); i++)
        pln_tensor_free(tensors[i]);
    free(stage->next.settings);
    free(stage->next_tokens);
    for (int kind = 0; kind < PLN_LAYER_RECURRENT; kind++) {
        pln_tensor_free(stage->page_tables[kind]);
        free(stage->sent_tables[kind]);
    }
    free(stage);
}

void pln_stage_clear(pln_stage *stage) {
    size_t rows = (size_t)stage->key.rows;
    memset(stage->next.settings, 0, rows * PLN_SAMPLE_COLUMNS * sizeof(float));
    for (size_t row = 0; row < rows; row++) {
        stage->next.penalties[row] = 1;
        stage->next.sequences[row] = -1;
        stage->next.positions[row] = -1;
        stage->next.slots[row] = -1;
        stage->next.image_indices[row] = -1;
        stage->next_tokens[row] = 0;
    }
}

pln_status pln_stage_send_inputs(pln_stage *stage) {
    return pln_tensor_write(stage->inputs, stage->next.settings,
                            (size_t)stage->key.rows * INPUT_WORDS * WORD);
}

pln_status pln_stage_send_tokens(pln_stage *stage) {
    return pln_tensor_write(stage->tokens, stage->next_tokens, (size_t)stage->key.rows * WORD);
}

static pln_status send_table(pln_stage *stage, pln_layer_kind kind, size_t sequence,
                             const pln_page_table *table) {
    size_t start = sequence * stage->table_width, same = table->first;
    int32_t *sent = stage->sent_tables[kind] + start;
    while (same < table->end && sent[same] == table->pages[same])
        same++;
    if (same == table->end)
        return PLN_OK;
    size_t size = (table->end - same) * WORD;
    pln_status status = pln_tensor_write_range(stage->page_tables[kind], (start + same) * WORD,
                                               table->pages + same, size);
    if (!status)
        memcpy(sent + same, table->pages + same, size);
    return status;
}

pln_status pln_stage_send_pages(pln_stage *stage, size_t sequence,
                                const pln_page_table tables[PLN_LAYER_KINDS]) {
    pln_status status = PLN_OK;
    for (int kind = 0; kind < PLN_LAYER_RECURRENT && !status; kind++)
        status = send_table(stage, kind, sequence, &tables[kind]);
    return status;
}

pln_status pln_stage_run(pln_stage *stage) {
    pln_status status = pln_stage_send_tokens(stage);
    if (!status)
        status = pln_stage_send_inputs(stage);
    return status ? status : pln_run(stage->program);
}
