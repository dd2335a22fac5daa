/* What the op harness cannot see of the Vulkan back end. The tests stand between it and the driver,
 * to count its calls and to make them fail, and they narrow the limits that it found. */
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "backends/vulkan/device/state.h"
#include "backends/vulkan/linear/product_arguments.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define assert_ok(call) assert_ok_at((call), __LINE__)

static const uint32_t flip_words[] = {
#include "flip.inc"
};

static void assert_ok_at(pln_status status, int line) {
    if (status != PLN_OK)
        fail_msg("line %d: %s", line, pln_last_error());
}

static void assert_error(pln_status status, pln_status expected, const char *text) {
    if (status != expected || !strstr(pln_last_error(), text))
        fail_msg("status %d, \"%s\"; expected %d, \"%s\"", status, pln_last_error(), expected,
                 text);
}

/* The driver */

static pln_vk_functions real;

static struct {
    int calls, failing_call;
    VkResult failure;
    const char *refused;
    int allocations, submissions, barriers, dispatches;
    uint32_t most_groups;
    size_t cached_bytes;
} seen;

#define FALLIBLE(X)                                                                                \
    X(vkCreateDevice, (VkPhysicalDevice d, const VkDeviceCreateInfo *i, Allocator a, VkDevice *o), \
      (d, i, a, o))                                                                                \
    X(vkCreateBuffer, CREATES(Buffer), (d, i, a, o))                                               \
    X(vkCreateCommandPool, CREATES(CommandPool), (d, i, a, o))                                     \
    X(vkCreateDescriptorPool, CREATES(DescriptorPool), (d, i, a, o))                               \
    X(vkCreateDescriptorSetLayout, CREATES(DescriptorSetLayout), (d, i, a, o))                     \
    X(vkCreatePipelineLayout, CREATES(PipelineLayout), (d, i, a, o))                               \
    X(vkCreateQueryPool, CREATES(QueryPool), (d, i, a, o))                                         \
    X(vkCreateSemaphore, CREATES(Semaphore), (d, i, a, o))                                         \
    X(vkCreateShaderModule, CREATES(ShaderModule), (d, i, a, o))                                   \
    X(vkAllocateMemory,                                                                            \
      (VkDevice d, const VkMemoryAllocateInfo *i, Allocator a, VkDeviceMemory *o), (d, i, a, o))   \
    X(vkAllocateDescriptorSets,                                                                    \
      (VkDevice d, const VkDescriptorSetAllocateInfo *i, VkDescriptorSet *o), (d, i, o))           \
    X(vkBindBufferMemory, (VkDevice d, VkBuffer b, VkDeviceMemory m, VkDeviceSize at),             \
      (d, b, m, at))                                                                               \
    X(vkBeginCommandBuffer, (VkCommandBuffer c, const VkCommandBufferBeginInfo *i), (c, i))        \
    X(vkEndCommandBuffer, (VkCommandBuffer c), (c))                                                \
    X(vkQueueSubmit, (VkQueue q, uint32_t n, const VkSubmitInfo *i, VkFence f), (q, n, i, f))      \
    X(vkCreateComputePipelines,                                                                    \
      (VkDevice d, VkPipelineCache c, uint32_t n, const VkComputePipelineCreateInfo *i,            \
       Allocator a, VkPipeline *o),                                                                \
      (d, c, n, i, a, o))

typedef const VkAllocationCallbacks *Allocator;

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define CREATES(type) (VkDevice d, const Vk##type##CreateInfo *i, Allocator a, Vk##type *o)
#define DEFINE_FALLIBLE(name, parameters, arguments)                                               \
    static VkResult fallible_##name parameters {                                                   \
        seen.submissions += strcmp(#name, "vkQueueSubmit") == 0;                                   \
        seen.allocations += strcmp(#name, "vkAllocateMemory") == 0;                                \
        if (++seen.calls != seen.failing_call)                                                     \
            return real.name arguments;                                                            \
        seen.refused = #name;                                                                      \
        return seen.failure;                                                                       \
    }
FALLIBLE(DEFINE_FALLIBLE)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The work has really ended, so that the validation layers see nothing freed while it is in use. */
static VkResult lost_wait(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    (void)real.vkWaitSemaphores(device, info, timeout);
    return VK_ERROR_DEVICE_LOST;
}

static void counted_dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    seen.dispatches++;
    seen.most_groups = x > seen.most_groups ? x : seen.most_groups;
    real.vkCmdDispatch(commands, x, y, z);
}

static void counted_barrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                            VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
                            const VkMemoryBarrier *barriers, uint32_t buffer_count,
                            const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                            const VkImageMemoryBarrier *images) {
    seen.barriers += before == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    real.vkCmdPipelineBarrier(commands, before, after, flags, count, barriers, buffer_count,
                              buffers, image_count, images);
}

