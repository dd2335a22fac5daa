/* RoPE and the cache write, apart from attention. */
#include "backends/cuda/attention/heads_arguments.h"
#include "backends/cuda/attention/lower_attention.h"
#include "backends/cuda/device/lowerings.h"

enum { LONGEST_WARP_HEAD = 512, HEADS_A_BLOCK = PLN_HEADS_THREADS / 32, MOST_BLOCKS_A_ROW = 16 };

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_buffer *q = kernel->heads.q.source;
    if (q && pln_cuda_columns(q) > LONGEST_WARP_HEAD && kernel->op_count > 1)
        return "heads of more than 512 elements do not fuse";
    return NULL;
}

static const char *function_for(const pln_cuda_heads *args) {
    int64_t widest = pln_max(args->head_size, args->value_size);
    if (args->output.dtype == PLN_F16 && pln_cuda_has_usual_heads(args, 128))
        return "usual_heads_128";
    return widest <= 128 ? "heads_128" : widest <= 256 ? "heads_256" : "heads_512";
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_heads args = pln_cuda_heads_of(recorder->faults, kernel);
    if (args.head_size > LONGEST_WARP_HEAD)
        return pln_cuda_emit_blocks(recorder, "heads", "rotate_long_heads", args.rows,
                                    PLN_HEADS_THREADS, &args);

    /* Splitting a row repeats its turns, which pays only while the card has idle SMs. */
    int heads = (int)pln_max(args.q.heads, args.k.heads);
    bool has_few_rows = args.rows < recorder->card->sm_count;
    int64_t splits = has_few_rows ? pln_ceil_div(heads, HEADS_A_BLOCK) : 1;
    pln_cuda_launch launch = {.module = "heads",
                              .function = function_for(&args),
                              .grid = {args.rows, pln_min(splits, MOST_BLOCKS_A_ROW),
                                       has_few_rows && args.k.heads ? 3 : 1},
                              .threads = PLN_HEADS_THREADS,
                              .arguments = &args};
    return pln_cuda_emit(recorder, &launch);
}

const pln_cuda_lowering pln_cuda_lower_heads = {.refuses = refuses, .emit = emit};
