#include "text/tokenizer/pattern.h"

#include "common/arithmetic.h"

#include <time.h>

#define MAX_PATTERN_BYTES 16384
#define MAX_CASELESS_HYPHENS 32
#define MAX_JIT_BYTES 8192 /* of a compiled pattern; the JIT takes quadratic time on some */
#define MAX_BUDGETED_TEXT_BYTES 4096 /* so that no one item of a pattern runs for long */
#define BUDGET_SECONDS 0.25
#define WORK_BETWEEN_CHECKS (1 << 16)

/* Unicode's White_Space. PCRE2's own \s takes in U+180E as well. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
#define WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"

/* What to write for an escape that the two engines read differently, or NULL. */
static const char *translated_escape(char letter, bool in_class) {
    switch (letter) {
    case 's':
        return in_class ? SPACES : "[" SPACES "]";
    case 'S':
        return in_class ? "\\P{White_Space}" : "[^" SPACES "]";
    case 'w':
        return in_class ? WORD : "[" WORD "]";
    case 'W':
        return in_class ? NULL : "[^" WORD "]";
    case 'h':
        return in_class ? "0-9a-fA-F" : "[0-9a-fA-F]";
    case 'v':
        return "\\x0B";
    default:
        return NULL;
    }
}

/* Oniguruma's \p{Han} is that script. PCRE2's takes in the punctuation used with it, unless it is
 * written \p{sc:Han}. `rest` starts at a backslash. */
static bool names_script(pln_substring rest) {
    static const char *const scripts[] = {"Han}",    "Hiragana}",   "Katakana}", "Hangul}",
                                          "Latin}",  "Greek}",      "Cyrillic}", "Arabic}",
                                          "Hebrew}", "Devanagari}", "Bengali}",  "Tamil}",
                                          "Thai}",   "Myanmar}",    "Bopomofo}"};
    if (rest.length < 3 || (rest.data[1] != 'p' && rest.data[1] != 'P') || rest.data[2] != '{')
        return false;
    for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++)
        if (pln_substring_starts_with(pln_substring_cut(rest, 3, rest.length),
                                      pln_substring_of(scripts[i])))
            return true;
    return false;
}

static pln_status translate(pln_substring source, pln_bytes *out) {
    bool in_class = false;
    for (size_t at = 0; at < source.length;) {
        pln_substring rest = pln_substring_cut(source, at, source.length);
        size_t size = rest.data[0] == '\\' && rest.length > 1 ? 2 : 1;
        const char *escape = size == 2 ? translated_escape(rest.data[1], in_class) : NULL;
        if (in_class &&
            (rest.data[0] == '[' || pln_substring_starts_with(rest, pln_substring_of("&&"))))
            return pln_fail(PLN_ERROR_UNSUPPORTED,
                            "nested character classes in a pattern are not supported");
        if (rest.data[0] == '[' || rest.data[0] == ']')
            in_class = rest.data[0] == '[';
        PLN_TRY(pln_substring_append(out, escape ? pln_substring_of(escape)
                                                 : pln_substring_cut(rest, 0, size)));
        at += size;
        if (size == 2 && names_script(rest)) {
            PLN_TRY(pln_bytes_append_text(out, "{sc:"));
            at++;
        }
    }
    return PLN_OK;
}

static pln_status engine_failure(const char *what, int code) {
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return pln_out_of_memory();
    PCRE2_UCHAR message[128] = {0};
    pcre2_get_error_message(code, message, sizeof message);
    return pln_fail(code < 0 ? PLN_ERROR_LIMIT : PLN_ERROR_FORMAT, "%s: %s", what,
                    (const char *)message);
}

static pln_status compile(pln_substring source, uint32_t options, pln_pattern **pattern) {
    int code;
    PCRE2_SIZE offset;
    *pattern = pcre2_compile((PCRE2_SPTR)source.data, source.length, PCRE2_UTF | options, &code,
                             &offset, NULL);
    if (!*pattern)
        return engine_failure("a pattern does not compile", code);
    /* Where the system forbids a JIT, matching falls to the interpreter. */
    size_t size = 0;
    pcre2_pattern_info(*pattern, PCRE2_INFO_SIZE, &size);
    if (size <= MAX_JIT_BYTES)
        pcre2_jit_compile(*pattern, PCRE2_JIT_COMPLETE);
    return PLN_OK;
}

/* Where case is ignored, PCRE2 visits every character of a range to compile it, and there may be a
 * million. This counts too many rather than parse the pattern. */
static pln_status check_caseless_ranges(pln_substring source) {
    bool in_options = false, is_caseless = false;
    size_t hyphens = 0;
    for (size_t at = 1; at < source.length; at++) {
        char c = source.data[at];
        if (c == '?' && source.data[at - 1] == '(')
            in_options = true;
        else if (c == ':' || c == ')')
            in_options = false;
        is_caseless |= in_options && c == 'i';
        hyphens += c == '-';
    }
    if (is_caseless && hyphens > MAX_CASELESS_HYPHENS)
        return pln_fail(PLN_ERROR_LIMIT, "a pattern that ignores case has more than %d hyphens",
                        MAX_CASELESS_HYPHENS);
    return PLN_OK;
}

