#include "backends/cuda/device/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define TEXT_OF(name) #name

pln_cuda_driver pln_cu;

static pthread_once_t opened = PTHREAD_ONCE_INIT;
static char problem[160];

static void find_function(void *library, const char *name, void *member) {
    void *function = dlsym(library, name);
    memcpy(member, &function, sizeof function);
    if (!function)
        (void)snprintf(problem, sizeof problem, "the NVIDIA driver is too old: it lacks %s", name);
}

static const char *error_text(CUresult result) {
    const char *text = NULL;
    pln_cu.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

static void start_driver(void) {
    int version = 0;
    CUresult result = pln_cu.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = pln_cu.cuDriverGetVersion(&version);
    if (result != CUDA_SUCCESS)
        (void)snprintf(problem, sizeof problem, "the NVIDIA driver says: %s", error_text(result));
    else if (version / 1000 < CUDA_VERSION / 1000)
        (void)snprintf(problem, sizeof problem,
                       "the NVIDIA driver is for CUDA %d, and this build needs CUDA %d",
                       version / 1000, CUDA_VERSION / 1000);
}

static void open_driver(void) {
    /* Never closed: the driver starts threads that outlive any one device. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        (void)snprintf(problem, sizeof problem, "no NVIDIA driver (libcuda.so.1) is installed");
        return;
    }
#define FIND(name) find_function(library, TEXT_OF(name), &pln_cu.name);
    PLN_CUDA_FUNCTIONS(FIND)
#undef FIND
    if (!problem[0])
        start_driver();
}

const char *pln_cuda_driver_problem(void) {
    pthread_once(&opened, open_driver);
    return problem[0] ? problem : NULL;
}

pln_status pln_cuda_check(CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS)
        return PLN_OK;
    pln_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? PLN_ERROR_MEMORY : PLN_ERROR_DEVICE;
    return pln_fail(status, "cuda: %s: %s", doing, error_text(result));
}
