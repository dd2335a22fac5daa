/* The commands that measure and explain. Each returns the exit status. */
#ifndef CLI_BENCH_H
#define CLI_BENCH_H

#include "options/options.h"

int cli_bench(cli_call *call);
int cli_bench_ops(cli_call *call);
int cli_explain(cli_call *call);

#endif
