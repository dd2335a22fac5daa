#include "hub/headers.h"

#include "common/arithmetic.h"

#include <string.h>

/* The library refuses a longer header or config, so there is no use in reading on. */
enum { MAX_START_BYTES = 64 << 20, MAX_TABLE_LENGTH = 1 << 12 };

/* Steps over the fields of a header. Whether they make sense is for the library to say. */
typedef struct walk {
    const pln_bytes *start;
    uint64_t at; /* beyond the bytes so far, once they have run out */
    bool hopeless;
} walk;

static bool can_go_on(const walk *w) {
    return !w->hopeless && w->at <= w->start->size;
}

static void skip(walk *w, uint64_t count, size_t size) {
    w->hopeless |= count > MAX_START_BYTES || w->at + count * size > MAX_START_BYTES;
    if (!w->hopeless)
        w->at += count * size;
}

/* Zero once the bytes have run out. */
static uint64_t take(walk *w, size_t size) {
    uint64_t number = 0;
    skip(w, 1, size);
    if (can_go_on(w))
        memcpy(&number, w->start->data + w->at - size, size);
    return number;
}

static void skip_string(walk *w) {
    skip(w, take(w, 8), 1);
}

static void skip_gguf_value(walk *w) {
    enum { STRING = 8, ARRAY = 9 };
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8}; /* by type */
    uint64_t type = take(w, 4), count = 1;
    if (type == ARRAY) {
        type = take(w, 4);
        count = take(w, 8);
    }
    if (type == ARRAY || type >= sizeof sizes)
        w->hopeless = true;
    else if (type != STRING)
        skip(w, count, sizes[type]);
    for (; type == STRING && count > 0 && can_go_on(w); count--)
        skip_string(w);
}

/* Steps over a string, and says whether it starts with `prefix`. */
static bool take_prefix(walk *w, const char *prefix) {
    uint64_t size = take(w, 8);
    skip(w, size, 1);
    return can_go_on(w) && size >= strlen(prefix) &&
           memcmp(w->start->data + w->at - size, prefix, strlen(prefix)) == 0;
}

/* Returns the alignment of the tensors' data. */
static uint64_t walk_gguf_keys(walk *w, uint64_t count) {
    uint32_t alignment = 32;
    for (; count > 0 && can_go_on(w); count--) {
        bool is_alignment = take_prefix(w, "general.alignment");
        skip_gguf_value(w);
        if (is_alignment && can_go_on(w))
            memcpy(&alignment, w->start->data + w->at - sizeof alignment, sizeof alignment);
    }
    return alignment ? alignment : 1;
}

static void walk_gguf_tensors(walk *w, uint64_t count, hub_tables *tables) {
    for (; count > 0 && can_go_on(w); count--) {
        bool is_table = take_prefix(w, "rope_");
        uint64_t rank = take(w, 4), length = rank ? take(w, 8) : 0;
        skip(w, rank ? rank - 1 : 0, 8);
        skip(w, 1, 4); /* the type, which is at most f32 */
        uint64_t offset = take(w, 8);
        if (is_table && length <= MAX_TABLE_LENGTH && tables->count < HUB_MAX_TABLES)
            tables->items[tables->count++] = (struct hub_table){offset, length * sizeof(float)};
    }
}

static uint64_t gguf_appetite(const pln_bytes *start, void *user) {
    walk w = {.start = start, .at = 8}; /* past the magic and the version */
    hub_tables tables = {0};
    uint64_t tensors = take(&w, 8), alignment = walk_gguf_keys(&w, take(&w, 8));
    walk_gguf_tensors(&w, tensors, &tables);
    if (!can_go_on(&w))
        return w.hopeless ? 0 : w.at + w.at / 2; /* half as much again keeps the walks few */
    for (size_t i = 0; i < tables.count; i++)
        tables.items[i].offset += pln_round_up(w.at, alignment);
    *(hub_tables *)user = tables;
    return 0;
}

static uint64_t safetensors_appetite(const pln_bytes *start, void *user) {
    (void)user;
    walk w = {.start = start};
    skip_string(&w);
    return w.hopeless ? 0 : w.at;
}

static uint64_t whole_appetite(const pln_bytes *start, void *user) {
    (void)start, (void)user;
    return MAX_START_BYTES;
}

hub_appetite *hub_header_appetite(const char *name) {
    const char *extension = strrchr(name, '.');
    if (extension && strcmp(extension, ".gguf") == 0)
        return gguf_appetite;
    return extension && strcmp(extension, ".safetensors") == 0 ? safetensors_appetite
                                                               : whole_appetite;
}
