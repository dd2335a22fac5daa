#include "text/tokenizer/json_stages.h"

#include "support/base64.h"

/* One component of a stage, as it is being read. */
typedef struct component {
    pln_tokenizer *tokenizer;
    const pln_pattern_budget *budget;
    const pln_json *json;
    const char *stage, *type;
    bool after_fuse; /* an earlier decoder has joined the tokens into one text */
} component;

static bool same(const char *text, const char *other) {
    return text && strcmp(text, other) == 0;
}

static bool flag(const component *c, const char *key, bool fallback) {
    pln_json *value = pln_json_get(c->json, key);
    return value ? pln_json_is_true(value) : fallback;
}

static pln_status unsupported(const component *c, const char *detail) {
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the %s %s is not supported%s", c->stage, c->type,
                    detail);
}

static pln_status lacks(const component *c, const char *what) {
    return pln_fail(PLN_ERROR_FORMAT, "the %s %s has no valid %s", c->stage, c->type, what);
}

static pln_status read_affix(const component *c, const char *key, pln_affix *affix) {
    const char *text = pln_json_string(c->json, key);
    return text ? pln_affix_set(affix, text) : lacks(c, key);
}

static pln_status read_pattern(const component *c, int flags, pln_pattern **pattern) {
    const pln_json *json = pln_json_object(c->json, "pattern");
    bool literal = pln_json_string(json, "String") != NULL;
    pln_json *source = pln_json_get(json, literal ? "String" : "Regex");
    if (!pln_json_is(source, PLN_JSON_STRING))
        return lacks(c, "pattern");
    pln_substring text = {pln_json_as_text(source), pln_json_text_size(source)};
    PLN_TRY(pln_pattern_budget_check(c->budget));
    return pln_pattern_compile(text, literal ? flags | PLN_PATTERN_LITERAL : flags, pattern);
}

static pln_status add_normalizer(const component *c, pln_normalize_kind kind) {
    pln_normalize_step step = {.kind = kind};
    if (kind == PLN_NORMALIZE_PREPEND)
        PLN_TRY(read_affix(c, "prepend", &step.affix));
    if (kind == PLN_NORMALIZE_REPLACE) {
        PLN_TRY(read_affix(c, "content", &step.affix));
        PLN_TRY(read_pattern(c, PLN_PATTERN_BUDGETED, &step.pattern));
    }
    return pln_normalizer_add(&c->tokenizer->normalizer, step);
}

static pln_status add_charsmap(const component *c) {
    const char *text = pln_json_string(c->json, "precompiled_charsmap");
    pln_normalize_step step = {.kind = PLN_NORMALIZE_CHARSMAP};
    if (!text)
        return lacks(c, "precompiled_charsmap");
    pln_status status = pln_base64_decode(text, strlen(text), &step.charsmap);
    if (status == PLN_OK)
        return pln_normalizer_add(&c->tokenizer->normalizer, step);
    pln_bytes_free(&step.charsmap);
    return pln_in_context(status, "precompiled_charsmap");
}

static pln_status read_normalizer(component *c) {
    static const char *const names[] = {
        [PLN_NORMALIZE_NFC] = "NFC",
        [PLN_NORMALIZE_NFD] = "NFD",
        [PLN_NORMALIZE_NFKC] = "NFKC",
        [PLN_NORMALIZE_NFKD] = "NFKD",
        [PLN_NORMALIZE_LOWERCASE] = "Lowercase",
        [PLN_NORMALIZE_DROP_MARKS] = "StripAccents",
        [PLN_NORMALIZE_PREPEND] = "Prepend",
        [PLN_NORMALIZE_REPLACE] = "Replace",
    };
    for (size_t kind = 0; kind < sizeof names / sizeof *names; kind++)
        if (same(names[kind], c->type))
            return add_normalizer(c, (pln_normalize_kind)kind);
    if (same(c->type, "Precompiled"))
        return add_charsmap(c);
    if (same(c->type, "Strip")) {
        if (flag(c, "strip_left", true))
            PLN_TRY(add_normalizer(c, PLN_NORMALIZE_STRIP_LEFT));
        return flag(c, "strip_right", true) ? add_normalizer(c, PLN_NORMALIZE_STRIP_RIGHT) : PLN_OK;
    }
    if (!same(c->type, "BertNormalizer"))
        return unsupported(c, "");
    bool lowercase = flag(c, "lowercase", true);
    return pln_normalizer_add_bert(&c->tokenizer->normalizer, flag(c, "clean_text", true),
                                   flag(c, "handle_chinese_chars", true),
                                   flag(c, "strip_accents", lowercase), lowercase);
}

