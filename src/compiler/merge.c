/* Makes a fusion, if no value would be lost, no cycle would form and the back end accepts it. */
#include <stdlib.h>

#include "common/arithmetic.h"
#include "compiler/fuse.h"
#include "compiler/uses.h"

/* A merge looks at every group in its span, so a bound keeps compiling linear. A model's layer
 * has far fewer ops. */
enum { LONGEST_SPAN = 256 };

typedef struct merge {
    pln_ir *ir;
    const int *groups;
    int count;
    int first, last; /* the positions that the groups span */
    pln_uses old[PLN_MAX_MERGED], fused;
} merge;

static bool is_member(const merge *self, int group) {
    for (int i = 0; i < self->count; i++)
        if (self->groups[i] == group)
            return true;
    return false;
}

static bool is_written(const pln_uses *uses, const pln_storage *storage) {
    for (int i = 0; i < uses->write_count; i++)
        if (pln_storage_of(uses->writes[i]) == storage)
            return true;
    return false;
}

static bool is_needed_outside(const merge *self, const pln_storage *storage) {
    int reads_inside = 0;
    for (int member = 0; member < self->count; member++)
        for (int i = 0; i < self->old[member].read_count; i++)
            reads_inside += pln_storage_of(self->old[member].reads[i].buffer) == storage;
    return storage->is_output || storage->reads > reads_inside;
}

static const char *check_values(const merge *self) {
    for (int member = 0; member < self->count; member++) {
        for (int i = 0; i < self->old[member].write_count; i++) {
            const pln_storage *result = pln_storage_of(self->old[member].writes[i]);
            if (!is_written(&self->fused, result) && is_needed_outside(self, result))
                return result->is_output ? "the value between them is an output"
                                         : "another op reads the value between them";
        }
    }
    for (int i = 0; i < self->fused.read_count; i++)
        if (is_member(self, pln_writer(self->fused.reads[i].buffer)))
            return "the kernel would read its own result";
    return NULL;
}

/* Whether only the last member has anything that depends on it, as in a plain chain. The others
 * can then move to its place without a look at the groups between. */
static bool is_plain_chain(const merge *self) {
    for (int member = 0; member < self->count; member++) {
        const pln_ir_group *group = &self->ir->groups[self->groups[member]];
        if (group->position == self->last)
            continue;
        if (group->kernel.main.params.cache || group->kernel.main.params.expert_cache)
            return false;
        for (int i = 0; i < self->old[member].write_count; i++)
            if (is_needed_outside(self, pln_storage_of(self->old[member].writes[i])))
                return false;
    }
    return true;
}

static bool is_awaited(const merge *self, int group, bool members_count) {
    if (group == PLN_NO_GROUP)
        return false;
    return self->ir->groups[group].must_wait || (members_count && is_member(self, group));
}

/* Whether a group directly follows one marked must_wait, or a member if those count. */
static bool follows(const merge *self, int group, bool members_count) {
    const pln_ir_group *entry = &self->ir->groups[group];
    pln_uses uses;
    pln_kernel_uses(&entry->kernel, &uses);
    for (int i = 0; i < uses.read_count; i++)
        if (is_awaited(self, pln_writer(uses.reads[i].buffer), members_count))
            return true;
    return is_awaited(self, pln_ir_group_of(self->ir, entry->after), members_count);
}

/* Marks the groups between the members that depend on one. Those must run after the fused kernel,
 * so there is a cycle if a member depends on one of them. */
static bool mark_dependents(const merge *self) {
    for (int position = self->first; position <= self->last; position++) {
        int group = self->ir->order[position];
        if (group == PLN_NO_GROUP)
            continue;
        if (!is_member(self, group))
            self->ir->groups[group].must_wait = follows(self, group, true);
        else if (follows(self, group, false))
            return false;
    }
    return true;
}

static void clear_marks(const merge *self) {
    for (int position = self->first; position <= self->last; position++)
        if (self->ir->order[position] != PLN_NO_GROUP)
            self->ir->groups[self->ir->order[position]].must_wait = false;
}

static void place(pln_ir *ir, int group, int position) {
    ir->order[position] = group;
    if (group != PLN_NO_GROUP)
        ir->groups[group].position = position;
}

/* Refills the span from its end, so that the empty places fall behind the fused kernel and a chain
 * that goes on growing never crosses them again. */
