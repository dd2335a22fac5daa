/* The causal convolution and the gated delta rule. State shows only in later results, so a case
 * runs several batches. */
#include "harness.h"

enum { MAX_RUNS = 8, MAX_BATCHES = 4, LAYERS = 3, LAYER = 1, SLOTS = 5 };

/* `rows` rows from `position`; padding if that or the slot is negative. */
typedef struct run {
    int slot, position, rows;
} run;

typedef struct story {
    const char *name;
    run batches[MAX_BATCHES][MAX_RUNS];
} story;

static const story stories[] = {
    {"steps", {{{2, 0, 1}}, {{2, 1, 1}}, {{2, 2, 1}}, {{2, 3, 1}}}},
    {"batched steps",
     {{{4, 0, 1}, {0, 0, 2}, {1, 0, 5}},
      {{1, 5, 1}, {-1, 0, 1}, {4, 1, 1}, {0, -1, 1}, {3, 0, 1}},
      {{0, 2, 1}, {1, 6, 1}, {3, 1, 1}, {4, 2, 1}, {-1, -1, 3}},
      {{1, 0, 1}, {4, 3, 1}, {0, 3, 1}}}},
    {"prompt", {{{3, 0, 70}, {3, -1, 2}}, {{-1, 7, 3}, {3, 70, 2}}, {{3, 72, 64}}, {{3, 136, 1}}}},
    {"mixed",
     {{{0, 0, 9}, {1, 0, 1}, {-1, 0, 2}, {2, 0, 65}, {4, 0, 3}},
      {{4, 3, 63}, {2, 65, 1}, {1, 1, 2}, {0, 0, 7}},
      {{0, 7, 1}, {1, 3, 1}, {2, 66, 1}, {4, 66, 1}}}},
    {"padding", {{{1, 0, 2}}, {{-1, 0, 1}}, {{1, -1, 70}}, {{1, 2, 1}}}},
    {"long", {{{0, 0, 600}, {2, 0, 129}}, {{2, 129, 256}, {0, 600, 1}}, {{2, 385, 1}}}},
};

enum { SHORT_STORIES = COUNT(stories) - 1, BATCHED_STEPS = 1, PROMPT = 2, MIXED = 3 };

typedef enum decay { MILD, NONE, SUDDEN } decay;

/* It applies the convolution if it has channels, and the delta rule if it has heads. */
typedef struct recurrence {
    const story *story;
    pln_recurrent_layout layout;
    int key_heads;
    pln_dtype dtype;
    bool tiled_heads;
    decay decay;
} recurrence;

static pln_slot_rows rows_of(trial *t, const run *runs, int run_count) {
    int64_t count = 0;
    for (int i = 0; i < run_count; i++)
        count += runs[i].rows;
    int32_t *slots = trial_memory(t, 2 * (size_t)count * sizeof *slots), *positions = slots + count;
    for (int i = 0, row = 0; i < run_count; i++) {
        for (int step = 0; step < runs[i].rows; step++, row++) {
            slots[row] = runs[i].slot;
            positions[row] = runs[i].position < 0 ? -1 : runs[i].position + step;
        }
    }
    pln_slot_rows rows = {.slot_ids = raw_input(t, PLN_I32, PLN_SHAPE(count), slots)};
    rows.positions = raw_input(t, PLN_I32, PLN_SHAPE(count), positions);
    return rows;
}

static int64_t row_count(const trial *t, pln_slot_rows rows) {
    return pln_value_shape(t->g, rows.slot_ids).dims[0];
}

/* The weight comes first, so that the same random state gives a longer batch the same first rows.
 */
static pln_value convolve(trial *t, const recurrence *r, pln_cache *cache, int layer,
                          pln_slot_rows rows) {
    int channels = r->layout.channels;
    pln_value weight =
        random_input(t, CYCLE(float_dtypes, channels % 3), PLN_SHAPE(channels, r->layout.taps), 1);
    pln_value x = random_input(t, r->dtype, PLN_SHAPE(row_count(t, rows), channels), 1);
    return pln_causal_conv(t->g, cache, layer, rows, x, weight);
}

/* Heads of length 1 that lean the same way, so that a query finds much of what was stored. */
static void fill_unit_heads(uint64_t *random, float *values, int64_t heads, int size) {
    for (float *head = values; head < values + heads * size; head += size) {
        double squares = 0;
        for (int i = 0; i < size; i++) {
            head[i] = random_float(random, 1) + (i % 2 ? 0.4f : -0.4f);
            squares += (double)head[i] * head[i];
        }
        for (int i = 0; i < size; i++)
            head[i] /= (float)sqrt(squares);
    }
}

