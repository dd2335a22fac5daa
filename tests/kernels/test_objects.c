/* Tensors, weights and caches as objects: their contents, lifetimes and memory. */
#include <pthread.h>

#include "harness.h"

static uint64_t used_bytes(void) {
    pln_device_info info;
    assert_ok(pln_device_describe(tested_device(), &info));
    assert_true(info.used_bytes <= info.peak_bytes && info.free_bytes <= info.total_bytes);
    return info.used_bytes;
}

static pln_tensor *new_tensor(pln_dtype dtype, pln_shape shape, const void *data) {
    pln_tensor *tensor;
    assert_ok(pln_tensor_new(tested_device(), dtype, shape, data, &tensor));
    return tensor;
}

static void assert_holds(const pln_tensor *tensor, const void *expected, size_t size) {
    char found[256];
    assert_int_equal(pln_tensor_bytes(tensor), size);
    assert_ok(pln_tensor_read(tensor, found, sizeof found));
    assert_memory_equal(found, expected, size);
}

static void ranges_and_copies(void **state) {
    (void)state;
    pln_tensor *a = new_tensor(PLN_I32, PLN_SHAPE(2, 3), (int32_t[]){1, 2, 3, 4, 5, 6});
    pln_tensor *b = new_tensor(PLN_I32, PLN_SHAPE(4), NULL);
    assert_ok(pln_tensor_write_range(a, 4, (int32_t[]){20, 30}, 8));
    assert_ok(pln_tensor_copy(b, 4, a, 8, 8));
    assert_ok(pln_tensor_copy(a, 20, a, 0, 4));
    assert_ok(pln_tensor_write_range(a, 24, NULL, 0));
    assert_holds(a, (int32_t[]){1, 20, 30, 4, 5, 1}, 24);
    assert_holds(b, (int32_t[]){0, 30, 4, 0}, 16);
    pln_tensor_free(a);
    pln_tensor_free(b);
}

static void reused_memory_is_zeroed(void **state) {
    (void)state;
    pln_tensor_free(new_tensor(PLN_I32, PLN_SHAPE(3), (int32_t[]){7, 8, 9}));
    pln_tensor *fresh = new_tensor(PLN_I32, PLN_SHAPE(3), NULL);
    assert_holds(fresh, (int32_t[3]){0}, 12);
    pln_tensor_free(fresh);
}

static void views_outlive_their_base(void **state) {
    (void)state;
    uint64_t before = used_bytes();
    pln_tensor *base = new_tensor(PLN_I32, PLN_SHAPE(5), (int32_t[]){1, 2, 3, 4, 5}), *outer,
               *inner;
    assert_ok(pln_tensor_view(base, 4, PLN_I32, PLN_SHAPE(4), &outer));
    assert_ok(pln_tensor_view(outer, 8, PLN_I32, PLN_SHAPE(1, 2), &inner));
    assert_ok(pln_tensor_write_range(base, 12, &(int32_t){40}, 4));
    pln_tensor_free(base);
    pln_tensor_free(outer);
    assert_holds(inner, (int32_t[]){40, 5}, 8);
    assert_true(used_bytes() >= before + 20);
    pln_tensor_free(inner);
    assert_int_equal(used_bytes(), before);
}

static void handles_free_in_any_order(void **state) {
    (void)state;
    pln_device_info info;
    pln_device *device;
    pln_tensor *x;
    pln_program *program;
    assert_ok(pln_device_describe(tested_device(), &info));
    assert_ok(pln_device_open(info.name, NULL, &device));
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(2), (float[]){1, 2}, &x));
    pln_graph *g = pln_graph_new(device);
    pln_device_free(device);
    pln_output(g, x,
               pln_add(g, pln_input(g, x), pln_constant(g, PLN_F32, PLN_SHAPE(1), &(float){10})));
    assert_ok(pln_compile(g, NULL, &program));
    pln_graph_free(g);
    assert_ok(pln_run(program));
    assert_holds(x, (float[]){11, 12}, 8);
    pln_tensor_free(x);
    assert_ok(pln_run(program));
    pln_program_free(program);
}

static void wrapped_host_memory(void **state) {
    (void)state;
    float values[3] = {1, 2, 3};
    pln_tensor *x;
    pln_status status = pln_tensor_wrap(tested_device(), PLN_F32, PLN_SHAPE(2), values + 1, &x);
    if (has_driver()) { /* which cannot address pageable memory */
        assert_int_not_equal(status, PLN_OK);
        return;
    }
    assert_ok(status);
    pln_graph *g = pln_graph_new(tested_device());
    pln_output(g, x, pln_scale(g, pln_input(g, x), 2));
    pln_program *program;
    assert_ok(pln_compile(g, NULL, &program));
    assert_ok(pln_run(program));
    pln_program_free(program);
    pln_graph_free(g);
    pln_tensor_free(x);
    assert_memory_equal(values, ((float[]){1, 4, 6}), sizeof values);
}

static pln_status zero_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    memset(rows->codes, 0, (size_t)count * 64 * sizeof(float));
    const int64_t *bad_row = user;
    if (*bad_row >= first && *bad_row < first + count)
        return pln_fail(PLN_ERROR_IO, "the file ends early");
    return PLN_OK;
}

