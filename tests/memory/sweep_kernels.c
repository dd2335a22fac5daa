/* libplanish alone: a device, tensors, a weight, a cache, a graph and its program. */
#include <string.h>

#include "sweep.h"

enum { ROWS = 4, WIDTH = 64, WEIGHT_ROWS = 8192 }; /* a weight that threads pack, and mmap holds */

#ifdef UNDER_ADDRESS_SANITIZER
enum { THREADS = 1 }; /* the sanitizer stops if it cannot allocate as a thread starts */
#else
enum { THREADS = 2 };
#endif

typedef struct parts {
    pln_device *device;
    pln_tensor *x, *half, *weight, *y;
    pln_cache *cache;
} parts;

static pln_status make_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    (void)user;
    for (int64_t i = 0; i < count * WIDTH; i++)
        ((float *)rows->codes)[i] = (float)((first * WIDTH + i) % 13 - 6) / 16;
    return PLN_OK;
}

static int negate(const pln_custom_call *call) {
    for (int i = 0; i < ROWS * WIDTH; i++)
        ((float *)call->output->data)[i] = -((const float *)call->inputs[0].data)[i];
    return 0;
}

static void make_parts(parts *p) {
    float values[2 * ROWS * WIDTH];
    make_rows(NULL, 1, 2 * ROWS, &(pln_weight_rows){.codes = values});
    pln_cache_layout layout = {.layers = 1, .heads = 1, .head_size = WIDTH};
    if (!sweep_is_on_gpu()) {
        CALL(pln_tensor_wrap(p->device, PLN_F32, PLN_SHAPE(WIDTH), values, &p->x));
        pln_tensor_free(p->x);
        CALL(pln_custom_register(p->device, "negate", &(pln_custom_kernel){.function = negate}));
    }
    CALL(pln_tensor_new(p->device, PLN_F32, PLN_SHAPE(2 * ROWS, WIDTH), values, &p->x));
    CALL(pln_tensor_view(p->x, sizeof values / 2, PLN_F32, PLN_SHAPE(ROWS, WIDTH), &p->half));
    CALL(pln_tensor_new(p->device, PLN_F32, PLN_SHAPE(ROWS, WIDTH), NULL, &p->y));
    CALL(pln_weight_new(p->device, &(pln_encoding){.dense = PLN_F32}, PLN_SHAPE(WEIGHT_ROWS, WIDTH),
                        make_rows, NULL, &p->weight));
    CALL(pln_cache_new(p->device, &layout, &p->cache));
    CALL(pln_cache_reserve(p->cache, 1));
    CALL(pln_cache_reserve(p->cache, 20));
}

/* A graph keeps its first error, so one that has failed is recorded anew. */
static pln_status record(const parts *p, pln_graph **graph, pln_value *result) {
    pln_graph_free(*graph);
    pln_graph *g = *graph = pln_graph_new(p->device);
    pln_shape rows = PLN_SHAPE(ROWS), flat = PLN_SHAPE(ROWS, WIDTH);
    pln_rows places = {
        .sequences = pln_constant(g, PLN_I32, rows, (int32_t[ROWS]){0}),
        .positions = pln_constant(g, PLN_I32, rows, (int32_t[]){0, 1, 2, 3}),
        .page_tables = pln_constant(g, PLN_I32, PLN_SHAPE(1, 1), (int32_t[]){19}),
    };
    pln_value x = pln_input(g, p->half);
    for (int layer = 0; layer < 3; layer++) {
        pln_value wide = pln_linear(g, pln_l2_norm(g, x, 1e-6f), pln_input(g, p->weight));
        pln_value heads =
            pln_reshape(g, pln_slice(g, wide, 1, layer, WIDTH), PLN_SHAPE(ROWS, 1, WIDTH));
        pln_cache_write(g, p->cache, 0, places, heads, pln_silu(g, heads));
        pln_value seen = pln_cache_attention(g, p->cache, 0, places, heads, NULL);
        x = pln_add(g, x, pln_reshape(g, seen, flat));
    }
    *result = sweep_is_on_gpu() ? x : pln_custom(g, "negate", &x, 1, PLN_F32, flat, NULL);
    pln_output(g, p->y, *result);
    return pln_graph_status(g);
}

