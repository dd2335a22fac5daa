/* A child of fork() uses and frees a CPU device that it inherited. This stands apart from the
 * cmocka tests because ThreadSanitizer and qemu cannot start threads in such a child. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <planish/planish.h>

enum { COUNT = 1 << 20, SECONDS_ALLOWED = 60 };

static pln_device *device;
static pln_tensor *x;
static pln_program *add_one;

static bool runs_to(float expected) {
    float last = 0;
    return pln_run(add_one) == PLN_OK &&
           pln_tensor_read_range(x, (COUNT - 1) * sizeof last, &last, sizeof last) == PLN_OK &&
           last == expected;
}

static void free_all(void) {
    pln_program_free(add_one);
    pln_tensor_free(x);
    pln_device_free(device);
}

static bool child_succeeds(int runs) {
    usleep(50000); /* the device's threads fall asleep, which is the harder case */
    pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_ALLOWED);
        for (int run = 0; run < runs; run++) {
            if (!runs_to((float)(run + 2)))
                _exit(1);
            usleep(2000);
        }
        free_all();
        _exit(0);
    }
    int status = 1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(void) {
    if (pln_device_open("cpu", &(pln_device_options){.threads = 4}, &device) ||
        pln_tensor_new(device, PLN_F32, PLN_SHAPE(COUNT), NULL, &x))
        return 1;
    pln_graph *g = pln_graph_new(device);
    pln_output(g, x,
               pln_add(g, pln_input(g, x), pln_constant(g, PLN_F32, PLN_SHAPE(1), &(float){1})));
    bool passed = pln_compile(g, NULL, &add_one) == PLN_OK;
    pln_graph_free(g);
    passed = passed && runs_to(1) && child_succeeds(0) && child_succeeds(20) && runs_to(2);
    free_all();
    puts(passed ? "passed" : "failed");
    return !passed;
}
