/* Experts in host memory: the bits of a stack on the device, and the reference's choice of slots.
 */
#include "weights.h"

enum { STACKS = 3, EXPERTS = 6 };
enum { WIDTH = 64 }; /* whole tiles, so that no device pads an expert */

typedef struct layers {
    pln_encoding encoding;
    int rows, k, experts, slots, outputs, depth;
    bool has_bias, has_bad_expert;
} layers;

/* The same stack twice. The CPU has no cache, so there this tests the reference's. */
static void make_twins(trial *t, const layers *l, pln_expert_cache **cache, pln_tensor *twins[2],
                       double *norm) {
    uint64_t seed = t->random;
    for (int i = 0; i < 2; i++) {
        t->random = seed;
        twins[i] = new_stack(t, &l->encoding, PLN_SHAPE(l->experts, l->outputs, l->depth), norm);
    }
    if (t->device == tested_device() && is_device("cpu"))
        return;
    if (*cache || trial_note(t, pln_expert_cache_new(twins[1], l->slots, cache)))
        trial_note(t, pln_expert_cache_add(*cache, twins[1]));
}

static pln_value random_choices(trial *t, const layers *l) {
    int64_t count = (int64_t)l->rows * l->k;
    int32_t *experts = trial_memory(t, (size_t)count * sizeof *experts);
    for (int64_t i = 0; i < count; i++)
        experts[i] = random_below(&t->random, l->experts + 1) - 1;
    if (l->has_bad_expert) {
        experts[count / 2] = l->experts;
        expect_fault(t, "expert");
    }
    return raw_input(t, PLN_I32, PLN_SHAPE(l->rows, l->k), experts);
}

/* Each product is used only after the next stack has been fetched, perhaps over its experts, so
 * a kernel that fusing had moved would read the wrong ones. */
static void build_layers(trial *t, const void *spec) {
    const layers *l = spec;
    pln_expert_cache *cache = NULL;
    pln_tensor *stacks[STACKS][2];
    double norm = 0;
    for (int i = 0; i < STACKS; i++)
        make_twins(t, l, &cache, stacks[i], &norm);
    pln_expert_cache_free(cache);
    tolerance allowed = product_tolerance(t->options.precision, l->depth, 4 * norm);
    pln_value x = random_input(t, PLN_F32, PLN_SHAPE(l->rows, l->depth), 1), waiting[2];
    pln_expert_options options = {0};
    if (l->has_bias)
        options.bias = random_input(t, PLN_F32, PLN_SHAPE(l->experts, l->outputs), (float)norm);
    for (int turn = 0; turn <= 2 * STACKS; turn++) {
        pln_value chosen = random_choices(t, l), products[2];
        for (int i = 0; i < 2; i++)
            products[i] = pln_expert_linear_with(t->g, x, pln_input(t->g, stacks[turn % STACKS][i]),
                                                 chosen, &options);
        if (turn > 0) {
            int resident = expect(t, pln_scale(t->g, waiting[0], 0.5f), allowed);
            expect_twin(t, pln_scale(t->g, waiting[1], 0.5f), allowed, resident, 0);
        }
        memcpy(waiting, products, sizeof waiting);
    }
    for (int i = 0; i < 2 * STACKS; i++)
        pln_tensor_free(stacks[i / 2][i % 2]);
}

static void check_layers(layers l, bool in_all_modes) {
    l.depth = (int)fit_columns(&l.encoding, l.depth);
    (in_all_modes ? check_all_modes : check)(
        build_layers, &l, "cached experts %s M=%d k=%d E=%d slots=%d N=%d K=%d%s%s",
        encoding_name(&l.encoding), l.rows, l.k, l.experts, l.slots, l.outputs, l.depth,
        l.has_bias ? " biased" : "", l.has_bad_expert ? " past the end" : "");
}

static void cached_experts_keep_their_bits(void **state) {
    (void)state;
    /* rows, k, experts, slots, N, K */
    static const int sizes[][6] = {{1, 2, 4, 4, 16, 96},       {3, 2, 5, 9, 48, 96},
                                   {40, 2, 3, 3, 32, 64},      {1, 8, 40, 1024, 16, 64},
                                   {700, 2, 600, 650, 16, 64}, {1, 8, 16, 20, 768, 2048},
                                   {300, 4, 16, 40, 272, 512}};
    for (int i = 0; i < (is_thorough() ? COUNT(sizes) : 4); i++) {
        const int *n = sizes[i];
        check_layers((layers){common_encodings[i % 2 ? 1 : 6], n[0], n[1], n[2], n[3], n[4], n[5],
                              .has_bias = i % 2},
                     true);
    }
    check_layers((layers){common_encodings[1], 2, 2, 3, 8, 16, 64, .has_bad_expert = true}, false);
    finish_cases();
}

