/* Device memory and transfers. */
#include <string.h>

#include "backends/cuda/device/runtime_arguments.h"
#include "backends/cuda/device/state.h"

/* Up to this size a write travels in kernel arguments, and need not wait for the queue. */
enum { QUEUED_WRITE_BYTES = 16 * PLN_CUDA_SMALL_WRITE };

pln_status pln_cuda_allocate(pln_device *device, size_t size, pln_memory *memory) {
    if (pln_cuda_allocate_tightly(pln_cuda_enter(device), size, memory))
        return pln_cuda_leave(PLN_OK);
    CUdeviceptr address = 0;
    CUresult result = pln_cu.cuMemAlloc(&address, size);
    *memory = (pln_memory){.address = address, .size = size};
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return pln_cuda_leave(
            pln_fail(PLN_ERROR_MEMORY, "%s has no room for %zu more bytes", device->name, size));
    return pln_cuda_leave(pln_cuda_check(result, "allocating memory"));
}

void pln_cuda_release(pln_device *device, pln_memory *memory) {
    pln_cuda *cuda = pln_cuda_enter(device);
    pln_cu.cuStreamSynchronize(cuda->queue);
    if (memory->handle)
        pln_cuda_release_tight(cuda, memory);
    else
        pln_cu.cuMemFree(memory->address);
    pln_cuda_leave(PLN_OK);
}

static bool find_device_address(uintptr_t pointer, CUdeviceptr *address) {
    return pln_cu.cuPointerGetAttribute(address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer) ==
           CUDA_SUCCESS;
}

pln_status pln_cuda_adopt(pln_device *device, void *pointer, size_t size, pln_memory *memory) {
    pln_cuda_enter(device);
    CUdeviceptr first, last;
    if (!find_device_address((uintptr_t)pointer, &first) ||
        !find_device_address((uintptr_t)pointer + size - 1, &last))
        return pln_cuda_leave(
            pln_fail(PLN_ERROR_ARGUMENT,
                     "%s cannot address these %zu bytes: give device or page-locked memory",
                     device->name, size));
    *memory = (pln_memory){.address = first, .size = size};
    return pln_cuda_leave(PLN_OK);
}

pln_status pln_cuda_write_small(pln_cuda *cuda, CUdeviceptr target, const void *data, size_t size) {
    pln_cuda_recorder recorder = pln_cuda_direct(cuda, cuda->queue);
    pln_status status = PLN_OK;
    for (size_t done = 0; done < size && status == PLN_OK; done += PLN_CUDA_SMALL_WRITE) {
        pln_cuda_small_write piece = {
            .target = (uint8_t *)(uintptr_t)(target + done),
            .size = size - done < PLN_CUDA_SMALL_WRITE ? size - done : PLN_CUDA_SMALL_WRITE,
        };
        memcpy(piece.data, (const uint8_t *)data + done, piece.size);
        status = pln_cuda_emit(&recorder, &(pln_cuda_launch){.module = "runtime",
                                                             .function = "write_small",
                                                             .threads = 256,
                                                             .arguments = &piece});
    }
    return status;
}

pln_status pln_cuda_write(pln_device *device, const pln_memory *memory, size_t offset,
                          const void *data, size_t size) {
    pln_cuda *cuda = pln_cuda_enter(device);
    if (size <= QUEUED_WRITE_BYTES)
        return pln_cuda_leave(pln_cuda_write_small(cuda, memory->address + offset, data, size));
    CUresult result = pln_cu.cuMemcpyHtoDAsync(memory->address + offset, data, size, cuda->queue);
    if (!result)
        result = pln_cu.cuStreamSynchronize(cuda->queue);
    return pln_cuda_leave(pln_cuda_check(result, "writing a tensor"));
}

pln_status pln_cuda_read(pln_device *device, const pln_memory *memory, size_t offset, void *data,
                         size_t size) {
    pln_cuda *cuda = pln_cuda_enter(device);
    CUresult result = pln_cu.cuMemcpyDtoHAsync(data, memory->address + offset, size, cuda->queue);
    if (!result)
        result = pln_cu.cuStreamSynchronize(cuda->queue);
    return pln_cuda_leave(pln_cuda_check(result, "reading a tensor"));
}

pln_status pln_cuda_copy(pln_device *device, const pln_memory *target, size_t target_offset,
                         const pln_memory *source, size_t source_offset, size_t size) {
    pln_cuda *cuda = pln_cuda_enter(device);
    CUresult result = pln_cu.cuMemcpyAsync(target->address + target_offset,
                                           source->address + source_offset, size, cuda->queue);
    return pln_cuda_leave(pln_cuda_check(result, "copying a tensor"));
}

pln_status pln_cuda_fill(pln_device *device, const pln_memory *memory, size_t offset, uint8_t byte,
                         size_t size) {
    pln_cuda *cuda = pln_cuda_enter(device);
    CUresult result = pln_cu.cuMemsetD8Async(memory->address + offset, byte, size, cuda->queue);
    return pln_cuda_leave(pln_cuda_check(result, "filling a tensor"));
}