static pln_status read_behavior(const component *c, pln_split_kind *kind) {
    static const char *const names[] = {
        [PLN_SPLIT_ISOLATED] = "Isolated",
        [PLN_SPLIT_REMOVED] = "Removed",
        [PLN_SPLIT_CONTIGUOUS] = "Contiguous",
        [PLN_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [PLN_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
    };
    const char *behavior = "Isolated";
    PLN_TRY(pln_json_get_string(c->json, "behavior", &behavior));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        *kind = (pln_split_kind)i;
        if (same(behavior, names[i]))
            return PLN_OK;
    }
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the split behavior %s is not supported", behavior);
}

/* Metaspace's prefix: older files have a flag where newer ones have a scheme. */
static pln_status read_prepend_scheme(const component *c, const char **scheme) {
    *scheme = flag(c, "add_prefix_space", true) ? "always" : "never";
    PLN_TRY(pln_json_get_string(c->json, "prepend_scheme", scheme));
    bool known = same(*scheme, "always") || same(*scheme, "first") || same(*scheme, "never");
    return known ? PLN_OK : lacks(c, "prepend_scheme");
}

static pln_status read_metaspace_splitter(const component *c, pln_splitter *splitter) {
    pln_affix mark;
    const char *scheme;
    PLN_TRY(read_affix(c, "replacement", &mark));
    PLN_TRY(read_prepend_scheme(c, &scheme));
    return pln_splitter_add_metaspace(splitter, mark, scheme, flag(c, "split", true));
}

static pln_status read_byte_level_splitter(const component *c, pln_splitter *splitter) {
    if (flag(c, "add_prefix_space", true))
        PLN_TRY(pln_splitter_add(splitter, (pln_split_step){PLN_SPLIT_PREFIX, .affix = {" "}}));
    if (flag(c, "use_regex", true))
        PLN_TRY(pln_splitter_add_regex(splitter, PLN_SPLIT_ISOLATED, PLN_GPT2_PATTERN));
    return pln_splitter_add(splitter, (pln_split_step){.kind = PLN_SPLIT_SPELL_BYTES});
}

static pln_status read_pre_tokenizer(component *c) {
    pln_splitter *splitter = &c->tokenizer->splitter;
    if (same(c->type, "ByteLevel"))
        return read_byte_level_splitter(c, splitter);
    if (same(c->type, "Metaspace"))
        return read_metaspace_splitter(c, splitter);
    if (same(c->type, "BertPreTokenizer"))
        return pln_splitter_add_bert(splitter);
    if (same(c->type, "Digits"))
        return pln_splitter_add_regex(splitter, PLN_SPLIT_ISOLATED,
                                      flag(c, "individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    if (same(c->type, "WhitespaceSplit") || same(c->type, "Whitespace")) {
        PLN_TRY(pln_splitter_add_regex(splitter, PLN_SPLIT_REMOVED, "\\s+"));
        if (same(c->type, "WhitespaceSplit"))
            return PLN_OK;
        return pln_splitter_add_regex(splitter, PLN_SPLIT_ISOLATED, "[\\w\\x{200C}\\x{200D}]+");
    }
    pln_split_step step = {.invert = flag(c, "invert", false)};
    PLN_TRY(read_behavior(c, &step.kind));
    if (same(c->type, "Punctuation"))
        return pln_splitter_add_regex(splitter, step.kind, PLN_PUNCTUATION_PATTERN);
    if (!same(c->type, "Split"))
        return unsupported(c, "");
    PLN_TRY(read_pattern(c, 0, &step.pattern));
    return pln_splitter_add(splitter, step);
}

static pln_status read_id(const component *c, const pln_json *json, int32_t *id) {
    *id = pln_json_as_int(json);
    if (!pln_json_is(json, PLN_JSON_INTEGER) || *id < 0 || *id >= PLN_MAX_TOKENS)
        return lacks(c, "id for a special token");
    return PLN_OK;
}

/* Appends one entry of a template, which is the place of a text or else some tokens. */
static pln_status append_entry(const component *c, const pln_json *entry, pln_bytes *pieces) {
    const pln_json *place = pln_json_object(entry, "Sequence");
    const pln_json *special = pln_json_object(entry, "SpecialToken");
    pln_pair_piece piece = {same(pln_json_string(place, "id"), "B") ? PLN_SECOND_TEXT
                                                                    : PLN_FIRST_TEXT,
                            pln_json_as_int(pln_json_get(place ? place : special, "type_id"))};
    const char *name = pln_json_string(special, "id");
    const pln_json *specials = pln_json_object(c->json, "special_tokens");
    const pln_json *ids = name ? pln_json_array(pln_json_get(specials, name), "ids") : NULL;
    if (!place && !ids)
        return lacks(c, "id for a special token");
    for (size_t i = 0; i < (place ? 1 : pln_json_length(ids)); i++) {
        if (pieces->size > sizeof piece * 2 * PLN_MAX_STEPS)
            return pln_fail(PLN_ERROR_LIMIT, "the post_processor adds over %d tokens",
                            2 * PLN_MAX_STEPS);
        if (!place)
            PLN_TRY(read_id(c, pln_json_at(ids, i), &piece.id));
        PLN_TRY(pln_bytes_append(pieces, &piece, sizeof piece));
    }
    return PLN_OK;
}

static pln_status read_pieces(const component *c, const char *key, pln_bytes *pieces) {
    const pln_json *entries = pln_json_array(c->json, key);
    pieces->size = 0;
    for (size_t i = 0; i < pln_json_length(entries); i++)
        PLN_TRY(append_entry(c, pln_json_at(entries, i), pieces));
    return PLN_OK;
}

/* The pair's list holds the single text's pieces first, until they are dealt to its two ends. */
static pln_status read_template(const component *c) {
    pln_tokenizer *tokenizer = c->tokenizer;
    PLN_TRY(read_pieces(c, "single", &tokenizer->pair));
    size_t count, texts = 0;
    const pln_pair_piece *pieces = pln_tokenizer_pair(tokenizer, &count);
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].id < 0)
            texts++;
        else
            PLN_TRY(pln_append_id(texts ? &tokenizer->closing : &tokenizer->opening, pieces[i].id));
    }
    if (texts != 1)
        return unsupported(c, " unless it uses the text once");
    return read_pieces(c, "pair", &tokenizer->pair);
}

