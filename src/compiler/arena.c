/* Places intermediates by lifetime. It plays the schedule through: a kernel's results and scratch
 * take the best-fitting gaps, and only then are the values that it was last to read given up. */
#include <stdlib.h>
#include <string.h>

#include "compiler/compile.h"
#include "compiler/uses.h"

typedef struct gap {
    size_t offset, size;
} gap;

typedef struct arena {
    gap *gaps; /* by rising offset, with no two touching */
    size_t gap_count;
    size_t size;
} arena;

static size_t aligned(size_t bytes) {
    return (bytes + PLN_MEMORY_ALIGNMENT - 1) / PLN_MEMORY_ALIGNMENT * PLN_MEMORY_ALIGNMENT;
}

static void remove_gap(arena *self, size_t index) {
    self->gap_count--;
    memmove(&self->gaps[index], &self->gaps[index + 1], (self->gap_count - index) * sizeof(gap));
}

/* With no gap large enough the arena grows, from the start of a gap at its end if there is one. */
static size_t take_from_end(arena *self, size_t size) {
    size_t offset = self->size;
    if (self->gap_count > 0) {
        gap last = self->gaps[self->gap_count - 1];
        if (last.offset + last.size == self->size) {
            offset = last.offset;
            self->gap_count--;
        }
    }
    self->size = offset + size;
    return offset;
}

static size_t take(arena *self, size_t bytes) {
    size_t size = aligned(bytes);
    gap *best = NULL;
    for (gap *each = self->gaps; each < self->gaps + self->gap_count; each++)
        if (each->size >= size && (!best || each->size < best->size))
            best = each;
    if (!best)
        return take_from_end(self, size);
    size_t offset = best->offset;
    best->offset += size;
    best->size -= size;
    if (best->size == 0)
        remove_gap(self, (size_t)(best - self->gaps));
    return offset;
}

static void join_with_next(arena *self, size_t index) {
    gap *first = &self->gaps[index];
    if (index + 1 < self->gap_count && first->offset + first->size == first[1].offset) {
        first->size += first[1].size;
        remove_gap(self, index + 1);
    }
}

static void give_back(arena *self, size_t offset, size_t bytes) {
    size_t index = self->gap_count++;
    for (; index > 0 && self->gaps[index - 1].offset > offset; index--)
        self->gaps[index] = self->gaps[index - 1];
    self->gaps[index] = (gap){offset, aligned(bytes)};
    join_with_next(self, index);
    if (index > 0)
        join_with_next(self, index - 1);
}

static void plan_kernel(arena *self, pln_ir *ir, int index) {
    pln_kernel *kernel = &ir->kernels[index];
    pln_uses uses;
    pln_kernel_uses(kernel, &uses);
    for (int i = 0; i < uses.write_count; i++) {
        pln_storage *result = pln_storage_of(uses.writes[i]);
        if (!result->tensor)
            result->offset = take(self, result->bytes);
    }
    size_t scratch_bytes = ir->device->backend->scratch_bytes(ir->device, kernel);
    if (scratch_bytes > 0) {
        kernel->scratch = take(self, scratch_bytes);
        give_back(self, kernel->scratch, scratch_bytes);
    }
    for (int i = 0; i < uses.write_count; i++) {
        const pln_storage *result = pln_storage_of(uses.writes[i]);
        if (!result->tensor && result->last_reader == PLN_NO_GROUP)
            give_back(self, result->offset, result->bytes);
    }
    for (int i = 0; i < uses.read_count; i++) {
        const pln_storage *operand = pln_storage_of(uses.reads[i].buffer);
        if (!operand->tensor && operand->last_reader == index && !pln_read_is_repeated(&uses, i))
            give_back(self, operand->offset, operand->bytes);
    }
}

pln_status pln_ir_plan_arena(pln_ir *ir) {
    /* Stopping here keeps the next kernel's sums from overflowing. */
    const size_t largest = SIZE_MAX / 4;
    /* Gaps lie between live values, so there is at most one more of them, and one while joining. */
    arena self = {.gaps = calloc((size_t)ir->kernel_count * PLN_MAX_WRITES + 2, sizeof(gap))};
    if (!self.gaps)
        return pln_fail_host_memory("compile");
    for (int i = 0; i < ir->kernel_count && self.size <= largest; i++)
        plan_kernel(&self, ir, i);
    free(self.gaps);
    if (self.size > largest)
        return pln_fail(PLN_ERROR_MEMORY, "compile: the intermediates need more than %zu bytes",
                        largest);
    ir->arena_bytes = self.size;
    return PLN_OK;
}