static void every_encoding_is_fetched_whole(void **state) {
    (void)state;
    for (int e = 0; e < COUNT(file_encodings); e += is_thorough() ? 1 : 3)
        check_layers((layers){file_encodings[e], 2, 2, 3, 5, 32, .depth = 64}, false);
    finish_cases();
}

/* Stacks of one cache, and a program that multiplies one row by two experts of each. */
typedef struct bench {
    pln_expert_cache *cache;
    pln_tensor *chosen;
    pln_program *program;
} bench;

static pln_status supply_zeros(void *user, int64_t first, int64_t count,
                               const pln_weight_rows *rows) {
    (void)user, (void)first;
    memset(rows->codes, 0, (size_t)count * WIDTH * sizeof(float));
    return PLN_OK;
}

static pln_tensor *zeros(pln_device *device, pln_dtype dtype, pln_shape shape) {
    pln_tensor *stack;
    assert_ok(
        pln_weight_new(device, &(pln_encoding){.dense = dtype}, shape, supply_zeros, NULL, &stack));
    return stack;
}

static pln_device *caching_device(void) {
    return is_device("cpu") ? reference_device() : tested_device();
}

static bench open_bench(pln_device *device, int slots) {
    bench b = {0};
    pln_tensor *sum;
    assert_ok(pln_tensor_new(device, PLN_I32, PLN_SHAPE(STACKS, 2), NULL, &b.chosen));
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(1, WIDTH), NULL, &sum));
    pln_graph *g = pln_graph_new(device);
    pln_value x = pln_input(g, sum);
    for (int i = 0; i < STACKS; i++) {
        pln_tensor *stack = zeros(device, PLN_F32, PLN_SHAPE(EXPERTS, WIDTH, WIDTH)), *row;
        if (!b.cache)
            assert_ok(pln_expert_cache_new(stack, slots, &b.cache));
        assert_ok(pln_expert_cache_add(b.cache, stack));
        assert_ok(pln_tensor_view(b.chosen, 8 * (size_t)i, PLN_I32, PLN_SHAPE(1, 2), &row));
        pln_value each = pln_expert_linear(g, x, pln_input(g, stack), pln_input(g, row));
        x = pln_expert_combine(g, each, pln_constant(g, PLN_F32, PLN_SHAPE(1, 2), (float[]){1, 1}));
        pln_tensor_free(stack);
        pln_tensor_free(row);
    }
    pln_output(g, sum, x);
    assert_ok(pln_compile(g, &(pln_compile_options){.phase = PLN_DECODE}, &b.program));
    pln_graph_free(g);
    pln_tensor_free(sum);
    return b;
}

/* Gives the experts fetched so far. */
static uint64_t step(const bench *b, const int32_t chosen[2 * STACKS]) {
    uint64_t bytes;
    assert_ok(pln_tensor_write(b->chosen, chosen, sizeof(int32_t[2 * STACKS])));
    assert_ok(pln_run(b->program));
    assert_ok(pln_expert_cache_fetched_bytes(b->cache, &bytes));
    return bytes / sizeof(float[WIDTH][WIDTH]);
}

static void close_bench(bench *b) {
    pln_program_free(b->program);
    pln_tensor_free(b->chosen);
    pln_expert_cache_free(b->cache);
}

/* Each stack's second choice goes round its other experts, which never fit. */
static void the_most_used_experts_stay(void **state) {
    (void)state;
    bench b = open_bench(caching_device(), EXPERTS);
    assert_int_equal(step(&b, (int32_t[]){0, 0, 0, -1, 0, 0}), STACKS);
    for (int i = 0; i < 3; i++)
        assert_int_equal(step(&b, (int32_t[]){0, 0, 0, 0, 0, 0}), STACKS);
    uint64_t fetched = 0;
    for (int i = 0; i < 20; i++) {
        int other = 1 + i % (EXPERTS - 1), usual = i % 3 ? -1 : 0;
        fetched = step(&b, (int32_t[]){usual, other, usual, other, usual, other});
    }
    assert_in_range(fetched, STACKS + 1, STACKS + 20 * STACKS);
    assert_int_equal(step(&b, (int32_t[]){0, 0, 0, 0, 0, 0}), fetched);
    close_bench(&b);
}

/* The cache holds exactly what a step needs. */
static void old_favourites_make_way(void **state) {
    (void)state;
    bench b = open_bench(caching_device(), EXPERTS);
    for (int i = 0; i < 8; i++)
        step(&b, (int32_t[]){1, 2, 1, 2, 1, 2});
    uint64_t before = step(&b, (int32_t[]){1, 2, 1, 2, 1, 2}), after = 0;
    assert_int_equal(before, 2 * STACKS);
    for (int i = 0; i < 4 * 32; i++) {
        before = after;
        after = step(&b, (int32_t[]){3, 4, 3, 4, 3, 4});
    }
    assert_int_equal(after, before);
    close_bench(&b);
}