static VkResult watched_cache(VkDevice device, const VkPipelineCacheCreateInfo *info,
                              Allocator allocator, VkPipelineCache *cache) {
    seen.cached_bytes = info->initialDataSize;
    return real.vkCreatePipelineCache(device, info, allocator, cache);
}

static int intercept(void **state) {
    (void)state;
    memset(&seen, 0, sizeof seen);
    pln_vk_api = real;
#define INSTALL(name, parameters, arguments) pln_vk_api.name = fallible_##name;
    FALLIBLE(INSTALL)
    pln_vk_api.vkCmdDispatch = counted_dispatch;
    pln_vk_api.vkCmdPipelineBarrier = counted_barrier;
    pln_vk_api.vkCreatePipelineCache = watched_cache;
    return setenv("PLANISH_VULKAN_CACHE", "", 1);
}

/* Graphs */

enum { LENGTH = 6000, FACTOR = 3 };

static pln_status open_with_flip(pln_device **device) {
    pln_custom_kernel kernel = {.spirv = flip_words, .spirv_bytes = sizeof flip_words};
    pln_status status = pln_device_open("vulkan", NULL, device);
    return status == PLN_OK ? pln_custom_register(*device, "flip", &kernel) : status;
}

static pln_device *open_device(void) {
    pln_device *device;
    assert_ok(open_with_flip(&device));
    return device;
}

static pln_vk_abilities *abilities_of(pln_device *device) {
    return &((pln_vk *)device->state)->can;
}

static pln_value flip(pln_graph *g, pln_value x, pln_value y) {
    pln_custom_options options = {.launch = {.blocks = {5, 4, 3},
                                             .threads = {17, 3, 2},
                                             .integers = {LENGTH, 0, 0, (int64_t)FACTOR << 32}}};
    return pln_custom(g, "flip", (pln_value[]){x, y}, 2, PLN_F32, PLN_SHAPE(LENGTH), &options);
}

