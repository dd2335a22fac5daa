/* Argmax, sampling and log-probabilities. A task is a whole row, so every sum has one fixed order.
 *
 * Sampling sorts nothing. It gathers only the tokens likely enough to matter, and finds each
 * filter's cut among them by partitioning. */
#include <math.h>

#include "backends/cpu/device/block.h"
#include "core/half.h"
#include "ops/logits.h"

enum { RUN = 256 };

/* `count` elements from `first`: in place if they are f32, else in `buffer`. */
static const float *view_run(const pln_isa *isa, const pln_buffer *x, int64_t first, int64_t count,
                             float *buffer) {
    if (x->dtype == PLN_F32)
        return pln_element_at(x, first);
    pln_load_run(isa, x, first, count, buffer);
    return buffer;
}

static int32_t find_largest(const pln_isa *isa, const pln_buffer *x, int64_t row, float *largest) {
    _Alignas(64) float buffer[RUN];
    int64_t size = pln_shape_columns(&x->shape), best_start = 0;
    float best = -INFINITY;
    for (int64_t start = 0; start < size && !isnan(best); start += RUN) {
        int64_t count = pln_min(RUN, size - start);
        float peak = isa->largest(view_run(isa, x, row * size + start, count, buffer), count);
        if (!(peak <= best)) {
            best = peak;
            best_start = start;
        }
    }
    int64_t count = pln_min(RUN, size - best_start), i = 0;
    const float *values = view_run(isa, x, row * size + best_start, count, buffer);
    while (i + 1 < count && values[i] != best && !isnan(values[i]))
        i++;
    *largest = best;
    return (int32_t)(best_start + i);
}

static void argmax_row(const void *context, pln_worker *worker, int64_t row) {
    (void)worker;
    const pln_work *work = context;
    float largest;
    int32_t *indices = pln_buffer_data(work->kernel->main.outputs[0]);
    indices[row] = find_largest(work->isa, work->kernel->main.inputs[0], row, &largest);
}

static void schedule_argmax(pln_work *work) {
    int64_t rows = pln_shape_rows(&work->kernel->main.inputs[0]->shape);
    work->stages[0] = (pln_cpu_stage){.run = argmax_row, .tasks = rows};
}

/* A row's tokens. A weight is in proportion to a probability, and 1 for the likeliest. */
typedef struct ballot {
    const pln_buffer *logits;
    int64_t start, size;
    float *weights;
    float *peaks;   /* the largest weight of each run */
    uint64_t *keys; /* of the candidates: a larger key is a likelier token */
    int64_t count;
    double total; /* the weight of all that top-k keeps */
} ballot;

static uint64_t key_of(float value, int64_t token) {
    uint32_t bits = pln_f32_bits(value + 0.0f); /* the sum turns -0 into 0 */
    uint32_t order = isnan(value) ? UINT32_MAX : bits >> 31 ? ~bits : bits | 0x80000000;
    return (uint64_t)order << 32 | (uint32_t)~token;
}

static int32_t token_of(uint64_t key) {
    return (int32_t)(uint32_t)~key;
}

static void weigh_tokens(const pln_isa *isa, ballot *b, float largest, float temperature) {
    float factor = fminf(1 / temperature, 0x1p127f);
    factor = fmaxf(factor, 0x1p-126f); /* both so that no product is zero times infinity */
    for (int64_t start = 0; start < b->size; start += RUN) {
        int64_t count = pln_min(RUN, b->size - start);
        float *weights = b->weights + start;
        pln_load_run(isa, b->logits, b->start + start, count, weights);
        for (int64_t i = count; i < pln_padded(count); i++)
            weights[i] = -INFINITY;
        isa->rescale(weights, count, -largest, factor);
        isa->apply(PLN_OP_EXP, weights, weights, NULL, 0, count);
        b->peaks[start / RUN] = isa->largest(weights, count);
        b->total += isa->sum(weights, count);
    }
}

/* Makes candidates of the tokens that weigh at least `floor`, and returns their weight. */
static double gather(ballot *b, float floor) {
    double mass = 0;
    floor = fmaxf(floor, 0x1p-149f);
    b->count = 0;
    for (int64_t start = 0; start < b->size; start += RUN) {
        int64_t end = b->peaks[start / RUN] >= floor ? pln_min(start + RUN, b->size) : start;
        for (int64_t token = start; token < end; token++) {
            if (b->weights[token] < floor)
                continue;
            float logit = pln_load(b->logits->dtype, pln_buffer_data(b->logits), b->start + token);
            b->keys[b->count++] = key_of(logit, token);
            mass += b->weights[token];
        }
    }
    return mass;
}

