#include "engine/ranks/placement.h"

#include "support/reserved.h"
#include "support/siphash.h"
#include "support/try.h"

#include <string.h>
#include <unistd.h>

pln_status pln_site_of(pln_device *device, pln_site *site) {
    pln_device_info info;
    char host[256] = "";
    PLN_TRY(pln_device_describe(device, &info));
    (void)gethostname(host, sizeof host - 1);
    pln_digest which = {(uint64_t)info.kind, (uint64_t)info.index};
    *site = (pln_site){.kind = info.kind,
                       .total_bytes = info.total_bytes,
                       .free_bytes = info.free_bytes,
                       .memory = pln_siphash(which, host, strlen(host)).low};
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

pln_status pln_place(const pln_site *sites, int ranks, pln_split split, pln_share *share) {
    bool same_kind = true, same_size = true;
    for (int rank = 1; rank < ranks; rank++) {
        same_kind &= sites[rank].kind == sites[0].kind;
        same_size &= is_about(sites[rank].total_bytes, sites[0].total_bytes);
    }
    /* Each rank draws the next token for itself, so their logits must have the same bits. */
    if (split == PLN_SPLIT_TENSORS && !same_kind)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "a split by tensors needs devices of one kind: split by layers instead");
    bool are_equal = same_kind && same_size;
    *share = (pln_share){.ranks = ranks,
                         .by_layers = split == PLN_SPLIT_LAYERS || (!split && !are_equal)};
    for (int rank = 0; rank < ranks && !are_equal; rank++)
        share->portions[rank] =
            (double)sites[rank].free_bytes / pln_count_sharers(sites, ranks, rank);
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