static void slots_are_given_as_the_reference_gives_them(void **state) {
    (void)state;
    if (is_device("cpu"))
        skip();
    bench tested = open_bench(tested_device(), 11), reference = open_bench(reference_device(), 11);
    uint64_t random = 1;
    for (int i = 0; i < 200; i++) {
        int32_t chosen[2 * STACKS];
        for (int j = 0; j < COUNT(chosen); j++)
            chosen[j] = random_below(&random, 1 + random_below(&random, EXPERTS));
        assert_int_equal(step(&tested, chosen), step(&reference, chosen));
    }
    close_bench(&tested);
    close_bench(&reference);
}

static void assert_refused(pln_status status, pln_status expected, const char *text) {
    assert_int_equal(status, expected);
    if (!strstr(pln_last_error(), text))
        fail_msg("\"%s\" lacks \"%s\"", pln_last_error(), text);
}

static void assert_unfit(pln_expert_cache *cache, pln_tensor *stack, const char *text) {
    assert_refused(pln_expert_cache_add(cache, stack), PLN_ERROR_ARGUMENT, text);
    pln_tensor_free(stack);
}

static void unfit_stacks_are_refused(void **state) {
    (void)state;
    pln_device *device = caching_device();
    pln_shape shape = PLN_SHAPE(2, 16, WIDTH);
    pln_tensor *stack = zeros(device, PLN_F32, shape);
    pln_expert_cache *cache;
    assert_refused(pln_expert_cache_new(stack, 1025, &cache), PLN_ERROR_ARGUMENT, "1 to 1024");
    assert_ok(pln_expert_cache_new(stack, 3, &cache));
    assert_unfit(cache, zeros(device, PLN_F32, PLN_SHAPE(4, 16, WIDTH)), "does not fit");
    assert_unfit(cache, zeros(device, PLN_F32, PLN_SHAPE(2, 32, WIDTH)), "does not fit");
    assert_unfit(cache, zeros(device, PLN_F32, PLN_SHAPE(16, WIDTH)), "[experts, N, K]");

    pln_graph *g = pln_graph_new(device);
    pln_input(g, stack);
    assert_refused(pln_expert_cache_add(cache, stack), PLN_ERROR_ARGUMENT, "uses stack already");
    pln_graph_free(g);
    assert_ok(pln_expert_cache_add(cache, stack));
    assert_unfit(cache, stack, "in host memory already");

    pln_device *cpu;
    assert_ok(pln_device_open("cpu", &(pln_device_options){.threads = 1}, &cpu));
    stack = zeros(cpu, PLN_F32, shape);
    assert_refused(pln_expert_cache_new(stack, 3, &(pln_expert_cache *){NULL}),
                   PLN_ERROR_UNSUPPORTED, "the host's already");
    assert_unfit(cache, stack, "another device handle");
    pln_device_free(cpu);
    pln_expert_cache_free(cache);
}

static void a_device_keeps_to_its_limit(void **state) {
    (void)state;
    enum { LIMIT = 1 << 20, FLOATS = LIMIT / 4 };
    pln_device *device;
    pln_device_info info;
    pln_tensor *half, *more;
    pln_cache *cache;
    assert_ok(
        pln_device_open(tested_info().name, &(pln_device_options){.memory_limit = LIMIT}, &device));
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(FLOATS / 2), NULL, &half));
    assert_ok(pln_device_describe(device, &info));
    assert_int_equal(info.total_bytes, LIMIT);
    assert_int_equal(info.free_bytes, LIMIT / 2);
    assert_refused(pln_tensor_new(device, PLN_F32, PLN_SHAPE(FLOATS / 2 + 1), NULL, &more),
                   PLN_ERROR_MEMORY, "within its limit of 1048576");

    pln_cache_layout layout = {.layers = 1, .heads = 1, .head_size = 64};
    assert_ok(pln_cache_new(device, &layout, &cache));
    int64_t pages = LIMIT / (int64_t)pln_cache_page_bytes(cache);
    assert_refused(pln_cache_reserve(cache, pages), PLN_ERROR_MEMORY, "within its limit");
    pln_tensor_free(half);
    assert_ok(pln_cache_reserve(cache, pages));
    pln_cache_free(cache);
    pln_device_free(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cached_experts_keep_their_bits),
        cmocka_unit_test(every_encoding_is_fetched_whole),
        cmocka_unit_test(the_most_used_experts_stay),
        cmocka_unit_test(old_favourites_make_way),
        cmocka_unit_test(slots_are_given_as_the_reference_gives_them),
        cmocka_unit_test(unfit_stacks_are_refused),
        cmocka_unit_test(a_device_keeps_to_its_limit),
    };
    return RUN_ON_DEVICES(tests);
}
