// A team takes a row in three passes: the largest score, the total, and the shares. Y is the mask.
#version 460
#include "common.glsl"
#include "team.glsl"

ARGUMENTS(pln_vk_softmax_arguments);

uint columns, start, mask_start;

vec4 scores_at(uint column) {
    uint count = columns - column, stride = args.mask.strides[args.rank - 1];
    pln_vk_array mask = pln_vk_array(args.mask.address, trait(Y_TRAIT, args.mask.form), 0);
    precise vec4 scores = load_quad(trait(X_TRAIT, args.x), start + column, count) * args.scale;
    if (mask.form != 0)
        scores += load_quad(mask, mask_start + column * stride, count, stride);
    return first_of(scores, count, -INFINITY);
}

void main() {
    columns = trait(COLUMNS_TRAIT, args.columns);
    uint team = row_team(columns), first = thread_index() % team * 4;
    uint row = group_index() * (THREADS / team) + thread_index() / team;
    uint rest = min(row, args.rows - 1);
    start = rest * columns;
    mask_start = 0;
    for (int axis = args.rank - 2; axis >= 0; axis--)
        mask_start += split_off(rest, args.sizes[axis]) * args.mask.strides[axis];

    float largest = -INFINITY;
    for (uint column = first; column < columns; column += 4 * team)
        largest = max(largest, largest_of(scores_at(column)));
    largest = team_max(largest, team);
    largest = largest == -INFINITY ? 0 : largest;

    precise vec4 sums = vec4(0);
    for (uint column = first; column < columns; column += 4 * team)
        sums += exp(scores_at(column) - largest);
    float total = team_sum(sum_of(sums), team), factor = total == 0 ? 0 : 1 / total;

    pln_vk_array result = trait(OUTPUT_TRAIT, args.result);
    for (uint column = first; column < columns && row < args.rows; column += 4 * team) {
        precise vec4 shares = exp(scores_at(column) - largest) * factor;
        store_quad(result, start + column, columns - column,
                   round_to(dtype_of(result.form), shares));
    }
}
