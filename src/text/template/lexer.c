#include "text/template/lexer.h"

typedef struct lexer {
    jinja_run *run;
    jinja_string source;
    size_t at;
    size_t counted; /* run->line is the line of this byte */
    jinja_token *last;
} lexer;

static char peek(const lexer *l, size_t ahead) {
    return l->at + ahead < l->source.length ? l->source.bytes[l->at + ahead] : '\0';
}

static bool skip(lexer *l, const char *word) {
    bool found = holds_at(l->source, l->at, string_of(word));
    l->at += found ? strlen(word) : 0;
    return found;
}

static void skip_space(lexer *l) {
    jinja_string rest = substring(l->source, l->at, l->source.length);
    l->at = l->source.length - pln_jinja_strip(l->run, rest, JINJA_LEFT, NULL).length;
}

static void count_lines(lexer *l) {
    for (; l->counted < l->at; l->counted++)
        l->run->line += l->source.bytes[l->counted] == '\n';
}

static void emit(lexer *l, jinja_token_kind kind, jinja_string spelling, jinja_value literal) {
    jinja_token *token = pln_jinja_allocate(l->run, 1, sizeof *token);
    if (!token)
        return;
    *token = (jinja_token){kind, l->run->line, spelling, literal, token};
    l->last->next = token;
    l->last = token;
}

static void emit_from(lexer *l, jinja_token_kind kind, size_t begin) {
    emit(l, kind, substring(l->source, begin, l->at), JINJA_NO_VALUE);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool starts_name(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80);
}

static void scan_name(lexer *l) {
    size_t begin = l->at;
    for (size_t next = l->at; starts_name(peek(l, 0)) || is_digit(peek(l, 0)); l->at = next) {
        if (pln_jinja_is_space(pln_jinja_next_character(l->source, &next)))
            break;
    }
    if (l->at - begin > JINJA_MAX_NAME)
        pln_jinja_fail(l->run, PLN_ERROR_LIMIT, "a name is longer than %d bytes", JINJA_MAX_NAME);
    emit_from(l, JINJA_TOKEN_NAME, begin);
}

static void skip_digits(lexer *l) {
    while (is_digit(peek(l, 0)) || (peek(l, 0) == '_' && is_digit(peek(l, 1))))
        l->at++;
}

static void scan_number(lexer *l) {
    size_t begin = l->at;
    skip_digits(l);
    size_t whole_end = l->at;
    if (l->source.bytes[begin - 1] != '.') { /* x.0.1 indexes twice */
        if (is_digit(peek(l, 1)) && skip(l, "."))
            skip_digits(l);
        size_t sign = peek(l, 1) == '+' || peek(l, 1) == '-';
        if ((peek(l, 0) == 'e' || peek(l, 0) == 'E') && is_digit(peek(l, 1 + sign))) {
            l->at += 1 + sign;
            skip_digits(l);
        }
    }
    jinja_string spelling = substring(l->source, begin, l->at);
    jinja_value number = l->at == whole_end ? pln_jinja_parse_int(l->run, spelling)
                                            : pln_jinja_parse_float(l->run, spelling);
    if (!number.kind)
        pln_jinja_fail(l->run, PLN_ERROR_LIMIT, "a number is too long");
    emit(l, JINJA_TOKEN_LITERAL, spelling, number);
}

static int32_t scan_code(lexer *l, int base, int fewest, int most) {
    static const char digits[] = "0123456789abcdef";
    uint32_t code = 0;
    int count = 0;
    for (; count < most; count++, l->at++) {
        char c = peek(l, 0);
        const char *digit = memchr(digits, c >= 'A' && c <= 'F' ? c - 'A' + 'a' : c, (size_t)base);
        if (!digit)
            break;
        code = code * (uint32_t)base + (uint32_t)(digit - digits);
    }
    if (count >= fewest && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff))
        return (int32_t)code;
    pln_jinja_fail(l->run, PLN_ERROR_FORMAT, "an escape in a string names no character");
    return 0;
}

