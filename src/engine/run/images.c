#include "engine/run/images.h"

#include "common/arithmetic.h"
#include "engine/run/context.h"
#include "engine/run/sequence.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

static size_t end_of(const pln_image_span *span) {
    return span->start + span->count;
}

void pln_images_cut(pln_image_list *list, size_t length) {
    while (list->count && list->spans[list->count - 1].start >= length)
        pln_image_free(list->spans[--list->count].image);
    if (list->count) {
        pln_image_span *last = &list->spans[list->count - 1];
        last->count = pln_min(last->count, length - last->start);
    }
}

void pln_images_free(pln_image_list *list) {
    pln_images_cut(list, 0);
    free(list->spans);
    list->spans = NULL;
}

pln_status pln_images_append(pln_image_list *list, const pln_image_list *other, size_t from) {
    if (other->count) {
        pln_image_span *spans = realloc(list->spans, (list->count + other->count) * sizeof *spans);
        if (!spans)
            return pln_out_of_memory();
        list->spans = spans;
    }
    pln_images_cut(list, from);
    for (size_t i = 0; i < other->count; i++) {
        if (end_of(&other->spans[i]) <= from)
            continue;
        pln_image_retain(other->spans[i].image);
        pln_images_cut(list, other->spans[i].start);
        list->spans[list->count++] = other->spans[i];
    }
    return PLN_OK;
}

size_t pln_images_common(const pln_image_list *a, const pln_image_list *b, size_t common) {
    for (size_t i = 0; i < a->count || i < b->count; i++) {
        if (i >= a->count || i >= b->count)
            return pln_min(common, (i < a->count ? a : b)->spans[i].start);
        const pln_image_span *x = &a->spans[i], *y = &b->spans[i];
        size_t start = pln_min(x->start, y->start);
        if (start >= common || x->start != y->start || !pln_image_equal(x->image, y->image))
            return pln_min(common, start);
        if (x->count != y->count)
            return pln_min(common, start + pln_min(x->count, y->count));
    }
    return common;
}

bool pln_images_overlap(const pln_image_list *list, size_t first, size_t count) {
    for (size_t i = 0; i < list->count && count; i++)
        if (list->spans[i].start < first + count && end_of(&list->spans[i]) > first)
            return true;
    return false;
}

static const pln_image_span *image_at(const pln_image_list *list, size_t position) {
    for (size_t i = 0; i < list->count && list->spans[i].start <= position; i++)
        if (position < end_of(&list->spans[i]))
            return &list->spans[i];
    return NULL;
}

size_t pln_images_horizon(const pln_image_list *list, size_t position) {
    const pln_image_span *image = image_at(list, position);
    return image ? end_of(image) - 1 : position;
}

size_t pln_images_fit_span(const pln_sequence *sequence, size_t start, size_t end) {
    const pln_image_span *image = image_at(&sequence->images, end);
    if (!sequence->context->model->network.images_see_ahead || !image || end <= start ||
        end == image->start)
        return end;
    return image->start > start ? image->start : end_of(image);
}

void pln_images_rope(const pln_image_list *list, size_t position, int32_t axes[3]) {
    int64_t shift = 0;
    for (size_t i = 0; i < list->count && list->spans[i].start <= position; i++) {
        const pln_image_span *span = &list->spans[i];
        pln_grid grid = span->grid;
        if (position < end_of(span)) {
            int32_t index = (int32_t)(position - span->start);
            axes[0] = (int32_t)((int64_t)span->start + shift);
            axes[1] = axes[0] + index / grid.width;
            axes[2] = axes[0] + index % grid.width;
            return;
        }
        shift += pln_max(grid.height, grid.width) - (int64_t)span->count;
    }
    axes[0] = axes[1] = axes[2] = (int32_t)((int64_t)position + shift);
}

