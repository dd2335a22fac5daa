#include "quantize/calibration.h"

#include "common/arithmetic.h"
#include "quantize/parallel.h"
#include "support/try.h"
#include "terminal/messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_BLOCK = 1024, SMALLEST_BLOCK = 32, MOST_WAITING = 256 };

/* One matrix's inputs. They wait until there are enough for an efficient product. */
typedef struct input {
    moments moments;
    float *waiting; /* [blocks, batch, block] */
    int64_t waiting_count;
} input;

typedef struct watched {
    const struct watched *source; /* whose inputs it has: its own, or a sibling's; NULL if unseen */
    input *inputs;                /* one a matrix, if they are its own */
} watched;

/* A program for x' x on each block of a batch of inputs. */
typedef struct squarer {
    struct squarer *next;
    int64_t columns;
    pln_tensor *x, *square;
    pln_program *program;
    float *result;
} squarer;

struct calibration {
    const quantize_plan *plan;
    watched *tensors; /* as the plan's */
    int64_t largest_block, batch;
    pln_device *device; /* for the squarers: the model's own is busy while it shows its inputs */
    squarer *squarers;
    pln_status status; /* the observer's first failure */
    char message[1024];
};

/* The moments, with the inputs that wait, may take a quarter of what the source does, or 1 GiB. */
static void choose_sizes(calibration *c) {
    const quantize_plan *plan = c->plan;
    uint64_t columns = 0, source_bytes = 0;
    for (const planned_tensor *t = plan->tensors; t < plan->tensors + plan->count; t++) {
        columns += t->group ? (uint64_t)(t->matrices * t->columns) : 0;
        source_bytes += t->info->file_bytes;
    }
    uint64_t floats_a_column =
        pln_max(source_bytes / 4, 1ULL << 30) / sizeof(float) / pln_max(columns, 1);
    for (c->largest_block = LARGEST_BLOCK;; c->largest_block /= 2) {
        c->batch = pln_min(c->largest_block, MOST_WAITING);
        if (c->largest_block == SMALLEST_BLOCK ||
            (uint64_t)(c->largest_block + c->batch) <= floats_a_column)
            return;
    }
}

static pln_status build_squarer(const calibration *c, const moments *m, squarer *s) {
    pln_shape square = PLN_SHAPE(m->blocks, m->block, m->block);
    PLN_TRY(
        pln_tensor_new(c->device, PLN_F32, PLN_SHAPE(m->blocks, c->batch, m->block), NULL, &s->x));
    PLN_TRY(pln_tensor_new(c->device, PLN_F32, square, NULL, &s->square));
    s->result = malloc(pln_tensor_bytes(s->square));
    if (!s->result)
        return pln_out_of_memory();
    pln_graph *g = pln_graph_new(c->device);
    pln_value x = pln_input(g, s->x);
    pln_output(g, s->square, pln_matmul(g, pln_permute(g, x, PLN_AXES(0, 2, 1)), x));
    pln_status status = pln_compile(g, &(pln_compile_options){.precision = PLN_EXACT}, &s->program);
    pln_graph_free(g);
    return status;
}

static pln_status find_squarer(calibration *c, const moments *m, squarer **found) {
    for (*found = c->squarers; *found; *found = (*found)->next)
        if ((*found)->columns == m->columns)
            return PLN_OK;
    *found = calloc(1, sizeof **found);
    if (!*found)
        return pln_out_of_memory();
    **found = (squarer){.next = c->squarers, .columns = m->columns};
    c->squarers = *found;
    return build_squarer(c, m, *found);
}

static pln_status add_waiting(calibration *c, input *in) {
    squarer *s;
    PLN_TRY(find_squarer(c, &in->moments, &s));
    PLN_TRY(pln_tensor_write(s->x, in->waiting, pln_tensor_bytes(s->x)));
    PLN_TRY(pln_run(s->program));
    PLN_TRY(pln_tensor_read(s->square, s->result, pln_tensor_bytes(s->square)));
    for (size_t i = 0, count = pln_tensor_bytes(s->square) / sizeof(float); i < count; i++)
        in->moments.matrix[i] += s->result[i];
    memset(in->waiting, 0, pln_tensor_bytes(s->x));
    in->waiting_count = 0;
    return PLN_OK;
}

static pln_status take_row(calibration *c, input *in, const pln_linear_input *seen) {
    moments *m = &in->moments;
    if (!in->waiting) {
        PLN_TRY(moments_init(m, seen->columns, c->largest_block));
        in->waiting = calloc((size_t)(m->blocks * c->batch * m->block), sizeof(float));
        if (!in->waiting)
            return pln_out_of_memory();
    }
    for (int64_t b = 0; b < m->blocks; b++)
        memcpy(in->waiting + (b * c->batch + in->waiting_count) * m->block,
               seen->row + b * m->block,
               (size_t)pln_min(m->block, m->columns - b * m->block) * sizeof(float));
    m->count++;
    return ++in->waiting_count == c->batch ? add_waiting(c, in) : PLN_OK;
}

