/* Places intermediates by lifetime. It plays the schedule through: a kernel's results and scratch
 * take the best-fitting gaps, and only then are the values that it was last to read given up. */
#include "common/arithmetic.h"
#include "compiler/compile.h"
#include "compiler/uses.h"
#include "core/ordered.h"

typedef struct gap {
    size_t offset, size;
} gap;

/* The gaps, of which no two touch, are listed twice. */
typedef struct arena {
    pln_ordered by_size; /* size and offset */
    pln_ordered by_end;  /* end and size */
    size_t size;
} arena;

static size_t aligned(size_t bytes) {
    return pln_round_up(bytes, PLN_MEMORY_ALIGNMENT);
}

static void add_gap(arena *self, gap added) {
    pln_ordered_add(&self->by_size, (pln_pair){added.size, added.offset});
    pln_ordered_add(&self->by_end, (pln_pair){added.offset + added.size, added.size});
}

static void remove_gap(arena *self, gap removed) {
    pln_ordered_remove(&self->by_size, (pln_pair){removed.size, removed.offset});
    pln_ordered_remove(&self->by_end, (pln_pair){removed.offset + removed.size, removed.size});
}

/* These two remove the gap that touches `offset` from that side and return its size, or 0. */
static size_t absorb_gap_before(arena *self, size_t offset) {
    pln_pair found;
    if (!pln_ordered_first_from(&self->by_end, offset, &found) || found.key != offset)
        return 0;
    remove_gap(self, (gap){offset - found.value, found.value});
    return found.value;
}

static size_t absorb_gap_after(arena *self, size_t offset) {
    pln_pair found;
    if (!pln_ordered_first_from(&self->by_end, offset, &found) || found.key - found.value != offset)
        return 0;
    remove_gap(self, (gap){offset, found.value});
    return found.value;
}

/* With no gap large enough the arena grows, from the start of a gap at its end if there is one. */
static size_t take(arena *self, size_t bytes) {
    size_t size = aligned(bytes);
    pln_pair best;
    if (!pln_ordered_first_from(&self->by_size, size, &best)) {
        size_t offset = self->size - absorb_gap_before(self, self->size);
        self->size = offset + size;
        return offset;
    }
    remove_gap(self, (gap){best.value, best.key});
    if (best.key > size)
        add_gap(self, (gap){best.value + size, best.key - size});
    return best.value;
}

static void give_back(arena *self, size_t offset, size_t bytes) {
    size_t size = aligned(bytes), before = absorb_gap_before(self, offset);
    add_gap(self, (gap){offset - before, before + size + absorb_gap_after(self, offset + size)});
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
    /* Gaps lie between live values, so there is at most one more of them. */
    size_t most_gaps = (size_t)ir->kernel_count * PLN_MAX_WRITES + 2;
    arena self = {0};
    bool has_room = pln_ordered_reserve(&self.by_size, most_gaps) &&
                    pln_ordered_reserve(&self.by_end, most_gaps);
    for (int i = 0; has_room && i < ir->kernel_count && self.size <= largest; i++)
        plan_kernel(&self, ir, i);
    pln_ordered_free(&self.by_size);
    pln_ordered_free(&self.by_end);
    if (!has_room)
        return pln_fail_host_memory("compile");
    if (self.size > largest)
        return pln_fail(PLN_ERROR_MEMORY, "compile: the intermediates need more than %zu bytes",
                        largest);
    ir->arena_bytes = self.size;
    return PLN_OK;
}