static void swap_keys(uint64_t *keys, int64_t a, int64_t b) {
    uint64_t key = keys[a];
    keys[a] = keys[b];
    keys[b] = key;
}

/* Keeps the fewest of the likeliest candidates that number `most` or weigh at least `enough`, with
 * the least likely of them last. Returns their weight. */
static double keep_likeliest(ballot *b, const float *weights, int64_t most, double enough) {
    uint64_t *keys = b->keys, random = 1;
    double before = 0; /* the weight below `low` */
    for (int64_t low = 0, high = b->count;;) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        swap_keys(keys, low + (int64_t)((random >> 32) * (uint64_t)(high - low) >> 32), high - 1);
        uint64_t pivot = keys[high - 1];
        int64_t middle = low;
        for (int64_t i = low; i < high - 1; i++) {
            bool is_likelier = keys[i] > pivot;
            swap_keys(keys, i, middle);
            middle += is_likelier;
        }
        swap_keys(keys, middle, high - 1);
        double above = before;
        for (int64_t i = low; i < middle; i++)
            above += weights[token_of(keys[i])];
        if (middle > low && (middle >= most || above >= enough)) {
            high = middle;
            continue;
        }
        before = above + weights[token_of(pivot)];
        low = middle + 1;
        if (low == high || low >= most || before >= enough) {
            b->count = low;
            return before;
        }
    }
}

/* At least k tokens weigh as much as the k-th heaviest run's peak. */
static float top_k_floor(ballot *b, int64_t k) {
    b->count = pln_ceil_div(b->size, RUN);
    if (k > b->count)
        return 0;
    for (int64_t run = 0; run < b->count; run++)
        b->keys[run] = key_of(b->peaks[run], run);
    keep_likeliest(b, b->peaks, k, INFINITY);
    return b->peaks[token_of(b->keys[k - 1])];
}

/* Lowers the floor until the candidates outweigh `enough`, or it reaches `lowest`. */
static void gather_enough(ballot *b, double enough, float lowest) {
    static const float floors[] = {0x1p-5f, 0x1p-10f, 0x1p-16f};
    for (size_t i = 0; i < sizeof floors / sizeof *floors && floors[i] > lowest; i++) {
        if (gather(b, floors[i]) > enough)
            return;
    }
    gather(b, lowest);
}

static double drop_lighter(ballot *b, float floor) {
    double mass = 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < b->count; i++) {
        float weight = b->weights[token_of(b->keys[i])];
        if (weight >= floor) {
            b->keys[kept++] = b->keys[i];
            mass += weight;
        }
    }
    b->count = kept;
    return mass;
}

static int32_t draw_token(ballot *b, const float *settings) {
    float top_k = settings[PLN_SAMPLE_TOP_K], top_p = settings[PLN_SAMPLE_TOP_P];
    float min_p = settings[PLN_SAMPLE_MIN_P] > 0 ? fminf(settings[PLN_SAMPLE_MIN_P], 1) : 0;
    float draw = settings[PLN_SAMPLE_DRAW];
    bool has_top_p = top_p > 0 && top_p < 1;
    if (top_k >= 1 && top_k < (double)b->size) {
        gather(b, top_k_floor(b, (int64_t)top_k));
        b->total = keep_likeliest(b, b->weights, (int64_t)top_k, INFINITY);
    } else {
        double share = has_top_p ? top_p : min_p > 0 ? INFINITY : draw;
        gather_enough(b, share * b->total, min_p);
    }
    double kept = b->total;
    if (has_top_p)
        kept = keep_likeliest(b, b->weights, INT64_MAX, top_p * b->total);
    if (min_p > 0)
        kept = drop_lighter(b, min_p);
    keep_likeliest(b, b->weights, INT64_MAX, nextafter(draw * kept, INFINITY));
    return token_of(b->keys[b->count - 1]);
}

/* A thread's scratch is the keys, the weights, the peaks, and a row of adjusted logits. */
static ballot ballot_for(const pln_work *work, const pln_worker *worker, int64_t row) {
    const pln_buffer *logits = work->kernel->main.inputs[0];
    int64_t size = pln_shape_columns(&logits->shape);
    ballot b = {.logits = logits, .start = row * size, .size = size};
    b.keys = pln_worker_scratch(work, worker);
    b.weights = (float *)(b.keys + pln_padded(size));
    b.peaks = b.weights + pln_padded(size);
    return b;
}

