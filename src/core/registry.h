/* The custom kernels that a device knows. Entries are only ever added, at the front of a list, so
 * readers need no lock. They last as long as the device. */
#ifndef PLANISH_CORE_REGISTRY_H
#define PLANISH_CORE_REGISTRY_H

#include "core/objects.h"

typedef struct pln_registration {
    struct pln_registration *next;
    int64_t number; /* how a fault names it */
    char name[64];
    pln_custom_kernel kernel; /* at most one of its codes is set, and points at `code` */
    _Alignas(uint32_t) char code[];
} pln_registration;

/* NULL if there is none. */
const pln_registration *pln_registry_find(const pln_device *device, const char *name);

const char *pln_registry_name(const pln_device *device, int64_t number);

void pln_registry_free(pln_device *device);

#endif