pln_status pln_images_send(const pln_image_list *list, pln_context *context, const pln_span *span,
                           size_t rows, int32_t *indices) {
    const pln_vision *vision = &context->model->vision;
    size_t row_bytes = (size_t)vision->output_size * sizeof(float);
    for (size_t i = 0; i < list->count; i++) {
        const pln_image_span *image = &list->spans[i];
        size_t begin = pln_max(image->start, span->start);
        size_t end = pln_min(end_of(image), span->start + span->count);
        if (begin >= end)
            continue;
        size_t first_row = span->row + begin - span->start;
        PLN_TRY(pln_tower_run(context, image->image));
        for (int plane = 0; plane < vision->planes; plane++)
            PLN_TRY(pln_io_copy(context, PLN_IO_FEATURES,
                                ((size_t)plane * rows + first_row) * row_bytes,
                                context->tower.planes[plane], (begin - image->start) * row_bytes,
                                (end - begin) * row_bytes));
        for (size_t row = first_row; row < first_row + end - begin; row++)
            indices[row] = (int32_t)row;
    }
    return PLN_OK;
}

static size_t run_length(const int32_t *tokens, size_t count, int32_t token) {
    size_t length = 0;
    while (length < count && tokens[length] == token)
        length++;
    return length;
}

static pln_status check_run_count(const int32_t *tokens, size_t count, int32_t token,
                                  size_t image_count) {
    size_t runs = 0;
    for (size_t i = 0; i < count; i++)
        runs += tokens[i] == token && (i == 0 || tokens[i - 1] != token);
    if (runs != image_count)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "each image needs a run of the image token, %d, but the images number %zu "
                        "and the prompt's runs %zu",
                        (int)token, image_count, runs);
    return PLN_OK;
}

/* Makes the spans, with no starts yet, and room for the tokens. */
static pln_status measure_images(const pln_context *context, pln_image *const *images,
                                 size_t image_count, size_t token_count, pln_image_prompt *prompt) {
    prompt->list.spans = calloc(image_count + 1, sizeof *prompt->list.spans);
    if (!prompt->list.spans)
        return pln_out_of_memory();
    for (size_t i = 0; i < image_count; i++) {
        if (!images || !images[i])
            return pln_fail(PLN_ERROR_ARGUMENT, "image %zu is NULL", i + 1);
        pln_grid grid = pln_tower_measure(context, images[i]);
        prompt->list.spans[prompt->list.count++] = (pln_image_span){
            .image = pln_image_retain(images[i]), .count = pln_grid_tokens(grid), .grid = grid};
        token_count += pln_grid_tokens(grid);
    }
    prompt->tokens = calloc(token_count + 1, sizeof *prompt->tokens);
    return prompt->tokens ? PLN_OK : pln_out_of_memory();
}

pln_status pln_images_place(const pln_context *context, const int32_t *tokens, size_t count,
                            pln_image *const *images, size_t image_count, size_t first,
                            pln_image_prompt *prompt) {
    *prompt = (pln_image_prompt){0};
    PLN_TRY(pln_model_check_vision(context->model));
    int32_t token = context->model->vision.image_token;
    PLN_TRY(check_run_count(tokens, count, token, image_count));
    PLN_TRY(measure_images(context, images, image_count, count, prompt));
    pln_image_span *span = prompt->list.spans;
    for (size_t at = 0; at < count;) {
        size_t run = run_length(tokens + at, count - at, token);
        if (!run) {
            prompt->tokens[prompt->count++] = tokens[at++];
            continue;
        }
        if (run != 1 && run != span->count)
            return pln_fail(PLN_ERROR_ARGUMENT,
                            "image %td takes %zu tokens within a budget of %d, but its run has %zu",
                            span - prompt->list.spans + 1, span->count, pln_tower_budget(context),
                            run);
        span->start = first + prompt->count;
        for (size_t i = 0; i < span->count; i++)
            prompt->tokens[prompt->count++] = token;
        span++;
        at += run;
    }
    return PLN_OK;
}

void pln_image_prompt_free(pln_image_prompt *prompt) {
    free(prompt->tokens);
    pln_images_free(&prompt->list);
    *prompt = (pln_image_prompt){0};
}
