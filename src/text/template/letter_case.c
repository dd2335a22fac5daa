/* Python's lower(), upper(), capitalize() and title(), in which one character may become several.
 */
#include "text/template/text.h"

#include <utf8proc.h>

enum {
    DOTTED_CAPITAL_I = 0x130,
    DOT_ABOVE = 0x307,
    IOTA_SUBSCRIPT = 0x345,
    CAPITAL_SIGMA = 0x3a3,
    SMALL_IOTA = 0x3b9,
    FINAL_SIGMA = 0x3c2,
    MAX_EXPANSION = 4,
};

typedef enum letter_form { SMALL, CAPITAL, TITLE } letter_form;

static bool is_cased(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
           utf8proc_toupper(c) != c || utf8proc_tolower(c) != c;
}

/* Marks and apostrophes do not end a word. */
static bool is_within_words(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK || c == '\'' || c == '.' || c == ':' || c == 0xb7 ||
           c == 0x2018 || c == 0x2019;
}

static bool letter_adjoins(jinja_run *run, jinja_string s, size_t at, bool follows) {
    while (at != (follows ? s.length : 0) && pln_jinja_spend(run, 1)) {
        int32_t c =
            follows ? pln_jinja_next_character(s, &at) : pln_jinja_previous_character(s, &at);
        if (!is_within_words(c))
            return is_cased(c);
    }
    return false;
}

/* `previous` is -1 at the start. */
static letter_form form_after(jinja_case style, int32_t previous) {
    if (style == JINJA_LOWER || style == JINJA_UPPER)
        return style == JINJA_UPPER ? CAPITAL : SMALL;
    if (style != JINJA_TITLE_FILTER)
        return previous < 0 || (style == JINJA_TITLE_METHOD && !is_cased(previous)) ? TITLE : SMALL;
    bool starts_word = previous < 0 || pln_jinja_is_space(previous) ||
                       (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    return starts_word ? CAPITAL : SMALL;
}

/* A letter with no capital of its own, such as ß or ﬁ, folds to the letters that stand for it. */
static size_t capitalize(int32_t c, letter_form form, int32_t *out) {
    utf8proc_ssize_t count =
        utf8proc_decompose_char(c, out, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL);
    bool has_own =
        c >= 0x100 && (utf8proc_category(c) == UTF8PROC_CATEGORY_LT || utf8proc_totitle(c) != c);
    if (count < 2 || count > MAX_EXPANSION || utf8proc_category(c) == UTF8PROC_CATEGORY_LU ||
        (form == TITLE && has_own)) {
        out[0] = form == TITLE ? utf8proc_totitle(c) : utf8proc_toupper(c);
        return 1;
    }
    bool is_first = true;
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        if (form == CAPITAL || is_first)
            out[i] = utf8proc_toupper(out[i]);
        else if (out[i] == SMALL_IOTA)
            out[i] = IOTA_SUBSCRIPT;
        is_first = is_first && !is_cased(out[i]);
    }
    return (size_t)count;
}

jinja_string pln_jinja_change_case(jinja_run *run, jinja_string s, jinja_case style) {
    jinja_text text = {0};
    int32_t previous = -1;
    for (size_t at = 0; at < s.length && pln_jinja_spend(run, 1);) {
        size_t begin = at, count = 1;
        int32_t c = pln_jinja_next_character(s, &at);
        int32_t changed[MAX_EXPANSION] = {utf8proc_tolower(c), DOT_ABOVE};
        letter_form form = form_after(style, previous);
        if (form != SMALL)
            count = capitalize(c, form, changed);
        else if (c == DOTTED_CAPITAL_I)
            count = 2;
        else if (c == CAPITAL_SIGMA && letter_adjoins(run, s, begin, false) &&
                 !letter_adjoins(run, s, at, true))
            changed[0] = FINAL_SIGMA;
        for (size_t i = 0; i < count; i++)
            pln_jinja_append_character(run, &text, changed[i], s.foreign && s.foreign[begin]);
        previous = c;
    }
    return finished(&text);
}