/* Weights that share an input, as queries, keys and values do, share the first one's moments. */
static pln_status observe(calibration *c, const pln_linear_input *seen) {
    const watched *first = NULL;
    for (size_t i = 0; i < seen->weight_count; i++) {
        const planned_tensor *t = quantize_plan_find(c->plan, seen->weights[i]);
        if (!t || !t->group || t->columns != seen->columns || seen->matrix >= t->matrices)
            continue;
        watched *w = &c->tensors[t - c->plan->tensors];
        if (!w->source)
            w->source = first ? first : w;
        if (w->source != w || w == first)
            continue;
        if (!w->inputs && !(w->inputs = calloc((size_t)t->matrices, sizeof *w->inputs)))
            return pln_out_of_memory();
        PLN_TRY(take_row(c, &w->inputs[seen->matrix], seen));
        first = first ? first : w;
    }
    return PLN_OK;
}

static void on_linear_input(void *user, const pln_linear_input *seen) {
    calibration *c = user;
    if (!c->status && (c->status = observe(c, seen)))
        (void)snprintf(c->message, sizeof c->message, "%s", pln_last_error());
}

/* All the logits are asked for, so that the head sees every position too. */
static pln_status read_text(calibration *c, const samples *text, const sample_reader *reader) {
    for (size_t window = 0; window < text->count; window++) {
        cli_progress("calibrating %3zu%%", 100 * window / text->count);
        for (size_t at = 0; at < text->length; at += SAMPLE_READER_ROWS) {
            PLN_TRY(sample_reader_feed(reader, text, window, at));
            if (c->status)
                return pln_fail(c->status, "%s", c->message);
        }
    }
    return PLN_OK;
}

static pln_status add_last_inputs(calibration *c) {
    for (size_t i = 0; i < c->plan->count; i++) {
        for (int64_t m = 0; c->tensors[i].inputs && m < c->plan->tensors[i].matrices; m++) {
            input *in = &c->tensors[i].inputs[m];
            if (in->waiting_count)
                PLN_TRY(add_waiting(c, in));
            free(in->waiting);
            in->waiting = NULL;
        }
    }
    return PLN_OK;
}

/* Embeddings that are also the head are read as they are too, and then nothing makes up for an
 * error: so the head's correlations count for less. */
static pln_status factor_tensor(void *user, size_t index) {
    const calibration *c = user;
    const planned_tensor *t = &c->plan->tensors[index];
    float caution = strstr(t->name, "embed") ? 0.3f : 0;
    input *inputs = c->tensors[index].inputs;
    for (int64_t m = 0; inputs && m < t->matrices; m++)
        if (inputs[m].moments.count)
            PLN_TRY(pln_in_context(moments_factor(&inputs[m].moments, caution), t->info->name));
    return PLN_OK;
}

static pln_status gather(calibration *c, const char *source, const samples *text, int threads) {
    pln_device *device;
    pln_device_options options = {
        .threads = threads, .on_linear_input = on_linear_input, .user = c};
    PLN_TRY(pln_device_open("cpu", &options, &device));
    sample_reader reader;
    pln_status status = sample_reader_open(device, source, PLN_FAST, &reader);
    if (!status)
        status = read_text(c, text, &reader);
    sample_reader_close(&reader);
    pln_device_free(device);
    return status;
}

pln_status calibration_run(const char *source, const quantize_plan *plan, const samples *text,
                           int threads, calibration **result) {
    calibration *c = *result = calloc(1, sizeof *c);
    if (!c || !(c->tensors = calloc(plan->count, sizeof *c->tensors)))
        return pln_out_of_memory();
    c->plan = plan;
    choose_sizes(c);
    PLN_TRY(pln_device_open("cpu", &(pln_device_options){.threads = threads}, &c->device));
    PLN_TRY(gather(c, source, text, threads));
    PLN_TRY(add_last_inputs(c));
    return quantize_in_parallel("factoring", threads, plan->count, factor_tensor, c);
}

void calibration_free(calibration *c) {
    if (!c)
        return;
    for (size_t i = 0; c->tensors && i < c->plan->count; i++) {
        for (int64_t m = 0; c->tensors[i].inputs && m < c->plan->tensors[i].matrices; m++) {
            moments_free(&c->tensors[i].inputs[m].moments);
            free(c->tensors[i].inputs[m].waiting);
        }
        free(c->tensors[i].inputs);
    }
    for (squarer *s; (s = c->squarers); free(s)) {
        c->squarers = s->next;
        pln_program_free(s->program);
        pln_tensor_free(s->x);
        pln_tensor_free(s->square);
        free(s->result);
    }
    pln_device_free(c->device);
    free(c->tensors);
    free(c);
}

const moments *calibration_moments(const calibration *c, const planned_tensor *tensor,
                                   int64_t matrix) {
    const watched *source = c ? c->tensors[tensor - c->plan->tensors].source : NULL;
    return source && source->inputs[matrix].moments.count ? &source->inputs[matrix].moments : NULL;
}
