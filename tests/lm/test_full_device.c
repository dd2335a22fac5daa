/* A device whose memory runs out, and the estimate that should keep it from doing so.
 *
 * A GPU is filled only if PLANISH_TEST_DEVICE names it, and must then be otherwise idle. The CPU is
 * filled up to a limit on the address space. PLANISH_TEST_MODEL may name a checkpoint to estimate.
 */
#include "tiny_model.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include <planish/planish.h>

#define MIB ((size_t)1 << 20)

enum { MOST_HELD = 8192, PROMPT = 700, SKIPPED = 77 };

static tiny_logits expected;
static size_t stride; /* about an eightieth of the device */
static pln_tensor *tensors[MOST_HELD];
static size_t tensor_count;

static pln_device_info describe(pln_device *device) {
    pln_device_info info;
    TINY_OK(pln_device_describe(device, &info));
    return info;
}

static void assert_out_of_memory(pln_status status) {
    if (status != PLN_ERROR_MEMORY)
        fail_msg("the status is %d: %s", status, pln_last_error());
    print_message("with %zu MiB in use: %s\n", (size_t)tiny_used_bytes() / MIB, pln_last_error());
}

/* From a new context to logits. */
static pln_status answer(tiny_logits *logits) {
    pln_context *context = NULL;
    pln_sequence *sequence = NULL;
    pln_status status = pln_context_new(tiny_model(), NULL, &context);
    if (!status)
        status = pln_sequence_new(context, &sequence);
    if (!status)
        status = pln_sequence_feed(sequence, tiny_tokens(0), PROMPT, NULL);
    if (!status)
        status = pln_sequence_step(&sequence, tiny_tokens(0), 1, logits->values);
    pln_sequence_free(sequence);
    pln_context_free(context);
    return status;
}

static void assert_answers(void) {
    tiny_logits logits;
    TINY_OK(answer(&logits));
    tiny_assert_same_bits(logits, expected);
}

static pln_status new_tensor(size_t bytes, pln_tensor **tensor) {
    return pln_tensor_new(tiny_device(), PLN_F32, PLN_SHAPE(bytes / sizeof(float)), NULL, tensor);
}

/* Ever smaller tensors, until not even 64 KiB is left. */
static void fill_with_tensors(void) {
    pln_status status = PLN_OK;
    for (size_t bytes = stride; bytes >= MIB / 16; bytes /= 2)
        while (tensor_count < MOST_HELD && !(status = new_tensor(bytes, &tensors[tensor_count])))
            tensor_count++;
    assert_out_of_memory(status);
}

static int limit_the_host(void **state) {
    (void)state;
    TINY_OK(answer(&expected));
    pln_device_info info = describe(tiny_device());
    for (stride = 1024 * MIB; stride > info.total_bytes / 64;)
        stride /= 2;
    if (strcmp(info.name, "cpu") != 0)
        return 0;
    stride = 8 * MIB;
    char pages[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(pages, sizeof pages, file));
    fclose(file);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = strtoull(pages, NULL, 10) * (rlim_t)getpagesize() + 64 * MIB;
    return setrlimit(RLIMIT_AS, &limit);
}

static int release_everything(void **state) {
    (void)state;
    while (tensor_count)
        pln_tensor_free(tensors[--tensor_count]);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_AS, &limit);
}

static void tensors_fill_the_device(void **state) {
    (void)state;
    fill_with_tensors();
    pln_model *model;
    tiny_logits logits;
    pln_status status = pln_model_load(tiny_device(), tiny_folder(), NULL, &model);
    pln_model_free(model);
    if (status) /* a driver may still have room among the small blocks that it has handed out */
        assert_out_of_memory(status);
    assert_out_of_memory(answer(&logits));
    for (int i = 0; i < 2; i++) {
        pln_tensor_free(tensors[i]);
        tensors[i] = NULL;
    }
    assert_answers();
}

/* The mean over each row of a softmax, which takes `bytes` of arena and is 1 / COLUMNS. */
enum { COLUMNS = 4096 };

