// Sum, mean and cumulative sum. A team takes a line. For a sum its threads take turns at the
// elements; for a cumulative sum each takes a stretch, and starts from the sum of those before.
#version 460
#include "common.glsl"
#include "team.glsl"

ARGUMENTS(pln_vk_lines_arguments);

shared float stretch_sums[THREADS];

void main() {
    int mode = trait(MODE_TRAIT, args.mode);
    pln_vk_array x = trait(X_TRAIT, args.x), result = trait(OUTPUT_TRAIT, args.result);
    uint team = trait(RANK_TRAIT, args.team), thread = thread_index(), lane = thread % team;
    uint line = group_index() * (THREADS / team) + thread / team;
    uint start = line / args.step * args.columns * args.step + line % args.step;
    uint first = lane, end = line < args.lines ? args.columns : 0, hop = team;
    if (mode == PLN_VK_CUMSUM) {
        uint stretch = divide_up(args.columns, team);
        first = lane * stretch;
        end = min(end, first + stretch);
        hop = 1;
    }

    precise float sum = 0;
    for (uint i = first; i < end && (mode != PLN_VK_CUMSUM || team > 1); i += hop)
        sum += load(x, start + i * args.step);
    if (mode != PLN_VK_CUMSUM) {
        sum = team_sum(sum, team);
        if (line < args.lines && lane == 0)
            store_rounded(result, line, mode == PLN_VK_MEAN ? sum / float(args.columns) : sum);
        return;
    }
    stretch_sums[thread] = sum;
    barrier();
    sum = 0;
    for (uint i = thread - lane; i < thread; i++)
        sum += stretch_sums[i];
    for (uint i = first; i < end; i++) {
        sum += load(x, start + i * args.step);
        store_rounded(result, start + i * args.step, sum);
    }
}