static pln_status read_post_processor(component *c) {
    if (same(c->type, "ByteLevel"))
        return PLN_OK; /* it changes offsets alone */
    if (c->tokenizer->opening.size > 0 || c->tokenizer->closing.size > 0)
        return unsupported(c, " after another that adds tokens");
    if (same(c->type, "TemplateProcessing"))
        return read_template(c);
    if (!same(c->type, "BertProcessing") && !same(c->type, "RobertaProcessing"))
        return unsupported(c, "");
    int32_t cls, sep;
    PLN_TRY(read_id(c, pln_json_at(pln_json_array(c->json, "cls"), 1), &cls));
    PLN_TRY(read_id(c, pln_json_at(pln_json_array(c->json, "sep"), 1), &sep));
    PLN_TRY(pln_append_id(&c->tokenizer->opening, cls));
    PLN_TRY(pln_append_id(&c->tokenizer->closing, sep));
    return pln_tokenizer_set_pair(c->tokenizer, cls, sep, same(c->type, "RobertaProcessing"));
}

/* Reads a decoder that works on each token's spelling. */
static pln_status read_spelling_decoder(component *c, pln_decoding *decoding) {
    if (same(c->type, "ByteLevel")) {
        decoding->kind = PLN_DECODE_BYTE_LEVEL;
        c->after_fuse = true;
        return PLN_OK;
    }
    if (same(c->type, "WordPiece")) {
        decoding->kind = PLN_DECODE_WORDPIECE;
        decoding->cleanup = flag(c, "cleanup", true);
        return read_affix(c, "prefix", &decoding->mark);
    }
    if (same(c->type, "Metaspace")) {
        const char *scheme;
        PLN_TRY(read_prepend_scheme(c, &scheme));
        decoding->kind = same(scheme, "never") ? PLN_DECODE_JOINED : PLN_DECODE_METASPACE;
        decoding->unmarked = (pln_affix){" "};
        return read_affix(c, "replacement", &decoding->mark);
    }
    if (!same(c->type, "Replace"))
        return unsupported(c, "");
    const char *from = pln_json_string(pln_json_object(c->json, "pattern"), "String");
    if (!from)
        return unsupported(c, " with a regular expression");
    decoding->kind = PLN_DECODE_JOINED;
    PLN_TRY(pln_affix_set(&decoding->mark, from));
    return read_affix(c, "content", &decoding->unmarked);
}

