#include "text/template/run.h"

#include "common/arithmetic.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 32 << 10 };

typedef struct jinja_block {
    struct jinja_block *next;
    size_t used, size;
    uint64_t words[];
} jinja_block;

void pln_jinja_release(jinja_run *run) {
    while (run->blocks) {
        jinja_block *next = run->blocks->next;
        free(run->blocks);
        run->blocks = next;
    }
}

static void fail_for_size(jinja_run *run) {
    pln_jinja_fail(run, PLN_ERROR_LIMIT, "needs more than %d MiB", JINJA_MAX_MEMORY >> 20);
}

/* A large request gets a block to itself, behind the one that is being filled. */
static jinja_block *add_block(jinja_run *run, size_t bytes) {
    bool large = bytes > BLOCK_BYTES / 4;
    size_t size = large ? bytes : BLOCK_BYTES;
    if (size > JINJA_MAX_MEMORY - run->memory) {
        fail_for_size(run);
        return NULL;
    }
    jinja_block *block = calloc(1, sizeof *block + size);
    if (!block) {
        pln_jinja_fail(run, PLN_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    run->memory += size;
    block->size = size;
    jinja_block **link = large && run->blocks ? &run->blocks->next : &run->blocks;
    block->next = *link;
    *link = block;
    return block;
}

void *pln_jinja_allocate(jinja_run *run, size_t count, size_t size) {
    if (size && count > JINJA_MAX_MEMORY / size)
        fail_for_size(run);
    if (run->status)
        return NULL;
    size_t bytes = pln_round_up(count * size, sizeof(uint64_t));
    jinja_block *block = run->blocks;
    if (!block || bytes > block->size - block->used)
        block = add_block(run, bytes);
    if (!block)
        return NULL;
    void *memory = (char *)block->words + block->used;
    block->used += bytes;
    return memory;
}

void pln_jinja_fail(jinja_run *run, pln_status status, const char *format, ...) {
    if (run->status)
        return;
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    run->status = status;
    if (run->line)
        pln_fail(status, "line %d: %s", run->line, cause);
    else
        pln_fail(status, "%s", cause);
}

bool pln_jinja_spend(jinja_run *run, size_t steps) {
    if (steps > JINJA_MAX_STEPS - run->steps)
        pln_jinja_fail(run, PLN_ERROR_LIMIT, "takes more than %d steps", JINJA_MAX_STEPS);
    else
        run->steps += steps;
    return !run->status;
}

bool pln_jinja_enter(jinja_run *run) {
    if (run->depth >= JINJA_MAX_DEPTH)
        pln_jinja_fail(run, PLN_ERROR_LIMIT, "nests more than %d deep", JINJA_MAX_DEPTH);
    if (!pln_jinja_spend(run, 1))
        return false;
    run->depth++;
    return true;
}
