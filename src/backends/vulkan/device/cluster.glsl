// Reductions over a cluster: an aligned run of threads, a power of two long. Every member gets the
// same bits. A cluster that is wider than WIDTH goes through shared memory, so the whole workgroup
// must make each call together.

shared vec4 cluster_partials[THREADS / WIDTH];

#define CLUSTER_REDUCTION(type, name, combine, components)                                         \
    type name(type given, uint cluster) {                                                          \
        precise type value = given;                                                                \
        [[unroll]] for (uint bit = 0; bit < WIDTH_BITS; bit++) {                                   \
            if (1 << bit < cluster)                                                                \
                value = combine(value, subgroupShuffleXor(value, 1 << bit));                       \
        }                                                                                          \
        if (cluster <= WIDTH)                                                                      \
            return value;                                                                          \
        uint thread = thread_index(), first = (thread & ~(cluster - 1)) / WIDTH;                   \
        barrier();                                                                                 \
        if (thread % WIDTH == 0)                                                                   \
            cluster_partials[thread / WIDTH] = vec4(value);                                        \
        barrier();                                                                                 \
        value = cluster_partials[first].components;                                                \
        [[unroll]] for (uint i = 1; i < cluster / WIDTH; i++) value =                              \
            combine(value, cluster_partials[first + i].components);                                \
        return value;                                                                              \
    }

#define ADD(a, b) (a + b)
CLUSTER_REDUCTION(float, cluster_sum, ADD, x)
CLUSTER_REDUCTION(vec4, cluster_sum, ADD, xyzw)
CLUSTER_REDUCTION(float, cluster_max, max, x)
CLUSTER_REDUCTION(vec4, cluster_max, max, xyzw)

// The cluster that shares a row, at up to four quads a thread while that is possible. It fixes the
// order of a norm's sums. pln_vk_row_cluster is the host's twin.
uint row_cluster(uint columns) {
    return power_of_two(divide_up(columns, 16));
}
