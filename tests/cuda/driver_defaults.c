/* Any function of the driver's that driver.c does not define succeeds, and does nothing. */
#include "backends/cuda/device/driver.h"

#define TEXT_OF(name) #name
#define SUCCEED(name)                                                                              \
    __attribute__((weak)) CUresult default_##name(void) __asm__(TEXT_OF(name));                    \
    CUresult default_##name(void) {                                                                \
        return CUDA_SUCCESS;                                                                       \
    }

PLN_CUDA_FUNCTIONS(SUCCEED)