static pln_status compile_wide(pln_tensor *row, pln_tensor *means, size_t bytes,
                               pln_program **program) {
    pln_graph *g = pln_graph_new(tiny_device());
    int64_t rows = (int64_t)(bytes / 2 / COLUMNS / sizeof(float));
    pln_value wide =
        pln_repeat(g, pln_reshape(g, pln_input(g, row), PLN_SHAPE(1, COLUMNS)), 0, rows);
    pln_value soft = pln_softmax(g, wide, PLN_NONE, 1);
    pln_output(g, means, pln_slice(g, pln_mean(g, soft, 1), 0, rows - 1, 1));
    pln_status status = pln_compile(g, NULL, program);
    pln_graph_free(g);
    return status;
}

static void assert_runs(pln_program *program, pln_tensor *means) {
    float mean = 0;
    TINY_OK(pln_tensor_write(means, &mean, sizeof mean));
    TINY_OK(pln_run(program));
    TINY_OK(pln_tensor_read(means, &mean, sizeof mean));
    assert_true(mean == 1.0f / COLUMNS);
}

static void arenas_fill_the_device(void **state) {
    (void)state;
    static pln_program *programs[MOST_HELD];
    pln_tensor *row, *means;
    TINY_OK(new_tensor(COLUMNS * sizeof(float), &row));
    TINY_OK(new_tensor(sizeof(float), &means));
    size_t count = 0;
    pln_status status = PLN_OK;
    while (count < MOST_HELD && !(status = compile_wide(row, means, stride, &programs[count])))
        count++;
    assert_out_of_memory(status);
    assert_true(count > 2 && programs[count] == NULL);

    pln_program_free(programs[0]);
    TINY_OK(compile_wide(row, means, stride / 4, &programs[0]));
    assert_runs(programs[0], means);
    assert_runs(programs[count - 1], means);
    while (count)
        pln_program_free(programs[--count]);
    pln_tensor_free(row);
    pln_tensor_free(means);
    assert_answers();
}

static void a_cache_fills_the_device(void **state) {
    (void)state;
    pln_cache *cache;
    pln_cache_layout layout = {.layers = 4, .heads = 8, .head_size = 128};
    TINY_OK(pln_cache_new(tiny_device(), &layout, &cache));
    int64_t pages = 0, more = (int64_t)(stride / pln_cache_page_bytes(cache));
    pln_status status;
    while (!(status = pln_cache_reserve(cache, pages + more)))
        pages += more;
    assert_out_of_memory(status);
    assert_true(pages > 0 && pln_cache_pages(cache) == pages);
    TINY_OK(pln_cache_copy_page(cache, pages - 1, 0));
    pln_cache_free(cache);
    assert_answers();
}

/* Tensors take most of the device, since a tiny model's tokens would need minutes for it. */
static void sequences_fill_the_device(void **state) {
    (void)state;
    static pln_sequence *sequences[MOST_HELD];
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *first = tiny_sequence(context, 0, PROMPT);
    pln_tensor *room;
    TINY_OK(new_tensor(stride < 32 * MIB ? stride : 32 * MIB, &room));
    fill_with_tensors();
    pln_tensor_free(room);

    size_t count = 0;
    pln_status status = PLN_OK;
    for (; count < MOST_HELD && !status; count++) {
        status = pln_sequence_new(context, &sequences[count]);
        if (!status)
            status = pln_sequence_feed(sequences[count], tiny_tokens(1), PROMPT, NULL);
    }
    assert_out_of_memory(status);
    assert_true(count > 3);

    /* A new sequence takes the pages that another gives back. */
    pln_sequence_free(sequences[0]);
    pln_tensor_free(tensors[0]); /* a cache never shrinks, and the step is yet to be compiled */
    tensors[0] = NULL;
    sequences[0] = tiny_sequence(context, 0, PROMPT);
    tiny_assert_same_bits(tiny_step(sequences[0], *tiny_tokens(0)), expected);
    tiny_assert_same_bits(tiny_step(first, *tiny_tokens(0)), expected);
    while (count)
        pln_sequence_free(sequences[--count]);
    pln_sequence_free(first);
    pln_context_free(context);
}

