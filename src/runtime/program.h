/* The insides of a program. */
#ifndef PLANISH_RUNTIME_PROGRAM_H
#define PLANISH_RUNTIME_PROGRAM_H

#include "compiler/ir.h"

enum { PLN_RUN_MESSAGE_SIZE = 256 };

struct pln_program {
    pln_ir ir;
    pln_memory arena;
    pln_plan *plan;

    /* Tickets count from 1, and ticket t uses slot (t - 1) % PLN_QUEUE_DEPTH. */
    pln_ticket submitted, finished;
    pln_tensor *being_read[PLN_QUEUE_DEPTH]; /* by slot, each with a reference */
    pln_status failure;                      /* the first that pln_wait has yet to report */
    char message[PLN_RUN_MESSAGE_SIZE];

    double *seconds; /* by kernel, or NULL before a profile */
    char *report;
};

/* Fills the arena with NaN if the program was compiled to. */
pln_status pln_program_poison(pln_program *program);

/* Waits for the submissions up to `ticket`, and keeps any failure for pln_wait. */
void pln_program_finish(pln_program *program, pln_ticket ticket);

#endif
