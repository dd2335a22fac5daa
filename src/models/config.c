#include "models/config.h"

#include <float.h>

static int read_integer(pln_config config, const char *key, int fallback, int least, int most) {
    int64_t value = fallback;
    if (!*config.status)
        *config.status = pln_json_get_integer(config.json, key, least, most, &value);
    return *config.status ? fallback : (int)value;
}

static int report_missing(pln_config config, const char *key) {
    PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "%s is missing", key);
    return 1;
}

int pln_config_count(pln_config config, const char *key, int fallback, int most) {
    return read_integer(config, key, fallback, 0, most);
}

int pln_config_size(pln_config config, const char *key, int fallback, int most) {
    int value = read_integer(config, key, fallback, 1, most);
    return value == PLN_REQUIRED ? report_missing(config, key) : value;
}

static double read_number(pln_config config, const char *key, double fallback, double least) {
    if (*config.status || !pln_json_get(config.json, key))
        return fallback;
    double value = fallback;
    *config.status = pln_json_get_number(config.json, key, &value);
    if (!(value >= least && value <= FLT_MAX))
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "%s must be finite and %s", key,
                        least > 0 ? "positive" : "not negative");
    return *config.status ? fallback : value;
}

double pln_config_number(pln_config config, const char *key, double fallback) {
    return read_number(config, key, fallback, 0);
}

double pln_config_positive(pln_config config, const char *key, double fallback) {
    double value = read_number(config, key, fallback, FLT_MIN);
    return value == PLN_REQUIRED ? report_missing(config, key) : value;
}

bool pln_config_flag(pln_config config, const char *key, bool fallback) {
    if (!*config.status)
        *config.status = pln_json_get_bool(config.json, key, &fallback);
    return fallback;
}

const char *pln_config_text(pln_config config, const char *key, const char *fallback) {
    if (!*config.status)
        *config.status = pln_json_get_string(config.json, key, &fallback);
    return fallback;
}

bool pln_config_mentions(pln_config config, const char *key) {
    return pln_json_has(config.json, key);
}
