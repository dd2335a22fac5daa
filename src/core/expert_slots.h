/* How an expert cache gives out its slots. It is C, CUDA and GLSL, since every back end follows it.
 *
 * An expert's score grows when it is chosen and decays otherwise, in the cache or out of it: with
 * no such history, a small cache would always evict the layer that comes next. A slot has a copy of
 * its expert's score, which fades in case that stack is never used again.
 *
 * The experts that a fetch lacks take the slots with the lowest scores, among those that it does
 * not need: the first such expert takes the first such slot, and so on. No result depends on this.
 */
#ifndef PLANISH_CORE_EXPERT_SLOTS_H
#define PLANISH_CORE_EXPERT_SLOTS_H

#ifndef VULKAN
#include <stdint.h>
typedef struct pln_slot_request pln_slot_request;
#endif

#define PLN_SLOT_BITS 10
#define PLN_MAX_SLOTS (1 << PLN_SLOT_BITS)

/* For a score below 2^26. Lower is evicted sooner. No two slots have the same, and all are below
 * PLN_SLOT_IN_USE. */
#define PLN_SLOT_RANK(score, slot) ((score) >> 5 << PLN_SLOT_BITS | (slot))
#define PLN_SLOT_IN_USE (1u << 31)

/* A cache's table is arrays of 32-bit words. A key names an expert of a stack, and 0 none. */
#define PLN_SLOT_KEYS 0
#define PLN_SLOT_SCORES PLN_MAX_SLOTS
#define PLN_SLOT_FETCHED (2 * PLN_MAX_SLOTS) /* 64 bits: the experts copied so far */
#define PLN_SLOT_TABLE_WORDS (PLN_SLOT_FETCHED + 2)

/* One fetch. Each expert's score loses its `decay`th part, and gains `gain` for each row that chose
 * it. The score of a slot that has another stack's expert loses its `fade`th part. */
struct pln_slot_request {
    uint64_t table;
    uint64_t scores;  /* u32 [expert_count] */
    uint64_t experts; /* i32 [choices] */
    uint64_t slots;   /* likewise: where each is now, or -1 for no expert */
    uint64_t owners;  /* i32 [slot_count]: which of this stack's experts each has, or -1 */
    uint32_t choices, rows, expert_count, slot_count;
    uint32_t first_key, decay, gain, fade;
};

#endif