/* The character that follows a backslash. Python keeps the backslash of an unknown escape. */
static int32_t scan_escape(lexer *l) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = memchr(letters, peek(l, 0), sizeof letters - 1);
    if (letter) {
        l->at++;
        return meanings[letter - letters];
    }
    if (peek(l, 0) >= '0' && peek(l, 0) <= '7')
        return scan_code(l, 8, 1, 3);
    int width = skip(l, "x") ? 2 : skip(l, "u") ? 4 : skip(l, "U") ? 8 : 0;
    if (width)
        return scan_code(l, 16, width, width);
    if (peek(l, 0) == 'N')
        pln_jinja_fail(l->run, PLN_ERROR_UNSUPPORTED, "\\N escapes are not supported");
    return '\\';
}

static void scan_string(lexer *l) {
    size_t begin = l->at;
    const char quote[] = {l->source.bytes[l->at++], '\0'};
    jinja_text text = {0};
    while (!l->run->status && !skip(l, quote)) {
        if (l->at == l->source.length) {
            pln_jinja_fail(l->run, PLN_ERROR_FORMAT, "a string is never closed");
        } else if (!skip(l, "\\\n")) {
            int32_t c =
                skip(l, "\\") ? scan_escape(l) : pln_jinja_next_character(l->source, &l->at);
            pln_jinja_append_character(l->run, &text, c, false);
        }
    }
    emit(l, JINJA_TOKEN_LITERAL, substring(l->source, begin, l->at), string_value(finished(&text)));
}

static void scan_symbol(lexer *l) {
    static const char *const symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  ".", ",", ":",
                                          "|",  "(",  ")",  "[",  "]",  "{",  "}"};
    size_t begin = l->at;
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        if (skip(l, symbols[i])) {
            emit_from(l, JINJA_TOKEN_SYMBOL, begin);
            return;
        }
    }
    pln_jinja_fail(l->run, PLN_ERROR_FORMAT, "unexpected character '%c'", peek(l, 0));
}

/* Skips the end of a tag with the white space that it trims. `close` is "}}", "%}" or "#}". */
static bool skip_close(lexer *l, const char *close) {
    bool block = close[0] != '}';
    size_t begin = l->at;
    bool strips = skip(l, "-"), keeps = !strips && block && skip(l, "+");
    if (!skip(l, close)) {
        l->at = begin;
        return false;
    }
    if (strips)
        skip_space(l);
    else if (block && !keeps)
        skip(l, "\n");
    return true;
}

static void scan_tag(lexer *l, const char *close) {
    int open_braces = 0; /* in {{ {'a': {}} }}, the first }} closes no tag */
    for (skip_space(l); !l->run->status; skip_space(l)) {
        count_lines(l);
        char c = peek(l, 0);
        if (open_braces <= 0 && skip_close(l, close)) {
            emit(l, JINJA_TOKEN_CLOSE, string_of(close), JINJA_NO_VALUE);
            return;
        }
        open_braces += (c == '{') - (c == '}');
        if (l->at == l->source.length)
            pln_jinja_fail(l->run, PLN_ERROR_FORMAT, "expected '%s' before the end", close);
        else if (starts_name(c))
            scan_name(l);
        else if (is_digit(c))
            scan_number(l);
        else if (c == '\'' || c == '"')
            scan_string(l);
        else
            scan_symbol(l);
    }
}

