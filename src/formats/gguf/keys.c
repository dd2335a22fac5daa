/* GGUF's keys and their typed values. */
#include "formats/gguf/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum value_kind { UNSIGNED, SIGNED, FLOAT, STRING, ARRAY } value_kind;

typedef struct value_type {
    const char *name;
    value_kind kind;
    size_t size;
} value_type;

/* In the order of their numbers in the file. */
static const value_type TYPES[] = {
    {"u8", UNSIGNED, 1},   {"i8", SIGNED, 1},   {"u16", UNSIGNED, 2}, {"i16", SIGNED, 2},
    {"u32", UNSIGNED, 4},  {"i32", SIGNED, 4},  {"f32", FLOAT, 4},    {"bool", UNSIGNED, 1},
    {"string", STRING, 0}, {"array", ARRAY, 0}, {"u64", UNSIGNED, 8}, {"i64", SIGNED, 8},
    {"f64", FLOAT, 8},
};

struct pln_gguf_value {
    const char *key;
    const value_type *type; /* of an element */
    bool is_array;
    size_t count;
    const char *data;       /* elements as in the file, or strings that each end in a zero byte */
    const uint32_t *starts; /* where each string starts in `data`, and where one more would */
};

static const value_type *take_type(pln_gguf_reader *reader) {
    uint32_t id = pln_gguf_take_u32(reader);
    if (id < sizeof TYPES / sizeof *TYPES)
        return &TYPES[id];
    reader->status = pln_fail(PLN_ERROR_FORMAT, "value type %" PRIu32 " is unknown", id);
    return TYPES;
}

static pln_status take_numbers(pln_gguf_reader *reader, uint64_t count, pln_checkpoint *checkpoint,
                               pln_gguf_value *value) {
    const char *bytes = pln_gguf_take(reader, count, value->type->size);
    if (reader->status != PLN_OK)
        return reader->status;
    size_t size = (size_t)count * value->type->size;
    char *data = pln_checkpoint_own(checkpoint, malloc(size + 1));
    if (!data)
        return PLN_ERROR_MEMORY;
    value->data = memcpy(data, bytes, size);
    return PLN_OK;
}

static pln_status take_strings(pln_gguf_reader *reader, uint64_t count, pln_checkpoint *checkpoint,
                               pln_gguf_value *value) {
    /* Walk the strings once, so that nothing is allocated for a count that the file lacks. */
    size_t first = reader->position;
    for (uint64_t i = 0; i < count && reader->status == PLN_OK; i++)
        pln_gguf_take(reader, pln_gguf_take_u64(reader), 1);
    if (reader->status != PLN_OK)
        return reader->status;

    size_t size = reader->position - first - (size_t)count * (sizeof(uint64_t) - 1);
    char *data = pln_checkpoint_own(checkpoint, calloc(size + 1, 1));
    uint32_t *starts = pln_checkpoint_own(checkpoint, calloc((size_t)count + 1, sizeof *starts));
    if (!data || !starts)
        return PLN_ERROR_MEMORY;
    reader->position = first;
    for (size_t i = 0; i < count; i++) {
        size_t length = (size_t)pln_gguf_take_u64(reader);
        memcpy(data + starts[i], pln_gguf_take(reader, length, 1), length);
        starts[i + 1] = starts[i] + (uint32_t)length + 1;
    }
    value->data = data;
    value->starts = starts;
    return PLN_OK;
}

static pln_status take_value(pln_gguf_reader *reader, pln_checkpoint *checkpoint,
                             pln_gguf_value *value) {
    uint64_t count = 1;
    value->type = take_type(reader);
    value->is_array = value->type->kind == ARRAY;
    if (value->is_array) {
        value->type = take_type(reader);
        count = pln_gguf_take_u64(reader);
    }
    if (value->type->kind == ARRAY)
        reader->status = pln_fail(PLN_ERROR_UNSUPPORTED, "arrays of arrays are not supported");
    if (reader->status != PLN_OK)
        return reader->status;
    value->count = (size_t)count;
    return (value->type->kind == STRING ? take_strings : take_numbers)(reader, count, checkpoint,
                                                                       value);
}

static const char *describe_value(pln_checkpoint *checkpoint, const pln_gguf_value *value) {
    if (value->is_array) {
        char text[48];
        (void)snprintf(text, sizeof text, "%s[%zu]", value->type->name, value->count);
        return pln_checkpoint_copy_text(checkpoint, text);
    }
    if (value->type->kind == STRING)
        return value->data;

    pln_json *number;
    if (pln_gguf_number_json(value, 0, &number) != PLN_OK)
        return NULL;
    const char *text = pln_checkpoint_copy_json(checkpoint, number);
    pln_json_free(number);
    return text;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const pln_gguf_value *)a)->key, ((const pln_gguf_value *)b)->key);
}

