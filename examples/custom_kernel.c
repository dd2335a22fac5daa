/* A kernel of your own as an op: squared ReLU, between two built-in ops. It runs on the CPU, or on
 * the device named by its argument, such as "cuda". */
#include <stdio.h>

#include <planish/planish.h>

/* On the CPU, one task a row. The device spreads the tasks over its threads. */
static int squared_relu(const pln_custom_call *call) {
    if (call->inputs[0].dtype != PLN_F32)
        return 1;
    int64_t columns = call->output->shape.dims[1];
    const float *x = (const float *)call->inputs[0].data + call->task * columns;
    float *y = (float *)call->output->data + call->task * columns;
    for (int64_t i = 0; i < columns; i++)
        y[i] = x[i] > 0 ? x[i] * x[i] : 0;
    return 0;
}

/* On CUDA, one block a row: the inputs, the output, and then the launch's integers. */
static const char squared_relu_source[] =
    "extern \"C\" __global__ void squared_relu(const float *x, float *y, long long columns) {\n"
    "    long long row = blockIdx.x * columns;\n"
    "    for (long long i = row + threadIdx.x; i < row + columns; i += blockDim.x)\n"
    "        y[i] = x[i] > 0 ? x[i] * x[i] : 0;\n"
    "}\n";

static pln_value apply_squared_relu(pln_graph *g, pln_value x) {
    pln_shape shape = pln_value_shape(g, x);
    pln_custom_options options = {
        .tasks = shape.dims[0],
        .launch = {.blocks = {(int32_t)shape.dims[0]},
                   .threads = {128},
                   .integers = {shape.dims[1]}},
    };
    return pln_custom(g, "squared_relu", &x, 1, PLN_F32, shape, &options);
}

int main(int argc, char **argv) {
    float data[2][3] = {{1, -2, 3}, {-4, 5, -6}}, sums[2];
    pln_device *device = NULL;
    pln_tensor *result = NULL;
    pln_custom_kernel kernel = {.function = squared_relu, .cuda_source = squared_relu_source};
    bool failed = pln_device_open(argc > 1 ? argv[1] : "cpu", NULL, &device) ||
                  pln_custom_register(device, "squared_relu", &kernel);
    if (!failed) {
        pln_graph *g = pln_graph_new(device);
        pln_value x = pln_scale(g, pln_constant(g, PLN_F32, PLN_SHAPE(2, 3), data), 2);
        failed = pln_eval(g, pln_sum(g, apply_squared_relu(g, x), -1), NULL, &result) ||
                 pln_tensor_read(result, sums, sizeof sums);
        pln_graph_free(g);
    }
    if (failed)
        (void)fprintf(stderr, "%s\n", pln_last_error());
    else
        printf("%.0f %.0f\n", sums[0], sums[1]);

    pln_tensor_free(result);
    pln_device_free(device);
    return failed;
}
