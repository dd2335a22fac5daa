#include "text/tokenizer/split.h"

static pln_status run_step(pln_split_run *run, int index, pln_substring piece, bool starts_text);

/* Whether a segment stays in one piece with the segment before it. */
static bool joins(pln_split_kind kind, bool after_match, bool is_match) {
    switch (kind) {
    case PLN_SPLIT_CONTIGUOUS:
        return after_match == is_match;
    case PLN_SPLIT_MERGED_WITH_PREVIOUS:
        return is_match && !after_match;
    case PLN_SPLIT_MERGED_WITH_NEXT:
        return after_match && !is_match;
    default:
        return false;
    }
}

static pln_status cut(pln_split_run *run, int index, pln_substring text, bool starts_text) {
    const pln_split_step *step = &run->splitter->steps[index];
    pln_scan scan = {.pattern = step->pattern, .matcher = &run->matcher, .text = text};
    pln_range piece = {0, 0};
    bool after_match = false;
    do {
        PLN_TRY(pln_scan_next(&scan));
        bool is_match = scan.is_match != step->invert;
        if (scan.done || !joins(step->kind, after_match, is_match)) {
            if (!(step->kind == PLN_SPLIT_REMOVED && after_match))
                PLN_TRY(run_step(run, index + 1, pln_substring_cut(text, piece.begin, piece.end),
                                 starts_text && piece.begin == 0));
            piece.begin = scan.segment.begin;
        }
        piece.end = scan.segment.end;
        after_match = is_match;
    } while (!scan.done);
    return PLN_OK;
}

static pln_status spell_bytes(pln_substring piece, pln_bytes *out) {
    size_t copied = 0;
    for (size_t at = 0; at < piece.length; at++) {
        int32_t character = pln_byte_to_character((uint8_t)piece.data[at]);
        if (character < 0x80)
            continue;
        PLN_TRY(pln_substring_append(out, pln_substring_cut(piece, copied, at)));
        PLN_TRY(pln_append_character(out, character));
        copied = at + 1;
    }
    return pln_substring_append(out, pln_substring_cut(piece, copied, piece.length));
}

static pln_status rewrite(const pln_split_step *step, pln_substring piece, bool starts_text,
                          pln_bytes *out) {
    if (step->kind == PLN_SPLIT_SPELL_BYTES)
        return spell_bytes(piece, out);
    pln_substring affix = pln_substring_of(step->affix.text);
    if (step->kind == PLN_SPLIT_MARK_SPACES)
        return pln_substring_replace(out, piece, pln_substring_of(" "), affix);
    if ((starts_text || step->kind == PLN_SPLIT_PREFIX) && !pln_substring_starts_with(piece, affix))
        PLN_TRY(pln_substring_append(out, affix));
    return pln_substring_append(out, piece);
}

static pln_status run_step(pln_split_run *run, int index, pln_substring piece, bool starts_text) {
    if (piece.length == 0)
        return PLN_OK;
    if (index == run->splitter->count)
        return run->take_word(run->user, piece);
    const pln_split_step *step = &run->splitter->steps[index];
    if (step->pattern)
        return cut(run, index, piece, starts_text);
    pln_bytes *out = &run->rewritten[index];
    out->size = 0;
    PLN_TRY(rewrite(step, piece, starts_text, out));
    run->rewritten_length[index] += out->size;
    PLN_TRY(pln_check_growth(run->original_length, run->rewritten_length[index]));
    return run_step(run, index + 1, pln_substring_of_buffer(out), starts_text);
}

pln_status pln_split(pln_split_run *run, pln_substring text, bool starts_text) {
    return run_step(run, 0, text, starts_text);
}

void pln_split_run_free(pln_split_run *run) {
    for (int i = 0; i < PLN_MAX_STEPS; i++)
        pln_bytes_free(&run->rewritten[i]);
    pln_matcher_free(&run->matcher);
}

pln_status pln_splitter_add(pln_splitter *splitter, pln_split_step step) {
    if (splitter->count == PLN_MAX_STEPS) {
        pln_pattern_free(step.pattern);
        return pln_fail(PLN_ERROR_LIMIT, "the pre-tokenizer has more than %d steps", PLN_MAX_STEPS);
    }
    splitter->steps[splitter->count++] = step;
    return PLN_OK;
}

pln_status pln_splitter_add_regex(pln_splitter *splitter, pln_split_kind kind, const char *regex) {
    pln_split_step step = {.kind = kind};
    PLN_TRY(pln_pattern_compile(pln_substring_of(regex), 0, &step.pattern));
    return pln_splitter_add(splitter, step);
}

pln_status pln_splitter_add_bert(pln_splitter *splitter) {
    PLN_TRY(pln_splitter_add_regex(splitter, PLN_SPLIT_REMOVED, "\\s+"));
    return pln_splitter_add_regex(splitter, PLN_SPLIT_ISOLATED, PLN_PUNCTUATION_PATTERN);
}

pln_status pln_splitter_add_metaspace(pln_splitter *splitter, pln_affix mark, const char *prefix,
                                      bool splits) {
    pln_split_step step = {.kind = PLN_SPLIT_MARK_SPACES, .affix = mark};
    PLN_TRY(pln_splitter_add(splitter, step));
    step.kind = strcmp(prefix, "first") == 0 ? PLN_SPLIT_PREFIX_FIRST : PLN_SPLIT_PREFIX;
    if (strcmp(prefix, "never") != 0)
        PLN_TRY(pln_splitter_add(splitter, step));
    if (!splits)
        return PLN_OK;
    step.kind = PLN_SPLIT_MERGED_WITH_NEXT;
    PLN_TRY(pln_pattern_compile(pln_substring_of(mark.text), PLN_PATTERN_LITERAL, &step.pattern));
    return pln_splitter_add(splitter, step);
}

void pln_splitter_free(pln_splitter *splitter) {
    for (int i = 0; i < splitter->count; i++)
        pln_pattern_free(splitter->steps[i].pattern);
}
