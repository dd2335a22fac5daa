/* A Llama-style block from plain ops, with 4-bit weights and a paged cache. It is compiled once and
 * replayed for each token: what changes between steps is data.
 *
 *     transformer_block [DEVICE] */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <planish/planish.h>

enum { WIDTH = 256, HEADS = 4, KEY_HEADS = 2, HEAD_SIZE = 64, HIDDEN = 512, GROUP = 32 };

static void check(pln_status status) {
    if (status != PLN_OK) {
        (void)fprintf(stderr, "%s\n", pln_last_error());
        exit(1);
    }
}

/* Stands in for a checkpoint: made-up codes, two to a byte, and one scale a group. */
static pln_status fill_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    int64_t columns = *(const int64_t *)user;
    for (int64_t i = 0; i < count * columns / 2; i++) {
        uint32_t place = (uint32_t)(first * columns / 2 + i);
        ((uint8_t *)rows->codes)[i] = (uint8_t)(place * place * 2654435761u >> 24);
    }
    for (int64_t i = 0; i < count * columns / GROUP; i++)
        ((float *)rows->scales)[i] = 0.01f;
    return PLN_OK;
}

static pln_value project(pln_device *device, pln_graph *g, pln_value x, int64_t outputs) {
    check(pln_graph_status(g));
    int64_t columns = pln_value_shape(g, x).dims[1];
    pln_encoding encoding = {.bits = 4, .group = GROUP, .zero_point = 8};
    pln_tensor *weight;
    check(pln_weight_new(device, &encoding, PLN_SHAPE(outputs, columns), fill_rows, &columns,
                         &weight));
    pln_value y = pln_linear(g, x, pln_input(g, weight));
    pln_tensor_free(weight); /* the graph, and then the program, keep it alive */
    return y;
}

static pln_value project_heads(pln_device *device, pln_graph *g, pln_value x, int64_t heads) {
    return pln_reshape(g, project(device, g, x, heads * HEAD_SIZE),
                       PLN_SHAPE(-1, heads, HEAD_SIZE));
}

static pln_value block(pln_device *device, pln_graph *g, pln_value x, pln_cache *cache,
                       pln_rows rows) {
    float turns[HEAD_SIZE / 2];
    for (int i = 0; i < HEAD_SIZE / 2; i++)
        turns[i] = powf(10000, -2.0f * (float)i / HEAD_SIZE);
    pln_value frequencies = pln_constant(g, PLN_F32, PLN_SHAPE(HEAD_SIZE / 2), turns);

    pln_value h = pln_rms_norm(g, x, PLN_NONE, 1e-6f, NULL);
    pln_value q =
        pln_rope(g, project_heads(device, g, h, HEADS), rows.positions, frequencies, NULL);
    pln_value k =
        pln_rope(g, project_heads(device, g, h, KEY_HEADS), rows.positions, frequencies, NULL);
    pln_cache_write(g, cache, 0, rows, k, project_heads(device, g, h, KEY_HEADS));
    h = pln_cache_attention(g, cache, 0, rows, q, NULL);
    x = pln_add(g, x, project(device, g, pln_reshape(g, h, PLN_SHAPE(-1, WIDTH)), WIDTH));

    h = pln_rms_norm(g, x, PLN_NONE, 1e-6f, NULL);
    pln_value gate = project(device, g, h, HIDDEN), up = project(device, g, h, HIDDEN);
    return pln_add(g, x, project(device, g, pln_silu_mul(g, gate, up), WIDTH));
}

int main(int argc, char **argv) {
    float values[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        values[i] = sinf((float)i);
    pln_device *device;
    pln_cache *cache;
    pln_tensor *state, *position;
    check(pln_device_open(argc > 1 ? argv[1] : "auto", NULL, &device));
    check(pln_cache_new(
        device, &(pln_cache_layout){.layers = 1, .heads = KEY_HEADS, .head_size = HEAD_SIZE},
        &cache));
    check(pln_cache_reserve(cache, 1));
    check(pln_tensor_new(device, PLN_F32, PLN_SHAPE(1, WIDTH), values, &state));
    check(pln_tensor_new(device, PLN_I32, PLN_SHAPE(1), NULL, &position));

    /* One row, of sequence 0, whose one page is page 0. The output is the next step's input. */
    pln_graph *g = pln_graph_new(device);
    pln_rows rows = {
        .sequences = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0}),
        .positions = pln_input(g, position),
        .page_tables = pln_constant(g, PLN_I32, PLN_SHAPE(1, 1), &(int32_t){0}),
    };
    pln_output(g, state, block(device, g, pln_input(g, state), cache, rows));
    pln_program *program;
    check(pln_compile(g, &(pln_compile_options){.phase = PLN_DECODE}, &program));
    pln_graph_free(g);

    for (int32_t step = 0; step < 4; step++) {
        check(pln_tensor_write(position, &step, sizeof step));
        check(pln_run(program));
        check(pln_tensor_read(state, values, sizeof values));
        printf("step %d: %.2f %.2f %.2f ...\n", step, values[0], values[1], values[2]);
    }
    pln_program_free(program);
    pln_tensor_free(position);
    pln_tensor_free(state);
    pln_cache_free(cache);
    pln_device_free(device);
    return 0;
}
