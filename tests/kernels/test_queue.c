/* Many programs in one arena, and writes and reads that queue among their runs. */
#include "harness.h"

/* y = 8 x, by way of two intermediates. */
typedef struct doubler {
    pln_tensor *x, *y;
    pln_program *program;
} doubler;

static pln_status open_doubler(doubler *d, int64_t size, pln_arena *arena) {
    assert_ok(pln_tensor_new(tested_device(), PLN_F32, PLN_SHAPE(size), NULL, &d->x));
    assert_ok(pln_tensor_new(tested_device(), PLN_F32, PLN_SHAPE(size), NULL, &d->y));
    pln_graph *g = pln_graph_new(tested_device());
    pln_output(g, d->y, pln_scale(g, pln_scale(g, pln_scale(g, pln_input(g, d->x), 2), 2), 2));
    pln_compile_options options = {.no_fusion = true, .poison = true, .arena = arena};
    pln_status status = pln_compile(g, &options, &d->program);
    pln_graph_free(g);
    return status;
}

static void close_doubler(doubler *d) {
    pln_program_free(d->program);
    pln_tensor_free(d->x);
    pln_tensor_free(d->y);
}

/* Element 0 of x becomes `x`, and `y` gets the result once the run is waited for. */
static void queue_run(const doubler *d, float x, float *y) {
    assert_ok(pln_tensor_write_range(d->x, 0, &x, sizeof x));
    assert_ok(pln_submit_and_read(d->program, d->y, y, sizeof *y, NULL));
}

static void programs_share_an_arena_as_it_grows(void **state) {
    (void)state;
    static const int64_t sizes[] = {1024, 64, 65536, 4096, 262144};
    doubler doublers[COUNT(sizes)];
    float results[COUNT(sizes)][COUNT(sizes)];
    pln_arena *arena;
    assert_ok(pln_arena_new(tested_device(), &arena));
    assert_int_equal(pln_arena_size(arena), 0);
    uint64_t before = tested_info().used_bytes, tensor_bytes = 0;
    for (int round = 0; round < COUNT(sizes); round++) {
        assert_ok(open_doubler(&doublers[round], sizes[round], arena));
        tensor_bytes += 2 * pln_tensor_bytes(doublers[round].x);
        for (int i = 0; i <= round; i++)
            queue_run(&doublers[i], (float)(10 * round + i), &results[i][round]);
    }
    size_t needed = 2 * pln_tensor_bytes(doublers[COUNT(sizes) - 1].x);
    assert_in_range(pln_arena_size(arena), needed, needed * 5 / 4);
    assert_in_range(tested_info().used_bytes - before - pln_arena_size(arena), tensor_bytes,
                    tensor_bytes * 5 / 4);
    pln_arena_free(arena);
    for (int i = 0; i < COUNT(sizes); i++) {
        assert_ok(pln_wait(doublers[i].program, 0));
        for (int round = i; round < COUNT(sizes); round++)
            assert_int_equal((int)results[i][round], 8 * (10 * round + i));
        close_doubler(&doublers[i]);
    }
    assert_int_equal(tested_info().used_bytes, before);
}

static void an_arena_can_grow_ahead_of_its_programs(void **state) {
    (void)state;
    enum { BYTES = 1 << 20 };
    pln_arena *arena;
    doubler small, large;
    float result;
    assert_ok(pln_arena_new(tested_device(), &arena));
    assert_ok(open_doubler(&small, 64, arena));
    assert_ok(pln_arena_reserve(arena, BYTES));
    size_t size = pln_arena_size(arena);
    assert_in_range(size, BYTES, BYTES * 5 / 4);
    assert_ok(open_doubler(&large, 65536, arena));
    assert_ok(pln_arena_reserve(arena, 1));
    assert_int_equal(pln_arena_size(arena), size);
    queue_run(&small, 3, &result);
    assert_ok(pln_wait(small.program, 0));
    assert_int_equal((int)result, 24);
    assert_int_equal(pln_arena_reserve(NULL, 1), PLN_ERROR_ARGUMENT);
    close_doubler(&small);
    close_doubler(&large);
    pln_arena_free(arena);
}