static void fill_a_context(pln_context *context, size_t length) {
    pln_sequence *sequence;
    int32_t *prompt = test_calloc(length, sizeof *prompt);
    TINY_OK(pln_sequence_new(context, &sequence));
    TINY_OK(pln_sequence_feed(sequence, prompt, length - 100, NULL));
    TINY_OK(pln_generate(sequence, &(pln_generate_options){.ignore_end = true}, NULL));
    assert_int_equal(pln_sequence_length(sequence), length);
    pln_sequence_free(sequence);
    test_free(prompt);
}

/* `planish inspect` prints this estimate. A new handle has a peak of its own. */
static void the_estimate_is_near_the_peak(void **state) {
    (void)state;
    const char *path = getenv("PLANISH_TEST_MODEL") ? getenv("PLANISH_TEST_MODEL") : tiny_folder();
    pln_context_options options = {.context_length = 3200};
    pln_device *device;
    pln_checkpoint *checkpoint;
    pln_memory_estimate estimate;
    TINY_OK(pln_device_open(describe(tiny_device()).name, NULL, &device));
    TINY_OK(pln_checkpoint_open(path, NULL, &checkpoint));
    TINY_OK(pln_model_estimate(device, checkpoint, &options, &estimate));
    pln_checkpoint_free(checkpoint);
    uint64_t total = estimate.weight_bytes + estimate.cache_bytes + estimate.working_bytes;

    pln_model *model;
    pln_context *context;
    pln_device_info before = describe(device);
    TINY_OK(pln_model_load(device, path, &(pln_model_options){.no_text = true}, &model));
    TINY_OK(pln_context_new(model, &options, &context));
    fill_a_context(context, (size_t)options.context_length);
    pln_device_info after = describe(device);
    print_message("estimated %.2f MiB (weights %.2f, cache %.2f, working %.2f); the peak was %.2f, "
                  "and free memory fell by %.2f\n",
                  (double)total / MIB, (double)estimate.weight_bytes / MIB,
                  (double)estimate.cache_bytes / MIB, (double)estimate.working_bytes / MIB,
                  (double)after.peak_bytes / MIB,
                  ((double)before.free_bytes - (double)after.free_bytes) / MIB);
    pln_context_free(context);
    pln_model_free(model);
    pln_device_free(device);
    assert_in_range(after.peak_bytes, total * 2 / 3, total * 5 / 4);
}

#define ON_FULL_DEVICE(test)                                                                       \
    cmocka_unit_test_setup_teardown(test, limit_the_host, release_everything)

/* A software driver's memory is the whole host's, and filling that could end other processes. */
static bool is_software(const char *name) {
    pln_device *device;
    pln_device_info info = {0};
    if (pln_device_open(name, NULL, &device) == PLN_OK)
        pln_device_describe(device, &info);
    pln_device_free(device);
    return strstr(info.description, "in software") != NULL;
}

int main(void) {
    const char *name = getenv("PLANISH_TEST_DEVICE");
    bool is_gpu = name && (strncmp(name, "cuda", 4) == 0 || strncmp(name, "vulkan", 6) == 0);
    if (is_gpu && is_software(name)) {
        puts("test_full_device skipped: a software driver has no memory of its own to fill");
        return SKIPPED;
    }
    if (!is_gpu)
        puts("test_full_device on a GPU skipped: PLANISH_TEST_DEVICE is neither cuda nor vulkan");
    if (!is_gpu && (TINY_SANITIZED || access("/proc/self/statm", R_OK) != 0)) {
        puts("test_full_device on the CPU skipped: it needs Linux and no sanitizer");
        return SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_estimate_is_near_the_peak), ON_FULL_DEVICE(tensors_fill_the_device),
        ON_FULL_DEVICE(arenas_fill_the_device),          ON_FULL_DEVICE(a_cache_fills_the_device),
        ON_FULL_DEVICE(sequences_fill_the_device),
    };
    return tiny_run_family(TINY_QWEN3, "cpu", tests, sizeof tests / sizeof *tests);
}
