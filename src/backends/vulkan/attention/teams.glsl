// How attention scores keys without the matrix units. A team of 16 threads lies across a head, and
// each multiplies its few columns of four queries by those of four keys. The 16 sums are added up
// so that each thread is left with one: thread t with that of query t % 4 and key t / 4.
//
// At each stage a thread keeps half of its sums, and hands its partner the rest. So that it is
// always the first half that is kept, thread t takes its keys in the order i ^ t / 4, and its
// queries in the order j ^ t % 4.

const uint LANES = 16;

shared vec4 exchanged[WIDTH < LANES ? THREADS : 1];

vec4 products[4]; // by key, and then by query

// The whole workgroup calls each of these together.

vec4 from_partner(vec4 own, uint bit) {
    if (bit < WIDTH)
        return subgroupShuffleXor(own, bit);
    barrier();
    exchanged[thread_index()] = own;
    barrier();
    return exchanged[thread_index() ^ bit];
}

// A barrier, for each team alone if that can be.
void meet_team() {
    if (LANES <= WIDTH)
        subgroupBarrier();
    else
        barrier();
}

// Keeps sum i, and hands over the one `kept` further on.
void add_partner(uint i, uint kept) {
    precise vec4 sum = products[i] + from_partner(products[i + kept], 4 * kept);
    products[i] = sum;
}

float add_products() {
    add_partner(0, 2), add_partner(1, 2);
    add_partner(0, 1);
    precise vec4 sum = products[0];
    sum.xy += from_partner(sum, 2).zw;
    sum.x += from_partner(sum, 1).y;
    return sum.x;
}

// Among the threads of a team that have the same query.
float team_max(float own) {
    own = max(own, from_partner(vec4(own), 8).x);
    return max(own, from_partner(vec4(own), 4).x);
}

vec4 add_dots(mat4 queries, vec4 key, vec4 before) {
    precise vec4 after = before;
    [[unroll]] for (uint i = 0; i < 4; i++) after =
        fma(vec4(queries[0][i], queries[1][i], queries[2][i], queries[3][i]), vec4(key[i]), after);
    return after;
}
