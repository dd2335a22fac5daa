#include "text/tokenizer/queue.h"

#include "common/arithmetic.h"
#include "support/try.h"

enum { SHORT_QUEUE = 4096, LARGE_BUCKET_BYTES = 1 << 20 };

static pln_status append_key(pln_bytes *keys, uint64_t key) {
    if (keys->capacity - keys->size < sizeof key)
        PLN_TRY(pln_bytes_reserve(keys, sizeof key));
    ((uint64_t *)keys->data)[keys->size / sizeof key] = key;
    keys->size += sizeof key;
    return PLN_OK;
}

static uint64_t remove_last(pln_bytes *keys) {
    keys->size -= sizeof(uint64_t);
    return ((uint64_t *)keys->data)[keys->size / sizeof(uint64_t)];
}

static pln_status heap_push(pln_bytes *keys, uint64_t key) {
    size_t at = keys->size / sizeof key;
    PLN_TRY(append_key(keys, key));
    uint64_t *heap = (uint64_t *)keys->data;
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
    return PLN_OK;
}

static uint64_t heap_pop(pln_bytes *keys) {
    uint64_t *heap = (uint64_t *)keys->data;
    uint64_t least = heap[0], last = remove_last(keys);
    size_t count = keys->size / sizeof *heap, at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

static pln_bytes *bucket_for(pln_queue *queue, uint64_t key) {
    return &queue->buckets[key == queue->floor ? 0 : 64 - __builtin_clzll(key ^ queue->floor)];
}

/* Raises the floor to the least key, which sends every key of its bucket to a lower one. */
static pln_status split_lowest_bucket(pln_queue *queue) {
    pln_bytes *bucket = &queue->buckets[1];
    while (bucket->size == 0)
        bucket++;
    const uint64_t *keys = (const uint64_t *)bucket->data;
    size_t count = bucket->size / sizeof *keys;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < count; i++)
        least = pln_min(least, keys[i]);
    queue->floor = least;
    for (size_t i = 0; i < count; i++)
        PLN_TRY(append_key(bucket_for(queue, keys[i]), keys[i]));
    bucket->size = 0;
    if (bucket->capacity > LARGE_BUCKET_BYTES)
        pln_bytes_free(bucket);
    return PLN_OK;
}

void pln_queue_expect(pln_queue *queue, size_t count) {
    queue->floor = count < SHORT_QUEUE ? UINT64_MAX : 0;
}

pln_status pln_queue_push(pln_queue *queue, uint64_t key) {
    PLN_TRY(key < queue->floor ? heap_push(&queue->heap, key)
                               : append_key(bucket_for(queue, key), key));
    queue->count++;
    return PLN_OK;
}

pln_status pln_queue_pop(pln_queue *queue, uint64_t *key) {
    if (queue->heap.size == 0 && queue->buckets[0].size == 0)
        PLN_TRY(split_lowest_bucket(queue));
    *key = queue->heap.size > 0 ? heap_pop(&queue->heap) : remove_last(&queue->buckets[0]);
    queue->count--;
    return PLN_OK;
}

void pln_queue_free(pln_queue *queue) {
    pln_bytes_free(&queue->heap);
    for (int i = 0; i < PLN_QUEUE_BUCKETS; i++)
        pln_bytes_free(&queue->buckets[i]);
}
