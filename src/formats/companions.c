/* Reading the files that lie beside the weights. */
#include "formats/contents.h"

#include <stdlib.h>

pln_status pln_checkpoint_read_file(const pln_checkpoint *checkpoint, const char *name,
                                    size_t limit, pln_bytes *text) {
    if (!checkpoint->folder)
        return PLN_OK;
    char *path = pln_path_join(checkpoint->folder, name);
    if (!path)
        return pln_out_of_memory();
    pln_status status = pln_path_exists(path) ? pln_file_read_text(path, limit, text) : PLN_OK;
    free(path);
    return status;
}

pln_status pln_checkpoint_read_json(const pln_checkpoint *checkpoint, const char *name,
                                    size_t limit, pln_json **json) {
    *json = NULL;
    if (!checkpoint->folder)
        return PLN_OK;
    char *path = pln_path_join(checkpoint->folder, name);
    if (!path)
        return pln_out_of_memory();
    pln_status status = pln_path_exists(path) ? pln_json_read_object(path, limit, json) : PLN_OK;
    free(path);
    return status;
}
