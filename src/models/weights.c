#include "models/weights.h"

#include "common/arithmetic.h"
#include "formats/packing.h"
#include "support/bytes.h"
#include "support/try.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_SIZE = 128, SHAPE_TEXT_SIZE = 24 * PLN_MAX_RANK };

typedef struct pln_computed_weight {
    pln_dtype dtype;
    pln_shape shape, whole; /* which differ in a rank's share */
    float values[];         /* or int32_t, or bf16 */
} pln_computed_weight;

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

const pln_tensor_info *pln_expect_tensor(pln_weight_list *list, const char *name, pln_shape shape) {
    if (list->status)
        return NULL;
    const pln_tensor_info *info = pln_checkpoint_find(list->checkpoint, name);
    list->status = info ? check_tensor(info, shape)
                        : pln_fail(PLN_ERROR_FORMAT, "the weight %s is missing", name);
    return list->status ? NULL : info;
}

/* A plan may have only the files' headers, so g_idx itself waits for loading. */
static pln_status plan_order(pln_weight_list *list, pln_wanted_weight item) {
    const pln_packing *p = pln_checkpoint_find_stored(list->checkpoint, item.info->name)->packing;
    if (!item.packed || !p || !p->is_act_order)
        return PLN_OK;
    list->widest_sorted = pln_max(list->widest_sorted, p->columns);
    return item.order ? PLN_OK
                      : pln_fail(PLN_ERROR_UNSUPPORTED,
                                 "%s has act-order (desc_act, or actorder by group), which is not "
                                 "supported there",
                                 item.info->name);
}

void pln_want(pln_weight_list *list, pln_wanted_weight item) {
    if (!list->status)
        list->status = plan_order(list, item);
    if (list->status)
        return;
    pln_shape whole = item.info->shape, shape = whole;
    whole.dims[0] = pln_count_runs(item.runs, whole.dims[0]);
    shape.dims[0] = pln_count_own(&item.own, whole.dims[0]);
    item.shape = shape;
    item.device_bytes = element_count(shape) * sizeof(float);
    if (item.packed)
        list->status = pln_in_context(
            pln_weight_bytes(list->device, &item.info->encoding, shape, &item.device_bytes),
            item.info->name);
    if (!list->status)
        list->status = append(list, item);
    list->parameters += element_count(whole);
}

void pln_want_weight(pln_weight_list *list, const char *module, const char *member, pln_shape shape,
                     pln_tensor **slot) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", module, member);
    const pln_tensor_info *info = pln_expect_tensor(list, name, shape);
    if (info)
        pln_want(list, (pln_wanted_weight){.info = info, .slot = slot, .packed = shape.rank > 1});
}

void *pln_want_computed(pln_weight_list *list, pln_dtype dtype, pln_shape shape,
                        const pln_tensor_info *divisors, pln_tensor **slot) {
    if (list->status)
        return NULL;
    pln_computed_weight *made = calloc(1, sizeof *made + element_count(shape) * sizeof(float));
    if (!made) {
        list->status = pln_out_of_memory();
        return NULL;
    }
    made->dtype = dtype;
    made->shape = made->whole = shape;
    list->status = append(list, (pln_wanted_weight){.info = divisors, .slot = slot, .made = made});
    if (!list->status)
        return made->values;
    free(made);
    return NULL;
}

static void *want_dense(pln_weight_list *list, pln_dtype dtype, pln_shape shape,
                        pln_tensor **slot) {
    size_t bytes = 0;
    if (!list->status)
        list->status =
            pln_weight_bytes(list->device, &(pln_encoding){.dense = dtype}, shape, &bytes);
    void *values = pln_want_computed(list, dtype, shape, NULL, slot);
    if (!values)
        return NULL;
    list->items[list->count - 1].packed = true;
    list->items[list->count - 1].device_bytes = bytes;
    list->device_bytes += bytes;
    list->parameters += element_count(shape);
    return values;
}

float *pln_want_computed_matrix(pln_weight_list *list, pln_shape shape, pln_tensor **slot) {
    return want_dense(list, PLN_F32, shape, slot);
}

void pln_want_rounded_matrix(pln_weight_list *list, pln_shape shape, const float *values,
                             pln_tensor **slot) {
    char *halves = want_dense(list, PLN_BF16, shape, slot);
    for (uint64_t i = 0, count = element_count(shape); halves && i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        uint16_t half = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16); /* ties to even */
        memcpy(halves + i * sizeof half, &half, sizeof half);
    }
}

