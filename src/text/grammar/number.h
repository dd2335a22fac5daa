/* Terms for JSON numbers, compared digit by digit. None is trimmed. */
#ifndef PLANISH_TEXT_GRAMMAR_NUMBER_H
#define PLANISH_TEXT_GRAMMAR_NUMBER_H

#include "support/json.h"
#include "text/grammar/term.h"

typedef enum pln_number_form {
    PLN_NUMBER_INTEGER,
    PLN_NUMBER_DECIMAL, /* perhaps with a fraction */
    PLN_NUMBER_ANY,     /* and an exponent, which no bound can be checked against */
} pln_number_form;

pln_term pln_number_any(pln_terms *terms, pln_number_form form);

/* One number, with no exponent. */
pln_term pln_number_exactly(pln_terms *terms, const pln_json *value);

/* These only narrow: intersect them with the first two forms. */
pln_term pln_number_bounded(pln_terms *terms, pln_number_form form, const pln_json *bound,
                            bool is_upper, bool is_exclusive);
pln_term pln_number_multiple_of(pln_terms *terms, const pln_json *unit);

#endif
