#include "engine/run/inputs.h"

#include "support/try.h"

#include <string.h>

void pln_place_spans(pln_batch *batch) {
    size_t row = 0, choice = 0;
    for (int is_long = 0; is_long < 2; is_long++)
        for (pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
            if ((span->count > 1) != is_long)
                continue;
            span->start = span->sequence->kv.length;
            span->row = row;
            span->choice = choice;
            row += span->count;
            choice += span->wanted;
        }
}

/* A sequence keeps its seat if it can, since the device then has most of its page table. */
static void give_seats(pln_batch *batch, size_t seats) {
    const pln_sequence *sitters[PLN_MAX_BATCH];
    memset(sitters, 0, seats * sizeof(pln_sequence *));
    for (size_t i = 0; i < batch->span_count; i++) {
        const pln_sequence *sequence = batch->spans[i].sequence;
        if (sequence->seat < seats && !sitters[sequence->seat])
            sitters[sequence->seat] = sequence;
    }
    for (size_t i = 0, vacant = 0; i < batch->span_count; i++) {
        pln_sequence *sequence = batch->spans[i].sequence;
        if (sequence->seat < seats && sitters[sequence->seat] == sequence)
            continue;
        while (sitters[vacant])
            vacant++;
        sequence->seat = vacant++;
    }
}