/* Emits the text from `begin` to the tag or the end at l->at, less what that tag trims. */
static void emit_text(lexer *l, size_t begin) {
    jinja_string text = substring(l->source, begin, l->at);
    if (peek(l, 2) == '-') {
        text = pln_jinja_strip(l->run, text, JINJA_RIGHT, NULL);
    } else if (peek(l, 2) != '+' && (peek(l, 1) == '%' || peek(l, 1) == '#')) {
        size_t line = l->at;
        while (line > begin && l->source.bytes[line - 1] != '\n')
            line--;
        jinja_string indent = substring(l->source, line, l->at);
        bool starts_line = line == 0 || l->source.bytes[line - 1] == '\n';
        if (starts_line && !pln_jinja_strip(l->run, indent, JINJA_LEFT, NULL).length)
            text.length -= indent.length;
    }
    if (text.length)
        emit(l, JINJA_TOKEN_TEXT, text, JINJA_NO_VALUE);
}

static void skip_open(lexer *l) {
    l->at += peek(l, 2) == '-' || peek(l, 2) == '+' ? 3 : 2;
}

/* Skips {% word %} if that is what comes next. */
static bool skip_tag(lexer *l, const char *word) {
    if (peek(l, 0) != '{' || peek(l, 1) != '%')
        return false;
    lexer ahead = *l;
    skip_open(&ahead);
    skip_space(&ahead);
    if (!skip(&ahead, word))
        return false;
    skip_space(&ahead);
    if (!skip_close(&ahead, "%}"))
        return false;
    l->at = ahead.at;
    return true;
}

static void scan_raw(lexer *l) {
    /* Unlike other tags, this one keeps the newline after it. */
    if (holds_at(l->source, l->at - 3, string_of("%}\n")) && l->source.bytes[l->at - 4] != '-')
        l->at--;
    for (size_t begin = l->at; l->at < l->source.length && !l->run->status; l->at++) {
        lexer after = *l;
        if (skip_tag(&after, "endraw")) {
            emit_text(l, begin);
            l->at = after.at;
            return;
        }
    }
    pln_jinja_fail(l->run, PLN_ERROR_FORMAT, "expected 'endraw' before the end");
}

static void scan_comment(lexer *l) {
    while (!skip_close(l, "#}")) {
        if (l->at == l->source.length) {
            pln_jinja_fail(l->run, PLN_ERROR_FORMAT, "a comment is never closed");
            return;
        }
        l->at++;
    }
}

static void scan_text_and_tag(lexer *l) {
    size_t begin = l->at;
    while (l->at < l->source.length &&
           !(peek(l, 0) == '{' && (peek(l, 1) == '{' || peek(l, 1) == '%' || peek(l, 1) == '#')))
        l->at++;
    emit_text(l, begin);
    count_lines(l);
    if (l->at == l->source.length)
        return;
    if (skip_tag(l, "raw")) {
        scan_raw(l);
        return;
    }
    char kind = peek(l, 1);
    begin = l->at;
    skip_open(l);
    if (kind == '#') {
        scan_comment(l);
        return;
    }
    emit_from(l, kind == '{' ? JINJA_TOKEN_PRINT : JINJA_TOKEN_STATEMENT, begin);
    scan_tag(l, kind == '{' ? "}}" : "%}");
}

/* Jinja reads CRLF and CR as LF, and drops one final newline. */
static jinja_string normalise_newlines(jinja_run *run, jinja_string source) {
    char *bytes = pln_jinja_allocate(run, source.length, 1);
    if (!bytes)
        return string_of("");
    size_t length = 0;
    for (size_t at = 0; at < source.length; at++) {
        at += holds_at(source, at, string_of("\r\n"));
        bytes[length++] = source.bytes[at] == '\r' ? '\n' : source.bytes[at];
    }
    if (length && bytes[length - 1] == '\n')
        length--;
    return (jinja_string){.bytes = bytes, .length = length};
}

const jinja_token *pln_jinja_tokenize(jinja_run *run, jinja_string source) {
    jinja_token head = {0};
    lexer l = {.run = run, .source = normalise_newlines(run, source), .last = &head};
    run->line = 1;
    while (l.at < l.source.length && !run->status)
        scan_text_and_tag(&l);
    emit(&l, JINJA_TOKEN_END, string_of(""), JINJA_NO_VALUE);
    return run->status ? NULL : head.next;
}
