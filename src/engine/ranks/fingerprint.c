#include "engine/ranks/fingerprint.h"

#include "formats/checkpoint.h"
#include "support/json_writer.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

static pln_digest add_text(pln_digest digest, const char *text) {
    return pln_siphash(digest, text, strlen(text));
}

static pln_status add_config(const pln_checkpoint *checkpoint, pln_digest *digest) {
    const pln_json *config = pln_checkpoint_config_json(checkpoint);
    pln_bytes text = {0};
    pln_status status = config ? pln_json_write(config, &pln_json_spaced, &text) : PLN_OK;
    if (text.size)
        *digest = pln_siphash(*digest, text.data, text.size);
    pln_bytes_free(&text);
    return status;
}

static pln_status add_tensor(const pln_checkpoint *checkpoint, const pln_tensor_info *tensor,
                             pln_digest *digest) {
    const pln_shape *shape = &tensor->shape;
    *digest = add_text(add_text(*digest, tensor->name), tensor->type);
    *digest = pln_siphash(*digest, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    size_t size = (shape->rank ? (size_t)shape->dims[shape->rank - 1] : 1) * sizeof(float);
    void *row = malloc(size + 1);
    if (!row)
        return pln_out_of_memory();
    pln_status status = pln_checkpoint_read_rows(checkpoint, tensor->name, 0, 1, PLN_F32, row);
    if (!status)
        *digest = pln_siphash(*digest, row, size);
    free(row);
    return status == PLN_ERROR_MEMORY ? status : PLN_OK; /* others matter only if it is loaded */
}

pln_status pln_fingerprint_checkpoint(const pln_checkpoint *checkpoint, pln_digest *digest) {
    PLN_TRY(add_config(checkpoint, digest));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++)
        PLN_TRY(add_tensor(checkpoint, pln_checkpoint_tensor(checkpoint, i), digest));
    return PLN_OK;
}

static pln_status add_adapter(const char *name, const char *folder, pln_digest *digest) {
    pln_checkpoint *adapter;
    *digest = add_text(*digest, name);
    pln_status status = pln_adapter_open(folder, &adapter);
    if (!status)
        status = pln_fingerprint_checkpoint(adapter, digest);
    pln_checkpoint_free(adapter);
    return status;
}

pln_status pln_fingerprint_adapters(const pln_model_options *options, pln_digest *digest) {
    if (options->adapter)
        PLN_TRY(add_adapter("", options->adapter, digest));
    for (size_t i = 0; i < options->adapter_count; i++)
        PLN_TRY(add_adapter(options->adapters[i].name, options->adapters[i].folder, digest));
    return PLN_OK;
}
