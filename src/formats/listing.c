#include "formats/listing.h"

#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { DIGITS = 5, NUMBERS_LENGTH = sizeof "-00001-of-00002" - 1 };

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

pln_status pln_listing_read(const char *folder, pln_listing *listing) {
    *listing = (pln_listing){0};
    DIR *stream = opendir(folder);
    if (!stream)
        return pln_fail_system(folder, errno);

    pln_bytes names = {0};
    pln_status status = PLN_OK;
    for (const struct dirent *entry; status == PLN_OK && (entry = readdir(stream));) {
        if (entry->d_name[0] == '.')
            continue;
        char *name = strdup(entry->d_name);
        status = name ? pln_bytes_append(&names, (void *)&name, sizeof name) : pln_out_of_memory();
        if (status != PLN_OK)
            free(name);
    }
    closedir(stream);

    *listing = (pln_listing){(char **)names.data, names.size / sizeof(char *)};
    if (status != PLN_OK)
        pln_listing_free(listing);
    else if (listing->names)
        qsort((void *)listing->names, listing->count, sizeof(char *), compare_names);
    return status;
}

void pln_listing_free(pln_listing *listing) {
    for (size_t i = 0; listing->names && i < listing->count; i++)
        free(listing->names[i]);
    free((void *)listing->names);
    *listing = (pln_listing){0};
}

bool pln_listing_has(const pln_listing *listing, const char *name) {
    return listing->count > 0 && bsearch((const void *)&name, (const void *)listing->names,
                                         listing->count, sizeof name, compare_names);
}

const char *pln_listing_find_suffix(const pln_listing *listing, const char *suffix) {
    for (size_t i = 0; i < listing->count; i++) {
        if (pln_ends_with(listing->names[i], suffix))
            return listing->names[i];
    }
    return NULL;
}

bool pln_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

/* 0 if the text does not start with five digits. */
static int parse_digits(const char *text) {
    int number = 0;
    for (int i = 0; i < DIGITS; i++) {
        if (text[i] < '0' || text[i] > '9')
            return 0;
        number = number * 10 + (text[i] - '0');
    }
    return number;
}

bool pln_shard_name_parse(const char *name, const char *suffix, pln_shard_name *part) {
    size_t length = strlen(name), tail = NUMBERS_LENGTH + strlen(suffix);
    if (length < tail || !pln_ends_with(name, suffix))
        return false;
    const char *numbers = name + length - tail;
    if (numbers[0] != '-' || strncmp(numbers + 1 + DIGITS, "-of-", 4) != 0)
        return false;
    *part = (pln_shard_name){name, (int)(length - tail), parse_digits(numbers + 1),
                             parse_digits(numbers + NUMBERS_LENGTH - DIGITS)};
    return part->number >= 1 && part->number <= part->count;
}

char *pln_shard_name_sibling(const pln_shard_name *part, int number) {
    const char *after_number = part->name + part->stem_length + 1 + DIGITS;
    pln_bytes name = {0};
    pln_bytes_printf(&name, "%.*s-%05d%s", part->stem_length, part->name, number, after_number);
    return name.data;
}
