#include "models/adapter_head.h"

#include "common/arithmetic.h"
#include "formats/safetensors/quantized.h"
#include "models/adapter_file.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH_ELEMENTS = 1 << 18 };

static pln_status refuse(void) {
    return pln_fail(PLN_ERROR_UNSUPPORTED, PLN_SAVED_HEAD
                    " differs from the model's head. If training left the head as "
                    "it was, as when the model is a quantised copy, save the adapter with "
                    "save_embedding_layers=False. Otherwise have PEFT merge it into the model");
}

/* In the copy's dtype, since a model is often trained in another than it is published in. */
static pln_status compare(const pln_adapter_file *a, const pln_stored_tensor *saved) {
    const pln_tensor_info *head = a->network->head;
    pln_dtype dtype = saved->info.encoding.dense;
    if (!dtype || !pln_has_shape(saved, head->shape))
        return refuse();
    int64_t rows = head->shape.dims[0], batch = pln_ceil_div(BATCH_ELEMENTS, head->shape.dims[1]);
    size_t row_bytes = (size_t)head->shape.dims[1] * pln_dtype_size(dtype);
    char *ours = malloc(2 * (size_t)batch * row_bytes);
    if (!ours)
        return pln_out_of_memory();
    char *theirs = ours + (size_t)batch * row_bytes;
    pln_status status = PLN_OK;
    for (int64_t first = 0; !status && first < rows; first += batch) {
        int64_t count = pln_min(batch, rows - first);
        status = pln_checkpoint_read_rows(a->network->weights.checkpoint, head->name, first, count,
                                          dtype, ours);
        if (!status)
            status = pln_checkpoint_read_rows(a->file, PLN_SAVED_HEAD, first, count, dtype, theirs);
        if (!status && memcmp(ours, theirs, (size_t)count * row_bytes) != 0)
            status = refuse();
    }
    free(ours);
    return status;
}

pln_status pln_check_saved_head(const pln_network *network, const char *folder) {
    pln_adapter_file a = {.network = network, .folder = folder};
    pln_status status = pln_adapter_file_open(&a);
    const pln_stored_tensor *saved =
        status ? NULL : pln_checkpoint_find_stored(a.file, PLN_SAVED_HEAD);
    if (saved)
        status = pln_in_context(compare(&a, saved), folder);
    pln_adapter_file_close(&a);
    return status;
}
