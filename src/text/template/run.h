/* One parse or one rendering: its memory, its budget of work and its first error.
 *
 * Errors stick. After the first, allocating and spending fail and every function returns at once
 * with an empty result, so only loops and the caller at the top need to check. */
#ifndef PLANISH_TEXT_TEMPLATE_RUN_H
#define PLANISH_TEXT_TEMPLATE_RUN_H

#include <planish/base.h>

/* docs/limits.md lists these. */
enum {
    JINJA_MAX_SOURCE = 1 << 20,
    JINJA_MAX_NAME = 256,
    JINJA_MAX_MEMORY = 256 << 20,
    JINJA_MAX_STEPS = 20 * 1000 * 1000,
    JINJA_MAX_DEPTH = 256,
    JINJA_MAX_RANGE = 100 * 1000,
};

/* Start from {0}. */
typedef struct jinja_run {
    pln_status status;
    int line; /* of the template, for messages; 0 if none applies */
    int depth;
    size_t steps;
    size_t memory;
    struct jinja_block *blocks;
    size_t changes; /* to namespaces, generators and loops, which are all that can change */
    struct jinja_value *integers; /* for ranges: `integer_count` upwards from 0, and down again */
    size_t integer_count;
} jinja_run;

/* Frees everything that the run allocated. */
void pln_jinja_release(jinja_run *run);

/* Zeroed memory that lasts as long as the run, or NULL. */
void *pln_jinja_allocate(jinja_run *run, size_t count, size_t size);

void pln_jinja_fail(jinja_run *run, pln_status status, const char *format, ...) PLN_PRINTF(3);

/* Counts work. False once the run has failed, for this or any other reason. */
bool pln_jinja_spend(jinja_run *run, size_t steps);

/* Guards a recursive call; if it returns true, match it with leave(). */
bool pln_jinja_enter(jinja_run *run);

static inline void leave(jinja_run *run) {
    run->depth--;
}

#endif
