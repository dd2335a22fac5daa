#include "engine/schedule/lookup.h"

#include "common/arithmetic.h"

#include <stdlib.h>

enum {
    SHORTEST = 3, /* match worth a guess */
    LONGEST = 32, /* beyond this a match is no surer */
    MOST_CANDIDATES = 16,
};

/* Chains of the positions that follow runs of SHORTEST tokens with one hash, the latest first. */
typedef struct chains {
    size_t capacity; /* of both arrays: a power of two */
    size_t end;      /* the positions before this are in it */
    uint32_t *heads; /* 0 ends a chain */
    uint32_t *earlier;
} chains;

static uint32_t *head_for(const chains *c, const int32_t *tokens, size_t position) {
    uint64_t hash = 0;
    for (size_t i = position - SHORTEST; i < position; i++)
        hash = (hash + (uint32_t)tokens[i]) * 0x9e3779b97f4a7c15u;
    return &c->heads[(hash >> 32) & (c->capacity - 1)];
}

/* Leaves out the last position, which nothing follows yet. */
static bool catch_up(chains *c, const int32_t *tokens, size_t count) {
    if (count > c->capacity) {
        size_t capacity = 256;
        while (capacity < count)
            capacity *= 2;
        uint32_t *both = calloc(2 * capacity, sizeof *both);
        if (!both)
            return false;
        free(c->heads);
        *c = (chains){capacity, SHORTEST, both, both + capacity};
    }
    for (; c->end < count; c->end++) {
        uint32_t *head = head_for(c, tokens, c->end);
        c->earlier[c->end] = *head;
        *head = (uint32_t)c->end;
    }
    return true;
}

static size_t match_length(const int32_t *tokens, size_t position, size_t count) {
    size_t length = 0;
    while (length < pln_min(position, LONGEST) &&
           tokens[position - length - 1] == tokens[count - length - 1])
        length++;
    return length;
}

static size_t propose(void *user, void **state, const pln_draft_query *query, int32_t *guesses) {
    (void)user;
    const int32_t *tokens = query->tokens;
    size_t count = query->count, longest = 0, source = 0;
    chains *c = *state = *state ? *state : calloc(1, sizeof *c);
    if (!c || count <= SHORTEST || !catch_up(c, tokens, count))
        return 0;
    size_t position = *head_for(c, tokens, count);
    for (int tried = 0; position && tried < MOST_CANDIDATES && longest < LONGEST; tried++) {
        size_t length = match_length(tokens, position, count);
        if (length > longest) {
            longest = length;
            source = position;
        }
        position = c->earlier[position];
    }
    /* A short match is often chance, so it is followed no further than it has held. */
    size_t made = longest < SHORTEST ? 0 : pln_min(query->most, longest - 1);
    for (size_t i = 0; i < made; i++)
        guesses[i] = source + i < count ? tokens[source + i] : guesses[source + i - count];
    return made;
}

static void release(void *user, void *state) {
    (void)user;
    free(((chains *)state)->heads);
    free(state);
}

const pln_drafter pln_lookup_drafter = {.propose = propose, .release = release};