static pln_value ramp(pln_graph *g) {
    static float values[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        values[i] = (float)i;
    return pln_constant(g, PLN_F32, PLN_SHAPE(LENGTH), values);
}

/* Element i must be slope * i + offset. */
static void assert_line(pln_graph *g, pln_value value, int slope, int offset) {
    static float found[LENGTH];
    pln_tensor *result;
    assert_ok(pln_eval(g, value, &(pln_compile_options){.poison = true}, &result));
    assert_ok(pln_tensor_read(result, found, sizeof found));
    for (int i = 0; i < LENGTH; i++)
        assert_true(found[i] == (float)(slope * i + offset));
    pln_tensor_free(result);
}

static void run_flip(pln_device *device) {
    pln_graph *g = pln_graph_new(device);
    pln_value x = ramp(g);
    assert_line(g, flip(g, x, x), -FACTOR - 1, FACTOR * (LENGTH - 1));
    pln_graph_free(g);
}

static void spirv_runs_between_other_ops(void **state) {
    (void)state;
    pln_device *device = open_device();
    pln_graph *g = pln_graph_new(device);
    pln_value x = ramp(g), y = pln_add(g, flip(g, pln_scale(g, x, 2), x), x);
    assert_line(g, y, -2 * FACTOR, 2 * FACTOR * (LENGTH - 1));
    pln_graph_free(g);
    pln_device_free(device);
}

static pln_status try_custom(pln_device *device, const char *name, pln_custom_launch launch) {
    pln_graph *g = pln_graph_new(device);
    pln_tensor *result;
    pln_value value = pln_custom(g, name, NULL, 0, PLN_F32, PLN_SHAPE(1),
                                 &(pln_custom_options){.launch = launch});
    pln_status status = pln_eval(g, value, NULL, &result);
    pln_tensor_free(result);
    pln_graph_free(g);
    return status;
}

static void assert_refused(pln_device *device, const void *spirv, size_t bytes, const char *text) {
    static int number;
    char name[32];
    (void)snprintf(name, sizeof name, "bad%d", number++);
    assert_ok(pln_custom_register(device, name,
                                  &(pln_custom_kernel){.spirv = spirv, .spirv_bytes = bytes}));
    assert_error(try_custom(device, name, (pln_custom_launch){0}), PLN_ERROR_ARGUMENT, text);
    assert_non_null(strstr(pln_last_error(), name));
}

static void bad_spirv_is_named(void **state) {
    (void)state;
    pln_device *device = open_device();
    assert_refused(device, "#version 460\nvoid main() {}\n", 28, "not SPIR-V");
    assert_refused(device, flip_words, 0, "not SPIR-V");
    assert_refused(device, flip_words, sizeof flip_words - 1, "not SPIR-V");
    for (size_t words = 6; words < COUNT(flip_words); words += 37)
        assert_refused(device, flip_words, 4 * words, "cut short");
    const pln_vk_shader *ours = pln_vk_shaders;
    assert_refused(device, ours->words, (uintptr_t)ours->end - (uintptr_t)ours->words,
                   "descriptor binding");

    uint32_t changed[COUNT(flip_words)];
    memcpy(changed, flip_words, sizeof changed);
    *(char *)memmem(changed, sizeof changed, "main", 4) = 'r';
    assert_refused(device, changed, sizeof changed, "no compute entry point");
    changed[1] = 0x00010600;
    assert_refused(device, changed, sizeof changed, "newer than 1.5");

    abilities_of(device)->properties.limits.maxComputeWorkGroupCount[0] = 65535;
    assert_error(try_custom(device, "flip", (pln_custom_launch){.blocks = {65536}}),
                 PLN_ERROR_LIMIT, "65536 blocks");
    assert_error(try_custom(device, "flip", (pln_custom_launch){.threads = {128, 128}}),
                 PLN_ERROR_LIMIT, "16384 threads");
    pln_device_free(device);
}

/* Lavapipe runs one dispatch at a time, so only counting shows that barriers are where they must
 * be. */
static int barriers_in(pln_graph *g, const pln_value *outputs, int count, pln_device *device) {
    for (int i = 0; i < count; i++) {
        pln_tensor *tensor;
        assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(LENGTH), NULL, &tensor));
        pln_output(g, tensor, outputs[i]);
        pln_tensor_free(tensor);
    }
    pln_program *program;
    seen.barriers = 0;
    assert_ok(pln_compile(g, NULL, &program));
    pln_program_free(program);
    pln_graph_free(g);
    return seen.barriers;
}

static void barriers_stand_only_between_dependent_kernels(void **state) {
    (void)state;
    pln_device *device = open_device();
    pln_graph *g = pln_graph_new(device);
    pln_value x = ramp(g), y = ramp(g);
    assert_int_equal(barriers_in(g, (pln_value[]){flip(g, x, y), flip(g, y, x)}, 2, device), 0);

    g = pln_graph_new(device);
    x = ramp(g);
    assert_int_equal(
        barriers_in(g, (pln_value[]){flip(g, flip(g, flip(g, x, x), x), x)}, 1, device), 2);

    /* The second chain's intermediate takes the first one's place in the arena, so must wait too.
     */
    g = pln_graph_new(device);
    x = ramp(g);
    pln_value first = flip(g, flip(g, x, x), x), second = flip(g, flip(g, x, x), x);
    assert_int_equal(barriers_in(g, (pln_value[]){first, second}, 2, device), 3);
    pln_device_free(device);
}

static void large_grids_are_split(void **state) {
    (void)state;
    pln_device *device = open_device();
    abilities_of(device)->properties.limits.maxComputeWorkGroupCount[0] = 1;
    pln_graph *g = pln_graph_new(device);
    assert_line(g, pln_scale(g, ramp(g), 5), 5, 0);
    assert_true(seen.dispatches > 1 && seen.most_groups == 1);
    pln_graph_free(g);
    pln_device_free(device);
}

