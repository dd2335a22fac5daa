#include "core/tensor.h"

#include <stdlib.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/pool.h"
#include "core/shape.h"

/* Checks what every way of making a plain tensor takes, and describes the result. */
static pln_status describe(const char *call, pln_device *device, pln_dtype dtype, pln_shape shape,
                           pln_tensor *description) {
    if (!device)
        return pln_fail_null(call, "device");
    if (pln_dtype_size(dtype) == 0)
        return PLN_REFUSE("%s: dtype is %s, expected f32, f16, bf16 or i32", call,
                          pln_dtype_name(dtype));
    if (pln_shape_check("the tensor", &shape) != PLN_OK)
        return PLN_REFUSE("%s: %s", call, pln_last_error());
    description->device = device;
    description->dtype = dtype;
    description->shape = shape;
    description->bytes = (size_t)pln_shape_elements(&shape) * pln_dtype_size(dtype);
    return PLN_OK;
}

pln_status pln_tensor_publish(const pln_tensor *description, pln_tensor **result) {
    pln_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor)
        return pln_fail_host_memory("tensor_new");
    *tensor = *description;
    atomic_init(&tensor->references, 1);
    pln_device_retain(tensor->device);
    if (tensor->base)
        pln_tensor_retain(tensor->base);
    *result = tensor;
    return PLN_OK;
}

pln_status pln_tensor_create(const pln_tensor *description, pln_tensor **tensor) {
    pln_tensor owner = *description;
    owner.owns_memory = true;
    pln_status status = pln_pool_allocate(owner.device, owner.bytes, &owner.memory);
    if (status == PLN_OK)
        status = pln_tensor_publish(&owner, tensor);
    if (status != PLN_OK)
        pln_pool_release(owner.device, &owner.memory);
    return status;
}

pln_status pln_tensor_allocate(pln_device *device, pln_dtype dtype, pln_shape shape,
                               pln_tensor **tensor) {
    *tensor = NULL;
    pln_tensor description = {0};
    pln_status status = describe("tensor_new", device, dtype, shape, &description);
    return status == PLN_OK ? pln_tensor_create(&description, tensor) : status;
}

pln_status pln_tensor_new(pln_device *device, pln_dtype dtype, pln_shape shape, const void *data,
                          pln_tensor **tensor) {
    if (!tensor)
        return pln_fail_null("tensor_new", "tensor");
    pln_status status = pln_tensor_allocate(device, dtype, shape, tensor);
    pln_tensor *made = *tensor;
    if (!made)
        return status;
    status = data ? device->backend->write(device, &made->memory, 0, data, made->bytes)
                  : device->backend->fill(device, &made->memory, 0, 0, made->bytes);
    if (status != PLN_OK) {
        pln_tensor_free(made);
        *tensor = NULL;
    }
    return status;
}

pln_status pln_tensor_wrap(pln_device *device, pln_dtype dtype, pln_shape shape, void *memory,
                           pln_tensor **tensor) {
    if (!tensor)
        return pln_fail_null("tensor_wrap", "tensor");
    *tensor = NULL;
    pln_tensor description = {0};
    pln_status status = describe("tensor_wrap", device, dtype, shape, &description);
    if (status != PLN_OK)
        return status;
    if (!memory)
        return pln_fail_null("tensor_wrap", "memory");
    if ((uintptr_t)memory % pln_dtype_size(dtype) != 0)
        return PLN_REFUSE("tensor_wrap: memory is not aligned to %zu bytes", pln_dtype_size(dtype));
    status = device->backend->adopt(device, memory, description.bytes, &description.memory);
    return status == PLN_OK ? pln_tensor_publish(&description, tensor) : status;
}

pln_status pln_tensor_check_range(const char *call, const char *name, const pln_tensor *tensor,
                                  size_t offset, size_t size) {
    if (!tensor)
        return pln_fail_null(call, name);
    if (tensor->dtype == PLN_PACKED)
        return PLN_REFUSE("%s: %s is a packed weight, whose layout is private", call, name);
    if (offset > tensor->bytes || size > tensor->bytes - offset)
        return PLN_REFUSE("%s: %s has %zu bytes, too few for %zu at offset %zu", call, name,
                          tensor->bytes, size, offset);
    return PLN_OK;
}

pln_status pln_tensor_view(pln_tensor *base, size_t offset, pln_dtype dtype, pln_shape shape,
                           pln_tensor **view) {
    if (view)
        *view = NULL;
    if (!view || !base)
        return pln_fail_null("tensor_view", view ? "base" : "view");
    pln_tensor description = {0};
    pln_status status = describe("tensor_view", base->device, dtype, shape, &description);
    if (status == PLN_OK)
        status = pln_tensor_check_range("tensor_view", "base", base, offset, description.bytes);
    if (status != PLN_OK)
        return status;
    if ((pln_tensor_address(base) + offset) % pln_dtype_size(dtype) != 0)
        return PLN_REFUSE("tensor_view: offset %zu is not aligned to %zu bytes", offset,
                          pln_dtype_size(dtype));
    description.memory = base->memory;
    description.offset = base->offset + offset;
    description.base = base->base ? base->base : base;
    return pln_tensor_publish(&description, view);
}

