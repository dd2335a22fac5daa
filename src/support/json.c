/* JSON values: making them and reading them. */
#include "common/arithmetic.h"
#include "support/json_value.h"
#include "support/real.h"
#include "support/try.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

pln_json_kind pln_json_kind_of(const pln_json *value) {
    return value ? value->kind : PLN_JSON_NULL;
}

static size_t entry_count(const pln_json *value) {
    return pln_json_length(value) + pln_json_member_count(value);
}

pln_json *pln_json_new(pln_json_kind kind, const char *text, size_t size) {
    pln_json *value = calloc(1, sizeof *value + size + 1);
    if (!value) {
        pln_out_of_memory();
        return NULL;
    }
    value->kind = kind;
    value->count = size;
    memcpy(value->text, text, size);
    return value;
}

static void free_entry(pln_json_entry entry) {
    free(entry.key);
    pln_json_free(entry.value);
}

void pln_json_free(pln_json *value) {
    if (pln_json_kind_of(value) >= PLN_JSON_ARRAY) {
        for (size_t i = 0; i < value->count; i++)
            free_entry(value->entries[i]);
        free(value->entries);
        free((void *)value->by_key);
    }
    free(value);
}

pln_status pln_json_append(pln_json *container, pln_json_entry entry) {
    size_t count = container->count;
    if ((count & (count - 1)) == 0) {
        pln_json_entry *more = realloc(container->entries, (count ? 2 * count : 1) * sizeof *more);
        if (!more) {
            free_entry(entry);
            return pln_out_of_memory();
        }
        container->entries = more;
    }
    container->entries[container->count++] = entry;
    return PLN_OK;
}

static int by_key_then_place(const void *a, const void *b) {
    const pln_json_entry *x = *(pln_json_entry *const *)a, *y = *(pln_json_entry *const *)b;
    int order = strcmp(x->key, y->key);
    return order ? order : (x > y) - (x < y);
}

static void sort_keys(pln_json *object) {
    for (size_t i = 0; i < object->count; i++)
        object->by_key[i] = &object->entries[i];
    qsort((void *)object->by_key, object->count, sizeof(pln_json_entry *), by_key_then_place);
}

/* Says whether any key was repeated, which leaves the sorted list stale. */
static bool merge_repeats(pln_json *object) {
    size_t count = object->count;
    for (size_t i = count; i-- > 1;) {
        pln_json_entry *earlier = object->by_key[i - 1], *later = object->by_key[i];
        if (strcmp(earlier->key, later->key) != 0)
            continue;
        free_entry((pln_json_entry){later->key, earlier->value});
        earlier->value = later->value;
        later->key = NULL;
    }
    object->count = 0;
    for (size_t i = 0; i < count; i++)
        if (object->entries[i].key)
            object->entries[object->count++] = object->entries[i];
    return object->count < count;
}

/* Sorting, unlike hashing, takes no longer for keys that were chosen to be slow. */
pln_status pln_json_index(pln_json *object) {
    free((void *)object->by_key);
    object->by_key = (pln_json_entry **)calloc(object->count + 1, sizeof(pln_json_entry *));
    if (!object->by_key)
        return pln_out_of_memory();
    sort_keys(object);
    if (merge_repeats(object))
        sort_keys(object);
    return PLN_OK;
}

pln_json *pln_json_new_integer(int64_t value) {
    pln_json *made = pln_json_new(PLN_JSON_INTEGER, "", 0);
    if (made)
        made->integer = value;
    return made;
}

pln_json *pln_json_new_bool(bool value) {
    pln_json *made = pln_json_new_integer(value);
    if (made)
        made->kind = PLN_JSON_BOOL;
    return made;
}

