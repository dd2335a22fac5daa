#include "models/blocks/weights.h"

#include "support/bytes.h"
#include "support/try.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_SIZE = 128, SHAPE_TEXT_SIZE = 24 * PLN_MAX_RANK };

static const char *shape_text(pln_shape shape, char text[SHAPE_TEXT_SIZE]) {
    int at = 0;
    text[0] = '\0';
    for (int axis = 0; axis < shape.rank; axis++)
        at += snprintf(text + at, (size_t)(SHAPE_TEXT_SIZE - at), "%s%" PRId64, axis ? ", " : "",
                       shape.dims[axis]);
    return text;
}

static uint64_t element_count(pln_shape shape) {
    uint64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (uint64_t)shape.dims[axis];
    return count;
}

static pln_status check_tensor(const pln_tensor_info *info, pln_shape shape) {
    if (info->shape.rank != shape.rank ||
        memcmp(info->shape.dims, shape.dims, (size_t)shape.rank * sizeof(int64_t)) != 0) {
        char given[SHAPE_TEXT_SIZE], needed[SHAPE_TEXT_SIZE];
        return pln_fail(PLN_ERROR_FORMAT, "%s has shape [%s], but the config implies [%s]",
                        info->name, shape_text(info->shape, given), shape_text(shape, needed));
    }
    if (!info->encoding.dense && !info->encoding.bits)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s has the unsupported type %s", info->name,
                        info->type);
    return PLN_OK;
}

static pln_status append(pln_weight_list *list, pln_wanted_weight item) {
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 64;
        pln_wanted_weight *items = realloc(list->items, capacity * sizeof *items);
        if (!items)
            return pln_out_of_memory();
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    list->device_bytes += item.device_bytes;
    return PLN_OK;
}

static pln_status measure(const pln_weight_list *list, pln_shape shape, pln_wanted_weight *item) {
    item->device_bytes = element_count(shape) * sizeof(float);
    pln_status status = item->packed ? pln_weight_bytes(list->device, &item->info->encoding, shape,
                                                        &item->device_bytes)
                                     : PLN_OK;
    return pln_in_context(status, item->info->name);
}

static void want(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                 pln_wanted_weight item) {
    if (list->status)
        return;
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", module, member);
    item.info = pln_checkpoint_find(list->checkpoint, name);
    if (!item.info) {
        list->status = pln_fail(PLN_ERROR_FORMAT, "the weight %s is missing", name);
        return;
    }
    list->status = check_tensor(item.info, shape);
    if (!list->status)
        list->status = measure(list, shape, &item);
    if (!list->status)
        list->status = append(list, item);
    list->parameters += element_count(shape);
}

void pln_want_weight(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot) {
    want(list, module, member, shape, (pln_wanted_weight){.slot = slot, .packed = shape.rank > 1});
}

void pln_want_values(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot) {
    want(list, module, member, shape, (pln_wanted_weight){.slot = slot});
}

static pln_wanted_weight *find_item(const pln_weight_list *list, pln_tensor *const *slot) {
    for (size_t i = list->count; i-- > 0;)
        if (list->items[i].slot == slot)
            return &list->items[i];
    return NULL;
}

void pln_want_alternating(pln_weight_list *list, pln_tensor *const *slot, int run,
                          pln_tensor **second) {
    pln_wanted_weight *item = list->status ? NULL : find_item(list, slot);
    if (!item)
        return;
    pln_shape half = item->info->shape;
    half.dims[0] /= 2;
    list->device_bytes -= item->device_bytes;
    list->status = measure(list, half, item);
    list->device_bytes += item->device_bytes;
    item->runs = (pln_row_runs){.count = run, .period = 2 * run};
    pln_wanted_weight other = *item;
    other.slot = second;
    other.runs.first = run;
    if (!list->status)
        list->status = append(list, other);
}

void pln_want_negated_exp(pln_weight_list *list, pln_tensor *const *slot) {
    pln_wanted_weight *item = find_item(list, slot);
    if (item)
        item->negated_exp = true;
}

static int by_address(const void *a, const void *b) {
    uintptr_t x = *(const uintptr_t *)a, y = *(const uintptr_t *)b;
    return (x > y) - (x < y);
}

/* A tied head, RoPE's tables, the layers for speculative decoding and the parts that see images are
 * rightly left out. */
static bool may_go_unlisted(const char *name) {
    static const char *const parts[] = {
        "lm_head.weight", "rope_freqs.weight", "rotary_emb.",           "mtp.",
        "visual.",        "vision_tower.",     "multi_modal_projector."};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (strstr(name, parts[i]))
            return true;
    return false;
}

/* A config that describes less than its file holds would otherwise give nonsense unexplained. */
static pln_status warn_of_unlisted(const pln_weight_list *list, const pln_model_options *options) {
    uintptr_t *listed = calloc(list->count + 1, sizeof *listed);
    if (!listed)
        return pln_out_of_memory();
    for (size_t i = 0; i < list->count; i++)
        listed[i] = (uintptr_t)list->items[i].info;
    qsort(listed, list->count, sizeof *listed, by_address);
    for (size_t i = 0; i < pln_checkpoint_tensor_count(list->checkpoint); i++) {
        const pln_tensor_info *info = pln_checkpoint_tensor(list->checkpoint, i);
        if (may_go_unlisted(info->name) ||
            bsearch(&(uintptr_t){(uintptr_t)info}, listed, list->count, sizeof *listed, by_address))
            continue;
        char message[2 * NAME_SIZE];
        snprintf(message, sizeof message,
                 "the checkpoint holds weights that its config does not use, such as %.*s",
                 NAME_SIZE, info->name);
        options->on_warning(options->user, message);
        break;
    }
    free(listed);
    return PLN_OK;
}

static pln_status apply_negated_exp(pln_tensor *vector) {
    size_t size = pln_tensor_bytes(vector);
    float *values = malloc(size);
    if (!values)
        return pln_out_of_memory();
    pln_status status = pln_tensor_read(vector, values, size);
    for (size_t i = 0; i < size / sizeof *values && !status; i++)
        values[i] = -expf(values[i]);
    if (!status)
        status = pln_tensor_write(vector, values, size);
    free(values);
    return status;
}

static pln_status load_item(const pln_weight_list *list, const pln_wanted_weight *item) {
    const char *name = item->info->name;
    if (item->runs.count)
        return pln_checkpoint_load_runs(list->checkpoint, name, item->runs, list->device,
                                        item->slot);
    if (item->packed)
        return pln_checkpoint_load_weight(list->checkpoint, name, list->device, NULL, item->slot);
    pln_status status =
        pln_checkpoint_load_tensor(list->checkpoint, name, list->device, PLN_F32, item->slot);
    return status || !item->negated_exp ? status : apply_negated_exp(*item->slot);
}

pln_status pln_weight_list_load(pln_weight_list *list, const pln_model_options *options) {
    if (options->on_warning)
        PLN_TRY(warn_of_unlisted(list, options));
    uint64_t done = 0;
    for (size_t i = 0; i < list->count; i++) {
        const pln_wanted_weight *item = &list->items[i];
        pln_status status = load_item(list, item);
        if (status)
            return status;
        done += item->device_bytes;
        if (options->on_progress && !options->on_progress(options->user, done, list->device_bytes))
            return pln_fail(PLN_ERROR_CANCELLED, "loading was cancelled");
    }
    return PLN_OK;
}

void pln_weight_list_free(pln_weight_list *list) {
    for (size_t i = 0; i < list->count; i++)
        pln_tensor_free(*list->items[i].slot);
    free(list->items);
    *list = (pln_weight_list){0};
}
