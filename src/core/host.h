/* What the operating system says about this machine. */
#ifndef PLANISH_CORE_HOST_H
#define PLANISH_CORE_HOST_H

#include <stddef.h>
#include <stdint.h>

/* A monotonic clock. */
double pln_host_seconds(void);

/* Physical memory and the part of it still to be had, both within a container's limit. */
void pln_host_memory(uint64_t *total_bytes, uint64_t *free_bytes);

void pln_host_cpu_name(char *name, size_t capacity);

#endif
