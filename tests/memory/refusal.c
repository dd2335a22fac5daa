#include "refusal.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <planish/base.h>

enum { MOST_FRAMES = 12, MOST_FILES = 64, MOST_SEGMENTS = 8 };

static atomic_long requests, first_refused, blocks, mapped_pages, threads;
static atomic_bool is_lasting;
static void *origin[MOST_FRAMES];
static int origin_frames;

/* glibc keeps what a thread's start allocates, with its stack, for the next one. */
static _Thread_local bool is_in_thread_library;

/* Where the code of this program and of Planish's libraries lies, if drivers are spared. */
static struct { uintptr_t start, size; } segments[MOST_SEGMENTS];
static int segment_count;

#define CALLER ((uintptr_t)__builtin_return_address(0))

static int note_segments(struct dl_phdr_info *object, size_t size, void *user) {
    (void)size, (void)user;
    if (*object->dlpi_name && !strstr(object->dlpi_name, "/libplanish"))
        return 0;
    for (int i = 0; i < object->dlpi_phnum && segment_count < MOST_SEGMENTS; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        if (header->p_type == PT_LOAD && header->p_flags & PF_X) {
            segments[segment_count].start = object->dlpi_addr + header->p_vaddr;
            segments[segment_count++].size = header->p_memsz;
        }
    }
    return 0;
}

void refusal_spare_drivers(void) {
    dl_iterate_phdr(note_segments, NULL);
}

static bool is_watched(uintptr_t caller) {
    for (int i = 0; i < segment_count; i++) {
        if (caller - segments[i].start < segments[i].size)
            return true;
    }
    return segment_count == 0 && !is_in_thread_library;
}

void refusal_start(long nth, bool lasts) {
    backtrace(origin, 1); /* its first call allocates */
    requests = 0;
    is_lasting = lasts;
    first_refused = nth;
}

void refusal_stop(void) {
    first_refused = 0;
}

long refusal_requests(void) {
    return requests;
}

void refusal_print_origin(void) {
    backtrace_symbols_fd(origin, origin_frames, STDERR_FILENO);
}

holdings refusal_holdings(void) {
    long files = 0;
    for (int file = 0; file < MOST_FILES && segment_count == 0; file++)
        files += fcntl(file, F_GETFD) >= 0;
    return (holdings){blocks, mapped_pages, threads, files};
}

static bool grants(uintptr_t caller) {
    long first = first_refused;
    if (!first || !is_watched(caller))
        return true;
    long number = ++requests;
    if (number == first)
        origin_frames = backtrace(origin, MOST_FRAMES);
    if (number < first || (number > first && !is_lasting))
        return true;
    errno = ENOMEM;
    return false;
}

/* One library may free what another allocated, so with drivers spared a counted block ends in a
 * mark. */
static const char mark[8] = "\xc5\x1d\x9e\x07\xb3\x68\xf1\x42";

static size_t with_mark(size_t size) {
    return segment_count && size < SIZE_MAX - sizeof mark ? size + sizeof mark : size;
}

static char *mark_of(void *block) {
    return (char *)block + malloc_usable_size(block) - sizeof mark;
}

static void *counted(void *block, bool counts) {
    if (block && counts && segment_count)
        memcpy(mark_of(block), mark, sizeof mark);
    blocks += block && counts;
    return block;
}

/* Says whether the block had been counted. */
static bool uncount(void *block) {
    bool counts = block && !is_in_thread_library;
    if (counts && segment_count) {
        counts = malloc_usable_size(block) >= sizeof mark &&
                 memcmp(mark_of(block), mark, sizeof mark) == 0;
        if (counts)
            memset(mark_of(block), 0, sizeof mark);
    }
    blocks -= counts;
    return counts;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
#ifdef UNDER_ADDRESS_SANITIZER
#define REAL(name) __interceptor_##name

/* The sweep counts leaks itself, and LeakSanitizer would count what dlopen keeps. */
PLN_VISIBLE int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return 1;
}
#else
#define REAL(name) __libc_##name
#endif

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *block, size_t size);
void *REAL(memalign)(size_t alignment, size_t size);
void REAL(free)(void *block);

