#include "backends/cpu/device/isa.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

typedef enum level {
    SCALAR,
    NARROW_VECTORS,
    NARROW_DOTS,
    WIDE_VECTORS,
    MATRICES,
    ROUNDED_MATRICES
} level;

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

static bool has_avx_vnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1 << 4);
}

/* Linux lends the tile registers only to a process that asks for them. */
static bool claim_amx(void) {
#if defined(__linux__)
    enum { BF16_AND_TILE = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & BF16_AND_TILE) == BF16_AND_TILE &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

static pln_isa best_up_to(level cap) {
    if (cap == SCALAR || !has_avx2())
        return pln_isa_scalar;
    bool is_wide = cap >= WIDE_VECTORS && has_avx512();
    pln_isa isa = is_wide ? pln_isa_avx512 : pln_isa_avx2;
    isa.bypasses_cache = __builtin_cpu_is("amd");
    if (!is_wide && cap >= NARROW_DOTS && has_avx_vnni()) {
        isa.name = "AVX2 and VNNI";
        isa.multiply_int8 = pln_multiply_int8_avxvnni;
    }
    if (is_wide && __builtin_cpu_supports("avx512bf16")) {
        isa.multiply_bf16 = pln_multiply_bf16_avx512;
        isa.run_chain = pln_run_chain_avx512bf16;
    }
    if (isa.multiply_bf16 && cap >= MATRICES && claim_amx()) {
        isa.rounds_weights = cap == ROUNDED_MATRICES;
        isa.name = isa.rounds_weights ? "AVX-512 and AMX in bf16" : "AVX-512 and AMX";
        isa.multiply_bf16 = pln_multiply_bf16_amx;
        isa.widen_codes = pln_widen_codes_amx;
        isa.multiply_codes = pln_multiply_codes_amx;
    }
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

static bool has_i8mm(void) {
#if defined(__linux__)
    enum { I8MM = 1 << 13 }; /* HWCAP2_I8MM, which older headers lack */
    return (getauxval(AT_HWCAP2) & I8MM) != 0;
#elif defined(__APPLE__)
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname("hw.optional.arm.FEAT_I8MM", &value, &size, NULL, 0) == 0 && value;
#else
    return false;
#endif
}

static pln_isa best_up_to(level cap) {
    if (cap == SCALAR || !has_dot_product())
        return pln_isa_scalar;
    pln_isa isa = pln_isa_neon;
    if (cap >= MATRICES && has_i8mm()) {
        isa.name = "NEON and i8mm";
        isa.multiply_int8 = pln_multiply_int8_i8mm;
    }
    return isa;
}

#else

static pln_isa best_up_to(level cap) {
    (void)cap;
    return pln_isa_scalar;
}

#endif

pln_status pln_isa_choose(const char *cap, pln_isa *isa) {
    static const struct {
        const char *name;
        level level;
    } caps[] = {{"", MATRICES},
                {"scalar", SCALAR},
                {"avx2", NARROW_VECTORS},
                {"avxvnni", NARROW_DOTS},
                {"avx512", WIDE_VECTORS},
                {"amx", MATRICES},
                {"amxbf16", ROUNDED_MATRICES},
                {"neon", NARROW_VECTORS},
                {"i8mm", MATRICES}};
    for (size_t i = 0; i < sizeof caps / sizeof *caps; i++) {
        if (strcmp(cap ? cap : "", caps[i].name) == 0) {
            *isa = best_up_to(caps[i].level);
            return PLN_OK;
        }
    }
    return pln_fail(
        PLN_ERROR_ARGUMENT,
        "PLANISH_CPU is \"%s\", expected scalar, avx2, avxvnni, avx512, amx, amxbf16, neon or i8mm",
        cap);
}
