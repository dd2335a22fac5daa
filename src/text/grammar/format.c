/* Where validators disagree on a format, its expression allows only what they all accept: no leap
 * second, no year 0, no quoted name in an address. */
#include "text/grammar/format.h"

#include "text/grammar/regex.h"

#include <stdio.h>

#define HEX "[0-9a-fA-F]"

#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define DAY_OF_ANY_YEAR                                                                            \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "((?!0000)\\d{4}-" DAY_OF_ANY_YEAR "|(\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"

#define SOME "\\d{1,6}"
#define HOURS "T(" SOME "H(" SOME "M(" SOME "S)?)?|" SOME "M(" SOME "S)?|" SOME "S)"
#define DAYS "(" SOME "Y(" SOME "M(" SOME "D)?)?|" SOME "M(" SOME "D)?|" SOME "D)"

/* A label with "--" may claim to be Punycode, which no expression can check. */
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define NO_PUNYCODE "(?!(.*\\.)?[^.]{2}--)"
#define HOSTNAME "(?=.{1,253}$)" NO_PUNYCODE LABEL "(\\." LABEL ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL                                                                                      \
    "(?=[^@]{1,64}@)" ATOM "(\\." ATOM ")*@" NO_PUNYCODE "(" LABEL "\\.){1,8}[a-zA-Z]{2,24}"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(count) "(" GROUP ":){" #count "}"
#define UP_TO(count) "((" GROUP ":){0," #count "}" GROUP ")?::"
#define IPV6_HEAD                                                                                  \
    GROUPS(6)                                                                                      \
    "|::" GROUPS(5) "|" UP_TO(0) GROUPS(4) "|" UP_TO(1) GROUPS(3) "|" UP_TO(2)                     \
        GROUPS(2) "|" UP_TO(3) GROUPS(1) "|" UP_TO(4)
#define IPV6 "((" IPV6_HEAD ")(" GROUP ":" GROUP "|" IPV4 ")|" UP_TO(5) GROUP "|" UP_TO(6) ")"

#define URI_TEXT(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define PATH "(/" URI_TEXT(":@") "*)*"
#define AUTHORITY "//(" URI_TEXT(":") "*@)?(" URI_TEXT("") "+|\\[" IPV6 "\\])(:\\d{1,5})?"
#define QUERY "(\\?" URI_TEXT(":@/?") "*)?(#" URI_TEXT(":@/?") "*)?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]*:(" AUTHORITY PATH "|/?" URI_TEXT(":@") "+" PATH ")" QUERY
#define RELATIVE_URI                                                                               \
    "(" AUTHORITY PATH "|/(" URI_TEXT(":@") "+" PATH ")?|" URI_TEXT("@") "+" PATH ")?" QUERY

#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define VARIANT "[89abAB]"
#define BASE64(digit) "(" digit "{4})*(" digit "{2}==|" digit "{3}=)?"
#define POINTER "(/([^~/]|~[01])*)*"
#define IPV4_INTERFACE IPV4 "(/(3[0-2]|[12]?\\d))?"
#define IPV6_INTERFACE IPV6 "(/(12[0-8]|1[01]\\d|[1-9]?\\d))?"
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define TEMPLATE_TEXT "([^\\0- \"'%<>\\\\^`{|}\\x7f-\\x9f]|%" HEX HEX ")"

/* What Python, ECMAScript and Rust all read, with groups two deep. */
#define RE_ESCAPE "\\\\[dDwWsSnrt.*+?^$|(){}\\[\\]\\\\/]"
#define RE_CLASS "\\[\\^?(a-[fz]|A-[FZ]|[01]-9|[^\\\\\\[\\]^&|~-]|" RE_ESCAPE ")+-?\\]"
#define RE_REPEAT "(([*+?]|\\{(\\d{1,3},?|[01],[1-9]\\d{0,2}|\\d,[1-9]\\d{1,2})\\})[?]?)?"
#define RE_OF(more)                                                                                \
    "(([^\\\\\\[\\](){}*+?^$|]|" RE_ESCAPE "|" RE_CLASS more ")" RE_REPEAT "|[$^|]|\\\\b)*"
#define RE_GROUP(inside) "|\\((\\?:)?" inside "\\)"