static void run_and_explain(pln_program *program, const pln_tensor *y) {
    const char *text;
    CALL(pln_run(program));
    sweep_see_tensor(y);
    for (int format = PLN_EXPLAIN_TEXT; format <= PLN_EXPLAIN_DOT; format++) {
        CALL(pln_program_explain(program, format, &text));
        sweep_see_text(text);
    }
    CALL(pln_program_profile(program, 1));
    CALL(pln_program_explain(program, PLN_EXPLAIN_PERFETTO, &text));
    sweep_see_text(strrchr(text, ']')); /* its times vary, but it must be whole */
}

static pln_status record_small(const parts *p, pln_graph **graph) {
    pln_graph_free(*graph);
    pln_graph *g = *graph = pln_graph_new(p->device);
    pln_output(g, p->y, pln_exp(g, pln_silu(g, pln_input(g, p->half))));
    return pln_graph_status(g);
}

/* The second program makes the arena grow, and however that fails the first must still run. */
static void share_an_arena(const parts *p, pln_graph *larger) {
    pln_arena *arena;
    pln_program *first, *second;
    pln_graph *g = NULL;
    CALL(pln_arena_new(p->device, &arena));
    pln_compile_options options = {.no_fusion = true, .arena = arena};
    CALL(record_small(p, &g));
    CALL(pln_compile(g, &options, &first));
    CALL(pln_compile(larger, &options, &second));
    CALL(pln_run(first));
    sweep_see_tensor(p->y);
    pln_program_free(first);
    pln_program_free(second);
    pln_graph_free(g);
    pln_arena_free(arena);
}

static pln_status gather_alone(const parts *p, pln_group *group, pln_tensor **gathered) {
    pln_graph *g = pln_graph_new(p->device);
    pln_value sum = pln_all_reduce(g, group, pln_input(g, p->x));
    pln_status status = pln_eval(g, pln_all_gather(g, group, sum, NULL), NULL, gathered);
    pln_graph_free(g);
    return status;
}

/* A rank allocates the same whether or not it has company. */
static void form_a_group(const parts *p) {
    pln_group *group;
    pln_tensor *gathered;
    CALL(pln_group_new(&p->device, 1, NULL, &group));
    CALL(gather_alone(p, group, &gathered));
    sweep_see_tensor(gathered);
    pln_tensor_free(gathered);
    pln_group_free(group);
}

void sweep_kernels(char *const *paths) {
    (void)paths;
    sweep_begin();
    parts p = {.device = sweep_is_on_gpu() ? sweep_borrow_device() : sweep_open_device(THREADS)};
    make_parts(&p);
    pln_graph *g = NULL;
    pln_value result;
    pln_program *program;
    pln_tensor *evaluated;
    CALL(record(&p, &g, &result));
    CALL(pln_compile(g, NULL, &program));
    run_and_explain(program, p.y);
    CALL(pln_eval(g, result, &(pln_compile_options){.no_fusion = true}, &evaluated));
    sweep_see_tensor(evaluated);
    share_an_arena(&p, g);
    if (!sweep_is_on_gpu())
        form_a_group(&p);

    pln_program_free(program);
    pln_graph_free(g);
    pln_cache_free(p.cache);
    pln_tensor *tensors[] = {evaluated, p.x, p.half, p.weight, p.y, NULL};
    for (pln_tensor **tensor = tensors; *tensor; tensor++)
        pln_tensor_free(*tensor);
    sweep_return_device(p.device);
}

static pln_status double_it(pln_device *device, pln_tensor *x, pln_tensor **y) {
    pln_graph *g = pln_graph_new(device);
    pln_status status = pln_eval(g, pln_scale(g, pln_input(g, x), 2), NULL, y);
    pln_graph_free(g);
    return status;
}

/* What a GPU does only once: it opens, takes its first memory, and loads a kernel. */
void sweep_device(char *const *paths) {
    (void)paths;
    pln_tensor *x, *y;
    sweep_begin();
    pln_device *device = sweep_open_device(1);
    CALL(pln_tensor_new(device, PLN_F32, PLN_SHAPE(4), (float[]){1, 2, 3, 4}, &x));
    CALL(double_it(device, x, &y));
    sweep_see_tensor(y);
    pln_tensor_free(x);
    pln_tensor_free(y);
    sweep_return_device(device);
}
