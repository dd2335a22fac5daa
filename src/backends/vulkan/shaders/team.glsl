// Reductions over a team: an aligned run of threads, a power of two long. Every member gets the
// same bits. A team that is wider than WIDTH goes through shared memory, so the whole group must
// make each call together.

shared vec4 team_partials[THREADS / WIDTH];

#define TEAM_REDUCTION(type, name, combine, components)                                            \
    type name(type given, uint team) {                                                             \
        precise type value = given;                                                                \
        [[unroll]] for (uint distance = 1; distance < WIDTH; distance *= 2) {                      \
            if (distance < team)                                                                   \
                value = combine(value, subgroupShuffleXor(value, distance));                       \
        }                                                                                          \
        if (team <= WIDTH)                                                                         \
            return value;                                                                          \
        uint thread = thread_index(), first = (thread & ~(team - 1)) / WIDTH;                      \
        barrier();                                                                                 \
        if (thread % WIDTH == 0)                                                                   \
            team_partials[thread / WIDTH] = vec4(value);                                           \
        barrier();                                                                                 \
        value = team_partials[first].components;                                                   \
        for (uint i = 1; i < team / WIDTH; i++)                                                    \
            value = combine(value, team_partials[first + i].components);                           \
        return value;                                                                              \
    }

#define ADD(a, b) (a + b)
TEAM_REDUCTION(float, team_sum, ADD, x)
TEAM_REDUCTION(vec4, team_sum, ADD, xyzw)
TEAM_REDUCTION(float, team_max, max, x)
TEAM_REDUCTION(vec4, team_max, max, xyzw)

// The team that shares a row, at up to four quads a thread while that is possible. It fixes the
// order of a norm's sums. pln_vk_row_team is the host's twin.
uint row_team(uint columns) {
    return power_of_two(divide_up(columns, 16));
}
