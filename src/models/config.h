/* Reads settings from a JSON object. A reader keeps its first error, and after one every call
 * gives its fallback, so a family checks once, at the end. */
#ifndef PLANISH_MODELS_CONFIG_H
#define PLANISH_MODELS_CONFIG_H

#include "support/json.h"

typedef struct pln_config {
    const pln_json *json;
    pln_status *status; /* shared with the readers of nested objects */
} pln_config;

#define PLN_REQUIRED (-1)

/* An integer from 0 or 1 to `most`. A size's fallback may be PLN_REQUIRED. */
int pln_config_count(pln_config config, const char *key, int fallback, int most);
int pln_config_size(pln_config config, const char *key, int fallback, int most);

/* A finite number that is not negative, or one that is positive; its fallback may be PLN_REQUIRED.
 * After an error a required setting reads as 1, so arithmetic on it stays defined. */
double pln_config_number(pln_config config, const char *key, double fallback);
double pln_config_positive(pln_config config, const char *key, double fallback);

bool pln_config_flag(pln_config config, const char *key, bool fallback);
const char *pln_config_text(pln_config config, const char *key, const char *fallback);

/* Whether the key is there, even as null. */
bool pln_config_mentions(pln_config config, const char *key);

/* Records a failure unless one came before it. */
#define PLN_CONFIG_FAIL(config, ...)                                                               \
    do {                                                                                           \
        if (!*(config).status)                                                                     \
            *(config).status = pln_fail(__VA_ARGS__);                                              \
    } while (0)

#endif
