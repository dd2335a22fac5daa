/* A ring of host memory that a GPU can reach, through which writes and reads travel without making
 * the host wait. Transfers end in the order that they began. The back end does the locking. */
#ifndef PLANISH_CORE_STAGING_H
#define PLANISH_CORE_STAGING_H

#include <planish/base.h>

enum {
    PLN_STAGING_PIECE = 2 << 20, /* the most of one transfer */
    /* A piece never wraps around, which can waste the room of one. */
    PLN_STAGING_BYTES = (32 << 20) + PLN_STAGING_PIECE,
    PLN_STAGING_TRANSFERS = 2048,
};

typedef struct pln_transfer {
    uint64_t position; /* counts on past the ring's end */
    size_t offset, size;
    void *destination; /* of a read, which is copied there as it ends */
    uint64_t fence;    /* the back end's own */
} pln_transfer;

typedef struct pln_staging {
    char *bytes; /* PLN_STAGING_BYTES of them */
    /* Blocks until the device has done its part of a transfer. */
    pln_status (*await)(void *owner, const pln_transfer *transfer);
    void *owner;
    uint64_t begun, ended; /* counts of transfers */
    uint64_t position;
    pln_transfer transfers[PLN_STAGING_TRANSFERS];
} pln_staging;

/* Makes room for the first piece of `size` bytes, by ending the oldest transfers if it must. The
 * caller then queues the device's part. */
pln_status pln_staging_begin(pln_staging *ring, size_t size, void *destination,
                             pln_transfer **transfer);

/* Ends the first `count` transfers. It does so after a failure too, without copying, so that no
 * destination is written later. */
pln_status pln_staging_end(pln_staging *ring, uint64_t count);

#endif