static void reorder(const merge *self, int survivor) {
    pln_ir *ir = self->ir;
    int next = self->last, earlier_count = 0;
    for (int position = self->last; position >= self->first; position--) {
        int group = ir->order[position];
        if (group == PLN_NO_GROUP)
            continue;
        if (ir->groups[group].must_wait)
            place(ir, group, next--);
        else
            ir->waiting[earlier_count++] = group;
    }
    place(ir, survivor, next--);
    for (int i = 0; i < earlier_count; i++)
        place(ir, ir->waiting[i], next--);
    while (next >= self->first)
        place(ir, PLN_NO_GROUP, next--);
}

static void relink(const pln_uses *uses, int change, int writer) {
    for (int i = 0; i < uses->read_count; i++)
        pln_storage_of(uses->reads[i].buffer)->reads += change;
    for (int i = 0; i < uses->write_count; i++)
        pln_storage_of(uses->writes[i])->writer = writer;
}

static void commit(const merge *self, const pln_kernel *fused) {
    pln_ir *ir = self->ir;
    int survivor = self->groups[self->count - 1], after = PLN_NO_GROUP;
    for (int i = 0; i < self->count; i++) {
        int previous = pln_ir_group_of(ir, ir->groups[self->groups[i]].after);
        if (previous != PLN_NO_GROUP && !is_member(self, previous))
            after = previous;
        relink(&self->old[i], -1, PLN_NO_GROUP);
    }
    relink(&self->fused, 1, survivor);
    for (int i = 0; i < self->count - 1; i++)
        ir->groups[self->groups[i]].merged_into = survivor;
    ir->groups[survivor].kernel = *fused;
    ir->groups[survivor].after = after;
    for (int i = 0; i < self->count; i++)
        ir->order[ir->groups[self->groups[i]].position] = PLN_NO_GROUP;
    reorder(self, survivor);
}

const char *pln_merge(pln_ir *ir, pln_kernel *fused, const int *groups, int count) {
    if (ir->out_of_memory)
        return "out of memory";
    merge self = {.ir = ir, .groups = groups, .count = count, .first = ir->op_count};
    fused->op_count = 0;
    for (int i = 0; i < count; i++) {
        const pln_ir_group *group = &ir->groups[groups[i]];
        fused->op_count += group->kernel.op_count;
        self.first = pln_min(group->position, self.first);
        self.last = pln_max(group->position, self.last);
        pln_kernel_uses(&group->kernel, &self.old[i]);
    }
    pln_kernel_uses(fused, &self.fused);

    const char *reason = check_values(&self);
    if (!reason)
        reason = ir->device->backend->refuses(ir->device, fused);
    if (reason)
        return reason;
    if (is_plain_chain(&self))
        self.first = self.last;
    if (self.last - self.first > LONGEST_SPAN)
        return "too many ops stand between them";
    if (mark_dependents(&self))
        commit(&self, fused);
    else
        reason = "another kernel must run between them";
    clear_marks(&self);
    return reason;
}

void pln_merge_pair(pln_ir *ir, pln_kernel *fused, int first, int second) {
    const char *reason = pln_merge(ir, fused, (int[]){first, second}, 2);
    if (reason)
        pln_note_miss(ir, first, second, reason);
}

void pln_replace(pln_ir *ir, int group, const pln_kernel *kernel) {
    pln_uses uses;
    pln_kernel_uses(&ir->groups[group].kernel, &uses);
    relink(&uses, -1, group);
    pln_kernel_uses(kernel, &uses);
    relink(&uses, 1, group);
    ir->groups[group].kernel = *kernel;
}

void pln_note_miss(pln_ir *ir, int first, int second, const char *reason) {
    if (ir->miss_count == ir->miss_capacity) {
        size_t capacity = 2 * ir->miss_capacity + 16;
        pln_miss *misses = realloc(ir->misses, capacity * sizeof *misses);
        if (!misses) {
            ir->out_of_memory = true;
            return;
        }
        ir->misses = misses;
        ir->miss_capacity = capacity;
    }
    ir->misses[ir->miss_count++] = (pln_miss){first, second, reason};
}

const pln_kernel *pln_producer(const pln_ir *ir, const pln_buffer *buffer) {
    int writer = pln_writer(buffer);
    return writer == PLN_NO_GROUP ? NULL : &ir->groups[writer].kernel;
}

bool pln_same_data(const pln_buffer *a, const pln_buffer *b) {
    if (!a || !b)
        return a == b;
    const pln_storage *first = pln_storage_of(a), *second = pln_storage_of(b);
    return pln_shape_equal(&a->shape, &b->shape) &&
           (first == second || (first->is_input && first->tensor == second->tensor));
}