static int64_t peak_floats(int64_t size) {
    return pln_padded(pln_ceil_div(size, RUN));
}

static void schedule_ballots(pln_work *work, void (*run)(const void *, pln_worker *, int64_t)) {
    const pln_shape *shape = &work->kernel->main.inputs[0]->shape;
    int64_t size = pln_padded(pln_shape_columns(shape));
    work->worker_bytes =
        size * (int64_t)sizeof(uint64_t) + (2 * size + peak_floats(size)) * (int64_t)sizeof(float);
    work->stages[0] = (pln_cpu_stage){.run = run, .tasks = pln_shape_rows(shape)};
}

static void sample_row(const void *context, pln_worker *worker, int64_t row) {
    const pln_work *work = context;
    const pln_call *call = &work->kernel->main;
    const float *settings = pln_sample_settings(call, row);
    ballot b = ballot_for(work, worker, row);
    pln_adjustments adjustments;
    pln_buffer adjusted;
    if (pln_find_adjustments(call, row, &worker->fault, &adjustments)) {
        float *values = b.peaks + peak_floats(b.size);
        pln_load_run(work->isa, b.logits, b.start, b.size, values);
        pln_adjust(&adjustments, values, (int32_t *)b.weights);
        adjusted = (pln_buffer){PLN_F32, PLN_SHAPE(b.size), .address = (uintptr_t)values};
        b.logits = &adjusted;
        b.start = 0;
    }
    float largest;
    int32_t token = find_largest(work->isa, b.logits, b.start / b.size, &largest);
    if (!isfinite(largest)) {
        token = PLN_NO_SAMPLE;
    } else if (settings[PLN_SAMPLE_TEMPERATURE] > 0 && settings[PLN_SAMPLE_DRAW] > 0) {
        weigh_tokens(work->isa, &b, largest, settings[PLN_SAMPLE_TEMPERATURE]);
        token = draw_token(&b, settings);
    }
    pln_store_sample(call, row, token, &worker->fault);
}

static void schedule_sample(pln_work *work) {
    schedule_ballots(work, sample_row);
}

/* Keeps the k largest keys in order, by insertion. A run with nothing above the k-th is skipped. */
static void list_largest(const pln_isa *isa, const ballot *b, int64_t k, int32_t *tokens) {
    _Alignas(64) float buffer[RUN];
    uint64_t *keys = b->keys;
    memset(keys, 0, (size_t)k * sizeof *keys);
    for (int64_t start = 0; start < b->size; start += RUN) {
        int64_t count = pln_min(RUN, b->size - start);
        const float *values = view_run(isa, b->logits, b->start + start, count, buffer);
        if (key_of(isa->largest(values, count), start) < keys[k - 1])
            continue;
        for (int64_t i = 0; i < count; i++) {
            uint64_t key = key_of(values[i], start + i);
            int64_t place = k - 1;
            if (key < keys[place])
                continue;
            for (; place > 0 && keys[place - 1] < key; place--)
                keys[place] = keys[place - 1];
            keys[place] = key;
        }
    }
    for (int64_t place = 0; place < k; place++)
        tokens[place] = token_of(keys[place]);
}

static void score_row(const void *context, pln_worker *worker, int64_t row) {
    const pln_work *work = context;
    pln_scored_row scored = pln_begin_scored_row(&work->kernel->main, row);
    if (scored.count == 0)
        return;
    ballot b = ballot_for(work, worker, row);
    float largest;
    find_largest(work->isa, b.logits, row, &largest);
    if (isfinite(largest))
        weigh_tokens(work->isa, &b, largest, 1);
    if (scored.count > 1)
        list_largest(work->isa, &b, scored.count - 1, scored.top);
    pln_finish_scored_row(&work->kernel->main, row, &scored, largest, b.total);
}

static void schedule_log_probabilities(pln_work *work) {
    schedule_ballots(work, score_row);
}

const pln_cpu_op pln_cpu_selection_ops[] = {
    {PLN_OP_ARGMAX, schedule_argmax},
    {PLN_OP_SAMPLE, schedule_sample},
    {PLN_OP_LOG_PROBABILITIES, schedule_log_probabilities},
    {0},
};
