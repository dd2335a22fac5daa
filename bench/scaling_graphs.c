/* Graphs of `size` repeats, each shaped to be hard on another part of the compiler. */
#include <stdlib.h>
#include <string.h>

#include "scaling_jobs.h"

enum { WIDTH = 64, MOST_REPEATS = 100000 };

typedef struct builder {
    pln_device *device;
    pln_graph *g;
    int size;
    pln_value row, weight;
} builder;

static pln_value values[MOST_REPEATS];

static pln_tensor *zeros(const builder *b, int rows) {
    pln_tensor *tensor;
    require(pln_tensor_new(b->device, PLN_F32, PLN_SHAPE(rows, WIDTH), NULL, &tensor));
    return tensor;
}

static pln_value mlp_layer(const builder *b, pln_value x) {
    pln_graph *g = b->g;
    pln_value normed = pln_rms_norm(g, x, pln_reshape(g, b->row, PLN_SHAPE(WIDTH)), 1e-6f, NULL);
    pln_value gate = pln_linear(g, normed, b->weight), up = pln_linear(g, normed, b->weight);
    return pln_add(g, x, pln_linear(g, pln_silu_mul(g, gate, up), b->weight));
}

/* A model's: one layer after another. */
static pln_value deep(const builder *b) {
    pln_value x = b->row;
    for (int i = 0; i < b->size; i++)
        x = mlp_layer(b, x);
    return x;
}

/* Each layer updates a tensor of its own in place. */
static pln_value outputs(const builder *b) {
    pln_value x = b->row;
    for (int i = 0; i < b->size; i++) {
        pln_tensor *state = zeros(b, 1);
        x = mlp_layer(b, pln_add(b->g, x, pln_input(b->g, state)));
        pln_output(b->g, state, x);
        pln_tensor_free(state);
    }
    return pln_silu(b->g, x);
}

/* Every branch is alive at once, and they end in an order that leaves the arena full of gaps. */
static pln_value wide(const builder *b) {
    pln_value sum = b->row;
    for (int i = 0; i < b->size; i++)
        values[i] = pln_softmax(b->g, b->row, PLN_NONE, (float)(i + 1));
    for (int parity = 0; parity < 2; parity++)
        for (int i = parity; i < b->size; i += 2)
            sum = pln_softmax(b->g, pln_add(b->g, sum, values[i]), PLN_NONE, 1);
    return sum;
}

/* Recorded breadth first, so that linears which could fuse stand far apart. */
static pln_value apart(const builder *b) {
    pln_graph *g = b->g;
    pln_value sum = b->row;
    for (int i = 0; i < b->size; i++) {
        values[i] = pln_softmax(g, b->row, PLN_NONE, (float)(i + 1));
        sum = pln_add(g, sum, pln_softmax(g, pln_linear(g, values[i], b->weight), PLN_NONE, 1));
    }
    for (int i = 0; i < b->size; i++)
        sum = pln_add(g, sum, pln_softmax(g, pln_linear(g, values[i], b->weight), PLN_NONE, 1));
    return sum;
}

/* Kernels of ever different ops, for the report to total by kind. */
static pln_value varied(const builder *b) {
    pln_value (*const steps[])(pln_graph *, pln_value) = {pln_silu, pln_sigmoid,  pln_gelu,
                                                          pln_exp,  pln_softplus, pln_log};
    pln_value x = b->row;
    for (int i = 0; i < b->size; i++) {
        x = pln_softmax(b->g, x, PLN_NONE, 1);
        for (int step = 0, digits = i; step < 6; step++, digits /= 6)
            x = steps[digits % 6](b->g, x);
    }
    return x;
}

static void explain(pln_program *program) {
    const char *text;
    pln_program_info info;
    pln_kernel_info kernel;
    require(pln_program_explain(program, PLN_EXPLAIN_TEXT, &text));
    require(pln_program_explain(program, PLN_EXPLAIN_DOT, &text));
    require(pln_program_describe(program, &info));
    for (size_t i = 0; i < info.kernels; i++)
        require(pln_program_kernel(program, i, &kernel));
}

void graph_job(const job *j) {
    static const struct {
        const char *name;
        pln_value (*record)(const builder *);
    } shapes[] = {
        {"deep", deep}, {"outputs", outputs}, {"wide", wide}, {"apart", apart}, {"varied", varied}};
    size_t chosen = 0, count = sizeof shapes / sizeof *shapes;
    while (chosen < count && strcmp(shapes[chosen].name, j->variant) != 0)
        chosen++;
    if (chosen == count || j->size > MOST_REPEATS) {
        require(pln_fail(PLN_ERROR_ARGUMENT, "there is no such graph"));
        return;
    }
    builder b = {.device = j->device, .g = pln_graph_new(j->device), .size = j->size};
    b.row = pln_input(b.g, zeros(&b, 1));
    b.weight = pln_input(b.g, zeros(&b, WIDTH));
    pln_program *program;
    start();
    pln_output(b.g, zeros(&b, 1), shapes[chosen].record(&b));
    stop("record");
    start();
    require(pln_compile(b.g, &(pln_compile_options){.phase = PLN_DECODE}, &program));
    stop("compile");
    start();
    explain(program);
    stop("explain");
}
