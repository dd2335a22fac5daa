/* How one value is laid out in a format, as the ">8.2f" of "{:>8.2f}" says. */
#ifndef PLANISH_TEXT_TEMPLATE_FORMAT_SPEC_H
#define PLANISH_TEXT_TEMPLATE_FORMAT_SPEC_H

#include "text/template/value.h"

/* A char is 0, and the fill is empty, where the format leaves it out. */
typedef struct jinja_spec {
    jinja_string fill;
    char align, sign, grouping, type;
    bool alternate, zeros;
    int width;
    int precision; /* or -1 */
} jinja_spec;

/* Passes and returns the byte at *at if it is among the choices; else returns 0. */
char pln_jinja_take_one_of(jinja_string s, size_t *at, const char *choices);

/* Passes the width, the grouping and the precision. */
void pln_jinja_read_sizes(jinja_run *run, jinja_string s, size_t *at, jinja_spec *spec);

jinja_spec pln_jinja_parse_spec(jinja_run *run, jinja_string s);

/* Takes a string or a number. */
void pln_jinja_append_formatted(jinja_run *run, jinja_text *text, jinja_value v, jinja_spec spec);

#endif