pln_status pln_gguf_read_keys(pln_gguf_reader *reader, uint64_t count, pln_checkpoint *checkpoint,
                              bool listed, pln_bytes *keys) {
    if (count > PLN_MAX_KEYS - checkpoint->header_keys)
        return pln_fail(PLN_ERROR_LIMIT,
                        "there are %" PRIu64 " keys, and the limit is %d for all parts together",
                        count, PLN_MAX_KEYS);
    checkpoint->header_keys += (size_t)count;
    for (size_t i = 0; i < count; i++) {
        pln_gguf_value value = {.key = pln_gguf_take_name(reader, checkpoint)};
        if (!value.key)
            return reader->status;
        pln_status status = pln_in_context(take_value(reader, checkpoint, &value), value.key);
        if (status == PLN_OK)
            status = pln_bytes_append(keys, &value, sizeof value);
        if (status == PLN_OK && listed)
            status = pln_checkpoint_add_metadata(checkpoint, value.key,
                                                 describe_value(checkpoint, &value));
        if (status != PLN_OK)
            return status;
    }

    pln_gguf_value *values = (pln_gguf_value *)keys->data;
    if (count > 0)
        qsort(values, (size_t)count, sizeof *values, compare_keys);
    for (size_t i = 1; i < count; i++) {
        if (compare_keys(&values[i - 1], &values[i]) == 0)
            return pln_fail(PLN_ERROR_FORMAT, "key %s appears twice", values[i].key);
    }
    return PLN_OK;
}

const pln_gguf_value *pln_gguf_find(const pln_bytes *keys, const char *key) {
    if (keys->size == 0)
        return NULL;
    pln_gguf_value wanted = {.key = key};
    return bsearch(&wanted, keys->data, keys->size / sizeof wanted, sizeof wanted, compare_keys);
}

const pln_gguf_value *pln_checkpoint_key(const pln_checkpoint *checkpoint, const char *key) {
    return pln_gguf_find(&checkpoint->keys, key);
}

size_t pln_gguf_count(const pln_gguf_value *value) {
    return value ? value->count : 0;
}

static bool has_element(const pln_gguf_value *value, size_t index, value_kind kind) {
    return value && index < value->count && value->type->kind == kind;
}

bool pln_gguf_integer(const pln_gguf_value *value, size_t index, int64_t *integer) {
    if (!has_element(value, index, UNSIGNED) && !has_element(value, index, SIGNED))
        return false;
    size_t size = value->type->size;
    const char *bytes = value->data + index * size;
    bool negative = value->type->kind == SIGNED && (bytes[size - 1] & 0x80);
    int64_t element = negative ? -1 : 0;
    memcpy(&element, bytes, size);
    *integer = element < 0 && !negative ? INT64_MAX : element;
    return true;
}

bool pln_gguf_number(const pln_gguf_value *value, size_t index, double *number) {
    int64_t integer;
    float single;
    if (pln_gguf_integer(value, index, &integer)) {
        *number = (double)integer;
    } else if (!has_element(value, index, FLOAT)) {
        return false;
    } else if (value->type->size == sizeof single) {
        memcpy(&single, value->data + index * sizeof single, sizeof single);
        *number = single;
    } else {
        memcpy(number, value->data + index * sizeof *number, sizeof *number);
    }
    return true;
}

const char *pln_gguf_string(const pln_gguf_value *value, size_t index, size_t *length) {
    if (!has_element(value, index, STRING))
        return NULL;
    if (length)
        *length = value->starts[index + 1] - value->starts[index] - 1;
    return value->data + value->starts[index];
}

pln_status pln_gguf_number_json(const pln_gguf_value *value, size_t index, pln_json **json) {
    int64_t integer;
    double number;
    *json = NULL;
    if (pln_gguf_integer(value, index, &integer))
        *json = strcmp(value->type->name, "bool") == 0 ? pln_json_new_bool(integer != 0)
                                                       : pln_json_new_integer(integer);
    else if (pln_gguf_number(value, index, &number))
        *json = pln_json_new_real(number, value->type->size == sizeof(float));
    else
        return PLN_OK;
    return *json ? PLN_OK : pln_out_of_memory();
}
