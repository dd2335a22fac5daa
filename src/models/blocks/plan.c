/* Listing the weights that a family's tables describe. */
#include "models/blocks/plan.h"

#include "formats/gguf/config.h"
#include "models/blocks/own.h"

#include <stdio.h>

enum { NAME_SIZE = 128 };

/* A tensor of the checkpoint, and the rows of a table that share it. */
typedef struct source {
    const pln_weight_spec *parts, *end;
    char module[NAME_SIZE];
    pln_shape shape;
    int layer;
} source;

static source describe(const pln_planner *p, int layer, const pln_weight_spec *first) {
    source s = {.parts = first, .end = first + 1, .shape.rank = pln_row_rank(first)};
    s.layer = p->in_draft_head ? -1 : layer;
    int at = layer < 0 ? 0 : snprintf(s.module, sizeof s.module, "%s%d.", p->layer_prefix, layer);
    (void)snprintf(s.module + at, sizeof s.module - (size_t)at, "%s", first->name);
    for (int axis = 0; axis < s.shape.rank; axis++)
        s.shape.dims[axis] = p->sizes[first->shape[axis]];
    for (; pln_is_row(s.end) && !s.end->name; s.end++)
        s.shape.dims[0] += p->sizes[s.end->shape[0]];
    return s;
}

static pln_tensor **slot_of(const pln_weight_spec *row, bool is_bias, void *into) {
    void *member = (char *)into + row->offset;
    if (!row->is_projection)
        return member;
    pln_projection *projection = member;
    return is_bias ? &projection->bias : &projection->weight;
}

/* As against an embedding or a stack of experts. */
static bool is_linear(const source *s) {
    return s->parts->is_projection && s->shape.rank == 2 && s->parts->shape[0] != PLN_VOCABULARY;
}

static void want_parts(pln_planner *p, const source *s, const char *name, bool is_bias,
                       void *into) {
    pln_weight_list *list = &p->network->weights;
    pln_shape shape = s->shape;
    shape.rank -= is_bias && shape.rank > 1;
    const pln_tensor_info *info = pln_expect_tensor(list, name, shape);
    int64_t turns = s->parts->alternations ? p->sizes[s->parts->alternations] : 1;
    pln_row_runs runs = {.period = s->shape.dims[0] / turns};
    for (const pln_weight_spec *part = s->parts; info && part < s->end; part++) {
        runs.first += runs.count;
        runs.count = p->sizes[part->shape[0]] / turns;
        pln_projection *projection =
            part->is_projection && !is_bias ? (void *)((char *)into + part->offset) : NULL;
        bool multiplies = projection && (is_linear(s) || s->shape.rank == 3);
        if (projection)
            pln_plan_gathering(p, part, projection);
        pln_want(list,
                 (pln_wanted_weight){.info = info,
                                     .slot = slot_of(part, is_bias, into),
                                     .layer = s->layer,
                                     .own = pln_take_own_rows(p, part),
                                     .packed = projection != NULL,
                                     .linear = is_linear(s) ? projection : NULL,
                                     .stack = s->shape.rank == 3 ? projection : NULL,
                                     .order = multiplies ? &projection->order : NULL,
                                     .negated_exp = part->negated_exp,
                                     .runs = s->end - s->parts > 1 ? runs : (pln_row_runs){0}});
    }
}

/* GGUF has no keys for biases: llama.cpp adds each one that the file holds. */
static bool has_bias(const pln_planner *p, const source *s, const char *name) {
    const pln_checkpoint *checkpoint = p->network->weights.checkpoint;
    return p->sizes[s->parts->bias] || (is_linear(s) && pln_gguf_architecture(checkpoint) &&
                                        pln_checkpoint_find(checkpoint, name));
}

void pln_want_table(pln_planner *p, int layer, const pln_weight_spec *table, void *into) {
    for (int kind = 0; layer >= 0 && !p->in_draft_head && kind < PLN_LAYER_KINDS; kind++)
        p->layers[layer].cached[kind] = (int16_t)p->network->caches[kind].layers;
    for (const pln_weight_spec *row = table; pln_is_row(row) && !*p->config.status;) {
        source s = describe(p, layer, row);
        row = s.end;
        if (pln_element_count(s.shape) == 0)
            continue;
        char name[NAME_SIZE + sizeof ".weight"];
        (void)snprintf(name, sizeof name, "%s%s", s.module, s.parts->bare ? "" : ".weight");
        want_parts(p, &s, name, false, into);
        (void)snprintf(name, sizeof name, "%s.bias", s.module);
        if (has_bias(p, &s, name))
            want_parts(p, &s, name, true, into);
    }
}
