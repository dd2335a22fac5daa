/* Allocations laid end to end. The driver rounds each allocation up to whole granules of 2 MB,
 * which would add half to a small model's weights. So middling sizes take the next addresses of one
 * large range instead, and neighbours share the granule in which one ends and the next begins. */
#include <stdlib.h>

#include "backends/cuda/device/state.h"

enum { SMALLEST = 256 << 10, LARGEST = 128 << 20 }; /* beyond these the driver wastes little */

typedef struct pln_cuda_granule {
    CUdeviceptr address;
    int users;
} granule;

/* An allocation: the end of a shared granule, whole granules, and the start of a shared one. Any
 * of the three may be missing. */
typedef struct piece {
    granule *head, *tail;
    CUdeviceptr body;
    size_t body_size;
} piece;

static CUmemAllocationProp memory_kind(const pln_cuda *cuda) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = cuda->device},
    };
}

size_t pln_cuda_whole_granules(const pln_cuda *cuda, size_t size) {
    return pln_round_up(size, cuda->granularity);
}

CUresult pln_cuda_map_memory(const pln_cuda *cuda, CUdeviceptr address, size_t size) {
    CUmemAllocationProp kind = memory_kind(cuda);
    CUmemGenericAllocationHandle memory;
    CUresult result = pln_cu.cuMemCreate(&memory, size, &kind, 0);
    if (result)
        return result;
    result = pln_cu.cuMemMap(address, size, 0, memory, 0);
    pln_cu.cuMemRelease(memory); /* the mapping keeps it */
    if (result)
        return result;
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    result = pln_cu.cuMemSetAccess(address, size, &access, 1);
    if (result)
        pln_cu.cuMemUnmap(address, size);
    return result;
}

/* A card that claims virtual memory may still be refused the addresses, as under `ulimit -v`. */
void pln_cuda_open_range(pln_cuda *cuda) {
    CUmemAllocationProp kind = memory_kind(cuda);
    if (!cuda->has_virtual_memory ||
        pln_cu.cuMemGetAllocationGranularity(&cuda->granularity, &kind,
                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM)) {
        cuda->has_virtual_memory = false;
        return;
    }
    size_t size = pln_cuda_whole_granules(cuda, 2 * cuda->total_bytes);
    cuda->has_virtual_memory = !pln_cu.cuMemAddressReserve(&cuda->range.base, size, 0, 0, 0);
    cuda->range.size = cuda->has_virtual_memory ? size : 0;
}

void pln_cuda_close_range(pln_cuda *cuda) {
    if (cuda->range.size)
        pln_cu.cuMemAddressFree(cuda->range.base, cuda->range.size);
}

static void leave_granule(pln_cuda *cuda, granule *shared) {
    if (!shared || --shared->users)
        return;
    if (shared == cuda->range.open) {
        cuda->range.open = NULL;
        cuda->range.used = pln_cuda_whole_granules(cuda, cuda->range.used);
    }
    pln_cu.cuMemUnmap(shared->address, cuda->granularity);
    free(shared);
}

static void unmap_piece(pln_cuda *cuda, piece *own) {
    if (own->body_size)
        pln_cu.cuMemUnmap(own->body, own->body_size);
    leave_granule(cuda, own->head);
    leave_granule(cuda, own->tail);
    free(own);
}

static granule *new_granule(const pln_cuda *cuda, CUdeviceptr address) {
    granule *shared = malloc(sizeof *shared);
    if (!shared || pln_cuda_map_memory(cuda, address, cuda->granularity) != CUDA_SUCCESS) {
        free(shared);
        return NULL;
    }
    *shared = (granule){address, 1};
    return shared;
}

/* Maps what the range lacks up to offset `end`. */
static bool map_piece(pln_cuda *cuda, size_t end, piece *own) {
    pln_cuda_range *range = &cuda->range;
    size_t mapped = pln_cuda_whole_granules(cuda, range->used);
    size_t body_end = end / cuda->granularity * cuda->granularity;
    if (body_end > mapped) {
        own->body = range->base + mapped;
        if (pln_cuda_map_memory(cuda, own->body, body_end - mapped) != CUDA_SUCCESS)
            return false;
        own->body_size = body_end - mapped;
    }
    bool has_tail = end > mapped && end > body_end;
    if (has_tail)
        own->tail = new_granule(cuda, range->base + body_end);
    if (has_tail && !own->tail)
        return false;
    own->head = range->open;
    if (own->head)
        own->head->users++;
    if (end >= mapped)
        range->open = own->tail;
    return true;
}

bool pln_cuda_allocate_tightly(pln_cuda *cuda, size_t size, pln_memory *memory) {
    piece *own = size >= SMALLEST && size <= LARGEST ? calloc(1, sizeof *own) : NULL;
    if (!own)
        return false;
    pln_cuda_range *range = &cuda->range;
    pthread_mutex_lock(&range->lock);
    size_t end = range->used + pln_round_up(size, PLN_MEMORY_ALIGNMENT);
    bool fits = end <= range->size && map_piece(cuda, end, own);
    if (fits) {
        *memory = (pln_memory){range->base + range->used, size, own};
        range->used = end;
        range->pieces++;
    } else {
        unmap_piece(cuda, own);
    }
    pthread_mutex_unlock(&range->lock);
    return fits;
}

void pln_cuda_release_tight(pln_cuda *cuda, pln_memory *memory) {
    pthread_mutex_lock(&cuda->range.lock);
    unmap_piece(cuda, memory->handle);
    if (--cuda->range.pieces == 0)
        cuda->range.used = 0;
    pthread_mutex_unlock(&cuda->range.lock);
}