/* SUDDEN multiplies the even heads' state by 1e-12 a row, and the odd heads' now and then. */
static float pick_log_decay(uint64_t *random, decay kind, int64_t head) {
    float mild = random_float(random, 0.05f) - 0.05f;
    bool is_sudden = kind == SUDDEN && (head % 2 == 0 || random_below(random, 16) == 0);
    return kind == NONE ? 0 : is_sudden ? -27.6f : mild;
}

/* Each operand has a random state of its own, for the same reason as in `convolve`. */
static pln_value apply_delta(trial *t, const recurrence *r, pln_cache *cache, int layer,
                             pln_slot_rows rows) {
    int64_t count = row_count(t, rows), heads = r->layout.heads;
    pln_shape keys = PLN_SHAPE(count, r->key_heads, r->layout.key_size);
    const pln_shape shapes[] = {keys, keys, PLN_SHAPE(count, heads, r->layout.value_size),
                                PLN_SHAPE(count, heads), PLN_SHAPE(count, heads)};
    pln_value in[COUNT(shapes)];
    for (int operand = 0; operand < COUNT(shapes); operand++) {
        uint64_t random = random_bits(&t->random);
        int64_t elements = elements_of(shapes[operand]);
        float *values = trial_memory(t, (size_t)elements * sizeof *values);
        if (operand < 2)
            fill_unit_heads(&random, values, count * r->key_heads, r->layout.key_size);
        for (int64_t i = 0; operand >= 2 && i < elements; i++)
            values[i] = operand == 2   ? random_float(&random, 1)
                        : operand == 3 ? pick_log_decay(&random, r->decay, i % heads)
                                       : random_float(&random, 0.5f) + 0.5f;
        in[operand] = float_input(t, operand == 3 ? PLN_F32 : r->dtype, shapes[operand], values);
    }
    return pln_gated_delta(t->g, cache, layer, rows, in[0], in[1], in[2], in[3], in[4],
                           &(pln_delta_options){.tiled_heads = r->tiled_heads});
}

/* Each tap rounds a sum of at most 8. The delta rule's results are about 1 and its errors fade, but
 * a rule that works in chunks subtracts sums of log decays, which a sudden one makes some 100. */
static tolerance recurrence_tolerance(const recurrence *r) {
    if (!r->layout.heads)
        return WITHIN(0, 32 * ROUNDOFF);
    return WITHIN(0, (r->decay == SUDDEN ? 1024 : 256) * ROUNDOFF);
}

static pln_value advance(trial *t, const recurrence *r, pln_cache *cache, int layer,
                         pln_slot_rows rows) {
    return (r->layout.heads ? apply_delta : convolve)(t, r, cache, layer, rows);
}

static pln_cache *new_cache(trial *t, const recurrence *r, int slots) {
    pln_recurrent_layout layout = r->layout;
    layout.layers = LAYERS;
    pln_cache *cache;
    if (trial_note(t, pln_cache_new_recurrent(t->device, &layout, &cache)))
        trial_note(t, pln_cache_reserve(cache, slots));
    return cache;
}

/* After the first batch come the other ops that could spoil its state. Nothing reads their results,
 * nor those of the first story's second step, which must still take effect. */
static void build_story(trial *t, const void *spec) {
    const recurrence *r = spec;
    pln_cache *cache = new_cache(t, r, SLOTS);
    for (int i = 0; i < MAX_BATCHES && r->story->batches[i][0].rows; i++) {
        pln_slot_rows rows = rows_of(t, r->story->batches[i], MAX_RUNS);
        pln_value y = advance(t, r, cache, LAYER, rows);
        if (r->story != stories || i != 1)
            expect(t, y, recurrence_tolerance(r));
        if (i == 0)
            advance(t, r, cache, LAYER + 1, rows);
        if (i == 0 && r->layout.heads && r->layout.channels)
            convolve(t, r, cache, LAYER, rows);
    }
    pln_cache_free(cache);
}

static void check_recurrence(case_builder build, recurrence r) {
    const pln_recurrent_layout *n = &r.layout;
    if (n->heads)
        check_all_modes(build, &r, "delta %s %s heads=%d/%d%s size=%dx%d decay=%d", r.story->name,
                        pln_dtype_name(r.dtype), n->heads, r.key_heads,
                        r.tiled_heads ? " tiled" : "", n->key_size, n->value_size, r.decay);
    else
        check_all_modes(build, &r, "conv %s %s channels=%d taps=%d", r.story->name,
                        pln_dtype_name(r.dtype), n->channels, n->taps);
}