/* The first product is too long for one submission, and the second must wait for all its pieces. */
static void long_programs_are_cut(void **state) {
    (void)state;
    enum { WIDE = 300 * PLN_VK_PRODUCT_COLUMNS };
    static float row[WIDE];
    float expected = 0, found = 0;
    for (int i = 0; i < WIDE; i++) {
        row[i] = (float)(i % 7);
        expected += FACTOR * row[i] * row[i];
    }
    pln_device *device = open_device();
    abilities_of(device)->submission_work = 1;
    pln_graph *g = pln_graph_new(device);
    pln_tensor *result;
    pln_program *program;
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(1, 1), NULL, &result));
    pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(1, 1), &(float){FACTOR});
    x = pln_matmul(g, x, pln_constant(g, PLN_F32, PLN_SHAPE(1, WIDE), row));
    pln_output(g, result, pln_matmul(g, x, pln_constant(g, PLN_F32, PLN_SHAPE(WIDE, 1), row)));
    assert_ok(pln_compile(g, &(pln_compile_options){.poison = true}, &program));

    seen.submissions = 0;
    assert_ok(pln_submit_and_read(program, result, &found, sizeof found, NULL));
    assert_int_equal(seen.submissions, 4);
    assert_ok(pln_wait(program, 0));
    assert_true(found == expected);
    assert_ok(pln_program_profile(program, 1));

    /* After a failure the pieces that did go must end, or they could be freed as they run. */
    seen.submissions = 0;
    seen.failing_call = seen.calls + 5; /* the poison takes two calls */
    seen.failure = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    assert_error(pln_submit(program, NULL), PLN_ERROR_DEVICE, "memory while submitting");
    assert_int_equal(seen.submissions, 3);
    const pln_vk *vk = device->state;
    uint64_t finished = 0;
    assert_int_equal(real.vkGetSemaphoreCounterValue(vk->device, vk->queue.timeline, &finished), 0);
    assert_int_equal(finished, vk->queue.submitted);
    pln_program_free(program);
    pln_tensor_free(result);
    pln_graph_free(g);
    pln_device_free(device);
}

static void a_small_piece_keeps_no_large_block_alive(void **state) {
    (void)state;
    enum { LARGE = 128 << 20 };
    pln_device *device = open_device();
    const pln_vk *vk = device->state;
    pln_memory large, small;
    assert_ok(pln_vk_allocate(device, LARGE, &large));
    assert_ok(pln_vk_allocate(device, 4, &small));
    pln_vk_release(device, &large);
    assert_true(vk->allocated_bytes < LARGE);
    pln_vk_release(device, &small);
    pln_device_free(device);
}

static void small_tensors_share_allocations(void **state) {
    (void)state;
    enum { TENSORS = 5000 };
    static pln_tensor *tensors[TENSORS];
    pln_device *device = open_device();
    int before = seen.allocations;
    for (int32_t i = 0; i < TENSORS; i++)
        assert_ok(pln_tensor_new(device, PLN_I32, PLN_SHAPE(1), &i, &tensors[i]));
    assert_int_equal(seen.allocations, before + 1);
    for (int32_t i = 0, found; i < TENSORS; i++) {
        assert_ok(i % 50 ? PLN_OK : pln_tensor_read(tensors[i], &found, sizeof found));
        assert_true(i % 50 || found == i);
        pln_tensor_free(tensors[i]);
    }
    pln_device_free(device);
}

static void only_a_cache_may_pass_the_largest_allocation(void **state) {
    (void)state;
    enum { LARGEST = 1 << 20, PAGES = 300, SIZE = 64 };
    pln_device *device = open_device();
    abilities_of(device)->largest_allocation = LARGEST;
    pln_tensor *tensor;
    assert_error(pln_tensor_new(device, PLN_F32, PLN_SHAPE(LARGEST / 4), NULL, &tensor),
                 PLN_ERROR_MEMORY, "at most");

    pln_cache *cache;
    assert_ok(pln_cache_new(device, &(pln_cache_layout){.layers = 1, .heads = 1, .head_size = SIZE},
                            &cache));
    assert_ok(pln_cache_reserve(cache, PAGES));
    assert_true(PAGES * pln_cache_page_bytes(cache) > 4 * LARGEST);
    assert_error(pln_cache_reserve(cache, INT32_MAX), PLN_ERROR_MEMORY, "no memory");

    /* A lone key gets all the attention, so its value comes back: from a copy of its page. */
    float value[SIZE] = {[7] = 42}, found[SIZE];
    for (int32_t pass = 0; pass < 2; pass++) {
        pln_graph *g = pln_graph_new(device);
        pln_value zero = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0});
        pln_rows rows = {.sequences = zero,
                         .positions = zero,
                         .page_tables = pln_constant(g, PLN_I32, PLN_SHAPE(1, 1),
                                                     &(int32_t){pass ? 100 : PAGES - 1})};
        pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(1, 1, SIZE), value);
        if (pass == 0)
            pln_cache_write(g, cache, 0, rows, x, x);
        assert_ok(pln_eval(g, pln_cache_attention(g, cache, 0, rows, x, NULL),
                           &(pln_compile_options){.phase = PLN_DECODE}, &tensor));
        assert_ok(pln_tensor_read(tensor, found, sizeof found));
        assert_memory_equal(found, value, sizeof value);
        assert_ok(pln_cache_copy_page(cache, 100, PAGES - 1));
        pln_tensor_free(tensor);
        pln_graph_free(g);
    }
    pln_cache_free(cache);
    pln_device_free(device);
}

