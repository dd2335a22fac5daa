/* Opening the folder of a LoRA adapter. */
#include "formats/safetensors/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define PEFT_PREFIX "base_model.model."

static pln_status open_weights(pln_checkpoint *adapter) {
    static const struct {
        const char *name, *format;
    } kinds[] = {{"adapter_model.safetensors", "safetensors"}, {"adapters.safetensors", "mlx"}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        const char *path =
            pln_checkpoint_own(adapter, pln_path_join(adapter->folder, kinds[i].name));
        if (!path)
            return PLN_ERROR_MEMORY;
        if (!pln_path_exists(path))
            continue;
        adapter->format = kinds[i].format;
        PLN_TRY(pln_checkpoint_make_files(adapter, 1));
        PLN_TRY(pln_file_open(path, adapter->files));
        return pln_safetensors_read(adapter, adapter->files);
    }
    return pln_fail(PLN_ERROR_IO, "%s: the folder has neither %s nor %s", adapter->path,
                    kinds[0].name, kinds[1].name);
}

static pln_status read_adapter(pln_checkpoint *adapter, const char *folder) {
    adapter->path = adapter->folder = pln_checkpoint_copy_text(adapter, folder);
    if (!adapter->path)
        return PLN_ERROR_MEMORY;
    if (!pln_path_is_folder(folder))
        return pln_fail(PLN_ERROR_IO, "%s: an adapter is a folder, and this is none", folder);
    PLN_TRY(pln_checkpoint_read_json(adapter, "adapter_config.json", PLN_MAX_CONFIG_BYTES,
                                     &adapter->config));
    if (!adapter->config)
        return pln_fail(PLN_ERROR_IO, "%s: the folder has no adapter_config.json", folder);
    PLN_TRY(open_weights(adapter));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(adapter); i++) {
        pln_tensor_info *info = &pln_stored_tensors(adapter)[i].info;
        if (strncmp(info->name, PEFT_PREFIX, strlen(PEFT_PREFIX)) == 0)
            info->name += strlen(PEFT_PREFIX);
    }
    PLN_TRY(pln_checkpoint_sort(adapter));
    return pln_in_context(pln_safetensors_translate(adapter), folder);
}

pln_status pln_adapter_open(const char *folder, pln_checkpoint **adapter) {
    *adapter = calloc(1, sizeof **adapter);
    return *adapter ? read_adapter(*adapter, folder) : pln_out_of_memory();
}
