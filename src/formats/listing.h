/* The names of the files in a folder, and of the parts of a split model. */
#ifndef PLANISH_FORMATS_LISTING_H
#define PLANISH_FORMATS_LISTING_H

#include <planish/base.h>

typedef struct pln_listing {
    char **names; /* sorted, and without hidden files */
    size_t count;
} pln_listing;

/* On failure there is nothing to free. */
pln_status pln_listing_read(const char *folder, pln_listing *listing);
void pln_listing_free(pln_listing *listing);

bool pln_listing_has(const pln_listing *listing, const char *name);

/* The first name that ends so, or NULL. */
const char *pln_listing_find_suffix(const pln_listing *listing, const char *suffix);

bool pln_ends_with(const char *text, const char *suffix);

/* A name or path such as "model-00002-of-00005.gguf". */
typedef struct pln_shard_name {
    const char *name; /* borrowed */
    int stem_length;  /* before the first hyphen of the numbers */
    int number;       /* from 1 */
    int count;
} pln_shard_name;

bool pln_shard_name_parse(const char *name, const char *suffix, pln_shard_name *part);

/* The name of another part of the same set, from malloc; NULL if memory ran out. */
char *pln_shard_name_sibling(const pln_shard_name *part, int number);

#endif