static void an_arena_is_for_one_device(void **state) {
    (void)state;
    pln_device *other;
    pln_arena *arena;
    doubler d;
    assert_ok(pln_device_open("reference", NULL, &other));
    assert_ok(pln_arena_new(other, &arena));
    pln_device_free(other);
    assert_int_equal(open_doubler(&d, 4, arena), PLN_ERROR_ARGUMENT);
    assert_non_null(strstr(pln_last_error(), "arena belongs to another device"));
    close_doubler(&d);
    pln_arena_free(arena);
    assert_int_equal(pln_arena_new(NULL, &arena), PLN_ERROR_ARGUMENT);
    assert_null(arena);
}

/* Each run's x is written in `pieces` and its y read in as many, and nothing waits until the end.
 */
static void check_transfers(int runs, int64_t size, int pieces) {
    doubler d;
    assert_ok(open_doubler(&d, size, NULL));
    float *x = malloc((size_t)size * sizeof *x), *y = malloc((size_t)(runs * size) * sizeof *y);
    pln_read *reads = malloc((size_t)pieces * sizeof *reads);
    assert_true(x && y && reads);
    for (int run = 0; run < runs; run++) {
        for (int64_t i = 0; i < size; i++)
            x[i] = (float)(i + run);
        for (int piece = 0; piece < pieces; piece++) {
            int64_t first = size * piece / pieces, count = size * (piece + 1) / pieces - first;
            reads[piece] =
                (pln_read){d.y, (size_t)first * 4, (size_t)count * 4, y + run * size + first};
            assert_ok(
                pln_tensor_write_range(d.x, reads[piece].offset, x + first, reads[piece].size));
        }
        assert_ok(pln_submit_with_reads(d.program, reads, (size_t)pieces, NULL));
    }
    assert_ok(pln_wait(d.program, 0));
    for (int64_t i = 0; i < runs * size; i++) {
        int64_t run = i / size;
        if (y[i] != 8 * (float)(i % size + run))
            fail_msg("element %d of run %d is %g", (int)(i % size), (int)run, y[i]);
    }
    free(x);
    free(y);
    free(reads);
    close_doubler(&d);
}

static void transfers_of_any_size_keep_their_order(void **state) {
    (void)state;
    check_transfers(3, 2, 3);          /* some are empty */
    check_transfers(20, 10007, 2);     /* more runs than the queue holds */
    check_transfers(2, 1500003, 1100); /* more transfers than the staging ring lists */
    check_transfers(5, 1300001, 1);    /* round the ring */
    check_transfers(1, 9500000, 1);    /* larger than all of it */
}

static void a_bad_read_queues_nothing(void **state) {
    (void)state;
    doubler d;
    float y[4];
    assert_ok(open_doubler(&d, 4, NULL));
    const pln_read bad[] = {
        {d.y, 4, 16, y}, {d.y, SIZE_MAX, 2, y}, {NULL, 0, 4, y}, {d.y, 0, 4, NULL}};
    pln_ticket ticket = 9;
    for (int i = 0; i < COUNT(bad); i++) {
        pln_read reads[] = {{d.y, 0, 16, y}, bad[i]};
        assert_int_equal(pln_submit_with_reads(d.program, reads, 2, &ticket), PLN_ERROR_ARGUMENT);
        assert_int_equal(ticket, 0);
    }
    assert_int_equal(pln_submit_with_reads(d.program, NULL, 1, NULL), PLN_ERROR_ARGUMENT);
    assert_ok(pln_submit_with_reads(d.program, NULL, 0, &ticket));
    assert_int_equal(ticket, 1);
    close_doubler(&d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(programs_share_an_arena_as_it_grows),
        cmocka_unit_test(an_arena_can_grow_ahead_of_its_programs),
        cmocka_unit_test(an_arena_is_for_one_device),
        cmocka_unit_test(transfers_of_any_size_keep_their_order),
        cmocka_unit_test(a_bad_read_queues_nothing),
    };
    return RUN_ON_DEVICES(tests);
}
