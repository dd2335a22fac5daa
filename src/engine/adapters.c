#include "engine/adapters.h"

#include "support/bytes.h"
#include "support/reserved.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

static int32_t index_of(const pln_adapter_names *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->names[i], name) == 0)
            return (int32_t)i;
    return PLN_NO_ADAPTER;
}

pln_status pln_adapter_names_copy(pln_adapter_names *list, const pln_named_adapter *adapters,
                                  size_t count) {
    if (count > PLN_MAX_ADAPTERS)
        return pln_fail(PLN_ERROR_LIMIT, "there are %zu adapters, and a model takes at most %d",
                        count, PLN_MAX_ADAPTERS);
    if (!adapters)
        return pln_fail(PLN_ERROR_ARGUMENT, "there are %zu adapters, but their array is NULL",
                        count);
    if (!(list->names = calloc(count, sizeof(char *))))
        return pln_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        const char *name = adapters[i].name;
        PLN_TRY(PLN_CHECK_TAIL(pln_named_adapter, &adapters[i]));
        if (!name || !*name || !adapters[i].folder)
            return pln_fail(PLN_ERROR_ARGUMENT, "adapter %zu lacks a name or a folder", i);
        if (index_of(list, name) != PLN_NO_ADAPTER)
            return pln_fail(PLN_ERROR_ARGUMENT, "two adapters are named \"%.80s\"", name);
        if (!(list->names[list->count++] = strdup(name)))
            return pln_out_of_memory();
    }
    return PLN_OK;
}

void pln_adapter_names_free(pln_adapter_names *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free((void *)list->names);
}

pln_status pln_adapter_names_find(const pln_adapter_names *list, const char *name, int32_t *index) {
    *index = name ? index_of(list, name) : PLN_NO_ADAPTER;
    return name && *index == PLN_NO_ADAPTER
               ? pln_fail(PLN_ERROR_ARGUMENT, "the model has no adapter named \"%.80s\"", name)
               : PLN_OK;
}
