/* Where validators disagree on a format, its expression allows only what they all accept: no leap
 * second, no year 0, no quoted name in an address. */
#include "text/grammar/format.h"

#include "text/grammar/regex.h"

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
    {"uri", URI},
    {"iri", URI},
    {"uri-reference", URI "|" RELATIVE_URI},
    {"iri-reference", URI "|" RELATIVE_URI},
    {"uuid", UUID(HEX, HEX)},
    {"uuid1", UUID("1", VARIANT)},
    {"uuid3", UUID("3", VARIANT)},
    {"uuid4", UUID("4", VARIANT)},
    {"uuid5", UUID("5", VARIANT)},
    {"uuid7", UUID("7", VARIANT)},
    {"base64", BASE64("[a-zA-Z0-9+/]")},
    {"byte", BASE64("[a-zA-Z0-9+/]")},
    {"json-pointer", POINTER},
    {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")"},
    /* Pydantic's bytes, secrets and paths, which any string may be. */
    {"binary", "[^]*"},
    {"password", "[^]*"},
    {"path", "[^]*"},
};

/* Names between spaces. Zod writes each of the first beside the pattern that defines it. */
static const char defined_by_pattern[] =
    " base64url cidrv4 cidrv6 cuid cuid2 e164 emoji ends_with guid hex includes ksuid lowercase"
    " mac nanoid starts_with ulid uppercase xid ";
static const char numeric[] =
    " double float int int8 int16 int32 int64 uint uint8 uint16 uint32 uint64 ";

static bool is_listed(const char *list, const char *name) {
    for (const char *at = list; *name && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[strlen(name)] == ' ')
            return true;
    return false;
}

bool pln_format_is_numeric(const char *name) {
    return is_listed(numeric, name);
}

pln_term pln_format_term(pln_terms *terms, pln_spelling spelling, const char *name,
                         bool has_pattern) {
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strcmp(name, formats[i].name) == 0)
            return pln_regex_whole(terms, spelling, pln_substring_of(formats[i].regex));
    if (has_pattern && is_listed(defined_by_pattern, name))
        return PLN_ANYTHING;
    return pln_terms_fail(terms, PLN_ERROR_UNSUPPORTED, "the format \"%.80s\" cannot be enforced",
                          name);
}
