/* The names by which requests and sequences choose among a model's adapters. */
#ifndef PLANISH_ENGINE_ADAPTERS_H
#define PLANISH_ENGINE_ADAPTERS_H

#include <planish/model.h>

enum { PLN_NO_ADAPTER = -1 };

typedef struct pln_adapter_names {
    char **names;
    size_t count;
} pln_adapter_names;

/* Checks and copies the names into a zeroed list. Free it whatever this returns. */
pln_status pln_adapter_names_copy(pln_adapter_names *list, const pln_named_adapter *adapters,
                                  size_t count);
void pln_adapter_names_free(pln_adapter_names *list);

/* A name of NULL gives PLN_NO_ADAPTER. */
pln_status pln_adapter_names_find(const pln_adapter_names *list, const char *name, int32_t *index);

#endif
