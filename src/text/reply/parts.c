#include "text/reply/parts.h"

#include "common/arithmetic.h"

enum { MAX_HELD_SPACE = 64, MAX_STOP_BYTES = 65536 };

static const char white_space[] = " \t\r\n";

pln_status pln_parts_start(pln_parts *parts, const pln_reply_setup *setup) {
    const pln_reply_options *options = &setup->options;
    parts->strands[PLN_PART_TEXT].is_exact = options->answer != NULL;
    parts->gap = options->answer && pln_reply_allows_gap(setup) ? "\n" : NULL;
    for (size_t i = 0; i < options->stop_count; i++) {
        const pln_substring stop = pln_substring_of(options->stop[i] ? options->stop[i] : "");
        if (stop.length == 0 || pln_substring_valid_length(stop) != stop.length)
            return pln_fail(PLN_ERROR_ARGUMENT, "a stop string is empty, or is not UTF-8");
        if (parts->stops.size + stop.length > MAX_STOP_BYTES)
            return pln_fail(PLN_ERROR_LIMIT, "the stop strings hold over %d bytes", MAX_STOP_BYTES);
        PLN_TRY(pln_bytes_append(&parts->stops, stop.data, stop.length + 1));
    }
    return PLN_OK;
}

void pln_parts_free(pln_parts *parts) {
    pln_bytes_free(&parts->strands[PLN_PART_TEXT].held);
    pln_bytes_free(&parts->strands[PLN_PART_REASONING].held);
    pln_bytes_free(&parts->stops);
    pln_bytes_free(&parts->list);
    pln_bytes_free(&parts->strings);
}

static pln_status keep_string(pln_parts *parts, pln_substring text) {
    PLN_TRY(pln_substring_append(&parts->strings, text));
    return pln_bytes_append_byte(&parts->strings, 0);
}

static pln_status add(pln_parts *parts, pln_part_kind kind, pln_substring text) {
    const pln_reply_part part = {.kind = kind, .length = text.length, .index = parts->calls};
    PLN_TRY(keep_string(parts, text));
    return pln_bytes_append(&parts->list, &part, sizeof part);
}

pln_status pln_parts_add_call(pln_parts *parts, const char *name, const char *id,
                              pln_substring arguments) {
    if (parts->has_stopped)
        return PLN_OK;
    PLN_TRY(add(parts, PLN_PART_CALL, arguments));
    parts->calls++;
    PLN_TRY(keep_string(parts, pln_substring_of(name)));
    return keep_string(parts, pln_substring_of(id ? id : ""));
}

/* Gives out all but the last `kept` bytes that a strand holds. */
static pln_status release(pln_parts *parts, pln_part_kind kind, size_t kept) {
    pln_bytes *held = &parts->strands[kind].held;
    if (held->size == kept)
        return PLN_OK;
    PLN_TRY(add(parts, kind, (pln_substring){held->data, held->size - kept}));
    memmove(held->data, held->data + held->size - kept, kept);
    pln_bytes_set_size(held, kept);
    return PLN_OK;
}

static size_t trailing_space(const pln_strand *strand) {
    size_t count = 0;
    while (!strand->is_exact && count < pln_min(strand->held.size, MAX_HELD_SPACE) &&
           pln_is_space(strand->held.data[strand->held.size - 1 - count]))
        count++;
    return count;
}

/* Finds the stop string that ends first, and else how many last bytes could start one. */
static const char *find_stop(const pln_parts *parts, pln_substring text, size_t *from_end) {
    const char *first = NULL, *first_end = NULL;
    size_t unfinished = 0;
    for (size_t at = 0, length; at < parts->stops.size; at += length + 1) {
        const char *stop = parts->stops.data + at;
        length = strlen(stop);
        const char *found = memmem(text.data, text.length, stop, length);
        if (found && (!first || found + length < first_end)) {
            first = stop;
            first_end = found + length;
            *from_end = (size_t)(text.data + text.length - found);
        }
        for (size_t part = pln_min(length - 1, text.length); part > unfinished; part--)
            if (memcmp(text.data + text.length - part, stop, part) == 0)
                unfinished = part;
    }
    if (!first)
        *from_end = unfinished;
    return first;
}

pln_status pln_parts_add_text(pln_parts *parts, pln_part_kind kind, pln_substring text) {
    pln_strand *strand = &parts->strands[kind];
    while (strand->skipped && text.length > 0 && text.data[0] &&
           strchr(strand->skipped, text.data[0]))
        text = pln_substring_cut(text, 1, text.length);
    if (text.length == 0 || parts->has_stopped)
        return PLN_OK;
    strand->skipped = NULL;
    if (strand->is_exact || pln_without_space(text).length > 0) {
        strand->has_begun = true;
        strand->follows_marker = false;
    }
    PLN_TRY(pln_substring_append(&strand->held, text));
    size_t kept = 0;
    const char *stop = kind == PLN_PART_TEXT
                           ? find_stop(parts, pln_substring_of_buffer(&strand->held), &kept)
                           : NULL;
    if (!stop)
        return release(parts, kind, pln_max(kept, trailing_space(strand)));
    parts->has_stopped = true;
    PLN_TRY(release(parts, kind, kept));
    return add(parts, PLN_PART_STOP, pln_substring_of(stop));
}

/* White space stays held across a region, to part the text before it from any that comes after. */
pln_status pln_parts_break(pln_parts *parts) {
    for (pln_part_kind kind = PLN_PART_TEXT; kind <= PLN_PART_REASONING && !parts->has_stopped;
         kind++) {
        pln_strand *strand = &parts->strands[kind];
        strand->follows_marker = true;
        if (!strand->has_begun)
            pln_bytes_set_size(&strand->held, 0);
        PLN_TRY(release(parts, kind, trailing_space(strand)));
        if (!strand->has_begun || strand->held.size > 0)
            strand->skipped = strand->is_exact ? parts->gap : white_space;
    }
    return PLN_OK;
}

pln_status pln_parts_flush(pln_parts *parts) {
    for (pln_part_kind kind = PLN_PART_TEXT; kind <= PLN_PART_REASONING; kind++)
        if (!parts->has_stopped && !parts->strands[kind].follows_marker)
            PLN_TRY(release(parts, kind, 0));
    return PLN_OK;
}

void pln_parts_lend(pln_parts *parts, const pln_reply_part **list, size_t *count) {
    pln_reply_part *all = (pln_reply_part *)parts->list.data;
    const char *next = parts->strings.data;
    *list = all;
    *count = parts->list.size / sizeof *all;
    for (size_t i = 0; i < *count; i++) {
        all[i].text = next;
        next += all[i].length + 1;
        if (all[i].kind != PLN_PART_CALL)
            continue;
        all[i].name = next;
        next += strlen(next) + 1;
        all[i].id = *next ? next : NULL;
        next += strlen(next) + 1;
    }
}

void pln_parts_clear(pln_parts *parts) {
    parts->list.size = parts->strings.size = 0;
}
