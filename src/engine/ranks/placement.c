#include "engine/ranks/placement.h"

#include "common/arithmetic.h"
#include "support/reserved.h"
#include "support/siphash.h"
#include "support/try.h"

#include <string.h>
#include <unistd.h>

/* A description is the hardware and then its kernels. A CPU's bits follow from the kernels alone.
 */
static uint64_t arithmetic_of(const pln_device_info *info) {
    const char *kernels = strrchr(info->description, ',');
    const char *text = kernels && info->kind == PLN_DEVICE_CPU ? kernels : info->description;
    return pln_siphash((pln_digest){.low = info->kind}, text, strlen(text)).low;
}

pln_status pln_site_of(pln_device *device, pln_site *site) {
    pln_device_info info;
    char host[256] = "";
    PLN_TRY(pln_device_describe(device, &info));
    (void)gethostname(host, sizeof host - 1);
    pln_digest which = {(uint64_t)info.kind, (uint64_t)info.index};
    *site = (pln_site){.kind = info.kind,
                       .total_bytes = info.total_bytes,
                       .free_bytes = info.free_bytes,
                       .memory = pln_siphash(which, host, strlen(host)).low,
                       .arithmetic = arithmetic_of(&info)};
    return PLN_OK;
}

int pln_count_sharers(const pln_site *sites, int ranks, int rank) {
    int count = 0;
    for (int other = 0; other < ranks; other++)
        count += sites[other].memory == sites[rank].memory;
    return count;
}

/* Cards of one model report slightly different sizes. */
static bool is_about(uint64_t a, uint64_t b) {
    return a - a / 8 <= b && b - b / 8 <= a;
}

static pln_status check_site(const pln_site *sites, int rank, pln_split split) {
    if (sites[rank].kind == PLN_DEVICE_VULKAN)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "rank %d is on Vulkan, which cannot share a model with other devices",
                        rank);
    /* Each rank picks the experts and the next token for itself, and all must pick the same. */
    if (split == PLN_SPLIT_TENSORS && sites[rank].arithmetic != sites[0].arithmetic)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "a split by tensors needs devices of one kind, but rank %d has other "
                        "hardware or kernels than rank 0: split by layers instead",
                        rank);
    return PLN_OK;
}

pln_status pln_place(const pln_site *sites, int ranks, pln_split split, pln_share *share) {
    bool are_equal = true;
    for (int rank = 0; rank < ranks && ranks > 1; rank++) {
        PLN_TRY(check_site(sites, rank, split));
        are_equal &= sites[rank].arithmetic == sites[0].arithmetic &&
                     is_about(sites[rank].total_bytes, sites[0].total_bytes);
    }
    *share = (pln_share){.ranks = ranks,
                         .by_layers = split == PLN_SPLIT_LAYERS || (!split && !are_equal)};
    for (int rank = 0; rank < ranks && !are_equal; rank++)
        share->portions[rank] =
            (double)sites[rank].free_bytes / pln_count_sharers(sites, ranks, rank);
    for (int rank = 0; rank < ranks; rank++)
        share->has_cpu_rank |= sites[rank].kind == PLN_DEVICE_CPU;
    return PLN_OK;
}

pln_status pln_check_shared_room(const pln_site *sites, int ranks, const uint64_t *bytes) {
    for (int rank = 0; rank < ranks; rank++) {
        uint64_t needed = 0;
        for (int other = 0; other < ranks; other++)
            needed += sites[other].memory == sites[rank].memory ? bytes[other] : 0;
        if (needed > sites[rank].free_bytes)
            return pln_fail(PLN_ERROR_MEMORY,
                            "the weights need %llu MiB on rank %d and the ranks that share its "
                            "memory, but that has %llu MiB free",
                            (unsigned long long)pln_ceil_div(needed, 1 << 20), rank,
                            (unsigned long long)(sites[rank].free_bytes >> 20));
    }
    return PLN_OK;
}

pln_status pln_check_ranks(const pln_ranks *ranks) {
    PLN_TRY(PLN_CHECK_TAIL(pln_ranks, ranks));
    if (!ranks->group == !(ranks->devices && ranks->device_count))
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_ranks needs either devices or a group");
    if ((unsigned)ranks->split > PLN_SPLIT_LAYERS)
        return pln_fail(PLN_ERROR_ARGUMENT, "the split is no pln_split");
    if (ranks->device_count > PLN_MAX_GROUP_SIZE)
        return pln_fail(PLN_ERROR_LIMIT, "a model takes at most %d devices, not %zu",
                        PLN_MAX_GROUP_SIZE, ranks->device_count);
    return PLN_OK;
}
