/* A first graph: an L2 norm and a scale, which the compiler fuses into one kernel.
 *
 *     first_graph [DEVICE] */
#include <stdio.h>

#include <planish/planish.h>

int main(int argc, char **argv) {
    float data[2][2] = {{3, 4}, {5, 12}};
    pln_device *device = NULL;
    pln_tensor *x = NULL, *y = NULL;
    pln_program *program = NULL;
    bool failed = pln_device_open(argc > 1 ? argv[1] : "auto", NULL, &device) ||
                  pln_tensor_new(device, PLN_F32, PLN_SHAPE(2, 2), data, &x) ||
                  pln_tensor_new(device, PLN_F32, PLN_SHAPE(2, 2), NULL, &y);
    if (!failed) {
        /* Builders need no checks: the graph keeps its first error for pln_compile. */
        pln_graph *g = pln_graph_new(device);
        pln_value unit = pln_l2_norm(g, pln_input(g, x), 1e-6f);
        pln_output(g, y, pln_scale(g, unit, 65));
        failed = pln_compile(g, NULL, &program) || pln_run(program) ||
                 pln_tensor_read(y, data, sizeof data);
        pln_graph_free(g);
    }
    if (failed)
        (void)fprintf(stderr, "%s\n", pln_last_error());
    else
        printf("%.1f %.1f, %.1f %.1f\n", data[0][0], data[0][1], data[1][0], data[1][1]);

    pln_program_free(program);
    pln_tensor_free(x);
    pln_tensor_free(y);
    pln_device_free(device);
    return failed;
}
