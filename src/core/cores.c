/* How many cores the process may really use. More threads than a cgroup's quota get throttled,
 * and then all of them wait for the one that is. */
#include "core/threads.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATH_BYTES = 1024 };

/* The first two numbers in a file; 0 for one that is absent or a word such as "max". */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[2 * PATH_BYTES], line[64] = "";
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = 0;
        (void)fclose(file);
    }
    char *rest;
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

/* Whole cores that one cgroup allows, in either version's files; INT_MAX without a limit. */
static int folder_quota(const char *folder) {
    long long limit[2], period[2];
    read_numbers(folder, "cpu.max", limit);
    if (limit[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", limit);
        read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    if (limit[0] <= 0 || limit[1] <= 0 || limit[0] / limit[1] > INT_MAX)
        return INT_MAX;
    return limit[0] < limit[1] ? 1 : (int)(limit[0] / limit[1]);
}

/* The tightest quota from a cgroup up to its mount point. */
static int nested_quota(const char *mount, const char *group) {
    char folder[PATH_BYTES + 256];
    (void)snprintf(folder, sizeof folder, "%.255s%s", mount, group);
    int least = INT_MAX;
    for (;;) {
        int quota = folder_quota(folder);
        least = quota < least ? quota : least;
        char *slash = strrchr(folder, '/');
        if (!slash || (size_t)(slash - folder) < strlen(mount))
            return least;
        *slash = 0;
    }
}

static bool lists_cpu(char *controllers) {
    char *state = NULL;
    for (char *name = strtok_r(controllers, ",", &state); name;
         name = strtok_r(NULL, ",", &state)) {
        if (strcmp(name, "cpu") == 0)
            return true;
    }
    return false;
}

int pln_cgroup_cores(const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT_MAX;
    char line[PATH_BYTES], old_mount[256];
    (void)snprintf(old_mount, sizeof old_mount, "%s/cpu", root);
    int least = INT_MAX;
    /* Each line is "number:controllers:group". Version 2 lists no controllers. */
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = 0;
        if (*controllers && !lists_cpu(controllers))
            continue;
        int quota = nested_quota(*controllers ? old_mount : root, group);
        least = quota < least ? quota : least;
    }
    (void)fclose(file);
    return least;
}

int pln_available_cores(void) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cores = CPU_COUNT(&allowed);
#endif
    int quota = pln_cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    if (cores > quota)
        cores = quota;
    return cores < 1 ? 1 : (int)cores;
}