static recurrence conv_case(int story_index, int channels, int taps, pln_dtype dtype) {
    return (recurrence){
        &stories[story_index], {.channels = channels, .taps = taps}, .dtype = dtype};
}

/* `sizes` are key heads, value heads, key size and value size. */
static recurrence delta_case(int story_index, const int sizes[4], pln_dtype dtype) {
    return (recurrence){&stories[story_index],
                        {.heads = sizes[1], .key_size = sizes[2], .value_size = sizes[3]},
                        sizes[0],
                        .dtype = dtype};
}

static const int small_delta[] = {2, 4, 16, 24}, model_delta[] = {1, 2, 128, 128};

/* A residual and a factor for each channel, which fuse into the convolution. */
static void build_epilogue(trial *t, const void *spec) {
    const recurrence *r = spec;
    pln_cache *cache = new_cache(t, r, SLOTS);
    pln_slot_rows rows = rows_of(t, r->story->batches[0], MAX_RUNS);
    pln_shape shape = PLN_SHAPE(row_count(t, rows), r->layout.channels);
    pln_value residual = random_input(t, r->dtype, shape, 1);
    pln_value factors = random_input(t, r->dtype, PLN_SHAPE(r->layout.channels), 1);
    pln_value y = pln_add(t->g, convolve(t, r, cache, LAYER, rows), residual);
    expect(t, pln_mul(t->g, y, factors), recurrence_tolerance(r));
    pln_cache_free(cache);
}

static void convolutions(void **state) {
    (void)state;
    static const int sizes[][2] = {{1, 2}, {33, 4}, {96, 3}, {130, 8}, {1040, 4}};
    for (int s = 0; s < COUNT(stories); s++) {
        for (int i = 0; i < COUNT(sizes) - (s == SHORT_STORIES && !is_thorough() ? 3 : 0); i++)
            check_recurrence(build_story,
                             conv_case(s, sizes[i][0], sizes[i][1], CYCLE(float_dtypes, s + i)));
    }
    check_recurrence(build_story, conv_case(BATCHED_STEPS, 8192, 4, PLN_F32));
    check_recurrence(build_epilogue, conv_case(MIXED, 33, 4, PLN_F32));
    check_recurrence(build_epilogue, conv_case(MIXED, 96, 4, PLN_F32));
    finish_cases();
}

static void delta_rules(void **state) {
    (void)state;
    static const int sizes[][4] = {{1, 1, 1, 1},   {2, 6, 16, 16},   {3, 3, 5, 33},
                                   {2, 4, 64, 40}, {1, 2, 128, 128}, {1, 1, 256, 256}};
    for (int s = 0; s < COUNT(stories); s++) {
        int affordable = s <= BATCHED_STEPS ? COUNT(sizes) : s == PROMPT ? 5 : s == MIXED ? 4 : 2;
        for (int i = 0; i < (is_thorough() ? COUNT(sizes) : affordable); i++) {
            recurrence r = delta_case(s, sizes[i], i < 4 ? CYCLE(float_dtypes, s + i) : PLN_F32);
            r.tiled_heads = (s + i / 2) % 2;
            if (i % 2) {
                r.layout.channels = 7;
                r.layout.taps = 4;
            }
            check_recurrence(build_story, r);
        }
    }
    if (is_thorough())
        check_recurrence(build_story, delta_case(MIXED, (int[]){16, 32, 128, 128}, PLN_F32));
    finish_cases();
}

static void delta_rules_with_extreme_decay(void **state) {
    (void)state;
    for (int i = 0; i < (is_thorough() ? 8 : 4); i++) {
        recurrence r = delta_case(i / 2 % 2 ? SHORT_STORIES : PROMPT,
                                  i < 4 ? small_delta : model_delta, PLN_F32);
        r.decay = i % 2 ? SUDDEN : NONE;
        check_recurrence(build_story, r);
    }
    finish_cases();
}

/* Slot 0 goes on in a batch, and alone as its copy in a slot that the cache has only just gained.
 * Then a snapshot takes it back, and the same rows must give the same bits once more. */
