// Reductions over a team: an aligned run of threads, a power of two long. Every member gets the
// same bits. A team that is wider than WIDTH goes through shared memory, so the whole group must
// make each call together.

shared vec4 team_partials[THREADS / WIDTH];

vec4 team_combine(vec4 a, vec4 b, bool adds) {
    precise vec4 combined = adds ? a + b : max(a, b);
    return combined;
}

vec4 team_reduce(vec4 value, uint team, bool adds) {
    [[unroll]] for (uint distance = 1; distance < WIDTH; distance *= 2) {
        if (distance < team)
            value = team_combine(value, subgroupShuffleXor(value, distance), adds);
    }
    if (team <= WIDTH)
        return value;
    uint thread = thread_index(), first = (thread & ~(team - 1)) / WIDTH;
    barrier();
    if (thread % WIDTH == 0)
        team_partials[thread / WIDTH] = value;
    barrier();
    value = team_partials[first];
    for (uint i = 1; i < team / WIDTH; i++)
        value = team_combine(value, team_partials[first + i], adds);
    return value;
}

vec4 team_sum(vec4 value, uint team) {
    return team_reduce(value, team, true);
}

vec4 team_max(vec4 value, uint team) {
    return team_reduce(value, team, false);
}

float team_sum(float value, uint team) {
    return team_sum(vec4(value, 0, 0, 0), team).x;
}

float team_max(float value, uint team) {
    return team_max(vec4(value, 0, 0, 0), team).x;
}

// The team that shares a row, at up to four quads a thread while that is possible. It fixes the
// order of a norm's sums. pln_vk_row_team is the host's twin.
uint row_team(uint columns) {
    return columns <= 16 ? 1 : min(2u << findMSB((columns - 1) / 16), 256);
}