pln_tensor *pln_tensor_retain(pln_tensor *tensor) {
    atomic_fetch_add(&tensor->references, 1);
    return tensor;
}

void pln_tensor_free(pln_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) > 1)
        return;
    if (tensor->owns_memory)
        pln_pool_release(tensor->device, &tensor->memory);
    if (tensor->weight.offload)
        tensor->weight.offload->release(tensor);
    pln_tensor_free(tensor->base);
    pln_device_free(tensor->device);
    free(tensor);
}

pln_dtype pln_tensor_dtype(const pln_tensor *tensor) {
    return tensor ? tensor->dtype : PLN_NO_DTYPE;
}

pln_shape pln_tensor_shape(const pln_tensor *tensor) {
    return tensor ? tensor->shape : (pln_shape){0};
}

size_t pln_tensor_bytes(const pln_tensor *tensor) {
    return tensor ? tensor->bytes : 0;
}

pln_status pln_tensor_memory(pln_tensor *tensor, void **memory) {
    if (!memory)
        return pln_fail_null("tensor_memory", "memory");
    *memory = NULL;
    pln_status status = pln_tensor_check_range("tensor_memory", "tensor", tensor, 0, 0);
    if (status != PLN_OK)
        return status;
    if (tensor->device->kind == PLN_DEVICE_VULKAN)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "tensor_memory: the caller cannot address the memory of device %s",
                        tensor->device->name);
    *memory = (void *)(uintptr_t)pln_tensor_address(tensor);
    return PLN_OK;
}

pln_status pln_tensor_write_range(pln_tensor *tensor, size_t offset, const void *data,
                                  size_t size) {
    pln_status status = pln_tensor_check_range("tensor_write", "tensor", tensor, offset, size);
    if (status != PLN_OK || size == 0)
        return status;
    if (!data)
        return pln_fail_null("tensor_write", "data");
    pln_device *device = tensor->device;
    return device->backend->write(device, &tensor->memory, tensor->offset + offset, data, size);
}

pln_status pln_tensor_read_range(const pln_tensor *tensor, size_t offset, void *data, size_t size) {
    pln_status status = pln_tensor_check_range("tensor_read", "tensor", tensor, offset, size);
    if (status != PLN_OK || size == 0)
        return status;
    if (!data)
        return pln_fail_null("tensor_read", "data");
    pln_device *device = tensor->device;
    return device->backend->read(device, &tensor->memory, tensor->offset + offset, data, size);
}

static pln_status check_host_size(const char *call, const pln_tensor *tensor, size_t size) {
    pln_status status = pln_tensor_check_range(call, "tensor", tensor, 0, 0);
    if (status == PLN_OK && size < pln_tensor_bytes(tensor))
        return PLN_REFUSE("%s: data has %zu bytes, expected at least %zu", call, size,
                          tensor->bytes);
    return status;
}

pln_status pln_tensor_write(pln_tensor *tensor, const void *data, size_t size) {
    pln_status status = check_host_size("tensor_write", tensor, size);
    return status == PLN_OK ? pln_tensor_write_range(tensor, 0, data, tensor->bytes) : status;
}

pln_status pln_tensor_read(const pln_tensor *tensor, void *data, size_t size) {
    pln_status status = check_host_size("tensor_read", tensor, size);
    return status == PLN_OK ? pln_tensor_read_range(tensor, 0, data, tensor->bytes) : status;
}

pln_status pln_tensor_copy(pln_tensor *target, size_t target_offset, const pln_tensor *source,
                           size_t source_offset, size_t size) {
    pln_status status =
        pln_tensor_check_range("tensor_copy", "target", target, target_offset, size);
    if (status == PLN_OK)
        status = pln_tensor_check_range("tensor_copy", "source", source, source_offset, size);
    if (status != PLN_OK)
        return status;
    pln_device *device = target->device;
    if (source->device != device)
        return PLN_REFUSE(
            "tensor_copy: source belongs to another device handle (%s) than target (%s)",
            source->device->name, device->name);
    if (size == 0)
        return PLN_OK;
    if (pln_ranges_overlap(pln_tensor_address(target) + target_offset, size,
                           pln_tensor_address(source) + source_offset, size))
        return PLN_REFUSE("tensor_copy: target overlaps source");
    return device->backend->copy(device, &target->memory, target->offset + target_offset,
                                 &source->memory, source->offset + source_offset, size);
}
