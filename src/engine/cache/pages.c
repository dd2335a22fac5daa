#include "engine/cache/pages.h"

#include "common/arithmetic.h"
#include "support/bytes.h"
#include "support/try.h"

#include <stdlib.h>

void pln_pages_free(pln_page_pool *pool) {
    pln_cache_free(pool->cache);
    free(pool->pages);
    free(pool->at_place);
    free(pool->unused);
}

static pln_status add_numbers(pln_page_pool *pool, size_t count) {
    pln_page *pages = realloc(pool->pages, count * sizeof *pages);
    pool->pages = pages ? pages : pool->pages;
    int32_t *at_place = realloc(pool->at_place, count * sizeof *at_place);
    pool->at_place = at_place ? at_place : pool->at_place;
    int32_t *unused = realloc(pool->unused, count * sizeof *unused);
    pool->unused = unused ? unused : pool->unused;
    if (!pages || !at_place || !unused)
        return pln_out_of_memory();
    for (; pool->most < count; pool->most++) {
        pages[pool->most] = (pln_page){.place = (int32_t)pool->most};
        at_place[pool->most] = (int32_t)pool->most;
    }
    return PLN_OK;
}

static bool is_unused(const pln_page_pool *pool, size_t place) {
    const pln_page *page = &pool->pages[pool->at_place[place]];
    return !page->owners && !page->prefix;
}

/* The lowest comes off first, so that a sequence's pages lie in order. */
static void stack_unused(pln_page_pool *pool, size_t first_place) {
    for (size_t place = pool->count; place-- > first_place;)
        if (is_unused(pool, place))
            pool->unused[pool->unused_count++] = pool->at_place[place];
}

pln_status pln_pages_grow(pln_page_pool *pool, size_t count) {
    size_t before = pool->count;
    if (count > pool->most)
        PLN_TRY(add_numbers(pool, count));
    pln_command grow = {.verb = PLN_GROW, .arguments = {(uint64_t)pool->kind, count}};
    pln_status status = pln_announce(pool->mirrors, grow, NULL, 0);
    if (!status)
        status = pln_cache_reserve(pool->cache, (int64_t)count);
    PLN_TRY(pln_collect(pool->mirrors, status, NULL, NULL));
    pool->count = count;
    stack_unused(pool, before);
    return PLN_OK;
}

pln_status pln_pages_copy(const pln_page_pool *pool, size_t to, size_t from) {
    PLN_TRY(pln_cache_copy_page(pool->cache, (int64_t)to, (int64_t)from));
    pln_command copy = {.verb = PLN_COPY_PAGE, .arguments = {(uint64_t)pool->kind, to, from}};
    return pln_tell(pool->mirrors, copy, NULL, 0);
}

/* Moves what lies from place `end` on to unused places before it. */
static pln_status pack(pln_page_pool *pool, size_t end) {
    for (size_t from = end, to = 0; from < pool->count; from++) {
        if (is_unused(pool, from))
            continue;
        while (!is_unused(pool, to))
            to++;
        PLN_TRY(pln_pages_copy(pool, to, from));
        int32_t moved = pool->at_place[from], vacant = pool->at_place[to];
        pool->at_place[pool->pages[moved].place = (int32_t)to] = moved;
        pool->at_place[pool->pages[vacant].place = (int32_t)from] = vacant;
    }
    return PLN_OK;
}

void pln_pages_shrink(pln_page_pool *pool, size_t count) {
    size_t end = pool->count - count;
    if (!count || pack(pool, end))
        return;
    pln_command shrink = {.verb = PLN_SHRINK, .arguments = {(uint64_t)pool->kind, end}};
    pln_status status = pln_announce(pool->mirrors, shrink, NULL, 0);
    if (!status)
        status = pln_cache_shrink(pool->cache, (int64_t)end);
    uint64_t left[PLN_ANSWER_VALUES] = {(uint64_t)pln_cache_pages(pool->cache)};
    pln_tally tally;
    /* After a failure on one rank, another may still have shrunk. */
    status = pln_collect(pool->mirrors, status, left, &tally);
    pool->count = status && pool->mirrors.link ? end : pln_min(pool->count, tally.least[0]);
    pool->unused_count = 0;
    stack_unused(pool, 0);
}

static void join_idle(pln_page_pool *pool, int32_t page) {
    pool->pages[page].older = pool->newest;
    *(pool->idle_count++ ? &pool->pages[pool->newest].newer : &pool->oldest) = page;
    pool->newest = page;
}

static void leave_idle(pln_page_pool *pool, int32_t page) {
    int32_t older = pool->pages[page].older, newer = pool->pages[page].newer;
    bool is_oldest = page == pool->oldest, is_newest = page == pool->newest;
    *(is_oldest ? &pool->oldest : &pool->pages[older].newer) = newer;
    *(is_newest ? &pool->newest : &pool->pages[newer].older) = older;
    pool->idle_count--;
}

int32_t pln_pages_take(pln_page_pool *pool) {
    int32_t page = pool->unused[--pool->unused_count];
    pool->pages[page].owners = 1;
    return page;
}

void pln_pages_hold(pln_page_pool *pool, int32_t page) {
    if (pool->pages[page].owners++ == 0)
        leave_idle(pool, page);
}

void pln_pages_release(pln_page_pool *pool, int32_t page) {
    if (--pool->pages[page].owners)
        return;
    if (pool->pages[page].prefix)
        join_idle(pool, page);
    else
        pool->unused[pool->unused_count++] = page;
}

void pln_pages_forget(pln_page_pool *pool, int32_t page) {
    pln_pages_hold(pool, page);
    pool->pages[page].prefix = NULL;
    pln_pages_release(pool, page);
}

/* The last go first, so that a prefix outlives what follows it among the idle pages. */
void pln_table_keep(pln_page_pool *pool, pln_page_table *table, size_t first, size_t end) {
    while (table->end > end && table->end > table->first)
        pln_pages_release(pool, table->pages[--table->end]);
    while (table->first < first && table->first < table->end)
        pln_pages_release(pool, table->pages[table->first++]);
    if (table->end > end)
        table->first = table->end = end;
}

void pln_table_share(pln_page_pool *pool, pln_page_table *table, const pln_page_table *source,
                     size_t end) {
    table->first = source->first;
    table->end = pln_min(end, source->end);
    for (size_t i = table->first; i < table->end; i++) {
        table->pages[i] = source->pages[i];
        pln_pages_hold(pool, table->pages[i]);
    }
}
