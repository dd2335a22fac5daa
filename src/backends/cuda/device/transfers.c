/* Moving bytes, in order with the queue. Only a plain read waits for it: a write travels in kernel
 * arguments or through the staging ring, and a submission's reads come back through the ring. */
#include <string.h>

#include "backends/cuda/device/runtime_arguments.h"
#include "backends/cuda/device/state.h"

/* Up to this size a kernel moves the bytes sooner than a DMA engine could start. */
enum { KERNEL_TRANSFER_BYTES = 4 * PLN_CUDA_SMALL_WRITE };

static CUevent event_of(const pln_cuda *cuda, const pln_transfer *transfer) {
    return cuda->staged[transfer - cuda->staging.transfers];
}

static pln_status await_transfer(void *cuda, const pln_transfer *transfer) {
    return pln_cuda_check(pln_cu.cuEventSynchronize(event_of(cuda, transfer)), "moving a tensor");
}

CUresult pln_cuda_open_staging(pln_cuda *cuda) {
    cuda->staging.await = await_transfer;
    cuda->staging.owner = cuda;
    CUresult result = pln_cu.cuMemHostAlloc((void **)&cuda->staging.bytes, PLN_STAGING_BYTES,
                                            CU_MEMHOSTALLOC_DEVICEMAP);
    for (int i = 0; i < PLN_STAGING_TRANSFERS && !result; i++)
        result = pln_cu.cuEventCreate(&cuda->staged[i], CU_EVENT_DISABLE_TIMING);
    return result;
}

void pln_cuda_close_staging(pln_cuda *cuda) {
    for (int i = 0; i < PLN_STAGING_TRANSFERS && cuda->staged[i]; i++)
        pln_cu.cuEventDestroy(cuda->staged[i]);
    if (cuda->staging.bytes)
        pln_cu.cuMemFreeHost(cuda->staging.bytes);
}

pln_status pln_cuda_write_small(pln_cuda *cuda, CUdeviceptr target, const void *data, size_t size) {
    pln_cuda_recorder recorder = pln_cuda_direct(cuda, cuda->queue);
    pln_status status = PLN_OK;
    for (size_t done = 0; done < size && status == PLN_OK; done += PLN_CUDA_SMALL_WRITE) {
        pln_cuda_small_write piece = {
            .target = (uint8_t *)(uintptr_t)(target + done),
            .size = pln_min(size - done, PLN_CUDA_SMALL_WRITE),
        };
        memcpy(piece.data, (const uint8_t *)data + done, piece.size);
        status = pln_cuda_emit(&recorder, &(pln_cuda_launch){.module = "runtime",
                                                             .function = "write_small",
                                                             .threads = 256,
                                                             .arguments = &piece});
    }
    return status;
}

static pln_status queue_copy(pln_cuda *cuda, pln_cuda_transfer copy) {
    if (copy.size > KERNEL_TRANSFER_BYTES)
        return pln_cuda_check(
            pln_cu.cuMemcpyAsync(copy.target, copy.source, copy.size, cuda->queue),
            "moving a tensor");
    pln_cuda_recorder recorder = pln_cuda_direct(cuda, cuda->queue);
    return pln_cuda_emit(&recorder, &(pln_cuda_launch){.module = "runtime",
                                                       .function = "copy_small",
                                                       .threads = 256,
                                                       .arguments = &copy});
}

/* Writes `source` to the address, or if that is NULL reads from there. It needs the lock. */
static pln_status stage(pln_cuda *cuda, CUdeviceptr address, const char *source, char *destination,
                        size_t size) {
    pln_status status = PLN_OK;
    for (size_t done = 0; done < size && status == PLN_OK; done += PLN_STAGING_PIECE) {
        pln_transfer *piece;
        status = pln_staging_begin(&cuda->staging, size - done, source ? NULL : destination + done,
                                   &piece);
        if (status != PLN_OK)
            return status;
        char *staged = cuda->staging.bytes + piece->offset;
        if (source)
            memcpy(staged, source + done, piece->size);
        status = queue_copy(
            cuda, source ? (pln_cuda_transfer){address + done, (uintptr_t)staged, piece->size}
                         : (pln_cuda_transfer){(uintptr_t)staged, address + done, piece->size});
        if (status == PLN_OK)
            status = pln_cuda_check(pln_cu.cuEventRecord(event_of(cuda, piece), cuda->queue),
                                    "moving a tensor");
    }
    return status;
}

pln_status pln_cuda_write(pln_device *device, const pln_memory *memory, size_t offset,
                          const void *data, size_t size) {
    pln_cuda *cuda = pln_cuda_enter(device);
    if (size <= KERNEL_TRANSFER_BYTES)
        return pln_cuda_leave(pln_cuda_write_small(cuda, memory->address + offset, data, size));
    pthread_mutex_lock(&cuda->staging_lock);
    pln_status status = stage(cuda, memory->address + offset, data, NULL, size);
    pthread_mutex_unlock(&cuda->staging_lock);
    return pln_cuda_leave(status);
}

pln_status pln_cuda_queue_reads(pln_cuda *cuda, const pln_read *reads, size_t count,
                                uint64_t *transfers) {
    pln_status status = PLN_OK;
    pthread_mutex_lock(&cuda->staging_lock);
    for (size_t i = 0; i < count && status == PLN_OK; i++)
        status = stage(cuda, pln_read_address(&reads[i]), NULL, reads[i].data, reads[i].size);
    *transfers = count > 0 ? cuda->staging.begun : 0;
    /* Nobody will wait for these, so none may be left to fill its buffer later. */
    if (status != PLN_OK)
        (void)pln_staging_end(&cuda->staging, cuda->staging.begun);
    pthread_mutex_unlock(&cuda->staging_lock);
    return status;
}

pln_status pln_cuda_end_transfers(pln_cuda *cuda, uint64_t transfers) {
    pthread_mutex_lock(&cuda->staging_lock);
    pln_status status = pln_staging_end(&cuda->staging, transfers);
    pthread_mutex_unlock(&cuda->staging_lock);
    return status;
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
