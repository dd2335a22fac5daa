/* Large allocations are cut one after another from a mapping that asks for huge pages, so that even
 * weights smaller than a huge page lie on them. Each is unmapped on its own. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/cpu/device/device.h"

enum { LARGE_BYTES = 128 << 10, HUGE_PAGE_BYTES = 2 << 20, RESERVE_BYTES = 256 << 20 };

static size_t whole_pages(size_t size) {
    return (size_t)pln_round_up((int64_t)size, sysconf(_SC_PAGESIZE));
}

static char *map_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
#if defined(MADV_HUGEPAGE)
    (void)madvise(pages, size, MADV_HUGEPAGE);
#endif
    return pages;
}

void pln_cpu_drop_reserve(pln_reserve *reserve) {
    if (reserve->size > 0)
        munmap(reserve->start, reserve->size);
    reserve->size = 0;
}

static char *cut_from_reserve(pln_reserve *reserve, size_t size) {
    char *pages = NULL;
    pthread_mutex_lock(&reserve->mutex);
    if (reserve->size < size) {
        pln_cpu_drop_reserve(reserve);
        reserve->start = map_pages(RESERVE_BYTES);
        reserve->size = reserve->start ? RESERVE_BYTES : 0;
    }
    if (reserve->size >= size) {
        pages = reserve->start;
        reserve->start += size;
        reserve->size -= size;
    }
    pthread_mutex_unlock(&reserve->mutex);
    return pages;
}

static void *allocate_large(pln_cpu *cpu, size_t size) {
    if (size > (size_t)PTRDIFF_MAX - HUGE_PAGE_BYTES)
        return NULL;
    size = whole_pages(size);
    char *pages = size <= RESERVE_BYTES / 4 ? cut_from_reserve(&cpu->reserve, size) : NULL;
    return pages ? pages : map_pages(size);
}

pln_status pln_cpu_allocate(pln_device *device, size_t size, pln_memory *memory) {
    void *pointer = NULL;
    if (size >= LARGE_BYTES)
        pointer = allocate_large(device->state, size);
    else if (posix_memalign(&pointer, PLN_MEMORY_ALIGNMENT, size > 0 ? size : 1) != 0)
        pointer = NULL;
    if (!pointer)
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory for %zu bytes", size);
    *memory = (pln_memory){.address = (uintptr_t)pointer, .size = size, .handle = pointer};
    return PLN_OK;
}

void pln_cpu_release(pln_device *device, pln_memory *memory) {
    (void)device;
    if (memory->size >= LARGE_BYTES)
        munmap(memory->handle, whole_pages(memory->size));
    else
        free(memory->handle);
    *memory = (pln_memory){0};
}
