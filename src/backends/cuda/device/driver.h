/* The CUDA driver, opened at run time so that the library starts on a machine without one. */
#ifndef PLANISH_CUDA_DRIVER_H
#define PLANISH_CUDA_DRIVER_H

#include <cuda.h>
#include <planish/base.h>

/* cuda.h renames some of these to their current version, which is the symbol looked up. */
#define PLN_CUDA_FUNCTIONS(F)                                                                      \
    F(cuInit)                                                                                      \
    F(cuDriverGetVersion)                                                                          \
    F(cuGetErrorString)                                                                            \
    F(cuDeviceGet)                                                                                 \
    F(cuDeviceGetCount)                                                                            \
    F(cuDeviceGetName)                                                                             \
    F(cuDeviceGetUuid)                                                                             \
    F(cuDeviceGetAttribute)                                                                        \
    F(cuDevicePrimaryCtxRetain)                                                                    \
    F(cuDevicePrimaryCtxRelease)                                                                   \
    F(cuCtxPushCurrent)                                                                            \
    F(cuCtxPopCurrent)                                                                             \
    F(cuStreamCreate)                                                                              \
    F(cuStreamDestroy)                                                                             \
    F(cuStreamSynchronize)                                                                         \
    F(cuStreamWaitEvent)                                                                           \
    F(cuStreamBeginCapture)                                                                        \
    F(cuStreamEndCapture)                                                                          \
    F(cuEventCreate)                                                                               \
    F(cuEventDestroy)                                                                              \
    F(cuEventRecord)                                                                               \
    F(cuEventQuery)                                                                                \
    F(cuEventSynchronize)                                                                          \
    F(cuGraphInstantiateWithFlags)                                                                 \
    F(cuGraphLaunch)                                                                               \
    F(cuGraphDestroy)                                                                              \
    F(cuGraphExecDestroy)                                                                          \
    F(cuModuleLoadData)                                                                            \
    F(cuModuleUnload)                                                                              \
    F(cuModuleGetFunction)                                                                         \
    F(cuFuncGetAttribute)                                                                          \
    F(cuFuncSetAttribute)                                                                          \
    F(cuLaunchKernelEx)                                                                            \
    F(cuMemGetInfo)                                                                                \
    F(cuMemAlloc)                                                                                  \
    F(cuMemFree)                                                                                   \
    F(cuMemHostAlloc)                                                                              \
    F(cuMemFreeHost)                                                                               \
    F(cuMemcpyHtoDAsync)                                                                           \
    F(cuMemcpyDtoHAsync)                                                                           \
    F(cuMemcpy2DAsync)                                                                             \
    F(cuMemcpyAsync)                                                                               \
    F(cuMemsetD8Async)                                                                             \
    F(cuPointerGetAttribute)                                                                       \
    F(cuMemGetAllocationGranularity)                                                               \
    F(cuMemAddressReserve)                                                                         \
    F(cuMemAddressFree)                                                                            \
    F(cuMemCreate)                                                                                 \
    F(cuMemRelease)                                                                                \
    F(cuMemMap)                                                                                    \
    F(cuMemUnmap)                                                                                  \
    F(cuMemSetAccess)                                                                              \
    F(cuTensorMapEncodeTiled)

typedef struct pln_cuda_driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator
#define PLN_CUDA_MEMBER(name) __typeof__(name) *name;
    PLN_CUDA_FUNCTIONS(PLN_CUDA_MEMBER)
#undef PLN_CUDA_MEMBER
} pln_cuda_driver;

/* Filled once a process. Use it only after pln_cuda_driver_problem has returned NULL. */
extern pln_cuda_driver pln_cu;

/* Opens the driver if need be. Returns NULL, or why it cannot be used. */
const char *pln_cuda_driver_problem(void);

/* PLN_OK, or a failure that says what was being done. */
pln_status pln_cuda_check(CUresult result, const char *doing);

#endif
