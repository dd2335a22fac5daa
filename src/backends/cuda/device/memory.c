/* Device memory, and host memory that the device can reach. */
#include "backends/cuda/device/state.h"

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

/* With unified addressing, which every 64-bit driver has, kernels use the host's own pointer. */
pln_status pln_cuda_allocate_host(pln_device *device, size_t size, pln_memory *memory) {
    pln_cuda_enter(device);
    void *pointer = NULL;
    CUresult result = pln_cu.cuMemHostAlloc(&pointer, size, CU_MEMHOSTALLOC_DEVICEMAP);
    *memory = (pln_memory){.address = (uintptr_t)pointer, .size = size, .handle = pointer};
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return pln_cuda_leave(pln_fail(
            PLN_ERROR_MEMORY, "%s cannot lock %zu more bytes of host memory", device->name, size));
    return pln_cuda_leave(pln_cuda_check(result, "locking host memory"));
}

void pln_cuda_release_host(pln_device *device, pln_memory *memory) {
    pln_cu.cuStreamSynchronize(pln_cuda_enter(device)->queue);
    pln_cu.cuMemFreeHost(memory->handle);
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