static const struct {
    const char *name, *regex;
} formats[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" DAYS "(" HOURS ")?|" HOURS "|" SOME "W)"},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"hostname", HOSTNAME},
    {"idn-hostname", HOSTNAME},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"ipv4interface", IPV4_INTERFACE},
    {"ipv6interface", IPV6_INTERFACE},
    {"ipvanyinterface", IPV4_INTERFACE "|" IPV6_INTERFACE},
    {"name-email", "[A-Za-z]+( [A-Za-z]+)* <(" EMAIL ")>|" EMAIL},
    {"uri", URI},
    {"url", URI},
    {"multi-host-uri", URI},
    {"uri-template", "(" TEMPLATE_TEXT "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"},
    {"iri", URI},
    {"uri-reference", URI "|" RELATIVE_URI},
    {"iri-reference", URI "|" RELATIVE_URI},
    {"uuid", UUID(HEX, HEX)},
    {"uuid1", UUID("1", VARIANT)},
    {"uuid3", UUID("3", VARIANT)},
    {"uuid4", UUID("4", VARIANT)},
    {"uuid5", UUID("5", VARIANT)},
    {"uuid6", UUID("6", VARIANT)},
    {"uuid7", UUID("7", VARIANT)},
    {"uuid8", UUID("8", VARIANT)},
    {"base64", BASE64("[a-zA-Z0-9+/]")},
    {"byte", BASE64("[a-zA-Z0-9+/]")},
    {"base64url", "([\\w-]{4})*([\\w-]{2}==|[\\w-]{3}=)?"},
    {"color", "#(" HEX "{3}|" HEX "{6})"},
    {"fraction", "-?\\d+(/[1-9]\\d*|\\.\\d+)?"},
    {"regex", RE_OF(RE_GROUP(RE_OF(RE_GROUP(RE_OF("")))))},
    {"json-pointer", POINTER},
    {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")"},
};

/* Names between spaces: Pydantic's bytes, secrets and paths, and how a number is stored. */
static const char any_string[] =
    " binary password path file-path directory-path"
    " double float int int8 int16 int32 int64 uint uint8 uint16 uint32 uint64 ";

static bool is_listed(const char *list, const char *name) {
    for (const char *at = list; *name && !strchr(name, ' ') && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[strlen(name)] == ' ')
            return true;
    return false;
}

static pln_term regex(pln_terms *terms, pln_spelling spelling, const char *source) {
    return pln_regex_whole(terms, spelling, pln_substring_of(source));
}

/* A network's address has only zeros after its prefix. ASCII is the same in every spelling. */

static pln_term ipv4_networks(pln_terms *terms) {
    const pln_term octet = regex(terms, PLN_SPELL_UTF8, OCTET);
    const size_t mark = pln_terms_mark(terms);
    for (uint32_t bits = 0; bits <= 32; bits++) {
        const uint32_t whole = bits ? (bits - 1) / 8 : 0;
        char end[16];
        (void)snprintf(end, sizeof end, "%s/%u", &".0.0.0"[2 * whole], bits);
        const pln_term multiples = pln_term_multiple(terms, 1u << (8 * whole + 8 - bits), 0);
        const pln_term dotted = pln_term_then(terms, octet, pln_term_text(terms, "."));
        pln_terms_push(terms,
                       PLN_CHAIN(terms, pln_term_repeat(terms, dotted, whole, whole),
                                 pln_term_and(terms, octet, multiples), pln_term_text(terms, end)));
    }
    return pln_term_union(terms, mark);
}

/* Those whose zeros are one "::" at the end, as Python writes them. */
static pln_term ipv6_networks(pln_terms *terms) {
    static const char *const last_digits[] = {"[08]", "[048cC]", "[02468aceACE]", HEX};
    const size_t mark = pln_terms_mark(terms);
    pln_terms_push(terms, regex(terms, PLN_SPELL_UTF8, "::/0|" IPV6 "/128"));
    for (int bits = 1; bits <= 112; bits++) {
        const int whole = (bits - 1) / 16, digit = (bits - 1) % 16 / 4;
        char source[160];
        (void)snprintf(source, sizeof source,
                       "(?!:)((" GROUP ":){0,%d}|(" GROUP ":){%d}" HEX "{0,%d}%s0{%d}:):/%d", whole,
                       whole, digit, last_digits[(bits - 1) % 4], 3 - digit, bits);
        pln_terms_push(terms, regex(terms, PLN_SPELL_UTF8, source));
    }
    return pln_term_union(terms, mark);
}

pln_term pln_format_term(pln_terms *terms, pln_spelling spelling, const char *name,
                         bool has_pattern) {
    if (has_pattern && strcmp(name, "base64url") == 0) /* Zod's has no padding, unlike Pydantic's */
        return PLN_ANYTHING;
    if (has_pattern && strcmp(name, "time") == 0) /* and its times have no zone */
        return regex(terms, spelling, TIME "|" HOUR_AND_MINUTE "(:[0-5]\\d(\\.\\d{1,9})?)?");
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strcmp(name, formats[i].name) == 0)
            return regex(terms, spelling, formats[i].regex);
    const bool has_four = is_listed(" ipv4network ipvanynetwork ", name);
    const bool has_six = is_listed(" ipv6network ipvanynetwork ", name);
    if (has_four || has_six)
        return pln_term_or(terms, has_four ? ipv4_networks(terms) : PLN_NOTHING,
                           has_six ? ipv6_networks(terms) : PLN_NOTHING);
    if (has_pattern || is_listed(any_string, name))
        return PLN_ANYTHING;
    return pln_terms_fail(terms, PLN_ERROR_UNSUPPORTED, "the format \"%.80s\" cannot be enforced",
                          name);
}
