/* The parser is always in one region. It looks in the text that it has not yet dealt with for the
 * earliest anchor that would end that region, and deals with all that comes before one could start.
 */
#include "text/grammar/keywords.h"
#include "text/reply/calls.h"
#include "text/reply/parts.h"
#include "text/reply/regions.h"

#include <stdlib.h>

struct pln_reply_parser {
    pln_reply_setup setup;
    pln_regions regions;
    pln_transcript transcript;
    pln_parts parts;
    pln_bytes end_tokens; /* of int32_t */

    pln_region *region;
    pln_range opening; /* the anchor that began it */
    size_t at;         /* what comes before has been dealt with */
    bool has_grammar;
    bool has_failed, has_finished;
};

void pln_reply_parser_free(pln_reply_parser *parser) {
    if (!parser)
        return;
    pln_regions_free(&parser->regions);
    pln_reply_setup_free(&parser->setup);
    pln_transcript_free(&parser->transcript);
    pln_parts_free(&parser->parts);
    pln_bytes_free(&parser->end_tokens);
    free(parser);
}

/* Calls */

typedef struct call {
    const char *name, *id;
    const pln_json *arguments;
} call;

static call call_at(const pln_json *calls, size_t index) {
    const pln_json *outer = pln_json_is(calls, PLN_JSON_ARRAY) ? pln_json_at(calls, index) : calls;
    const pln_json *function = pln_json_object(outer, "function");
    if (!function)
        function = outer;
    const pln_json *arguments = pln_json_get(function, "arguments");
    return (call){pln_json_string(function, "name"), pln_json_string(outer, "id"),
                  arguments ? arguments : pln_json_get(function, "parameters")};
}

static bool is_sound(const pln_reply_parser *p, call c) {
    if (!c.name || !*c.name || (c.arguments && !pln_json_is(c.arguments, PLN_JSON_OBJECT)))
        return false;
    const bool is_marked = p->region->field || !p->setup.dialect->is_unmarked;
    return is_marked || (c.arguments && pln_tool_named(&p->setup, pln_substring_of(c.name)).name);
}

/* A response template leaves it to the tool's schema to say which strings stand for other values.
 */
static pln_status add_call(pln_reply_parser *p, call c) {
    const pln_tool tool = pln_tool_named(&p->setup, pln_substring_of(c.name));
    pln_json_writer w = {.style = &pln_json_spaced};
    pln_status status = PLN_OK;
    pln_json_open_object(&w, NULL);
    for (size_t i = 0; i < pln_json_member_count(c.arguments) && status == PLN_OK; i++) {
        const char *key = pln_json_key_at(c.arguments, i);
        const pln_json *value = pln_json_at(c.arguments, i);
        const pln_substring text = {pln_json_as_text(value), pln_json_text_size(value)};
        pln_put_key(&w, pln_substring_of(key));
        if (p->region->field && text.data && pln_argument_types(tool, key) != PLN_TYPE_ANY)
            status = pln_put_bare_value(&w, text, pln_argument_types(tool, key));
        else
            pln_json_put_value(&w, NULL, value);
    }
    pln_json_close_object(&w);
    if (status == PLN_OK && (status = w.status) == PLN_OK)
        status = pln_parts_add_call(&p->parts, c.name, c.id, pln_substring_of_buffer(&w.text));
    pln_bytes_free(&w.text);
    return status;
}

static pln_status add_calls(pln_reply_parser *p, const pln_json *calls) {
    const size_t count = pln_json_is(calls, PLN_JSON_ARRAY) ? pln_json_length(calls) : 1;
    for (size_t i = 0; i < count || i == 0; i++)
        if (!is_sound(p, call_at(calls, i)))
            return pln_unreadable();
    PLN_TRY(pln_parts_break(&p->parts));
    for (size_t i = 0; i < count; i++)
        PLN_TRY(add_call(p, call_at(calls, i)));
    return PLN_OK;
}

static pln_status read_block(pln_reply_parser *p, size_t end, bool is_closed) {
    const pln_call_block block = {
        &p->setup, &p->transcript, &p->region->open, {p->opening.end, end}, is_closed};
    pln_json_writer w = {0};
    pln_json *calls = NULL;
    pln_status status = p->region->field ? pln_read_field(&block, p->region->field, &w)
                                         : pln_read_calls(&block, &w);
    if (status == PLN_OK)
        status = pln_json_parse(w.text.data, w.text.size, "a call", &calls);
    if (status == PLN_OK)
        status = add_calls(p, calls);
    pln_json_free(calls);
    pln_bytes_free(&w.text);
    return status;
}

