/* Embedding: by quads from an aligned plain table, else element by element. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/simple/embed.cu"

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_embed_kernel *embed = &kernel->embed;
    const pln_buffer *table = embed->table;
    pln_cuda_embed_arguments args = {.table = pln_cuda_array_of(table),
                                     .output = pln_cuda_array_of(embed->output),
                                     .ids = pln_buffer_data(embed->ids),
                                     .table_rows = pln_cuda_rows(table),
                                     .elements = pln_shape_elements(&embed->output->shape),
                                     .columns = pln_cuda_divisor_of(pln_cuda_columns(table)),
                                     .faults = recorder->faults,
                                     .epilogue = pln_cuda_epilogue_of(&embed->epilogue)};
    if (table->dtype == PLN_PACKED)
        args.packed = pln_cuda_weight_of(table->weight, table->address);
    bool quads = table->dtype != PLN_PACKED && args.columns.value % 4 == 0 &&
                 pln_cuda_starts_on_quad(args.table) && pln_cuda_starts_on_quad(args.output) &&
                 pln_cuda_epilogue_is_in_quads(&args.epilogue);
    int per_block = PLN_EMBED_THREADS * (quads ? 4 * PLN_EMBED_QUADS : 1);
    return pln_cuda_emit_blocks(recorder, "embed", quads ? "embed_quads" : "embed_elements",
                                pln_ceil_div(args.elements, per_block), PLN_EMBED_THREADS, &args);
}

const pln_cuda_lowering pln_cuda_lower_embed = {.emit = emit};
