#include "refusal.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <planish/base.h>

enum { MOST_FRAMES = 12, MOST_FILES = 64 };

static atomic_long requests, first_refused, blocks, mapped_pages, threads;
static atomic_bool is_lasting;
static void *origin[MOST_FRAMES];
static int origin_frames;

/* glibc keeps what a thread's start allocates, with its stack, for the next one. */
static _Thread_local bool is_in_thread_library;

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
    for (int file = 0; file < MOST_FILES; file++)
        files += fcntl(file, F_GETFD) >= 0;
    return (holdings){blocks, mapped_pages, threads, files};
}

static bool grants(void) {
    long first = first_refused;
    if (!first || is_in_thread_library)
        return true;
    long number = ++requests;
    if (number == first)
        origin_frames = backtrace(origin, MOST_FRAMES);
    if (number < first || (number > first && !is_lasting))
        return true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *block) {
    blocks += block && !is_in_thread_library;
    return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
#ifdef UNDER_ADDRESS_SANITIZER
#define REAL(name) __interceptor_##name

/* The sweep counts leaks itself, and LeakSanitizer would count what dlopen keeps. */
PLN_VISIBLE int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return 1;
}

/* The sanitizer's own would not come through malloc. */
PLN_VISIBLE char *strndup(const char *text, size_t most) {
    size_t length = strnlen(text, most);
    char *copy = calloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

PLN_VISIBLE char *strdup(const char *text) {
    return strndup(text, strlen(text));
}
#else
#define REAL(name) __libc_##name
#endif

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *block, size_t size);
void *REAL(memalign)(size_t alignment, size_t size);
void REAL(free)(void *block);

PLN_VISIBLE void *malloc(size_t size) {
    return grants() ? counted(REAL(malloc)(size)) : NULL;
}

PLN_VISIBLE void *calloc(size_t count, size_t size) {
    return grants() ? counted(REAL(calloc)(count, size)) : NULL;
}

PLN_VISIBLE void *realloc(void *block, size_t size) {
    if (!block)
        return malloc(size);
    return grants() ? REAL(realloc)(block, size) : NULL;
}

PLN_VISIBLE void *aligned_alloc(size_t alignment, size_t size) {
    return grants() ? counted(REAL(memalign)(alignment, size)) : NULL;
}

PLN_VISIBLE int posix_memalign(void **block, size_t alignment, size_t size) {
    *block = aligned_alloc(alignment, size);
    return *block ? 0 : ENOMEM;
}

PLN_VISIBLE void free(void *block) {
    blocks -= block && !is_in_thread_library;
    REAL(free)(block);
}

static long pages_in(size_t size) {
    return (long)((size + (size_t)getpagesize() - 1) / (size_t)getpagesize());
}

/* With 64-bit offsets this is mmap64, and a library built without them calls the other name. */
PLN_VISIBLE void *mmap(void *address, size_t size, int access, int flags, int file, off_t offset) {
    long pages = grants() ? syscall(SYS_mmap, address, size, access, flags, file, offset) : -1;
    mapped_pages += pages == -1 ? 0 : pages_in(size);
    return (void *)pages;
}

PLN_VISIBLE __typeof__(mmap) narrow_mmap __asm__("mmap")
    __attribute__((alias("mmap64"), nothrow, leaf));

PLN_VISIBLE int munmap(void *address, size_t size) {
    mapped_pages -= pages_in(size);
    return (int)syscall(SYS_munmap, address, size);
}

PLN_VISIBLE int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                               void *(*run)(void *), void *argument) {
    if (!grants())
        return EAGAIN;
    is_in_thread_library = true;
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    int error = real(thread, attributes, run, argument);
    is_in_thread_library = false;
    threads += !error;
    return error;
}

PLN_VISIBLE int pthread_join(pthread_t thread, void **result) {
    is_in_thread_library = true;
    __typeof__(pthread_join) *real = dlsym(RTLD_NEXT, "pthread_join");
    int error = real(thread, result);
    is_in_thread_library = false;
    threads -= !error;
    return error;
}
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
