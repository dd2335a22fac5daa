/* The CPU back end's table. Every call finishes before it returns, so nothing is ever queued. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/device/cache.h"
#include "backends/cpu/device/device.h"
#include "core/host.h"

static int count_devices(void) {
    return 1;
}

static pln_status open_device(pln_device *device, int index) {
    if (index != 0)
        return pln_fail(PLN_ERROR_DEVICE, "there is no device cpu:%d", index);
    pln_cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory");
    cpu->reserve.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pln_status status = pln_isa_choose(getenv("PLANISH_CPU"), &cpu->isa);
    if (status == PLN_OK)
        status = pln_thread_pool_new(device->threads, &cpu->pool);
    if (status != PLN_OK) {
        free(cpu);
        return status;
    }
    device->state = cpu;
    return PLN_OK;
}

static void close_device(pln_device *device) {
    pln_cpu *cpu = device->state;
    pln_thread_pool_free(cpu->pool);
    pln_cpu_drop_reserve(&cpu->reserve);
    pthread_mutex_destroy(&cpu->reserve.mutex);
    free(cpu);
}

static pln_status describe(pln_device *device, pln_device_info *info) {
    const pln_cpu *cpu = device->state;
    char model[80];
    pln_host_cpu_name(model, sizeof model);
    (void)snprintf(info->description, sizeof info->description, "%s, %s kernels", model,
                   cpu->isa.name);
    pln_host_memory(&info->total_bytes, &info->free_bytes);
    info->phases_agree = info->is_integrated = true;
    return PLN_OK;
}

static pln_status adopt(pln_device *device, void *pointer, size_t size, pln_memory *memory) {
    (void)device;
    *memory = (pln_memory){.address = (uintptr_t)pointer, .size = size};
    return PLN_OK;
}

static pln_status write_bytes(pln_device *device, const pln_memory *memory, size_t offset,
                              const void *data, size_t size) {
    (void)device;
    memmove(pln_pointer(memory->address) + offset, data, size);
    return PLN_OK;
}

static pln_status read_bytes(pln_device *device, const pln_memory *memory, size_t offset,
                             void *data, size_t size) {
    (void)device;
    memmove(data, pln_pointer(memory->address) + offset, size);
    return PLN_OK;
}

static pln_status copy_bytes(pln_device *device, const pln_memory *target, size_t target_offset,
                             const pln_memory *source, size_t source_offset, size_t size) {
    return write_bytes(device, target, target_offset, pln_pointer(source->address) + source_offset,
                       size);
}

static pln_status fill_bytes(pln_device *device, const pln_memory *memory, size_t offset,
                             uint8_t byte, size_t size) {
    (void)device;
    memset(pln_pointer(memory->address) + offset, byte, size);
    return PLN_OK;
}

/* A product rounds its own input, in the way that suits each weight. */
static pln_dtype fast_input_dtype(const pln_device *device, const pln_call *call) {
    (void)device;
    (void)call;
    return PLN_NO_DTYPE;
}

static const char *refuses(const pln_device *device, const pln_kernel *kernel) {
    (void)device;
    if (kernel->kind != PLN_KERNEL_EXPERTS)
        return NULL;
    if (kernel->experts.logits)
        return "every thread would have to repeat the routing";
    return kernel->experts.shares ? "a row's choices are computed by different tasks" : NULL;
}

const pln_backend pln_cpu_backend = {
    .name = "cpu",
    .runs_host_functions = true,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .measure = pln_cpu_measure,
    .allocate = pln_cpu_allocate,
    .release = pln_cpu_release,
    .adopt = adopt,
    .write = write_bytes,
    .read = read_bytes,
    .copy = copy_bytes,
    .fill = fill_bytes,
    .weight_bytes = pln_cpu_weight_bytes,
    .pack = pln_cpu_pack,
    .cache_open = pln_cpu_cache_open,
    .cache_close = pln_cpu_cache_close,
    .cache_grow = pln_cpu_cache_grow,
    .cache_shrink = pln_cpu_cache_shrink,
    .cache_copy_page = pln_cpu_cache_copy_page,
    .fast_input_dtype = fast_input_dtype,
    .refuses = refuses,
    .scratch_bytes = pln_cpu_scratch_bytes,
    .plan_new = pln_cpu_plan_new,
    .plan_free = pln_cpu_plan_free,
    .submit = pln_cpu_submit,
    .wait = pln_cpu_wait,
    .profile = pln_cpu_profile,
    .slow_path = pln_cpu_slow_path,
};