static void *allocate(uintptr_t caller, size_t size) {
    return grants(caller) ? counted(REAL(malloc)(with_mark(size)), is_watched(caller)) : NULL;
}

static void *allocate_aligned(uintptr_t caller, size_t alignment, size_t size) {
    if (!grants(caller))
        return NULL;
    return counted(REAL(memalign)(alignment, with_mark(size)), is_watched(caller));
}

static char *duplicate(uintptr_t caller, const char *text, size_t length) {
    char *copy = allocate(caller, length + 1);
    if (!copy)
        return NULL;
    copy[length] = 0;
    return memcpy(copy, text, length);
}

PLN_VISIBLE void *malloc(size_t size) {
    return allocate(CALLER, size);
}

PLN_VISIBLE void *calloc(size_t count, size_t size) {
    size_t bytes = size && count > SIZE_MAX / size ? SIZE_MAX : count * size;
    return grants(CALLER) ? counted(REAL(calloc)(1, with_mark(bytes)), is_watched(CALLER)) : NULL;
}

PLN_VISIBLE void *realloc(void *block, size_t size) {
    if (!block)
        return allocate(CALLER, size);
    if (!grants(CALLER))
        return NULL;
    bool counts = uncount(block);
    void *moved = REAL(realloc)(block, with_mark(size));
    counted(moved || size == 0 ? moved : block, counts);
    return moved;
}

PLN_VISIBLE void *aligned_alloc(size_t alignment, size_t size) {
    return allocate_aligned(CALLER, alignment, size);
}

PLN_VISIBLE int posix_memalign(void **block, size_t alignment, size_t size) {
    *block = allocate_aligned(CALLER, alignment, size);
    return *block ? 0 : ENOMEM;
}

/* The sanitizer's own would not come through malloc, and glibc's would hide the caller. */
PLN_VISIBLE char *strndup(const char *text, size_t most) {
    return duplicate(CALLER, text, strnlen(text, most));
}

PLN_VISIBLE char *strdup(const char *text) {
    return duplicate(CALLER, text, strlen(text));
}

PLN_VISIBLE void free(void *block) {
    uncount(block);
    REAL(free)(block);
}

static long pages_in(size_t size) {
    return (long)((size + (size_t)getpagesize() - 1) / (size_t)getpagesize());
}

/* With 64-bit offsets this is mmap64, and a library built without them calls the other name. */
PLN_VISIBLE void *mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
    long pages =
        grants(CALLER) ? syscall(SYS_mmap, address, size, access, flags, file, offset) : -1;
    mapped_pages += pages == -1 || !is_watched(CALLER) ? 0 : pages_in(size);
    return (void *)pages;
}

PLN_VISIBLE __typeof__(mmap) narrow_mmap __asm__("mmap")
    __attribute__((alias("mmap64"), nothrow, leaf));

PLN_VISIBLE int munmap(void *address, size_t size) {
    mapped_pages -= is_watched(CALLER) ? pages_in(size) : 0;
    return (int)syscall(SYS_munmap, address, size);
}

PLN_VISIBLE int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                               void *(*run)(void *), void *argument) {
    if (!grants(CALLER))
        return EAGAIN;
    is_in_thread_library = true;
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    int error = real(thread, attributes, run, argument);
    is_in_thread_library = false;
    threads += !error && is_watched(CALLER);
    return error;
}

PLN_VISIBLE int pthread_join(pthread_t thread, void **result) {
    is_in_thread_library = true;
    __typeof__(pthread_join) *real = dlsym(RTLD_NEXT, "pthread_join");
    int error = real(thread, result);
    is_in_thread_library = false;
    threads -= !error && is_watched(CALLER);
    return error;
}
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