/* Regions */

static pln_part_kind kind_of(const pln_region *region) {
    return region->role == PLN_REGION_REASONING ? PLN_PART_REASONING : PLN_PART_TEXT;
}

static pln_status pass_to(pln_reply_parser *p, size_t end) {
    const pln_substring text = pln_transcript_text(&p->transcript, (pln_range){p->at, end});
    const pln_region_role role = p->region->role;
    p->at = end;
    if (role != PLN_REGION_TEXT && role != PLN_REGION_REASONING)
        return PLN_OK;
    return pln_parts_add_text(&p->parts, kind_of(p->region), text);
}

static pln_status end_block(pln_reply_parser *p, pln_range closing, bool is_closed) {
    pln_status status =
        p->setup.may_call ? read_block(p, closing.begin, is_closed) : PLN_ERROR_FORMAT;
    if (status == PLN_OK || status == PLN_ERROR_MEMORY)
        return status == PLN_OK ? PLN_OK : pln_out_of_memory(); /* a reader may have spoken since */
    const pln_range whole = {p->opening.begin, closing.end};
    return pln_parts_add_text(&p->parts, PLN_PART_TEXT, pln_transcript_text(&p->transcript, whole));
}

/* Leaves the region at an anchor, for the one that it opens or else for the first. */
static pln_status cross(pln_reply_parser *p, pln_range anchor, pln_region *next) {
    if (p->region->ends_at_next)
        anchor.end = anchor.begin;
    if (p->region->role == PLN_REGION_CALLS)
        PLN_TRY(end_block(p, anchor, true));
    else if (next->role != PLN_REGION_CALLS) /* which may yet turn out to be text */
        PLN_TRY(pln_parts_break(&p->parts));
    p->region = next;
    p->opening = anchor;
    p->at = anchor.end;
    return PLN_OK;
}

typedef struct sighted {
    pln_sighting sighting;
    pln_range where;
    pln_region *next;
} sighted;

/* Keeps the earliest; and of those that start together, one that is unsure, or else the longest. */
static pln_status look(pln_reply_parser *p, pln_anchor *anchor, pln_region *next, sighted *best) {
    const pln_search search = {{p->opening.end, p->transcript.text.size}, p->at, !p->has_finished};
    sighted s = {.next = next};
    PLN_TRY(pln_anchor_find(anchor, &p->transcript, search, &s.sighting, &s.where));
    /* An empty match would come again and again; but one opens a reply that is all a call. */
    const bool may_be_empty = next->role == PLN_REGION_CALLS && !next->close.code;
    if (s.sighting == PLN_SIGHTING_NONE || (s.where.begin == s.where.end && !may_be_empty))
        return PLN_OK;
    const bool wins_tie = best->sighting != PLN_SIGHTING_PARTIAL &&
                          (s.sighting == PLN_SIGHTING_PARTIAL || s.where.end > best->where.end);
    if (s.where.begin < best->where.begin || (s.where.begin == best->where.begin && wins_tie))
        *best = s;
    return PLN_OK;
}

static pln_status advance(pln_reply_parser *p) {
    pln_region *outside = p->regions.all;
    for (;;) {
        const size_t end = p->transcript.text.size;
        sighted best = {.where = {end, end}};
        /* An answer under a grammar is all text, whatever it spells. */
        const bool is_answering = p->has_grammar && p->parts.strands[PLN_PART_TEXT].has_begun;
        const bool may_open = p->region == outside && !is_answering;
        for (size_t i = 1; may_open && i < p->regions.count; i++)
            PLN_TRY(look(p, &outside[i].open, &outside[i], &best));
        PLN_TRY(look(p, &p->region->close, outside, &best));
        PLN_TRY(pass_to(p, best.where.begin));
        if (best.sighting != PLN_SIGHTING_WHOLE)
            return PLN_OK;
        PLN_TRY(cross(p, best.where, best.next));
    }
}

/* Starting */