pln_status pln_pattern_compile(pln_substring source, int flags, pln_pattern **pattern) {
    if (source.length > MAX_PATTERN_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "a pattern is longer than %d bytes", MAX_PATTERN_BYTES);
    uint32_t options = flags & PLN_PATTERN_BUDGETED ? PCRE2_AUTO_CALLOUT : 0;
    if (flags & PLN_PATTERN_LITERAL)
        return compile(source, options | PCRE2_LITERAL, pattern);
    PLN_TRY(check_caseless_ranges(source));
    pln_bytes translated = {0};
    pln_status status = translate(source, &translated);
    if (status == PLN_OK)
        status = compile(pln_substring_of_buffer(&translated),
                         options | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, pattern);
    pln_bytes_free(&translated);
    return status;
}

void pln_pattern_free(pln_pattern *pattern) {
    pcre2_code_free(pattern);
}

static double thread_seconds(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

pln_pattern_budget pln_pattern_budget_start(void) {
    return (pln_pattern_budget){.deadline = thread_seconds() + BUDGET_SECONDS};
}

pln_status pln_pattern_budget_check(const pln_pattern_budget *budget) {
    if (thread_seconds() <= budget->deadline)
        return PLN_OK;
    return pln_fail(PLN_ERROR_LIMIT,
                    "the patterns take over %d ms to compile and to apply to the added tokens",
                    (int)(1000 * BUDGET_SECONDS));
}

/* Called before each item of a budgeted pattern. The clock costs far more than most items do. */
static int spend_budget(pcre2_callout_block *step, void *user) {
    pln_pattern_budget *budget = user;
    budget->unchecked += 64 + step->subject_length * step->next_item_length;
    if (budget->unchecked < WORK_BETWEEN_CHECKS)
        return 0;
    budget->unchecked = 0;
    return pln_pattern_budget_check(budget) == PLN_OK ? 0 : PCRE2_ERROR_CALLOUT;
}

static uint32_t at_most_32_bits(uint64_t value) {
    return (uint32_t)pln_min(value, UINT32_MAX);
}

/* Room to backtrack over the whole text a few times, and no more. */
static pln_status set_limits(pln_matcher *matcher, uint64_t length) {
    if (matcher->budget && length > MAX_BUDGETED_TEXT_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "an added token grows past %d bytes before a pattern",
                        MAX_BUDGETED_TEXT_BYTES);
    uint64_t heap_kibibytes = (64 << 10) + length;
    pcre2_set_match_limit(matcher->context, at_most_32_bits(100000 + 16 * length));
    pcre2_set_heap_limit(matcher->context, at_most_32_bits(heap_kibibytes));
    pcre2_set_callout(matcher->context, matcher->budget ? spend_budget : NULL, matcher->budget);
    return PLN_OK;
}

void pln_matcher_free(pln_matcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

/* Sets scan->ahead to the first match at or after `from`, if there is one. */
static pln_status search(pln_scan *scan, size_t from, bool *found) {
    pln_matcher *matcher = scan->matcher;
    if (!matcher->data)
        matcher->data = pcre2_match_data_create(1, NULL);
    if (!matcher->context)
        matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context)
        return pln_out_of_memory();

    PLN_TRY(set_limits(matcher, scan->text.length));
    uint32_t options = PCRE2_NO_UTF_CHECK | (scan->has_matched ? PCRE2_NOTEMPTY_ATSTART : 0);
    PCRE2_SPTR text = (PCRE2_SPTR)scan->text.data;
    int code = pcre2_match(scan->pattern, text, scan->text.length, from, options, matcher->data,
                           matcher->context);
    if (code == PCRE2_ERROR_JIT_STACKLIMIT)
        code = pcre2_match(scan->pattern, text, scan->text.length, from, options | PCRE2_NO_JIT,
                           matcher->data, matcher->context);
    *found = code >= 0;
    if (code == PCRE2_ERROR_CALLOUT)
        return PLN_ERROR_LIMIT; /* spend_budget has said why */
    if (!*found)
        return code == PCRE2_ERROR_NOMATCH ? PLN_OK
                                           : engine_failure("the tokenizer's pattern failed", code);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
    if (bounds[0] < from || bounds[1] < bounds[0])
        return pln_fail(PLN_ERROR_FORMAT, "the tokenizer's pattern matches backwards");
    scan->ahead = (pln_range){bounds[0], bounds[1]};
    scan->has_matched = true;
    return PLN_OK;
}

pln_status pln_scan_next(pln_scan *scan) {
    size_t at = scan->segment.end;
    if (!scan->ahead_is_due) {
        scan->done = at == scan->text.length;
        if (scan->done)
            return PLN_OK;
        PLN_TRY(search(scan, at, &scan->ahead_is_due));
    }
    scan->is_match = scan->ahead_is_due && scan->ahead.begin == at;
    if (scan->is_match) {
        scan->segment = scan->ahead;
        scan->ahead_is_due = false;
    } else {
        scan->segment = (pln_range){at, scan->ahead_is_due ? scan->ahead.begin : scan->text.length};
    }
    return PLN_OK;
}
