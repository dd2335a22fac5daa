#include "engine/schedule/path.h"

#include "image/image.h"
#include "support/try.h"

#include <string.h>

enum { STATE_INTERVAL = 4096 / PLN_PAGE_TOKENS }; /* pages, at most, between a prompt's states */

static pln_store *store_of(const pln_path *path) {
    return path->sequence->kv.store;
}

static size_t page_count(const pln_path *path) {
    return path->prefixes.size / sizeof(pln_prefix *);
}

static pln_prefix *prefix_at(const pln_path *path, size_t page) {
    return ((pln_prefix **)path->prefixes.data)[page];
}

static pln_digest with_image(pln_digest secret, pln_digest key, const pln_image_span *span) {
    const pln_image *image = span->image;
    pln_digest pixels =
        pln_siphash(secret, image->pixels, (size_t)image->width * (size_t)image->height * PLN_RGB);
    uint64_t words[] = {key.low,     key.high,    pixels.low,
                        pixels.high, span->start, (uint64_t)image->width};
    return pln_siphash(secret, words, sizeof words);
}

/* An image counts in the page where it starts, and so in every later key. */
static pln_digest next_key(const pln_path *path) {
    const pln_sequence *sequence = path->sequence;
    pln_digest secret = store_of(path)->prefixes.secret;
    size_t page = page_count(path);
    struct {
        pln_digest parent;
        int32_t tokens[PLN_PAGE_TOKENS];
    } message = {.parent = page ? prefix_at(path, page - 1)->key : path->root};
    memcpy(message.tokens, sequence->tokens + page * PLN_PAGE_TOKENS, sizeof message.tokens);
    pln_digest key = pln_siphash(secret, &message, sizeof message);
    for (size_t i = 0; i < sequence->images.count; i++)
        if (sequence->images.spans[i].start / PLN_PAGE_TOKENS == page)
            key = with_image(secret, key, &sequence->images.spans[i]);
    return key;
}

static pln_status extend(pln_path *path, size_t pages) {
    while (page_count(path) < pages) {
        pln_prefix *prefix;
        PLN_TRY(pln_bytes_reserve(&path->prefixes, sizeof(pln_prefix *)));
        PLN_TRY(pln_prefix_use(&store_of(path)->prefixes, next_key(path), &prefix));
        pln_bytes_append(&path->prefixes, &prefix, sizeof(pln_prefix *));
    }
    return PLN_OK;
}

pln_status pln_path_open(pln_path *path, pln_sequence *sequence, const char *salt) {
    path->sequence = sequence;
    pln_digest secret = store_of(path)->prefixes.secret;
    pln_digest salted = pln_siphash(secret, salt, strlen(salt));
    uint64_t words[] = {salted.low, salted.high, (uint64_t)sequence->adapter};
    path->root = pln_siphash(secret, words, sizeof words);
    size_t turn = pln_min(pln_last_turn_start(sequence, sequence->length), sequence->length - 1);
    path->turn_stop = turn - turn % PLN_PAGE_TOKENS;
    return extend(path, sequence->length / PLN_PAGE_TOKENS);
}

void pln_path_withdraw(pln_path *path) {
    for (; path->published < path->promised; path->published++)
        prefix_at(path, path->published)->builders--;
    path->published = path->promised = 0;
}

void pln_path_close(pln_path *path) {
    pln_path_withdraw(path);
    for (size_t page = 0; page < page_count(path); page++)
        pln_prefix_leave(&store_of(path)->prefixes, prefix_at(path, page));
    pln_bytes_free(&path->prefixes);
    *path = (pln_path){0};
}

bool pln_path_should_wait(pln_path *path, size_t limit) {
    size_t pages = pln_min(limit / PLN_PAGE_TOKENS, page_count(path));
    if (path->awaited < pages && prefix_at(path, path->awaited)->builders)
        return true;
    for (path->awaited = pages; path->awaited-- > 0;)
        if (prefix_at(path, path->awaited)->builders)
            return true;
    return false;
}

/* The first page that sliding layers need, to carry on after `pages` pages. */
static size_t window_start(const pln_store *store, size_t pages) {
    size_t next = pages * PLN_PAGE_TOKENS + 1;
    return (next - pln_min(next, store->window)) / PLN_PAGE_TOKENS;
}

/* The most pages, up to `most`, after which every kind of layer can carry on. */
static size_t longest_cached(const pln_path *path, size_t most) {
    const pln_store *store = store_of(path);
    size_t longest = 0, unbroken_from = 0;
    for (size_t page = 0; page < most; page++) {
        bool lacks[PLN_LAYER_KINDS];
        for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
            lacks[kind] =
                store->pools[kind].cache && prefix_at(path, page)->pages[kind] == PLN_NO_PAGE;
        if (lacks[PLN_LAYER_FULL])
            break;
        if (lacks[PLN_LAYER_SLIDING])
            unbroken_from = page + 1;
        if (!lacks[PLN_LAYER_RECURRENT] && unbroken_from <= window_start(store, page + 1))
            longest = page + 1;
    }
    return longest;
}