/* A response template reads the prompt's last turn as the start of the reply. */
static pln_status read_prompt(pln_reply_parser *p) {
    const pln_reply_options *options = &p->setup.options;
    for (const pln_region *r = p->regions.all; r < p->regions.all + p->regions.count; r++)
        if (r->role != PLN_REGION_CALLS && !pln_strips(pln_json_get(r->field, "content_args")))
            p->parts.strands[kind_of(r)].is_exact = true;
    for (size_t i = 0; i < options->prompt_count; i++)
        PLN_TRY(pln_transcript_add(&p->transcript, options->prompt[i]));
    const pln_range all = {0, p->transcript.text.size};
    for (pln_sighting sighting = PLN_SIGHTING_WHOLE; sighting != PLN_SIGHTING_NONE;) {
        pln_range where;
        PLN_TRY(pln_anchor_find(&p->regions.turn_start, &p->transcript,
                                (pln_search){all, p->at, false}, &sighting, &where));
        if (sighting != PLN_SIGHTING_NONE && where.end == p->at)
            break;
        if (sighting != PLN_SIGHTING_NONE)
            p->at = where.end;
    }
    /* With no anchor in sight the prompt is not a chat's, and none of it is the reply. */
    p->at = p->at ? p->at : all.end;
    p->opening = (pln_range){p->at, p->at};
    const pln_bytes stops = p->parts.stops;
    p->parts.stops = (pln_bytes){0};
    pln_status status = pln_parts_break(&p->parts);
    if (status == PLN_OK && (status = advance(p)) == PLN_OK)
        status = pln_parts_flush(&p->parts);
    p->parts.stops = stops;
    p->parts.calls = 0;
    return status;
}

static pln_status start(pln_reply_parser *p, const pln_chat_template *chat,
                        const pln_reply_options *options) {
    PLN_TRY(pln_reply_set_up(&p->setup, chat, options));
    options = &p->setup.options;
    PLN_TRY(pln_bytes_append(&p->end_tokens, options->end_tokens,
                             options->end_token_count * sizeof(int32_t)));
    PLN_TRY(pln_transcript_start(&p->transcript, p->setup.tokenizer));
    PLN_TRY(pln_regions_start(&p->regions, &p->setup));
    PLN_TRY(pln_parts_start(&p->parts, &p->setup));
    p->has_grammar = options->answer != NULL;
    p->region = p->regions.all;
    if (p->regions.turn_start.code)
        return read_prompt(p);
    p->region += p->setup.stage == PLN_STAGE_REASONING;
    return p->setup.follows_marker ? pln_parts_break(&p->parts) : PLN_OK;
}

pln_status pln_reply_parser_new(const pln_chat_template *chat, const pln_reply_options *options,
                                pln_reply_parser **parser) {
    if (parser)
        *parser = NULL;
    if (!chat || !parser)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_reply_parser_new: an argument is NULL");
    pln_reply_parser *p = calloc(1, sizeof *p);
    pln_status status = p ? start(p, chat, options) : pln_out_of_memory();
    if (status == PLN_OK)
        *parser = p;
    else
        pln_reply_parser_free(p);
    return status;
}

/* Going on */

static pln_status take(pln_reply_parser *p, int32_t id) {
    for (size_t i = 0; i < p->end_tokens.size / sizeof id; i++)
        if (((const int32_t *)p->end_tokens.data)[i] == id)
            return PLN_OK;
    if (p->end_tokens.size == 0 && id == pln_tokenizer_named(p->setup.tokenizer, "eos_token"))
        return PLN_OK;
    PLN_TRY(pln_transcript_add(&p->transcript, id));
    return advance(p);
}

static pln_status finish(pln_reply_parser *p) {
    p->has_finished = true;
    PLN_TRY(pln_transcript_flush(&p->transcript));
    PLN_TRY(advance(p));
    if (p->region->role == PLN_REGION_CALLS)
        PLN_TRY(end_block(p, (pln_range){p->at, p->at}, false));
    /* A response template strips the ends of its fields. */
    return p->regions.turn_start.code ? pln_parts_break(&p->parts) : pln_parts_flush(&p->parts);
}

static pln_status step(pln_reply_parser *p, const int32_t *id, const pln_reply_part **parts,
                       size_t *count) {
    if (count)
        *count = 0;
    if (!p || !parts || !count)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_reply_parser: an argument is NULL");
    if (p->has_failed || p->has_finished)
        return pln_fail(PLN_ERROR_ARGUMENT, "the reply's parser has failed, or has finished");
    pln_parts_clear(&p->parts);
    const pln_status status = id ? take(p, *id) : finish(p);
    p->has_failed = status != PLN_OK;
    if (status == PLN_OK)
        pln_parts_lend(&p->parts, parts, count);
    return status;
}

pln_status pln_reply_parser_push(pln_reply_parser *parser, int32_t id, const pln_reply_part **parts,
                                 size_t *count) {
    return step(parser, &id, parts, count);
}

pln_status pln_reply_parser_finish(pln_reply_parser *parser, const pln_reply_part **parts,
                                   size_t *count) {
    return step(parser, NULL, parts, count);
}

bool pln_reply_parser_is_reasoning(const pln_reply_parser *parser) {
    return parser && parser->region->role == PLN_REGION_REASONING;
}
