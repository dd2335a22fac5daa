/* Sharing a device's memory and queue with the caller's own code. */
#include <dlfcn.h>
#include <stdio.h>

#include "harness.h"

static void kind_and_index_spell_the_name(void **state) {
    (void)state;
    static const char *const names[] = {"", "cpu", "cuda", "vulkan", "reference"};
    pln_device_info info = tested_info();
    char numbered[32];
    assert_in_range(info.kind, PLN_DEVICE_CPU, PLN_DEVICE_REFERENCE);
    (void)snprintf(numbered, sizeof numbered, "%s:%d", names[info.kind], info.index);
    assert_string_equal(info.name, has_driver() ? numbered : names[info.kind]);
}

static void a_tensor_lends_its_memory(void **state) {
    (void)state;
    pln_tensor *base, *view, *wrapped;
    void *memory = &memory;
    int32_t found[2];
    assert_ok(pln_tensor_new(tested_device(), PLN_I32, PLN_SHAPE(3), (int32_t[]){1, 2, 3}, &base));
    assert_ok(pln_tensor_view(base, 4, PLN_I32, PLN_SHAPE(2), &view));
    assert_ok(pln_device_wait(tested_device()));
    if (is_device("vulkan")) {
        assert_int_equal(pln_tensor_memory(view, &memory), PLN_ERROR_UNSUPPORTED);
        assert_null(memory);
    } else {
        assert_ok(pln_tensor_memory(view, &memory));
        assert_ok(pln_tensor_wrap(tested_device(), PLN_I32, PLN_SHAPE(2), memory, &wrapped));
        assert_ok(pln_tensor_read(wrapped, found, sizeof found));
        assert_memory_equal(found, ((int32_t[]){2, 3}), sizeof found);
        pln_tensor_free(wrapped);
    }
    pln_tensor_free(view);
    pln_tensor_free(base);
}

/* Calls the driver, to which each of these arguments is one machine word. */
static void call_cuda(const char *name, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert_non_null(driver);
    int (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
    *(void **)&function = dlsym(driver, name);
    assert_non_null(function);
    assert_int_equal(function(a, b, c, d), 0);
    dlclose(driver);
}

/* Each side queues milliseconds of work before the value that the other then looks for. */
static void work_is_ordered_with_a_stream(void **state) {
    (void)state;
    enum { WORDS = 64 << 20, ROUNDS = 100, NON_BLOCKING = 1 };
    pln_device *device = tested_device();
    if (!is_device("cuda")) {
        assert_int_equal(pln_device_after_stream(device, NULL), PLN_ERROR_UNSUPPORTED);
        assert_int_equal(pln_device_before_stream(device, NULL), PLN_ERROR_UNSUPPORTED);
        return;
    }
    pln_tensor *x;
    void *memory, *context = NULL, *stream = NULL;
    int32_t found = 0;
    uintptr_t ordinal = (uintptr_t)tested_info().index;
    assert_ok(pln_tensor_new(device, PLN_I32, PLN_SHAPE(WORDS), NULL, &x));
    assert_ok(pln_tensor_memory(x, &memory));
    assert_ok(pln_device_wait(device));
    call_cuda("cuDevicePrimaryCtxRetain", (uintptr_t)&context, ordinal, 0, 0);
    call_cuda("cuCtxPushCurrent_v2", (uintptr_t)context, 0, 0, 0);
    call_cuda("cuStreamCreate", (uintptr_t)&stream, NON_BLOCKING, 0, 0);

    for (uintptr_t round = 1; round <= ROUNDS; round++)
        call_cuda("cuMemsetD32Async", (uintptr_t)memory, round, WORDS, (uintptr_t)stream);
    assert_ok(pln_device_after_stream(device, stream));
    assert_ok(pln_tensor_read_range(x, 0, &found, sizeof found));
    assert_int_equal(found, ROUNDS);

    size_t half = pln_tensor_bytes(x) / 2;
    for (int round = 0; round < ROUNDS; round++)
        assert_ok(pln_tensor_copy(x, half, x, 0, half));
    assert_ok(pln_tensor_write_range(x, 0, &(int32_t){-7}, sizeof found));
    assert_ok(pln_device_before_stream(device, stream));
    call_cuda("cuMemcpyDtoHAsync_v2", (uintptr_t)&found, (uintptr_t)memory, sizeof found,
              (uintptr_t)stream);
    call_cuda("cuStreamSynchronize", (uintptr_t)stream, 0, 0, 0);
    assert_int_equal(found, -7);

    call_cuda("cuStreamDestroy_v2", (uintptr_t)stream, 0, 0, 0);
    call_cuda("cuCtxPopCurrent_v2", (uintptr_t)&context, 0, 0, 0);
    call_cuda("cuDevicePrimaryCtxRelease_v2", ordinal, 0, 0, 0);
    assert_ok(pln_device_after_stream(device, NULL));
    assert_ok(pln_device_before_stream(device, NULL));
    pln_tensor_free(x);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kind_and_index_spell_the_name),
        cmocka_unit_test(a_tensor_lends_its_memory),
        cmocka_unit_test(work_is_ordered_with_a_stream),
    };
    return RUN_ON_DEVICES(tests);
}
