/* A kernel of your own as an op: squared ReLU, between two built-in ops, on the CPU. */
#include <stdio.h>

#include <planish/planish.h>

/* One task a row. The device spreads the tasks over its threads. */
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

static pln_value apply_squared_relu(pln_graph *g, pln_value x) {
    pln_shape shape = pln_value_shape(g, x);
    pln_custom_options options = {.tasks = shape.dims[0]};
    return pln_custom(g, "squared_relu", &x, 1, PLN_F32, shape, &options);
}

int main(void) {
    float data[2][3] = {{1, -2, 3}, {-4, 5, -6}}, sums[2];
    pln_device *device = NULL;
    pln_tensor *result = NULL;
    bool failed =
        pln_device_open("cpu", NULL, &device) ||
        pln_custom_register(device, "squared_relu", &(pln_custom_kernel){.function = squared_relu});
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
