/* A random two-layer model that the tests write for themselves, and shorthands for using it.
 * Its tokens 0 to 255 are the bytes, so any text is its own list of ids. */
#ifndef PLANISH_TESTS_TINY_MODEL_H
#define PLANISH_TESTS_TINY_MODEL_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <planish/lm.h>

enum {
    TINY_END_IN_CONFIG = 256,
    TINY_END_IN_GENERATION_CONFIG,
    TINY_END_IN_TOKENIZER,
    TINY_VOCABULARY,
    TINY_CONTEXT = 700,
    TINY_LONG_CONTEXT = 9000, /* of a model that tiny_run_family writes */
    TINY_WINDOW = 40,
    TINY_IMAGE_TOKEN = 255,
};

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TINY_SANITIZED 1
#elif defined(__has_feature)
#define TINY_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define TINY_SANITIZED 0
#endif

#define TINY_OK(call)                                                                              \
    do {                                                                                           \
        if ((call) != PLN_OK)                                                                      \
            fail_msg("%s", pln_last_error());                                                      \
    } while (0)

/* A program's main: writes the model, then runs the tests on each of `devices`, a comma list, or
 * on those that PLANISH_TEST_DEVICE names. Unless that names it, an absent GPU is skipped. */
int tiny_run_on_devices(const char *devices, const struct CMUnitTest *tests, size_t count);

typedef enum tiny_family {
    TINY_QWEN3,    /* a layer of full attention, then one with a window of TINY_WINDOW */
    TINY_HYBRID,   /* Qwen3.5 with experts: a layer of full attention, then a recurrent one */
    TINY_VISION,   /* Qwen3-VL: two layers of full attention, and a tower of two blocks */
    TINY_SLIDING,  /* two layers with a window */
    TINY_GUESSING, /* TINY_HYBRID with a multi-token head */
    TINY_ADAPTED,  /* TINY_QWEN3 with two named adapters */
} tiny_family;

/* The same, for another model than TINY_QWEN3. */
int tiny_run_family(tiny_family chosen, const char *devices, const struct CMUnitTest *tests,
                    size_t count);
bool tiny_is_recurrent(void);

/* The same for a checkpoint of the caller's. */
int tiny_run_checkpoint(const char *path, const char *devices, const struct CMUnitTest *tests,
                        size_t count);

const char *tiny_folder(void);
pln_device *tiny_device(void);
pln_model *tiny_model(void);

pln_context *tiny_context(pln_context_options options);

/* Arbitrary ids below 256, from a fixed list of TINY_CONTEXT + 100. */
const int32_t *tiny_tokens(size_t first);

/* A new sequence that has been fed tiny_tokens(first) as a prompt. */
pln_sequence *tiny_sequence(pln_context *context, size_t first, size_t length);

uint64_t tiny_used_bytes(void);

/* A number below `limit`, from a generator whose state the caller keeps. */
size_t tiny_random_below(uint32_t *state, size_t limit);

typedef struct tiny_logits {
    float values[TINY_VOCABULARY];
} tiny_logits;

tiny_logits tiny_step(pln_sequence *sequence, int32_t token);
void tiny_assert_same_bits(tiny_logits a, tiny_logits b);
void tiny_assert_close(tiny_logits a, tiny_logits b);
void tiny_assert_same_tokens(const pln_sequence *a, const pln_sequence *b);

#endif