/* Decoding streams, so the decoders must come in the order that real files use: one on spellings,
 * ByteFallback, Fuse, Strip. Any may be absent. */
static pln_status read_decoder(component *c) {
    pln_decoding *decoding = &c->tokenizer->decoding;
    bool is_first = decoding->kind == PLN_DECODE_SPACED;
    if (is_first)
        decoding->kind = PLN_DECODE_JOINED;
    if (same(c->type, "Fuse")) {
        c->after_fuse = true;
    } else if (same(c->type, "ByteFallback") && !c->after_fuse) {
        decoding->byte_fallback = true;
    } else if (same(c->type, "Strip") && c->after_fuse && !decoding->strip_space) {
        int64_t start = pln_json_as_integer(pln_json_get(c->json, "start"));
        if (!same(pln_json_string(c->json, "content"), " ") || start > 1 || flag(c, "stop", false))
            return unsupported(c, " except for one leading space");
        decoding->strip_space = start == 1;
    } else {
        return is_first ? read_spelling_decoder(c, decoding) : unsupported(c, " in that place");
    }
    return PLN_OK;
}

typedef struct stage {
    const char *name;
    const char *members; /* the key under which a Sequence lists its components */
    pln_status (*read)(component *c);
} stage;

static pln_status read_component(const stage *s, const pln_json *json, component *c) {
    c->json = json;
    c->type = pln_json_string(json, "type");
    if (!c->type)
        return pln_fail(PLN_ERROR_FORMAT, "a %s has no type", s->name);
    if (!same(c->type, "Sequence"))
        return s->read(c);
    const pln_json *members = pln_json_array(json, s->members);
    if (!members)
        return lacks(c, s->members);
    for (size_t i = 0; i < pln_json_length(members); i++)
        PLN_TRY(read_component(s, pln_json_at(members, i), c));
    return PLN_OK;
}

pln_status pln_tokenizer_read_stages(pln_tokenizer *tokenizer, const pln_json *root,
                                     const pln_pattern_budget *budget) {
    static const stage stages[] = {{"normalizer", "normalizers", read_normalizer},
                                   {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
                                   {"post_processor", "processors", read_post_processor},
                                   {"decoder", "decoders", read_decoder}};
    for (size_t i = 0; i < sizeof stages / sizeof *stages; i++) {
        const pln_json *json = pln_json_get(root, stages[i].name);
        component c = {.tokenizer = tokenizer, .budget = budget, .stage = stages[i].name};
        if (json)
            PLN_TRY(read_component(&stages[i], json, &c));
    }
    return PLN_OK;
}
