/* A context's compiled programs. Each is kept, since they share their arena and their tensors. */
#ifndef PLANISH_ENGINE_STAGES_H
#define PLANISH_ENGINE_STAGES_H

#include "engine/run/layout.h"

typedef struct pln_stage {
    pln_stage_key key;
    pln_program *program;
    unsigned uses;          /* a bit for each pln_io */
    struct pln_stage *next; /* used less recently */
} pln_stage;

/* Start from {0}. */
typedef struct pln_stages {
    pln_stage *latest;
    pln_arena *arena;
    pln_tensor *io[PLN_IO_COUNT];
    int32_t *sent_tables[PLN_IO_BODY]; /* what the page tables hold */
    size_t seats;                      /* their rows */
    uint64_t compiles;
} pln_stages;

/* What a pass needs of the shared tensors, beyond what its keys say. */
typedef struct pln_io_needs {
    size_t seats, stream_rows, list_words, biases;
} pln_io_needs;

/* Those of one bucket: five, again with adapters, and a multi-token head's seven. */
enum { PLN_MOST_STAGES_AT_ONCE = 17 };

/* The arguments of pln_stages_prepare, as followers get them. */
typedef struct pln_preparation {
    pln_io_needs needs;
    pln_stage_key keys[PLN_MOST_STAGES_AT_ONCE];
} pln_preparation;

/* Whether pln_stages_prepare has nothing to do. */
bool pln_stages_are_ready(pln_context *context, const pln_stage_key *keys, size_t count,
                          pln_io_needs needs);

/* Grows the shared tensors, and compiles what is missing. That may free any other program, and
 * lose what the tensors hold. */
pln_status pln_stages_prepare(pln_context *context, const pln_stage_key *keys, size_t count,
                              pln_io_needs needs);

/* Gives NULL if there is none. */
pln_program *pln_stages_find(pln_stages *stages, pln_stage_key key);

/* The only ways to change the shared tensors, so that they are the same on every rank. The source
 * of a copy may be any tensor of the leader's. Offsets and sizes count bytes. */
pln_status pln_io_write(pln_context *context, pln_io io, size_t offset, const void *data,
                        size_t size);
pln_status pln_io_copy(pln_context *context, pln_io io, size_t offset, const pln_tensor *source,
                       size_t source_offset, size_t size);

/* Queues a prepared stage on every rank. The reads are the leader's. */
pln_status pln_stages_submit(pln_context *context, pln_stage_key key, const pln_read *reads,
                             size_t count, pln_ticket *ticket);

/* Frees everything, and leaves the stages usable. */
void pln_stages_release(pln_context *context);

#endif