void pln_note_unread(pln_weight_list *list, pln_wanted_weight *item, size_t bytes) {
    list->unread_bytes += bytes - item->unread_bytes;
    item->unread_bytes = bytes;
}

void pln_leave_elsewhere(pln_weight_list *list, pln_wanted_weight *item) {
    pln_note_unread(list, item, 0);
    list->device_bytes -= item->device_bytes;
    item->device_bytes = 0;
    item->elsewhere = true;
    free(item->made);
    item->made = NULL;
}

/* In place, since no entry moves later. */
static void move_own_entries(pln_computed_weight *made, const pln_own_rows *own, int axis) {
    int64_t outer = axis ? made->whole.dims[0] : 1, had = made->whole.dims[axis];
    int64_t kept = pln_count_own(own, had), has = made->shape.dims[axis];
    size_t width = element_count(made->whole) / (size_t)(outer * had);
    for (int64_t m = 0; m < outer; m++) {
        float *to = made->values + m * has * width, *from = made->values + m * had * width;
        for (int64_t i = 0; i < kept; i++)
            memmove(to + i * width, from + pln_locate_own(own, (pln_row_range){i, 1}).first * width,
                    width * sizeof(float));
        memset(to + kept * width, 0, (size_t)(has - kept) * width * sizeof(float));
    }
}

void pln_keep_own_computed(pln_weight_list *list, pln_tensor **slot, const pln_own_rows *own,
                           int axis, int64_t multiple) {
    int64_t kept = pln_count_own(own, 0);
    if (list->status || !kept)
        return;
    pln_wanted_weight *item = &list->items[list->count - 1];
    while (item->slot != slot)
        item--;
    item->made->shape.dims[axis] = pln_round_up(kept, multiple);
    move_own_entries(item->made, own, axis);
    list->device_bytes -= item->device_bytes;
    list->status = pln_weight_bytes(list->device, &(pln_encoding){.dense = PLN_F32},
                                    item->made->shape, &item->device_bytes);
    list->device_bytes += item->device_bytes;
}

static int by_address(const void *a, const void *b) {
    uintptr_t x = *(const uintptr_t *)a, y = *(const uintptr_t *)b;
    return (x > y) - (x < y);
}

/* A tied head, RoPE's buffers, the layers for speculative decoding, the parts that see or hear, and
 * GGUF's heads for classifying and embedding are rightly left out. */
static bool may_go_unlisted(const char *name) {
    static const char *const parts[] = {
        "lm_head.weight",  "rotary_emb.",   "mtp.",
        "visual.",         "vision_tower.", "multi_modal_projector.",
        "cls.output.",     "dense_2.",      "dense_3.",
        "audio_tower.",    "embed_audio.",  "embed_vision.",
        "vision_embedder."};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (strstr(name, parts[i]))
            return true;
    return false;
}

pln_status pln_find_unlisted(const pln_weight_list *list, const char **name) {
    *name = NULL;
    uintptr_t *listed = calloc(list->count + 1, sizeof *listed);
    if (!listed)
        return pln_out_of_memory();
    for (size_t i = 0; i < list->count; i++)
        listed[i] = (uintptr_t)list->items[i].info;
    qsort(listed, list->count, sizeof *listed, by_address);
    for (size_t i = 0; i < pln_checkpoint_tensor_count(list->checkpoint) && !*name; i++) {
        const pln_tensor_info *info = pln_checkpoint_tensor(list->checkpoint, i);
        if (!may_go_unlisted(info->name) && !bsearch(&(uintptr_t){(uintptr_t)info}, listed,
                                                     list->count, sizeof *listed, by_address))
            *name = info->name;
    }
    free(listed);
    return PLN_OK;
}

/* A config that describes less than its file holds would otherwise give nonsense unexplained. */
static pln_status warn_of_unlisted(const pln_weight_list *list, const pln_model_options *options) {
    const char *name;
    PLN_TRY(pln_find_unlisted(list, &name));
    if (!name)
        return PLN_OK;
    char message[2 * NAME_SIZE];
    snprintf(message, sizeof message,
             "the checkpoint holds weights that its config does not use, such as %.*s", NAME_SIZE,
             name);
    options->on_warning(options->user, message);
    return PLN_OK;
}