static void take_pages(const pln_path *path, pln_layer_kind kind, size_t pages) {
    pln_store *store = store_of(path);
    pln_page_table *table = &path->sequence->kv.tables[kind];
    table->first = kind == PLN_LAYER_SLIDING ? window_start(store, pages) : 0;
    table->end = pln_table_end(kind, pages * PLN_PAGE_TOKENS);
    for (size_t i = table->first; i < table->end; i++) {
        table->pages[i] = prefix_at(path, kind == PLN_LAYER_RECURRENT ? pages - 1 : i)->pages[kind];
        pln_pages_hold(&store->pools[kind], table->pages[i]);
    }
}

void pln_path_adopt(pln_path *path, size_t limit) {
    if (!path->sequence)
        return;
    path->promised = pln_min(limit / PLN_PAGE_TOKENS, page_count(path));
    size_t pages = longest_cached(path, path->promised);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        if (store_of(path)->pools[kind].cache)
            take_pages(path, kind, pages);
    path->sequence->kv.length = pages * PLN_PAGE_TOKENS;
    path->published = pages;
    for (size_t page = pages; page < path->promised; page++)
        prefix_at(path, page)->builders++;
}

/* Says whether the prefix took it. It does not if another request was first. */
static bool offer(const pln_path *path, pln_prefix *prefix, pln_layer_kind kind, size_t entry) {
    const pln_page_table *table = &path->sequence->kv.tables[kind];
    if (entry < table->first || entry >= table->end || prefix->pages[kind] != PLN_NO_PAGE)
        return false;
    prefix->pages[kind] = table->pages[entry];
    store_of(path)->pools[kind].pages[table->pages[entry]].prefix = prefix;
    return true;
}

static void offer_state(pln_path *path, pln_prefix *prefix) {
    pln_store *store = store_of(path);
    if (!offer(path, prefix, PLN_LAYER_RECURRENT, 0) || prefix == path->passing)
        return;
    int32_t passed = path->passing ? path->passing->pages[PLN_LAYER_RECURRENT] : PLN_NO_PAGE;
    if (passed != PLN_NO_PAGE && path->passing->users == 1)
        pln_prefix_evict(&store->prefixes, &store->pools[PLN_LAYER_RECURRENT], PLN_LAYER_RECURRENT,
                         passed);
    path->passing = path->sequence->kv.length == path->next_stop ? NULL : prefix;
}

void pln_path_publish(pln_path *path, size_t limit) {
    if (!path->sequence)
        return;
    size_t cached = path->sequence->kv.length, pages = pln_min(cached, limit) / PLN_PAGE_TOKENS;
    if (extend(path, pages) != PLN_OK)
        pages = page_count(path); /* the rest is only left out of the cache */
    for (; path->published < pages; path->published++) {
        pln_prefix *prefix = prefix_at(path, path->published);
        prefix->builders -= path->published < path->promised;
        offer(path, prefix, PLN_LAYER_FULL, path->published);
        offer(path, prefix, PLN_LAYER_SLIDING, path->published);
    }
    if (pages && cached == pages * PLN_PAGE_TOKENS)
        offer_state(path, prefix_at(path, pages - 1));
}

/* Whether another request, now or earlier, has had these pages and not the next. */
static bool is_fork(const pln_path *path, size_t pages) {
    const pln_prefix *last = prefix_at(path, pages - 1);
    const pln_prefix *next = pages < page_count(path) ? prefix_at(path, pages) : NULL;
    if (last->users > (next ? next->users : 1))
        return true;
    return last->pages[PLN_LAYER_FULL] != PLN_NO_PAGE &&
           (!next || next->pages[PLN_LAYER_FULL] == PLN_NO_PAGE);
}

size_t pln_path_stop(pln_path *path, size_t end) {
    if (!path->sequence || !pln_store_is_recurrent(store_of(path)))
        return end;
    size_t last = pln_min(end / PLN_PAGE_TOKENS, path->promised);
    for (size_t pages = path->sequence->kv.length / PLN_PAGE_TOKENS + 1; pages <= last; pages++)
        if (pages * PLN_PAGE_TOKENS == path->turn_stop || pages % STATE_INTERVAL == 0 ||
            is_fork(path, pages))
            return path->next_stop = pages * PLN_PAGE_TOKENS;
    return end;
}
