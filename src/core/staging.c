#include "core/staging.h"

#include <string.h>

#include "common/arithmetic.h"

enum { ALIGNMENT = 64 };

static pln_transfer *oldest(pln_staging *ring) {
    return &ring->transfers[ring->ended % PLN_STAGING_TRANSFERS];
}

pln_status pln_staging_end(pln_staging *ring, uint64_t count) {
    pln_status status = PLN_OK;
    for (; ring->ended < count; ring->ended++) {
        const pln_transfer *transfer = oldest(ring);
        if (status == PLN_OK)
            status = ring->await(ring->owner, transfer);
        if (status == PLN_OK && transfer->destination)
            memcpy(transfer->destination, ring->bytes + transfer->offset, transfer->size);
    }
    return status;
}

static bool has_room(pln_staging *ring, uint64_t end) {
    uint64_t pending = ring->begun - ring->ended;
    return pending == 0 ||
           (pending < PLN_STAGING_TRANSFERS && end - oldest(ring)->position <= PLN_STAGING_BYTES);
}

pln_status pln_staging_begin(pln_staging *ring, size_t size, void *destination,
                             pln_transfer **transfer) {
    size = pln_min(size, PLN_STAGING_PIECE);
    bool would_wrap = ring->position % PLN_STAGING_BYTES + size > PLN_STAGING_BYTES;
    uint64_t position =
        (uint64_t)pln_round_up((int64_t)ring->position, would_wrap ? PLN_STAGING_BYTES : 1);
    while (!has_room(ring, position + size)) {
        pln_status status = pln_staging_end(ring, ring->ended + 1);
        if (status != PLN_OK)
            return status;
    }
    *transfer = &ring->transfers[ring->begun++ % PLN_STAGING_TRANSFERS];
    **transfer = (pln_transfer){position, position % PLN_STAGING_BYTES, size, destination, 0};
    ring->position = position + (uint64_t)pln_round_up((int64_t)size, ALIGNMENT);
    return PLN_OK;
}
