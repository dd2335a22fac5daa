/* NVRTC is opened only here, and declared by hand, so that nothing else needs it installed. */
#include "backends/cuda/device/compile.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NVRTC_OUT_OF_MEMORY = 1, NVRTC_BAD_SOURCE = 6 };

typedef struct nvrtc {
    int (*create)(void **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*log_size)(void *program, size_t *size);
    int (*log)(void *program, char *log);
    int (*cubin_size)(void *program, size_t *size);
    int (*cubin)(void *program, char *cubin);
    int (*destroy)(void **program);
    const char *(*error_text)(int result);
} nvrtc;

static void *open_library(void) {
    static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    void *library = NULL;
    /* It stays mapped once closed, since it is slow to load. */
    for (size_t i = 0; i < sizeof names / sizeof *names && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    return library;
}

static bool find(void *library, const char *name, void *member) {
    void *function = dlsym(library, name);
    memcpy(member, &function, sizeof function);
    return function != NULL;
}

static bool find_functions(void *library, nvrtc *api) {
    return find(library, "nvrtcCreateProgram", &api->create) &&
           find(library, "nvrtcCompileProgram", &api->compile) &&
           find(library, "nvrtcGetProgramLogSize", &api->log_size) &&
           find(library, "nvrtcGetProgramLog", &api->log) &&
           find(library, "nvrtcGetCUBINSize", &api->cubin_size) &&
           find(library, "nvrtcGetCUBIN", &api->cubin) &&
           find(library, "nvrtcDestroyProgram", &api->destroy) &&
           find(library, "nvrtcGetErrorString", &api->error_text);
}

/* cuda_fp16.h and its like are in the include folder beside the library's own. */
static void name_header_folder(void *library, char *option, size_t size) {
    Dl_info info = {0};
    bool is_known = dladdr(dlsym(library, "nvrtcCreateProgram"), &info) && info.dli_fname;
    const char *slash = is_known ? strrchr(info.dli_fname, '/') : NULL;
    if (slash)
        (void)snprintf(option, size, "-I%.*s/../include", (int)(slash - info.dli_fname),
                       info.dli_fname);
    else
        (void)snprintf(option, size, "-I/usr/local/cuda/include");
}

static pln_status fail_with_log(const nvrtc *api, void *program, int result) {
    size_t size = 0;
    char *log = program && !api->log_size(program, &size) && size > 1 ? malloc(size) : NULL;
    pln_status status = result == NVRTC_BAD_SOURCE      ? PLN_ERROR_ARGUMENT
                        : result == NVRTC_OUT_OF_MEMORY ? PLN_ERROR_MEMORY
                                                        : PLN_ERROR_DEVICE;
    pln_fail(status, "%s", log && !api->log(program, log) ? log : api->error_text(result));
    free(log);
    return status;
}

static int take_cubin(const nvrtc *api, void *program, char **cubin) {
    size_t size = 0;
    int result = api->cubin_size(program, &size);
    if (result)
        return result;
    *cubin = malloc(size);
    result = *cubin ? api->cubin(program, *cubin) : NVRTC_OUT_OF_MEMORY;
    if (result) {
        free(*cubin);
        *cubin = NULL;
    }
    return result;
}

static pln_status compile_with(void *library, const char *name, const char *source,
                               const char *architecture, char **cubin) {
    nvrtc api;
    if (!find_functions(library, &api))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the installed NVRTC is too old");
    char target[32], headers[PATH_MAX + 16];
    (void)snprintf(target, sizeof target, "-arch=%s", architecture);
    name_header_folder(library, headers, sizeof headers);
    /* Warnings are off because they would crowd the errors out of a message. */
    const char *options[] = {target, headers, "-std=c++17", "-w"};

    void *program = NULL;
    int result = api.create(&program, source, name, 0, NULL, NULL);
    if (!result)
        result = api.compile(program, sizeof options / sizeof *options, options);
    if (!result)
        result = take_cubin(&api, program, cubin);
    pln_status status = result ? fail_with_log(&api, program, result) : PLN_OK;
    if (program)
        api.destroy(&program);
    return status;
}

pln_status pln_cuda_compile(const char *name, const char *source, const char *architecture,
                            char **cubin) {
    void *library = open_library();
    if (!library)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "CUDA source needs NVRTC (libnvrtc.so), which is not installed");
    pln_status status = compile_with(library, name, source, architecture, cubin);
    dlclose(library);
    return status;
}
