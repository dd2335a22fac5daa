/* The insides of a program. */
#ifndef PLANISH_RUNTIME_PROGRAM_H
#define PLANISH_RUNTIME_PROGRAM_H

#include "compiler/ir.h"

enum { PLN_RUN_MESSAGE_SIZE = 256 };

struct pln_arena {
    atomic_int references;
    pln_device *device; /* with a reference */
    pln_memory memory;
    pln_program *programs; /* a list of those that have a plan in it */
};

struct pln_program {
    pln_ir ir;
    pln_arena *arena; /* with a reference */
    pln_program *next_in_arena;
    pln_plan *plan;
    pln_plan *moved_plan; /* only while the arena grows */

    /* Tickets count from 1, and ticket t uses slot (t - 1) % PLN_QUEUE_DEPTH. */
    pln_ticket submitted, finished;
    pln_status failure; /* the first that pln_wait has yet to report */
    char message[PLN_RUN_MESSAGE_SIZE];

    /* By kernel, or NULL before a profile. */
    double *seconds;
    uint64_t *cache_bytes;
    char *report;
};

/* Gives a compiled program its place in an arena, and its plan. Leaving frees the plan. */
pln_status pln_arena_join(pln_arena *arena, pln_program *program);
void pln_arena_leave(pln_program *program);

/* Fills the arena with NaN if the program was compiled to. */
pln_status pln_program_poison(pln_program *program);

/* Waits for the submissions up to `ticket`, and keeps any failure for pln_wait. */
void pln_program_finish(pln_program *program, pln_ticket ticket);

/* The bytes of a cache that a kernel reads and writes with its rows as they stand. None are counted
 * for rows that the program itself works out. */
pln_status pln_count_cache_bytes(const pln_kernel *kernel, uint64_t *bytes);

#endif