/* Sends whatever part of a page table the device does not have yet. */
static pln_status send_table(pln_context *context, const pln_sequence *sequence, int kind) {
    const pln_page_table *table = &sequence->kv.tables[kind];
    if (table->first == table->end)
        return PLN_OK;
    const pln_page *pages = context->store.pools[kind].pages;
    size_t start = sequence->seat * pln_table_width(context), same = table->first;
    int32_t *sent = context->stages.sent_tables[kind] + start;
    while (same < table->end && sent[same] == pages[table->pages[same]].place)
        same++;
    if (same == table->end)
        return PLN_OK;
    for (size_t i = same; i < table->end; i++)
        sent[i] = pages[table->pages[i]].place;
    size_t size = (table->end - same) * PLN_WORD;
    pln_status status =
        pln_io_write(context, (pln_io)kind, (start + same) * PLN_WORD, sent + same, size);
    if (status)
        memset(sent + same, 0xff, size);
    return status;
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* With no state to advance, a step that is thrown away, or a batch, cannot change later draws. */
static float draw(uint64_t seed, size_t position) {
    return (float)(scramble(scramble(seed) + 0x9e3779b97f4a7c15u * position) >> 40) * 0x1p-24f;
}

/* The position of the token that a span's first choice is for. */
static size_t first_chosen(const pln_span *span) {
    return span->start + span->count - span->wanted + 1;
}

/* `all` is zeros, which is greedy. */
static void write_settings(const pln_span *span, float *all) {
    const pln_sampling *sampling = span->sampling;
    for (size_t i = 0; sampling && i < span->wanted; i++) {
        float *settings = all + (span->choice + i) * PLN_SAMPLE_COLUMNS;
        settings[PLN_SAMPLE_TEMPERATURE] = sampling->temperature;
        settings[PLN_SAMPLE_TOP_K] = (float)sampling->top_k;
        settings[PLN_SAMPLE_TOP_P] = sampling->top_p < 1 ? sampling->top_p : 0;
        settings[PLN_SAMPLE_MIN_P] = sampling->min_p;
        settings[PLN_SAMPLE_DRAW] = draw(span->seed, first_chosen(span) + i);
        settings[PLN_SAMPLE_REPEAT_PENALTY] =
            sampling->repeat_penalty == 1 ? 0 : sampling->repeat_penalty;
        settings[PLN_SAMPLE_PRESENCE_PENALTY] = sampling->presence_penalty;
        settings[PLN_SAMPLE_FREQUENCY_PENALTY] = sampling->frequency_penalty;
    }
}

static pln_status make_zeros(pln_bytes *bytes, size_t words) {
    bytes->size = 0;
    PLN_TRY(pln_bytes_reserve(bytes, words * PLN_WORD));
    memset(bytes->data, 0, words * PLN_WORD);
    pln_bytes_set_size(bytes, words * PLN_WORD);
    return PLN_OK;
}

static void fill_column(int32_t *column, size_t rows, int32_t value) {
    for (size_t row = 0; row < rows; row++)
        column[row] = value;
}

/* `row` is a row's entry in the first of the body's columns. */
static void write_place(const pln_sequence *sequence, size_t position, int32_t *row, size_t rows) {
    const pln_page_table *state = &sequence->kv.tables[PLN_LAYER_RECURRENT];
    const pln_page *states = sequence->kv.store->pools[PLN_LAYER_RECURRENT].pages;
    int32_t axes[3];
    row[PLN_BODY_SEATS * rows] = (int32_t)sequence->seat;
    row[PLN_BODY_ADAPTERS * rows] = sequence->adapter;
    row[PLN_BODY_POSITIONS * rows] = (int32_t)position;
    row[PLN_BODY_SLOTS * rows] = state->end ? states[state->pages[0]].place : -1;
    row[PLN_BODY_HORIZONS * rows] = (int32_t)pln_images_horizon(&sequence->images, position);
    pln_images_rope(&sequence->images, position, axes);
    for (size_t axis = 0; axis < 3; axis++)
        row[(PLN_BODY_ROPE + axis) * rows] = axes[axis];
}

static void write_rows(const pln_span *span, const pln_batch *before, int32_t *columns,
                       size_t rows) {
    for (size_t i = 0; i < span->count; i++) {
        int32_t *row = columns + span->row + i, token = span->sequence->tokens[span->start + i];
        bool is_on_its_way = token < 0 && pln_batch_is_in_flight(before);
        row[PLN_BODY_TOKENS * rows] = token >= 0 ? token : before->results[~token];
        row[PLN_BODY_SOURCES * rows] =
            is_on_its_way ? ~token : (int32_t)(PLN_BODY_AT + span->row + i);
        write_place(span->sequence, span->start + i, row, rows);
    }
}

/* The token after a row is in the sequence, or else the row's own choice. If it is neither, as at
 * the end of a feed, token 0 stands in until the sequence is resumed. */
static void write_next_tokens(const pln_span *span, int32_t *columns, size_t rows) {
    const pln_sequence *sequence = span->sequence;
    size_t known = pln_max(sequence->length, sequence->fed_length), chosen = first_chosen(span);
    for (size_t i = 0; i < span->count; i++) {
        size_t row = span->row + i, next = span->start + i + 1;
        bool is_chosen = next >= known && next >= chosen;
        columns[PLN_BODY_NEXT_TOKENS * rows + row] = next < known ? sequence->tokens[next] : 0;
        columns[PLN_BODY_NEXT_SOURCES * rows + row] =
            (int32_t)(is_chosen ? span->choice + next - chosen
                                : PLN_BODY_AT + PLN_BODY_NEXT_TOKENS * rows + row);
    }
}

pln_status pln_send_body(pln_context *context, pln_batch *batch, const pln_batch *before) {
    pln_stage_key key = batch->body_key;
    size_t rows = key.body_rows;
    PLN_TRY(make_zeros(&batch->body_inputs,
                       rows * PLN_BODY_COLUMNS + key.head_rows * PLN_SAMPLE_COLUMNS));
    int32_t *columns = (int32_t *)batch->body_inputs.data;
    /* A row is padding, and text, until a span says otherwise. */
    fill_column(columns + PLN_BODY_SOURCES * rows, (PLN_BODY_ROPE - PLN_BODY_SOURCES) * rows, -1);
    fill_column(columns + PLN_BODY_IMAGE_ROWS * rows, rows, -1);
    give_seats(batch, context->stages.seats);
    for (const pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        write_rows(span, before, columns, rows);
        if (context->model->network.has_draft_head)
            write_next_tokens(span, columns, rows);
        if (key.head_rows)
            write_settings(span, (float *)columns + PLN_BODY_COLUMNS * rows);
        for (int kind = 0; kind < PLN_LAYER_RECURRENT; kind++)
            PLN_TRY(send_table(context, span->sequence, kind));
        if (key.images)
            PLN_TRY(pln_images_send(&span->sequence->images, context, span, rows,
                                    columns + PLN_BODY_IMAGE_ROWS * rows));
    }
    return pln_io_write(context, PLN_IO_BODY, PLN_BODY_AT * PLN_WORD, columns,
                        batch->body_inputs.size);
}

pln_status pln_send_head_row(const pln_span *span, const pln_batch *before, int32_t next) {
    pln_sequence *sequence = span->sequence;
    pln_context *context = sequence->context;
    union {
        int32_t columns[PLN_BODY_COLUMNS + PLN_SAMPLE_COLUMNS];
        float settings[PLN_BODY_COLUMNS + PLN_SAMPLE_COLUMNS];
    } row = {0};
    if (sequence->seat >= context->stages.seats)
        sequence->seat = 0;
    write_place(sequence, span->start - 1, row.columns, 1);
    bool is_result = next < 0 && (!before || pln_batch_is_in_flight(before));
    row.columns[PLN_BODY_NEXT_TOKENS] = next >= 0 || is_result ? next : before->results[~next];
    row.columns[PLN_BODY_NEXT_SOURCES] = is_result ? ~next : PLN_BODY_AT + PLN_BODY_NEXT_TOKENS;
    write_settings(span, row.settings + PLN_BODY_COLUMNS);
    PLN_TRY(send_table(context, sequence, PLN_LAYER_FULL));
    return pln_io_write(context, PLN_IO_BODY, PLN_BODY_AT * PLN_WORD, &row, sizeof row);
}

/* `source` is the row of the stream for the span's first choice. */
static void write_choices(pln_batch *batch, const pln_span *span, size_t source) {
    const pln_sequence *sequence = span->sequence;
    write_settings(span, (float *)pln_head_column(batch, PLN_HEAD_SETTINGS));
    for (size_t i = 0; i < span->wanted; i++) {
        size_t choice = span->choice + i, position = first_chosen(span) + i;
        pln_head_column(batch, PLN_HEAD_SOURCES)[choice] = (int32_t)(source + i);
        pln_head_column(batch, PLN_HEAD_SCORE_COUNTS)[choice] = span->scores;
        pln_head_column(batch, PLN_HEAD_ADAPTERS)[choice] = sequence->adapter;
        if (position < sequence->length) {
            pln_head_column(batch, PLN_HEAD_GIVEN_TOKENS)[choice] = sequence->tokens[position];
            pln_head_column(batch, PLN_HEAD_GIVEN_ROWS)[choice] = (int32_t)choice;
        }
    }
}

pln_status pln_prepare_head(pln_context *context, pln_batch *batch) {
    size_t rows = batch->head_key.head_rows, spare_row = batch->body_key.body_rows;
    PLN_TRY(make_zeros(&batch->head_inputs, rows * PLN_HEAD_COLUMNS));
    fill_column(pln_head_column(batch, PLN_HEAD_SOURCES), rows, -1);
    fill_column(pln_head_column(batch, PLN_HEAD_GIVEN_ROWS), rows, -1);
    fill_column(pln_head_column(batch, PLN_HEAD_ADAPTERS), rows, PLN_NO_ADAPTER);
    for (const pln_span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        write_choices(batch, span,
                      span->count ? span->row + span->count - span->wanted : spare_row);
        if (span->count)
            continue;
        const pln_tensor *hidden = span->sequence->kv.hidden;
        size_t size = pln_tensor_bytes(hidden);
        PLN_TRY(pln_io_copy(context, PLN_IO_STREAM, spare_row++ * size, hidden, 0, size));
    }
    return PLN_OK;
}
