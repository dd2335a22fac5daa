#include "models/weights.h"

#include "support/buffer.h"

#include <inttypes.h>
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

static pln_status want(pln_weight_list *list, const char *name, pln_shape shape,
                       pln_tensor **slot) {
    pln_wanted_weight item = {.info = pln_checkpoint_find(list->checkpoint, name), .slot = slot};
    if (!item.info)
        return pln_fail(PLN_ERROR_FORMAT, "the weight %s is missing", name);
    pln_status status = check_tensor(item.info, shape);
    if (status)
        return status;
    uint64_t elements = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        elements *= (uint64_t)shape.dims[axis];
    list->parameters += elements;
    item.device_bytes = elements * sizeof(float);
    if (shape.rank > 1)
        status = pln_weight_size(list->device, &item.info->encoding, shape, &item.device_bytes);
    return status ? pln_fail(status, "%s: %s", name, pln_last_error()) : append(list, item);
}

void pln_want_weight(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot) {
    if (list->status)
        return;
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", module, member);
    list->status = want(list, name, shape, slot);
}

size_t pln_wanted_bytes(const pln_weight_list *list, pln_tensor *const *slot) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].slot == slot)
            return list->items[i].device_bytes;
    return 0;
}

static bool is_listed(const pln_weight_list *list, const pln_tensor_info *info) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].info == info)
            return true;
    return false;
}

/* A tied head, RoPE's tables and the layers for speculative decoding are rightly left out. */
static bool may_go_unlisted(const char *name) {
    return strcmp(name, "lm_head.weight") == 0 || strcmp(name, "rope_freqs.weight") == 0 ||
           strstr(name, "rotary_emb.") || strncmp(name, "mtp.", 4) == 0;
}

/* A config that describes less than its file holds would otherwise give nonsense unexplained. */
static void warn_of_unlisted(const pln_weight_list *list, const pln_model_options *options) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(list->checkpoint); i++) {
        const pln_tensor_info *info = pln_checkpoint_tensor(list->checkpoint, i);
        if (may_go_unlisted(info->name) || is_listed(list, info))
            continue;
        char message[2 * NAME_SIZE];
        snprintf(message, sizeof message,
                 "the checkpoint holds weights that its config does not use, such as %.*s",
                 NAME_SIZE, info->name);
        options->on_warning(options->user, message);
        return;
    }
}

pln_status pln_weight_list_load(pln_weight_list *list, const pln_model_options *options) {
    if (options->on_warning)
        warn_of_unlisted(list, options);
    uint64_t done = 0;
    for (size_t i = 0; i < list->count; i++) {
        const pln_wanted_weight *item = &list->items[i];
        const char *name = item->info->name;
        pln_status status =
            item->info->shape.rank > 1
                ? pln_checkpoint_load_weight(list->checkpoint, name, list->device, item->slot)
                : pln_checkpoint_load_tensor(list->checkpoint, name, list->device, PLN_F32,
                                             item->slot);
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
