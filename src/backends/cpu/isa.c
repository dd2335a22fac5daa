#include "backends/cpu/isa.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

typedef enum level { SCALAR, NARROW_VECTORS, WIDE_VECTORS } level;

#if defined(__x86_64__)

static bool has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}

static pln_isa best_up_to(level cap) {
    if (cap == SCALAR || !has_avx2())
        return pln_isa_scalar;
    if (cap == NARROW_VECTORS || !has_avx512())
        return pln_isa_avx2;
    pln_isa isa = pln_isa_avx512;
    if (__builtin_cpu_supports("avx512bf16"))
        isa.multiply_bf16 = pln_multiply_bf16_avx512;
    return isa;
}

#elif defined(__aarch64__)

static bool has_dot_product(void) {
#if defined(__linux__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__APPLE__)
    return true;
#else
    return false;
#endif
}

static pln_isa best_up_to(level cap) {
    return cap != SCALAR && has_dot_product() ? pln_isa_neon : pln_isa_scalar;
}

#else

static pln_isa best_up_to(level cap) {
    (void)cap;
    return pln_isa_scalar;
}

#endif

pln_status pln_isa_choose(const char *cap, pln_isa *isa) {
    if (!cap || !*cap || strcmp(cap, "avx512") == 0)
        *isa = best_up_to(WIDE_VECTORS);
    else if (strcmp(cap, "avx2") == 0 || strcmp(cap, "neon") == 0)
        *isa = best_up_to(NARROW_VECTORS);
    else if (strcmp(cap, "scalar") == 0)
        *isa = best_up_to(SCALAR);
    else
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "PLANISH_CPU is \"%s\", expected scalar, avx2, avx512 or neon", cap);
    return PLN_OK;
}
