/* The programs that `planish bench ops` times. bench/ops_vs_torch.py has their twins in PyTorch. */
#ifndef CLI_OP_CASES_H
#define CLI_OP_CASES_H

#include <planish/planish.h>

/* A case while it is recorded. The graph keeps its tensors alive. */
typedef struct cli_op_setup {
    pln_device *device;
    pln_graph *g;
    pln_dtype dtype;
    pln_shape shape; /* of the main input */
    pln_compile_options options;
    double bytes, operations; /* that a run moves and computes; 0 where that is not the limit */
    int layers; /* copies of the case in one run, which together outgrow the device's caches */
    pln_status status;
} cli_op_setup;

typedef struct cli_op_case {
    const char *name;
    void (*record)(cli_op_setup *setup);
    pln_shape shape;     /* a first axis of 0 grows to the size asked for */
    pln_dtype dtypes[2]; /* one or two */
} cli_op_case;

extern const cli_op_case cli_op_cases[];
extern const size_t cli_op_case_count;

#endif
