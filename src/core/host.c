#include "core/host.h"

#include "common/arithmetic.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

enum { LINE_BYTES = 256 };

double pln_host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The rest of a file's first line that starts with `key`, inside `line`; NULL if there is none. */
static const char *find_value(const char *path, const char *key, char line[LINE_BYTES]) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    bool is_found = false;
    while (!is_found && fgets(line, LINE_BYTES, file))
        is_found = strncmp(line, key, strlen(key)) == 0;
    (void)fclose(file);
    if (!is_found)
        return NULL;
    line[strcspn(line, "\n")] = '\0';
    const char *rest = line + strlen(key);
    return rest + strspn(rest, " \t:");
}

static uint64_t find_number(const char *path, const char *key, uint64_t fallback) {
    char line[LINE_BYTES];
    const char *value = find_value(path, key, line);
    return value && *value >= '0' && *value <= '9' ? strtoull(value, NULL, 10) : fallback;
}

/* Only anonymous memory counts against a control group here: its page cache gives way. */
static void apply_limit(const char *limit_path, const char *usage_path, const char *usage_key,
                        uint64_t *total_bytes, uint64_t *free_bytes) {
    uint64_t limit = find_number(limit_path, "", UINT64_MAX);
    if (limit >= *total_bytes)
        return;
    uint64_t used = find_number(usage_path, usage_key, 0);
    uint64_t left = used < limit ? limit - used : 0;
    *total_bytes = limit;
    *free_bytes = pln_min(left, *free_bytes);
}

void pln_host_memory(uint64_t *total_bytes, uint64_t *free_bytes) {
    *total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *free_bytes = find_number("/proc/meminfo", "MemAvailable", *total_bytes / 1024) * 1024;
    apply_limit("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon ", total_bytes,
                free_bytes);
    apply_limit("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat",
                "total_rss ", total_bytes, free_bytes);
}

void pln_host_cpu_name(char *name, size_t capacity) {
#if defined(__APPLE__)
    size_t size = capacity;
    if (sysctlbyname("machdep.cpu.brand_string", name, &size, NULL, 0) == 0)
        return;
#endif
    char line[LINE_BYTES];
    const char *value = find_value("/proc/cpuinfo", "model name", line);
    (void)snprintf(name, capacity, "%s", value ? value : "CPU");
}