static pln_status divide(const pln_weight_list *list, const char *name, pln_computed_weight *made) {
    size_t count = element_count(made->shape);
    float *divisors = malloc(count * sizeof *divisors);
    if (!divisors)
        return pln_out_of_memory();
    pln_status status = pln_checkpoint_read_rows(list->checkpoint, name, 0, 1, PLN_F32, divisors);
    for (size_t i = 0; i < count && !status; i++) {
        if (divisors[i] > 0)
            made->values[i] /= divisors[i];
        else
            status = pln_fail(PLN_ERROR_FORMAT, "%s: %s must hold positive numbers",
                              pln_checkpoint_path(list->checkpoint), name);
    }
    free(divisors);
    return status;
}

static pln_status supply_computed(void *user, int64_t first, int64_t count,
                                  const pln_weight_rows *rows) {
    const pln_computed_weight *made = user;
    size_t size = (size_t)made->shape.dims[made->shape.rank - 1] * pln_dtype_size(made->dtype);
    memcpy(rows->codes, (const char *)made->values + (size_t)first * size, (size_t)count * size);
    return PLN_OK;
}

static pln_status load_computed(const pln_weight_list *list, pln_wanted_weight *item) {
    pln_computed_weight *made = item->made;
    if (item->info)
        PLN_TRY(divide(list, item->info->name, made));
    PLN_TRY(item->packed
                ? pln_weight_new(list->device, &(pln_encoding){.dense = made->dtype}, made->shape,
                                 supply_computed, made, item->slot)
                : pln_tensor_new(list->device, made->dtype, made->shape, made->values, item->slot));
    int row_axis = made->shape.rank - 2;
    if (item->packed && made->shape.dims[row_axis] != made->whole.dims[row_axis])
        PLN_TRY(pln_weight_set_whole_rows(*item->slot, made->whole.dims[row_axis]));
    free(made);
    item->made = NULL;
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

static pln_status load_item(pln_weight_list *list, const pln_wanted_weight *item) {
    const char *name = item->info->name;
    const pln_checkpoint *from = list->checkpoint;
    if (item->order)
        PLN_TRY(pln_in_context(
            pln_load_input_order(&list->orders, from, name, list->device, item->order), name));
    const int32_t *order = item->order && *item->order ? (*item->order)->columns : NULL;
    pln_status status;
    if (order || item->runs.count || pln_count_own(&item->own, 0))
        status = pln_checkpoint_load_runs(from, name, item->runs, &item->own, order, item->packed,
                                          list->device, item->slot);
    else if (item->packed)
        status = pln_checkpoint_load_weight(from, name, list->device, NULL, item->slot);
    else
        status = pln_checkpoint_load_tensor(from, name, list->device, PLN_F32, item->slot);
    return status || !item->negated_exp ? status : apply_negated_exp(*item->slot);
}

static pln_status move_to_host(pln_tensor *stack, pln_planned_cache *cache) {
    if (!cache->made)
        PLN_TRY(pln_expert_cache_new(stack, cache->slots, &cache->made));
    return pln_expert_cache_add(cache->made, stack);
}

static pln_status report_progress(const pln_model_options *options, uint64_t done, uint64_t total) {
    if (options->on_progress && !options->on_progress(options->user, done, total))
        return pln_fail(PLN_ERROR_CANCELLED, "loading was cancelled");
    return PLN_OK;
}

pln_status pln_weight_list_load(pln_weight_list *list, const pln_model_options *options) {
    if (options->on_warning)
        PLN_TRY(warn_of_unlisted(list, options));
    uint64_t done = 0;
    PLN_TRY(report_progress(options, done, list->device_bytes));
    for (size_t i = 0; i < list->count; i++) {
        pln_wanted_weight *item = &list->items[i];
        if (item->elsewhere)
            continue;
        PLN_TRY(item->made ? load_computed(list, item) : load_item(list, item));
        if (item->cache)
            PLN_TRY(pln_in_context(move_to_host(*item->slot, item->cache), item->info->name));
        done += item->device_bytes;
        if (item->device_bytes)
            PLN_TRY(report_progress(options, done, list->device_bytes));
    }
    return PLN_OK;
}

void pln_weight_list_free(pln_weight_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        pln_tensor_free(*list->items[i].slot);
        free(list->items[i].made);
    }
    for (size_t i = 0; i < list->cache_count; i++)
        pln_expert_cache_free(list->caches[i].made);
    pln_free_input_orders(list->orders);
    free(list->caches);
    free(list->items);
    *list = (pln_weight_list){0};
}
