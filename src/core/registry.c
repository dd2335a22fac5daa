#include "core/registry.h"

#include <stdlib.h>
#include <string.h>

#include "core/arguments.h"
#include "core/backend.h"

static const pln_registration *find_from(const pln_registration *entry, const char *name) {
    while (entry && strcmp(entry->name, name) != 0)
        entry = entry->next;
    return entry;
}

const pln_registration *pln_registry_find(const pln_device *device, const char *name) {
    return find_from(atomic_load(&device->registry), name);
}

const char *pln_registry_name(const pln_device *device, int64_t number) {
    const pln_registration *entry = atomic_load(&device->registry);
    while (entry && entry->number != number)
        entry = entry->next;
    return entry ? entry->name : "";
}

void pln_registry_free(pln_device *device) {
    pln_registration *entry = atomic_load(&device->registry);
    while (entry) {
        pln_registration *next = entry->next;
        free(entry);
        entry = next;
    }
}

/* False if the name is taken. */
static bool insert(pln_device *device, pln_registration *entry) {
    entry->next = atomic_load(&device->registry);
    do {
        if (find_from(entry->next, entry->name))
            return false;
        entry->number = entry->next ? entry->next->number + 1 : 0;
    } while (!atomic_compare_exchange_weak(&device->registry, &entry->next, entry));
    return true;
}

/* `code` is the kernel's text or SPIR-V that the device will use, or NULL. */
static pln_registration *copy_kernel(const pln_custom_kernel *kernel, const char *code,
                                     bool is_spirv) {
    size_t code_bytes = !code ? 0 : is_spirv ? kernel->spirv_bytes : strlen(code) + 1;
    if (code_bytes > SIZE_MAX / 2)
        return NULL;
    pln_registration *entry = calloc(1, sizeof *entry + code_bytes);
    if (!entry)
        return NULL;
    entry->kernel = (pln_custom_kernel){.function = kernel->function, .user = kernel->user};
    if (!code)
        return entry;
    memcpy(entry->code, code, code_bytes);
    if (is_spirv) {
        entry->kernel.spirv = entry->code;
        entry->kernel.spirv_bytes = code_bytes;
    } else {
        *(kernel->ptx ? &entry->kernel.ptx : &entry->kernel.cuda_source) = entry->code;
    }
    return entry;
}

pln_status pln_custom_register(pln_device *device, const char *name,
                               const pln_custom_kernel *kernel) {
    if (!device || !name || !kernel)
        return pln_fail_null("custom_register", !device ? "device" : !name ? "name" : "kernel");
    pln_registration *entry;
    size_t length = strlen(name);
    if (length == 0 || length >= sizeof entry->name)
        return PLN_REFUSE("custom_register: name has %zu bytes, expected 1 to %zu", length,
                          sizeof entry->name - 1);
    if (PLN_CHECK_RESERVED("custom_register: kernel", kernel) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    const char *code = kernel->ptx ? kernel->ptx : kernel->cuda_source;
    if (!device->backend->runs_cuda_code)
        code = device->backend->runs_spirv ? kernel->spirv : NULL;
    if (!code && !(kernel->function && device->backend->runs_host_functions))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "custom_register: kernel \"%s\" has no form that device %s can run", name,
                        device->name);

    entry = copy_kernel(kernel, code, device->backend->runs_spirv);
    if (!entry)
        return pln_fail_host_memory("custom_register");
    memcpy(entry->name, name, length + 1);
    if (insert(device, entry))
        return PLN_OK;
    free(entry);
    return PLN_REFUSE("custom_register: device %s has a kernel \"%s\" already", device->name, name);
}