static pln_status zero_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    (void)user, (void)first;
    memset(rows->codes, 0, (size_t)count * 32 * sizeof(float));
    return PLN_OK;
}

/* Uses a little of everything, and stops at the first failure. */
static pln_status use_a_device(void) {
    static float found[LENGTH];
    pln_device *device = NULL;
    pln_tensor *weight = NULL, *result = NULL;
    pln_cache *cache = NULL;
    pln_program *program = NULL;
    pln_status status = open_with_flip(&device);
    if (!status)
        status = pln_weight_new(device, &(pln_encoding){.dense = PLN_F32}, PLN_SHAPE(9, 32),
                                zero_rows, NULL, &weight);
    if (!status)
        status = pln_cache_new(
            device, &(pln_cache_layout){.layers = 1, .heads = 1, .head_size = 256}, &cache);
    if (!status)
        status = pln_cache_reserve(cache, 300);
    if (!status)
        status = pln_tensor_new(device, PLN_F32, PLN_SHAPE(LENGTH), NULL, &result);
    if (!status) {
        pln_graph *g = pln_graph_new(device);
        pln_output(g, result, flip(g, ramp(g), ramp(g)));
        status = pln_compile(g, NULL, &program);
        pln_graph_free(g);
    }
    if (!status)
        status = pln_run(program);
    if (!status)
        status = pln_program_profile(program, 1);
    if (!status)
        status = pln_tensor_read(result, found, sizeof found);
    assert_true(status || found[0] == FACTOR * (LENGTH - 1));
    pln_program_free(program);
    pln_cache_free(cache);
    pln_tensor_free(weight);
    pln_tensor_free(result);
    pln_device_free(device);
    return status;
}

/* Some refusals of memory are got round, by a smaller block. The layers report any leak. */
static void every_failure_of_the_driver_is_an_error_value(void **state) {
    (void)state;
    assert_ok(use_a_device());
    int calls = seen.calls, errors = 0;
    for (int call = 1; call <= calls; call++) {
        bool is_lost = call % 3 == 0;
        seen.calls = 0;
        seen.failing_call = call;
        seen.refused = "nothing";
        seen.failure = is_lost         ? VK_ERROR_DEVICE_LOST
                       : call % 3 == 1 ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                                       : VK_ERROR_OUT_OF_HOST_MEMORY;
        pln_status status = use_a_device();
        bool can_lose_work =
            strstr("vkBeginCommandBuffer vkEndCommandBuffer vkQueueSubmit", seen.refused);
        bool has_failed =
            is_lost || (can_lose_work && strstr(pln_last_error(), "queued work was lost"));
        if (status != PLN_OK)
            assert_error(status, has_failed ? PLN_ERROR_DEVICE : PLN_ERROR_MEMORY,
                         is_lost ? "lost" : "memory");
        errors += status != PLN_OK;
    }
    assert_true(calls > 30 && errors >= calls - 6);
}