const char *pln_json_unreal_word(double value) {
    return isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

pln_json *pln_json_new_real(double value, bool is_single) {
    char digits[PLN_REAL_BYTES];
    const char *text = isfinite(value) ? digits : pln_json_unreal_word(value);
    if (isfinite(value))
        value = pln_spell_real(value, is_single, digits);
    pln_json *made = pln_json_new(PLN_JSON_REAL, text, strlen(text));
    if (made)
        made->real = value;
    return made;
}

pln_json *pln_json_new_string(const char *text) {
    return pln_json_new(PLN_JSON_STRING, text, strlen(text));
}

pln_json *pln_json_new_array(void) {
    return pln_json_new(PLN_JSON_ARRAY, "", 0);
}

pln_json *pln_json_new_object(void) {
    return pln_json_new(PLN_JSON_OBJECT, "", 0);
}

static pln_status copy_entries(const pln_json *from, pln_json *to) {
    for (size_t i = 0; i < from->count; i++) {
        PLN_TRY(pln_json_append(to, (pln_json_entry){0}));
        pln_json_entry entry = from->entries[i];
        if ((entry.key && !(to->entries[i].key = strdup(entry.key))) ||
            (entry.value && !(to->entries[i].value = pln_json_copy(entry.value))))
            return pln_out_of_memory();
    }
    return from->kind == PLN_JSON_OBJECT ? pln_json_index(to) : PLN_OK;
}

pln_json *pln_json_copy(const pln_json *value) {
    bool is_container = value->kind >= PLN_JSON_ARRAY;
    pln_json *copy = pln_json_new(value->kind, value->text, is_container ? 0 : value->count);
    if (copy && !is_container) {
        *copy = *value;
    } else if (copy && copy_entries(value, copy) != PLN_OK) {
        pln_json_free(copy);
        return NULL;
    }
    return copy;
}

pln_status pln_json_set(pln_json *object, const char *key, pln_json *value) {
    char *copy = value ? strdup(key) : NULL;
    if (!copy) {
        pln_json_free(value);
        return pln_out_of_memory();
    }
    PLN_TRY(pln_json_append(object, (pln_json_entry){copy, value}));
    return pln_json_index(object);
}

pln_status pln_json_push(pln_json *array, pln_json *value) {
    return value ? pln_json_append(array, (pln_json_entry){.value = value}) : pln_out_of_memory();
}

int64_t pln_json_as_integer(const pln_json *value) {
    if (pln_json_is(value, PLN_JSON_INTEGER) || pln_json_is(value, PLN_JSON_BOOL))
        return value->integer;
    if (!pln_json_is(value, PLN_JSON_REAL) || isnan(value->real))
        return 0;
    return fabs(value->real) < 0x1p63 ? (int64_t)value->real
           : value->real > 0          ? INT64_MAX
                                      : INT64_MIN;
}

int32_t pln_json_as_int(const pln_json *value) {
    int64_t wide = pln_json_as_integer(value);
    return (int32_t)pln_max(INT32_MIN, pln_min(wide, INT32_MAX));
}

double pln_json_as_number(const pln_json *value) {
    return pln_json_is(value, PLN_JSON_REAL) ? value->real : (double)pln_json_as_integer(value);
}

bool pln_json_is_saturated(const pln_json *value) {
    return value && value->is_saturated;
}

bool pln_json_is_true(const pln_json *value) {
    return pln_json_as_number(value) != 0 || pln_json_text_size(value) || entry_count(value);
}

const char *pln_json_as_text(const pln_json *value) {
    return pln_json_is(value, PLN_JSON_STRING) ? value->text : NULL;
}

size_t pln_json_text_size(const pln_json *value) {
    return pln_json_is(value, PLN_JSON_STRING) ? value->count : 0;
}

size_t pln_json_length(const pln_json *array) {
    return pln_json_is(array, PLN_JSON_ARRAY) ? array->count : 0;
}

size_t pln_json_member_count(const pln_json *object) {
    return pln_json_is(object, PLN_JSON_OBJECT) ? object->count : 0;
}

pln_json *pln_json_at(const pln_json *container, size_t index) {
    return index < entry_count(container) ? container->entries[index].value : NULL;
}

const char *pln_json_key_at(const pln_json *object, size_t index) {
    return index < pln_json_member_count(object) ? object->entries[index].key : NULL;
}

static int key_against_entry(const void *key, const void *entry) {
    return strcmp(key, (*(pln_json_entry *const *)entry)->key);
}

static const pln_json_entry *find(const pln_json *object, const char *key) {
    if (pln_json_member_count(object) == 0 || !object->by_key)
        return NULL;
    pln_json_entry **found = (pln_json_entry **)bsearch(
        key, (void *)object->by_key, object->count, sizeof(pln_json_entry *), key_against_entry);
    return found ? *found : NULL;
}

pln_json *pln_json_get(const pln_json *object, const char *key) {
    const pln_json_entry *entry = find(object, key);
    return entry ? entry->value : NULL;
}

bool pln_json_has(const pln_json *object, const char *key) {
    return find(object, key) != NULL;
}

static pln_json *member_of_kind(const pln_json *object, const char *key, pln_json_kind kind) {
    pln_json *member = pln_json_get(object, key);
    return pln_json_is(member, kind) ? member : NULL;
}

pln_json *pln_json_object(const pln_json *object, const char *key) {
    return member_of_kind(object, key, PLN_JSON_OBJECT);
}

pln_json *pln_json_array(const pln_json *object, const char *key) {
    return member_of_kind(object, key, PLN_JSON_ARRAY);
}

const char *pln_json_string(const pln_json *object, const char *key) {
    return pln_json_as_text(pln_json_get(object, key));
}

/* Configs write some integers as 4096.0. */
static bool is_whole(const pln_json *value) {
    if (!pln_json_is(value, PLN_JSON_REAL))
        return pln_json_is(value, PLN_JSON_INTEGER);
    double number = pln_json_as_number(value);
    return fabs(number) < 0x1p53 && number == (double)(int64_t)number;
}

pln_status pln_json_get_integer(const pln_json *object, const char *key, int64_t least,
                                int64_t most, int64_t *value) {
    const pln_json *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!is_whole(member))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be an integer", key);
    int64_t integer = pln_json_as_integer(member);
    if (integer < least || integer > most)
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, key, integer,
                        least, most);
    *value = integer;
    return PLN_OK;
}

pln_status pln_json_get_number(const pln_json *object, const char *key, double *value) {
    const pln_json *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!pln_json_is_number(member) || !isfinite(pln_json_as_number(member)))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be a finite number", key);
    *value = pln_json_as_number(member);
    return PLN_OK;
}

pln_status pln_json_get_bool(const pln_json *object, const char *key, bool *value) {
    const pln_json *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!pln_json_is(member, PLN_JSON_BOOL))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be true or false", key);
    *value = pln_json_is_true(member);
    return PLN_OK;
}

pln_status pln_json_get_string(const pln_json *object, const char *key, const char **value) {
    pln_json *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!pln_json_is(member, PLN_JSON_STRING))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be a string", key);
    *value = pln_json_as_text(member);
    return PLN_OK;
}
