#include "checks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

bool failed_with(pln_status status, pln_status expected, const char *words) {
    return status == expected && strstr(pln_last_error(), words);
}

void sleep_seconds(double seconds) {
    long nanoseconds = (long)(seconds * 1e9);
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

static uint32_t mix(uint32_t rank, uint32_t index) {
    uint32_t bits = (rank * 0x9e3779b1u + index) * 0x85ebca6bu;
    return (bits ^ bits >> 15) * 0xc2b2ae35u;
}

/* Their sizes differ so much that another order of adding gives other bits. */
static float term(int rank, int64_t index) {
    uint32_t bits = mix((uint32_t)rank, (uint32_t)index);
    return index == 0 ? -0.0f : (float)(int16_t)(bits >> 16) / 777 / (float)(1 << (bits >> 8) % 12);
}

/* Evaluates `value`, frees the graph, and compares. */
static bool gives(pln_graph *g, pln_value value, const void *expected, size_t size) {
    pln_tensor *result = NULL;
    void *got = malloc(size + 1);
    bool is_same = pln_eval(g, value, &(pln_compile_options){.poison = true}, &result) == PLN_OK &&
                   pln_tensor_bytes(result) == size &&
                   pln_tensor_read(result, got, size) == PLN_OK && memcmp(got, expected, size) == 0;
    free(got);
    pln_tensor_free(result);
    pln_graph_free(g);
    return is_same;
}

pln_status reduce_once(pln_group *group, int64_t count) {
    pln_tensor *x = NULL, *sum = NULL;
    pln_graph *g = pln_graph_new(pln_group_device(group));
    pln_status status =
        pln_tensor_new(pln_group_device(group), PLN_F32, PLN_SHAPE(count), NULL, &x);
    if (status == PLN_OK)
        status = pln_eval(g, pln_all_reduce(g, group, pln_input(g, x)), NULL, &sum);
    pln_tensor_free(x);
    pln_tensor_free(sum);
    pln_graph_free(g);
    return status;
}

/* It takes several of MPI's packets. */
static bool broadcasts_much(pln_group *group, int root) {
    enum { WORDS = 300001 };
    uint32_t *words = calloc(WORDS, sizeof *words);
    for (uint32_t i = 0; i < WORDS && pln_group_rank(group) == root; i++)
        words[i] = mix(7, i);
    bool is_right = pln_group_broadcast(group, root, words, WORDS * sizeof *words) == PLN_OK;
    for (uint32_t i = 0; i < WORDS; i++)
        is_right &= words[i] == mix(7, i);
    free(words);
    return is_right;
}

const char *host_collectives(pln_group *group) {
    int rank = pln_group_rank(group), last = pln_group_size(group) - 1, all[PLN_MAX_GROUP_SIZE];
    for (int turn = 0; turn < 50; turn++) {
        int own = 100 * turn + rank;
        REQUIRE(pln_group_gather(group, &own, sizeof own, all) == PLN_OK);
        for (int other = 0; other <= last; other++)
            REQUIRE(all[other] == 100 * turn + other);
    }
    REQUIRE(broadcasts_much(group, last));
    REQUIRE(pln_group_broadcast(group, 0, NULL, 0) == PLN_OK);
    REQUIRE(pln_group_agree(group, PLN_OK) == PLN_OK);
    REQUIRE(pln_group_agree(group, pln_fail(PLN_ERROR_IO, "no file")) == PLN_ERROR_IO);
    REQUIRE(strcmp(pln_last_error(), "no file") == 0);
    REQUIRE(pln_group_match(group, "model", "same", 4) == PLN_OK);
    if (last == 0)
        return NULL;
    pln_status own =
        rank ? pln_fail(rank == 1 ? PLN_ERROR_MEMORY : PLN_ERROR_IO, "woe %d", rank) : 0;
    REQUIRE(failed_with(pln_group_agree(group, own), PLN_ERROR_MEMORY, "rank 1: woe 1"));
    REQUIRE(failed_with(pln_group_match(group, "model", "other", rank == 1 ? 5 : 4),
                        PLN_ERROR_ARGUMENT, "rank 1 has another model than rank 0"));
    REQUIRE(pln_group_status(group) == PLN_OK);
    return NULL;
}

/* A broadcast is from the last rank. */
static bool gathers_right(pln_group *group, int64_t rows, const int64_t *widths,
                          bool is_broadcast) {
    int rank = pln_group_rank(group), size = pln_group_size(group);
    int64_t columns = 0, own_width = widths[rank] ? widths[rank] : widths[size - 1];
    for (int other = 0; other < size; other++)
        columns += widths[other];
    uint32_t *own = calloc((size_t)(rows * own_width) + 1, sizeof *own);
    uint32_t *all = calloc((size_t)(rows * columns) + 1, sizeof *all);
    for (int64_t i = 0; i < rows * own_width; i++)
        own[i] = mix((uint32_t)rank, (uint32_t)i);
    for (int64_t row = 0, i = 0; row < rows; row++) {
        for (int other = 0; other < size; other++) {
            for (int64_t column = 0; column < widths[other]; column++)
                all[i++] = mix((uint32_t)other, (uint32_t)(row * widths[other] + column));
        }
    }
    pln_graph *g = pln_graph_new(pln_group_device(group));
    pln_value x = pln_constant(g, PLN_I32, PLN_SHAPE(rows, own_width), own);
    x = is_broadcast ? pln_broadcast(g, group, x, size - 1) : pln_all_gather(g, group, x, widths);
    bool is_right = gives(g, x, all, (size_t)(rows * columns) * 4);
    free(own);
    free(all);
    return is_right;
}

const char *gathers(pln_group *group) {
    int size = pln_group_size(group);
    int64_t even[PLN_MAX_GROUP_SIZE] = {0}, uneven[PLN_MAX_GROUP_SIZE] = {0};
    int64_t holed[PLN_MAX_GROUP_SIZE] = {0};
    int64_t last[PLN_MAX_GROUP_SIZE] = {0};
    for (int rank = 0; rank < size; rank++) {
        even[rank] = 16;
        uneven[rank] = 1 + 37 * rank;
        holed[rank] = (size - rank) % 2 ? 3 + rank : 0;
    }
    last[size - 1] = 9;
    for (int64_t rows = 1; rows <= 5; rows += 4) {
        REQUIRE(gathers_right(group, rows, even, false));
        REQUIRE(gathers_right(group, rows, uneven, false));
        REQUIRE(gathers_right(group, rows, holed, false));
        REQUIRE(gathers_right(group, rows, last, true));
    }
    REQUIRE(gathers_right(group, 3500, uneven, false));
    return NULL;
}

static bool sums_right(pln_group *group, pln_dtype dtype) {
    enum { ROWS = 3, COLUMNS = 301, COUNT = ROWS * COLUMNS };
    float sums[COUNT], terms[COUNT], own[COUNT], stored[COUNT];
    for (int rank = 0; rank < pln_group_size(group); rank++) {
        for (int i = 0; i < COUNT; i++)
            terms[i] = term(rank, i);
        (void)pln_convert(PLN_F32, terms, dtype, stored, COUNT);
        (void)pln_convert(dtype, stored, PLN_F32, terms, COUNT);
        if (rank == pln_group_rank(group))
            memcpy(own, stored, sizeof own);
        for (int i = 0; i < COUNT; i++)
            sums[i] = rank ? sums[i] + terms[i] : terms[i];
    }
    (void)pln_convert(PLN_F32, sums, dtype, stored, COUNT);
    pln_graph *g = pln_graph_new(pln_group_device(group));
    pln_value x = pln_constant(g, dtype, PLN_SHAPE(ROWS, COLUMNS), own);
    return gives(g, pln_all_reduce(g, group, x), stored, COUNT * pln_dtype_size(dtype));
}

const char *sums_in_rank_order(pln_group *group) {
    REQUIRE(sums_right(group, PLN_F32));
    REQUIRE(sums_right(group, PLN_F16));
    REQUIRE(sums_right(group, PLN_BF16));
    return NULL;
}

/* Only rank 0 reads the first result, and the others fuse ops across the collectives. The runs are
 * queued, with a collective of the host among them. */
const char *ops_keep_their_order(pln_group *group) {
    enum { RUNS = 20 };
    int rank = pln_group_rank(group), size = pln_group_size(group);
    pln_device *device = pln_group_device(group);
    pln_tensor *state = NULL;
    REQUIRE(pln_tensor_new(device, PLN_F32, PLN_SHAPE(2), NULL, &state) == PLN_OK);
    pln_graph *g = pln_graph_new(device);
    pln_value one = pln_constant(g, PLN_F32, PLN_SHAPE(2), (float[]){1, 1});
    pln_value next = pln_add(g, pln_input(g, state), one), early = pln_relu(g, one);
    pln_value ranks = pln_all_reduce(g, group, one);
    pln_value led = pln_broadcast(g, group, rank ? next : pln_add(g, next, ranks), 0);
    pln_output(g, state, pln_mul(g, early, led));
    pln_program *program = NULL;
    pln_status status = pln_compile(g, NULL, &program);
    pln_graph_free(g);
    for (int run = 0; run < RUNS && status == PLN_OK; run++)
        status = pln_group_agree(group, pln_submit(program, NULL));
    float got[2] = {0};
    if (status == PLN_OK && (status = pln_wait(program, 0)) == PLN_OK)
        status = pln_tensor_read(state, got, sizeof got);
    pln_program_free(program);
    pln_tensor_free(state);
    REQUIRE(status == PLN_OK && got[0] == (float)(RUNS * (size + 1)) && got[1] == got[0]);
    return NULL;
}

/* CUDA sums a whole of this shape in one segment, and would sum a half in two. */
enum { WHOLE_ROWS = 8200, DEPTH = 1024, GROUP = 64 };

static pln_status supply_rows(void *user, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    first += *(const int64_t *)user;
    for (int64_t i = 0; i < count * DEPTH / 8; i++)
        ((uint32_t *)rows->codes)[i] = mix(1, (uint32_t)(first * DEPTH / 8 + i));
    for (int64_t i = 0; i < count * DEPTH / GROUP; i++)
        ((float *)rows->scales)[i] = term(2, first * DEPTH / GROUP + i);
    return PLN_OK;
}

static pln_value project(pln_graph *g, pln_device *device, int64_t first, int64_t rows) {
    float x[2 * DEPTH];
    for (int i = 0; i < 2 * DEPTH; i++)
        x[i] = term(3, i);
    pln_tensor *weight = NULL;
    pln_encoding encoding = {.bits = 4, .group = GROUP, .zero_point = 8};
    if (pln_weight_new(device, &encoding, PLN_SHAPE(rows, DEPTH), supply_rows, &first, &weight) ||
        pln_weight_set_whole_rows(weight, WHOLE_ROWS))
        return PLN_NONE;
    pln_value y =
        pln_linear(g, pln_constant(g, PLN_F32, PLN_SHAPE(2, DEPTH), x), pln_input(g, weight));
    pln_tensor_free(weight);
    return y;
}

const char *shares_make_the_whole(pln_group *group) {
    int rank = pln_group_rank(group), size = pln_group_size(group);
    pln_device *device = pln_group_device(group);
    int64_t widths[PLN_MAX_GROUP_SIZE];
    for (int other = 0; other < size; other++)
        widths[other] = WHOLE_ROWS * (other + 1) / size - WHOLE_ROWS * other / size;
    float expected[2 * WHOLE_ROWS];
    pln_graph *g = pln_graph_new(device);
    pln_tensor *whole = NULL;
    REQUIRE(pln_eval(g, project(g, device, 0, WHOLE_ROWS), NULL, &whole) == PLN_OK);
    REQUIRE(pln_tensor_read(whole, expected, sizeof expected) == PLN_OK);
    pln_tensor_free(whole);
    pln_value share = project(g, device, WHOLE_ROWS * rank / size, widths[rank]);
    REQUIRE(gives(g, pln_all_gather(g, group, share, widths), expected, sizeof expected));
    return NULL;
}

const char *every_collective(pln_group *group) {
    static const rank_check checks[] = {host_collectives, gathers, sums_in_rank_order,
                                        ops_keep_their_order};
    const char *problem = NULL;
    for (size_t i = 0; i < sizeof checks / sizeof *checks && !problem; i++)
        problem = checks[i](group);
    return problem;
}
