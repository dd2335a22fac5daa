/* How long a step of so many rows takes in a context, as learnt from those that it has run. */
#ifndef PLANISH_ENGINE_PACE_H
#define PLANISH_ENGINE_PACE_H

#include <stdbool.h>
#include <stddef.h>

enum { PLN_PACED_ROWS = 256 }; /* larger steps are bound by arithmetic, and not worth knowing */

/* Start from {.on_host}. A step takes `unit` times what its rows usually cost, times their own
 * correction. The first follows the sequences' lengths and the machine's load. */
typedef struct pln_pace {
    bool on_host;
    double unit;                           /* seconds; 0 until a step has run */
    float corrections[PLN_PACED_ROWS + 1]; /* 0 until a step of that size has run */
    size_t last_rows, steps;

    double compile_seconds; /* what a new size must wait for */
    bool is_compiled[PLN_PACED_ROWS + 1];
    float padding_seconds[PLN_PACED_ROWS + 1]; /* lost so far for want of that size's program */
} pln_pace;

double pln_seconds(void);

/* `rows` is a bucket. */
void pln_pace_learn(pln_pace *pace, size_t rows, double seconds);
double pln_pace_seconds(const pln_pace *pace, size_t rows);

void pln_pace_compiled(pln_pace *pace, size_t rows, double seconds);

/* How long the step must wait for a program: 0 if it has one, or can be padded to one. */
double pln_pace_wait(const pln_pace *pace, size_t rows);

/* The size to run a step at. Until padding has lost as much time as compiling its own program would
 * take, that is the next that has one, or else `widest`, which later steps may well need. */
size_t pln_pace_pad(pln_pace *pace, size_t rows, size_t widest);

/* What one more row usually adds. */
double pln_pace_row_seconds(const pln_pace *pace);

#endif
