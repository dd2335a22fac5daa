#include "hub/listing.h"

#include "support/bytes.h"
#include "terminal/harmless.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool hub_is_hash(const char *text) {
    size_t length = text ? strlen(text) : 0;
    return (length == 40 || length == 64) && strspn(text, "0123456789abcdef") == length;
}

static bool is_safe_name(const char *name) {
    if (strlen(name) >= HUB_MAX_NAME || !name[0] || !cli_is_printable(name))
        return false;
    return name[0] != '.' && name[0] != '/' && !strstr(name, "/.") && !strstr(name, "//") &&
           !strchr(name, '\\');
}

pln_status hub_listing_add(hub_listing *listing, const char *name, const char *blob, int64_t size) {
    if (!is_safe_name(name))
        return PLN_OK;
    if (listing->count == HUB_MAX_FILES)
        return pln_fail(PLN_ERROR_LIMIT, "the repository has more than %d files", HUB_MAX_FILES);
    if (listing->count == listing->capacity) {
        size_t capacity = 2 * listing->capacity + 16;
        hub_file *files = realloc(listing->files, capacity * sizeof *files);
        if (!files)
            return pln_out_of_memory();
        listing->files = files;
        listing->capacity = capacity;
    }
    hub_file *file = &listing->files[listing->count++];
    *file = (hub_file){.size = size};
    snprintf(file->name, sizeof file->name, "%s", name);
    snprintf(file->blob, sizeof file->blob, "%s", hub_is_hash(blob) ? blob : "");
    return PLN_OK;
}

hub_file *hub_listing_find(const hub_listing *listing, const char *name) {
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->files[i].name, name) == 0)
            return &listing->files[i];
    return NULL;
}