static void weights_report_size_and_failure(void **state) {
    (void)state;
    pln_encoding dense = {.dense = PLN_F32};
    pln_shape shape = PLN_SHAPE(3, 1000, 64);
    uint64_t before = used_bytes();
    size_t size;
    pln_tensor *weight;
    assert_ok(pln_weight_bytes(tested_device(), &dense, shape, &size));
    assert_ok(pln_weight_new(tested_device(), &dense, shape, zero_rows, &(int64_t){-1}, &weight));
    assert_int_equal(pln_tensor_dtype(weight), PLN_PACKED);
    assert_int_equal(pln_tensor_bytes(weight), size);
    assert_true(size >= sizeof(float) * 3000 * 64 && used_bytes() >= before + size);
    pln_tensor_free(weight);

    pln_status status =
        pln_weight_new(tested_device(), &dense, shape, zero_rows, &(int64_t){2999}, &weight);
    assert_int_equal(status, PLN_ERROR_IO);
    assert_string_equal(pln_last_error(), "the file ends early");
    assert_null(weight);
    assert_int_equal(used_bytes(), before);
}

enum { HEAD_SIZE = 16 };

/* With keys of zero, attention gives the mean of the values so far. */
typedef struct averager {
    pln_tensor *position, *table, *value, *mean;
    pln_program *program;
} averager;

static averager new_averager(pln_cache *cache) {
    pln_shape head = PLN_SHAPE(1, 1, HEAD_SIZE);
    averager a = {new_tensor(PLN_I32, PLN_SHAPE(1), NULL),
                  new_tensor(PLN_I32, PLN_SHAPE(1, 2), NULL), new_tensor(PLN_F32, head, NULL),
                  new_tensor(PLN_F32, head, NULL), NULL};
    pln_graph *g = pln_graph_new(tested_device());
    pln_rows rows = {.sequences = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0}),
                     .positions = pln_input(g, a.position),
                     .page_tables = pln_input(g, a.table)};
    pln_value zeros = pln_constant(g, PLN_F32, head, (float[HEAD_SIZE]){0});
    pln_cache_write(g, cache, 1, rows, zeros, pln_input(g, a.value));
    pln_output(g, a.mean, pln_cache_attention(g, cache, 1, rows, zeros, NULL));
    assert_ok(pln_compile(g, &(pln_compile_options){.phase = PLN_DECODE, .precision = PLN_EXACT},
                          &a.program));
    pln_graph_free(g);
    return a;
}

static float append(const averager *a, int32_t page, int32_t position, float value) {
    float mean;
    assert_ok(pln_tensor_write_range(a->table, 0, &page, sizeof page));
    assert_ok(pln_tensor_write(a->position, &position, sizeof position));
    assert_ok(pln_tensor_write_range(a->value, 0, &value, sizeof value));
    assert_ok(pln_run(a->program));
    assert_ok(pln_tensor_read_range(a->mean, 0, &mean, sizeof mean));
    return mean;
}

static void caches_grow_and_fork_under_a_program(void **state) {
    (void)state;
    uint64_t before = used_bytes();
    pln_cache *cache;
    assert_ok(pln_cache_new(tested_device(),
                            &(pln_cache_layout){.layers = 2, .heads = 1, .head_size = HEAD_SIZE},
                            &cache));
    averager a = new_averager(cache);
    assert_ok(pln_cache_reserve(cache, 1));
    assert_true(append(&a, 0, 0, 2) == 2);

    assert_ok(pln_cache_reserve(cache, 3000));
    assert_ok(pln_cache_reserve(cache, 5));
    assert_int_equal(pln_cache_pages(cache), 3000);
    assert_true(used_bytes() >= before + 3000 * pln_cache_page_bytes(cache));
    assert_ok(pln_cache_copy_page(cache, 2999, 0));
    pln_cache_free(cache);
    assert_true(append(&a, 0, 1, 4) == 3);
    assert_true(append(&a, 2999, 1, 10) == 6);
    assert_true(fabsf(append(&a, 0, 2, 6) - 4) < 1e-6f);

    pln_program_free(a.program);
    pln_tensor_free(a.position);
    pln_tensor_free(a.table);
    pln_tensor_free(a.value);
    pln_tensor_free(a.mean);
    assert_int_equal(used_bytes(), before);
}

/* Doubles its own number over and over, and leaves -1 if a result was ever wrong. */
static void *use_device(void *argument) {
    float *number = argument;
    for (int round = 0; round < 50; round++) {
        pln_graph *g = pln_graph_new(tested_device());
        pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(1), number);
        pln_tensor *y;
        float sum = 0;
        if (pln_eval(g, pln_add(g, x, x), NULL, &y) || pln_tensor_read(y, &sum, sizeof sum) ||
            sum != 2 * *number)
            sum = -1;
        pln_tensor_free(y);
        pln_graph_free(g);
        *number = sum;
        if (sum < 0)
            break;
    }
    return NULL;
}

static void threads_share_a_device(void **state) {
    (void)state;
    pthread_t threads[4];
    float numbers[] = {1, 3, 5, 7};
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_device, &numbers[i]), 0);
    for (int i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < COUNT(threads); i++)
        assert_true(numbers[i] == (float)(2 * i + 1) * 0x1p50f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_and_copies),
        cmocka_unit_test(reused_memory_is_zeroed),
        cmocka_unit_test(views_outlive_their_base),
        cmocka_unit_test(handles_free_in_any_order),
        cmocka_unit_test(wrapped_host_memory),
        cmocka_unit_test(weights_report_size_and_failure),
        cmocka_unit_test(caches_grow_and_fork_under_a_program),
        cmocka_unit_test(threads_share_a_device),
    };
    return RUN_ON_DEVICES(tests);
}