static void build_fork(trial *t, const void *spec) {
    const recurrence *r = spec;
    pln_cache *cache = new_cache(t, r, 2);
    tolerance allowed = recurrence_tolerance(r);
    advance(t, r, cache, LAYER, rows_of(t, (run[]){{1, 0, 3}, {0, 0, 9}}, 2));
    trial_flush(t);
    trial_note(t, pln_cache_reserve(cache, 4));
    trial_note(t, pln_cache_copy_page(cache, 2, 0));
    trial_note(t, pln_cache_copy_page(cache, 3, 0));

    /* Forty rows are few alone and many in the batch, for which a back end may have two kernels. */
    int rows = r->story == &stories[PROMPT] ? 70 : r->story == &stories[MIXED] ? 40 : 1, whole = 0;
    uint64_t same_rows = t->random;
    for (int i = 0; i < 3; i++) {
        t->random = same_rows;
        const run runs[] = {{i == 1 ? 2 : 0, 9, rows}, {-1, 0, 1}, {1, 3, rows}};
        pln_value y = advance(t, r, cache, LAYER, rows_of(t, runs, i == 0 ? 3 : 1));
        if (i == 0)
            whole = expect(t, y, allowed);
        else
            expect_twin(t, y, allowed, whole, 0);
        if (i == 1) {
            trial_flush(t);
            trial_note(t, pln_cache_copy_page(cache, 0, 3));
        }
    }
    pln_cache_free(cache);
}

static void slots_fork_and_rows_are_independent(void **state) {
    (void)state;
    for (int s = 0; s <= PROMPT; s += PROMPT) {
        check_recurrence(build_fork, conv_case(s, 130, 4, PLN_F32));
        check_recurrence(build_fork, delta_case(s, small_delta, PLN_F32));
        if (s == 0 || is_thorough())
            check_recurrence(build_fork, delta_case(s, model_delta, PLN_F32));
    }
    check_recurrence(build_fork, conv_case(MIXED, 132, 4, PLN_F32));
    finish_cases();
}

/* The program is compiled while the cache lacks the slot that it names. */
static void build_growth(trial *t, const void *spec) {
    const recurrence *r = spec;
    pln_cache *cache = new_cache(t, r, 0);
    pln_value y = advance(t, r, cache, LAYER, rows_of(t, (run[]){{300, 0, 2}, {0, 0, 1}}, 2));
    expect(t, y, recurrence_tolerance(r));
    pln_program *program;
    if (trial_note(t, pln_compile(t->g, &t->options, &program))) {
        trial_note(t, pln_cache_reserve(cache, 1));
        assert_int_equal(pln_run(program), PLN_ERROR_ARGUMENT);
        trial_note(t, pln_cache_reserve(cache, 301));
        trial_note(t, pln_run(program));
        pln_program_free(program);
    }
    pln_graph_free(t->g);
    t->g = pln_graph_new(t->device);
    y = advance(t, r, cache, LAYER, rows_of(t, (run[]){{300, 2, 1}}, 1));
    expect(t, y, recurrence_tolerance(r));
    pln_cache_free(cache);
}

static void programs_outlast_growth(void **state) {
    (void)state;
    check_recurrence(build_growth, conv_case(0, 33, 4, PLN_F32));
    check_recurrence(build_growth, delta_case(0, small_delta, PLN_F32));
    finish_cases();
}

static void build_bad_slot(trial *t, const void *spec) {
    const recurrence *r = spec;
    pln_cache *cache = new_cache(t, r, SLOTS);
    bool is_prompt = r->story == &stories[PROMPT];
    const run runs[] = {{0, 0, 1}, {is_prompt ? INT32_MAX : SLOTS, 0, is_prompt ? 70 : 1}};
    expect(t, advance(t, r, cache, LAYER, rows_of(t, runs, 2)), UNCHECKED);
    expect_fault(t, "slot");
    pln_cache_free(cache);
}

static void slot_faults(void **state) {
    (void)state;
    for (int s = 0; s <= PROMPT; s += PROMPT) {
        check_recurrence(build_bad_slot, conv_case(s, 33, 4, PLN_F32));
        check_recurrence(build_bad_slot, delta_case(s, small_delta, PLN_F32));
    }
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions),
        cmocka_unit_test(delta_rules),
        cmocka_unit_test(delta_rules_with_extreme_decay),
        cmocka_unit_test(slots_fork_and_rows_are_independent),
        cmocka_unit_test(programs_outlast_growth),
        cmocka_unit_test(slot_faults),
    };
    return RUN_ON_DEVICES(tests);
}
