#include "engine/stage.h"

#include "engine/context.h"

#include <stdlib.h>
#include <string.h>

/* Where each input starts, in words a row. Both dtypes have four bytes. */
enum {
    SETTINGS_AT = 0,
    PENALTIES_AT = PLN_SAMPLE_COLUMNS,
    SEQUENCES_AT,
    POSITIONS_AT,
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
    if (key.kind != PLN_STAGE_HEAD)
        stage->page_tables =
            add_tensor(b, PLN_I32, PLN_SHAPE(table_count(key), stage->table_width));
    if (key.kind != PLN_STAGE_STEP)
        stage->hidden = add_tensor(b, PLN_F32, PLN_SHAPE(key.rows, network->hidden_size));
    if (key.kind != PLN_STAGE_PROMPT)
        stage->logits = add_tensor(b, PLN_F32, PLN_SHAPE(key.rows, network->vocabulary));
    if (key.history)
        stage->history = add_tensor(b, PLN_I32, PLN_SHAPE(key.rows, key.history));
}

static pln_value input_view(builder *b, size_t word, pln_dtype dtype, pln_shape shape) {
    pln_tensor *view = NULL;
    if (!b->status)
        b->status = pln_tensor_view(b->stage->inputs, word * WORD * (size_t)b->stage->key.rows,
                                    dtype, shape, &view);
    pln_value value = b->status ? PLN_NONE : pln_input(b->g, view);
    pln_tensor_free(view);
    return value;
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
    pln_value settings = input_view(b, SETTINGS_AT, PLN_F32, PLN_SHAPE(rows, PLN_SAMPLE_COLUMNS));
    pln_output(g, stage->tokens, pln_sample(g, logits, settings));
}

static void record(builder *b) {
    pln_graph *g = b->g;
    pln_stage *stage = b->stage;
    pln_pass pass = {.g = g, .network = &b->context->model->network, .cache = b->context->cache};
    pln_value tokens = pln_input(g, stage->tokens);
    pln_value hidden;
    if (stage->key.kind == PLN_STAGE_HEAD) {
        hidden = pln_input(g, stage->hidden);
    } else {
        pass.rows.sequences = input_view(b, SEQUENCES_AT, PLN_I32, PLN_SHAPE(stage->key.rows));
        pass.rows.positions = input_view(b, POSITIONS_AT, PLN_I32, PLN_SHAPE(stage->key.rows));
        pass.rows.page_tables = pln_input(g, stage->page_tables);
        hidden = pass.network->family->body(&pass, tokens);
    }
    if (stage->key.kind == PLN_STAGE_PROMPT)
        pln_output(g, stage->hidden, hidden);
    else
        record_choice(b, pass.network->family->head(&pass, hidden), tokens);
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
        stage->device_bytes += pln_program_arena_bytes(stage->program);
    pln_graph_free(b.g);
    return b.status;
}

static pln_status allocate_host_side(pln_stage *stage) {
    size_t rows = (size_t)stage->key.rows;
    stage->next.settings = calloc(rows * INPUT_WORDS, WORD);
    stage->next_tokens = calloc(rows, sizeof *stage->next_tokens);
    stage->sent_tables = calloc(table_count(stage->key) * stage->table_width, sizeof(int32_t));
    if (!stage->next.settings || !stage->next_tokens || !stage->sent_tables)
        return pln_out_of_memory();
    stage->next.penalties = stage->next.settings + PENALTIES_AT * rows;
    stage->next.sequences = (int32_t *)stage->next.settings + SEQUENCES_AT * rows;
    stage->next.positions = (int32_t *)stage->next.settings + POSITIONS_AT * rows;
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
    pln_tensor *tensors[] = {stage->inputs, stage->tokens, stage->page_tables,
                             stage->hidden, stage->logits, stage->history};
    for (size_t i = 0; i < sizeof tensors / sizeof(pln_tensor *); i++)
        pln_tensor_free(tensors[i]);
    free(stage->next.settings);
    free(stage->next_tokens);
    free(stage->sent_tables);
    free(stage);
}

void pln_stage_clear(pln_stage *stage) {
    size_t rows = (size_t)stage->key.rows;
    memset(stage->next.settings, 0, rows * PLN_SAMPLE_COLUMNS * sizeof(float));
    for (size_t row = 0; row < rows; row++) {
        stage->next.penalties[row] = 1;
        stage->next.sequences[row] = -1;
        stage->next.positions[row] = -1;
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

pln_status pln_stage_send_pages(pln_stage *stage, size_t table, const int32_t *pages,
                                size_t count) {
    size_t start = table * stage->table_width;
    int32_t *sent = stage->sent_tables + start;
    size_t same = 0;
    while (same < count && sent[same] == pages[same])
        same++;
    if (same == count)
        return PLN_OK;
    size_t size = (count - same) * WORD;
    pln_status status =
        pln_tensor_write_range(stage->page_tables, (start + same) * WORD, pages + same, size);
    if (!status)
        memcpy(sent + same, pages + same, size);
    return status;
}

pln_status pln_stage_run(pln_stage *stage) {
    pln_status status = pln_stage_send_tokens(stage);
    if (!status)
        status = pln_stage_send_inputs(stage);
    return status ? status : pln_run(stage->program);
}
