/* Replaying a program allocates nothing, and compiling one survives the loss of any allocation. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "scene.h"

static atomic_long allocations;
static _Thread_local bool is_main_thread;

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_SANITIZER
#endif
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
#if defined(__SANITIZE_ADDRESS__) || defined(HAS_SANITIZER)
PLN_VISIBLE void __sanitizer_malloc_hook(const volatile void *memory, size_t size);

/* The sanitizer itself allocates as each thread starts, so only the main one is counted here. */
void __sanitizer_malloc_hook(const volatile void *memory, size_t size) {
    (void)memory;
    (void)size;
    allocations += is_main_thread;
}
#elif defined(__GLIBC__)
#define CAN_REFUSE

static atomic_long refused_allocation;

static bool may_allocate(void) {
    return ++allocations != refused_allocation;
}

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

PLN_VISIBLE void *malloc(size_t size) {
    return may_allocate() ? __libc_malloc(size) : NULL;
}

PLN_VISIBLE void *calloc(size_t count, size_t size) {
    return may_allocate() ? __libc_calloc(count, size) : NULL;
}

PLN_VISIBLE void *realloc(void *memory, size_t size) {
    return may_allocate() ? __libc_realloc(memory, size) : NULL;
}

PLN_VISIBLE void *aligned_alloc(size_t alignment, size_t size) {
    return may_allocate() ? __libc_memalign(alignment, size) : NULL;
}

PLN_VISIBLE int posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = aligned_alloc(alignment, size);
    return *memory ? 0 : ENOMEM;
}
#else
#define CANNOT_COUNT
#endif
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */

/* With a layer of each kind. */
static void open_decoder(scene *s) {
    static const decoder_settings settings = {2, 2, 64, 2, 1, 32, 96, 40, {4, 8}, .history = 5};
    scene_open(s, tested_device(), 1);
    s->settings = &settings;
    build_decoder(s);
    s->settings = &(mixture_settings){2, 32, 32, 4, 2, 4, .has_shared_expert = true};
    build_mixture(s);
    s->settings = &(delta_settings){2, 1, 32, 1, 2, 16, 16};
    build_delta_layer(s);
    s->settings = NULL;
}

static void replay(pln_program *program, const pln_tensor *logits) {
    float first_logit;
    for (int i = 0; i < 20; i++)
        assert_ok(pln_submit_and_read(program, logits, &first_logit, 4, NULL));
    assert_ok(pln_run(program));
}

static void replaying_a_decoder_allocates_nothing(void **state) {
    (void)state;
#ifdef CANNOT_COUNT
    skip();
#endif
    scene s;
    open_decoder(&s);
    for (pln_phase phase = PLN_PREFILL; phase <= PLN_DECODE; phase++) {
        long before_compile = allocations;
        pln_program *program = scene_compile(&s, (pln_compile_options){.phase = phase});
        assert_true(allocations > before_compile); /* the counter sees into the library */

        pln_device_info before = tested_info();
        long before_replay = allocations;
        replay(program, s.outputs[0]);
        long count = allocations - before_replay;
        pln_device_info after = tested_info();
        assert_int_equal(after.used_bytes, before.used_bytes);
        assert_int_equal(after.peak_bytes, before.peak_bytes);
        /* A GPU's driver uses the same heap, and its allocations cannot be told from ours. */
        if (has_driver())
            print_message("%ld host allocations in 21 runs, the driver's included\n", count);
        else
            assert_int_equal(count, 0);
        pln_program_free(program);
    }
    scene_close(&s);
}

static void compiling_reports_any_failed_allocation(void **state) {
    (void)state;
#ifdef CAN_REFUSE
    if (has_driver())
        skip();
    scene s;
    open_decoder(&s);
    uint64_t used_bytes = tested_info().used_bytes;
    int second_tries = 0; /* one can follow, when the device gives back the blocks that it kept */
    bool was_refused = true;
    for (long nth = 1; was_refused; nth++) {
        long start = allocations;
        refused_allocation = start + nth;
        pln_program *program;
        pln_status status = pln_compile(s.g, &(pln_compile_options){.phase = PLN_DECODE}, &program);
        refused_allocation = 0;
        was_refused = nth <= allocations - start;
        if (was_refused && status == PLN_OK)
            assert_int_equal(++second_tries, 1);
        else
            assert_int_equal(status, was_refused ? PLN_ERROR_MEMORY : PLN_OK);
        pln_program_free(program);
        assert_int_equal(tested_info().used_bytes, used_bytes);
    }
    scene_close(&s);
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replaying_a_decoder_allocates_nothing),
        cmocka_unit_test(compiling_reports_any_failed_allocation),
    };
    is_main_thread = true;
    return RUN_ON_DEVICES(tests);
}