static void a_lost_device_stays_lost(void **state) {
    (void)state;
    pln_device *device = open_device();
    pln_graph *g = pln_graph_new(device);
    pln_tensor *result;
    pln_program *program;
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(LENGTH), NULL, &result));
    pln_output(g, result, flip(g, ramp(g), ramp(g)));
    assert_ok(pln_compile(g, NULL, &program));
    assert_ok(pln_submit(program, NULL));

    pln_vk_api.vkWaitSemaphores = lost_wait;
    assert_error(pln_wait(program, 0), PLN_ERROR_DEVICE, "lost");
    pln_vk_api.vkWaitSemaphores = real.vkWaitSemaphores;
    float value = 0;
    assert_error(pln_run(program), PLN_ERROR_DEVICE, "lost");
    assert_error(pln_tensor_write_range(result, 0, &value, sizeof value), PLN_ERROR_DEVICE, "lost");
    assert_error(pln_tensor_read_range(result, 0, &value, sizeof value), PLN_ERROR_DEVICE, "lost");
    pln_program_free(program);
    pln_tensor_free(result);
    pln_graph_free(g);
    pln_device_free(device);

    device = open_device();
    run_flip(device);
    pln_device_free(device);
}

/* The bytes that the driver was given from the disk. */
static size_t run_with_disk_cache(void) {
    pln_device *device = open_device();
    run_flip(device);
    pln_device_free(device);
    return seen.cached_bytes;
}

static void a_damaged_disk_cache_is_replaced(void **state) {
    (void)state;
    char folder[] = "vulkan-cache-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/new", folder);
    assert_int_equal(setenv("PLANISH_VULKAN_CACHE", path, 1), 0);
    assert_int_equal(run_with_disk_cache(), 0);
    assert_true(run_with_disk_cache() > 0);

    char pattern[80];
    glob_t files;
    (void)snprintf(pattern, sizeof pattern, "%s/*", path);
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, 1);
    for (int damage = 0; damage < 3; damage++) {
        FILE *file = fopen(files.gl_pathv[0], "r+b");
        assert_non_null(file);
        if (damage == 0)
            assert_true(fseek(file, -4, SEEK_END) == 0 && fputs("oops", file) >= 0);
        else
            assert_int_equal(ftruncate(fileno(file), damage == 1 ? 20 : 0), 0);
        assert_int_equal(fclose(file), 0);
        assert_int_equal(run_with_disk_cache(), 0);
        assert_true(run_with_disk_cache() > 0);
    }

    /* A folder that cannot be made is no error. */
    assert_int_equal(setenv("PLANISH_VULKAN_CACHE", files.gl_pathv[0], 1), 0);
    assert_int_equal(run_with_disk_cache(), 0);
    assert_true(unlink(files.gl_pathv[0]) == 0 && rmdir(path) == 0 && rmdir(folder) == 0);
    globfree(&files);
}

static void software_is_never_chosen_or_listed(void **state) {
    (void)state;
    pln_device_info infos[16];
    size_t count;
    assert_ok(pln_device_list(infos, COUNT(infos) - 1, &count));
    assert_true(count < COUNT(infos));
    pln_device *device;
    assert_ok(pln_device_open("auto", NULL, &device));
    assert_ok(pln_device_describe(device, &infos[count]));
    assert_string_equal(infos[count].name, infos[0].name);
    for (size_t i = 0; i <= count; i++)
        assert_null(strstr(infos[i].description, "in software"));
    pln_device_free(device);
    assert_error(pln_device_open("vulkan:99", NULL, &device), PLN_ERROR_DEVICE, "absent");
}

int main(void) {
    if (pln_vk_count() == 0) {
        (void)fputs("There is no Vulkan device.\n", stderr);
        return EXIT_FAILURE;
    }
    real = pln_vk_api;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(spirv_runs_between_other_ops, intercept),
        cmocka_unit_test_setup(bad_spirv_is_named, intercept),
        cmocka_unit_test_setup(barriers_stand_only_between_dependent_kernels, intercept),
        cmocka_unit_test_setup(large_grids_are_split, intercept),
        cmocka_unit_test_setup(long_programs_are_cut, intercept),
        cmocka_unit_test_setup(a_small_piece_keeps_no_large_block_alive, intercept),
        cmocka_unit_test_setup(small_tensors_share_allocations, intercept),
        cmocka_unit_test_setup(only_a_cache_may_pass_the_largest_allocation, intercept),
        cmocka_unit_test_setup(every_failure_of_the_driver_is_an_error_value, intercept),
        cmocka_unit_test_setup(a_lost_device_stays_lost, intercept),
        cmocka_unit_test_setup(a_damaged_disk_cache_is_replaced, intercept),
        cmocka_unit_test_setup(software_is_never_chosen_or_listed, intercept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
