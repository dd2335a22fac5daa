#include "compiler/space.h"

#include <string.h>

#include "common/arithmetic.h"
#include "core/shape.h"

pln_space pln_map_space(const pln_map_kernel *map) {
    pln_space space = {.rank = map->rank};
    memcpy(space.sizes, map->space, sizeof space.sizes);
    return space;
}

pln_space pln_row_space(const pln_buffer *buffer) {
    return (pln_space){2, {pln_shape_rows(&buffer->shape), pln_shape_columns(&buffer->shape)}};
}

bool pln_access_is_whole(const pln_access *access, const pln_space *space) {
    int64_t span = 1;
    for (int axis = space->rank - 1; axis >= 0; axis--) {
        if (space->sizes[axis] > 1 && access->strides[axis] != span)
            return false;
        span *= space->sizes[axis];
    }
    return access->offset == 0 && span == pln_shape_elements(&access->buffer->shape);
}

/* Simplifies a space for `count` reads at once. */
static void simplify(pln_space *space, pln_access *const *accesses, int count) {
    int rank = 0;
    for (int axis = 0; axis < space->rank; axis++) {
        int64_t size = space->sizes[axis];
        if (size == 1)
            continue;
        bool joins = rank > 0;
        for (int i = 0; i < count && joins; i++)
            joins = accesses[i]->strides[rank - 1] == accesses[i]->strides[axis] * size;
        if (joins)
            space->sizes[rank - 1] *= size;
        else
            space->sizes[rank++] = size;
        for (int i = 0; i < count; i++)
            accesses[i]->strides[rank - 1] = accesses[i]->strides[axis];
    }
    for (int axis = rank; axis < PLN_MAX_SPACE_RANK; axis++) {
        space->sizes[axis] = 1;
        for (int i = 0; i < count; i++)
            accesses[i]->strides[axis] = 0;
    }
    space->rank = rank > 0 ? rank : 1;
}

bool pln_access_move(pln_access *access, const pln_space *from, const pln_space *to) {
    if (!access->buffer)
        return true;
    pln_space runs = *from;
    pln_access old = *access;
    simplify(&runs, (pln_access *[]){&old}, 1);

    memset(access->strides, 0, sizeof access->strides);
    int run = runs.rank - 1;
    int64_t covered = 1; /* how much of the run the axes so far make up */
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        int64_t size = to->sizes[axis];
        if (size == 1)
            continue;
        if (run < 0 || runs.sizes[run] / covered % size != 0)
            return false;
        access->strides[axis] = old.strides[run] * covered;
        covered *= size;
        if (covered == runs.sizes[run]) {
            run--;
            covered = 1;
        }
    }
    return true;
}

bool pln_epilogue_move(pln_epilogue *epilogue, const pln_space *from, const pln_space *to) {
    for (int i = 0; i < epilogue->count; i++)
        if (!pln_access_move(&epilogue->steps[i].operand, from, to))
            return false;
    return true;
}

/* The space that has an axis boundary wherever `a` or `b` has one. */
static bool common_space(pln_space a, pln_space b, pln_space *common) {
    common->rank = 0;
    for (int i = 0, j = 0; i < a.rank && j < b.rank;) {
        int64_t size = pln_min(a.sizes[i], b.sizes[j]);
        if (a.sizes[i] % size != 0 || b.sizes[j] % size != 0 || common->rank == PLN_MAX_SPACE_RANK)
            return false;
        common->sizes[common->rank++] = size;
        a.sizes[i] /= size;
        b.sizes[j] /= size;
        i += a.sizes[i] == 1;
        j += b.sizes[j] == 1;
    }
    return true;
}

static void set_space(pln_map_kernel *map, const pln_space *space) {
    map->rank = space->rank;
    memcpy(map->space, space->sizes, sizeof map->space);
}

bool pln_map_refine(pln_map_kernel *map, const pln_space *other) {
    pln_space old = pln_map_space(map), common = {0};
    if (!common_space(old, *other, &common))
        return false;
    set_space(map, &common);
    return pln_access_move(&map->source, &old, &common) &&
           pln_epilogue_move(&map->epilogue, &old, &common);
}

void pln_map_simplify(pln_map_kernel *map) {
    pln_access *accesses[1 + PLN_MAX_STEPS] = {&map->source};
    for (int i = 0; i < map->epilogue.count; i++)
        accesses[1 + i] = &map->epilogue.steps[i].operand;
    pln_space space = pln_map_space(map);
    simplify(&space, accesses, 1 + map->epilogue.count);
    set_space(map, &space);
}
