/* Reading a block of calls. Both ways write JSON: a call or a list of calls, each with a "name",
 * "arguments" or "parameters", and perhaps an "id". They fail as values.h says. */
#ifndef PLANISH_TEXT_REPLY_CALLS_H
#define PLANISH_TEXT_REPLY_CALLS_H

#include "text/reply/anchor.h"
#include "text/reply/setup.h"
#include "text/reply/values.h"

typedef struct pln_call_block {
    const pln_reply_setup *setup;
    const pln_transcript *transcript;
    const pln_anchor *open; /* whose latest match opened it */
    pln_range body;
    bool is_closed;
} pln_call_block;

/* By the setup's dialect. */
pln_status pln_read_calls(const pln_call_block *block, pln_json_writer *out);

/* By a field of a response template, which pln_check_field has passed. */
pln_status pln_check_field(const pln_json *field);
pln_status pln_read_field(const pln_call_block *block, const pln_json *field, pln_json_writer *out);

/* Whether a content parser with these arguments drops the white space around its text. */
static inline bool pln_strips(const pln_json *args) {
    return !pln_json_has(args, "strip") || pln_json_is_true(pln_json_get(args, "strip"));
}

#endif
