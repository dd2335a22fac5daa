/* Reading the values that models write, as JSON. They may be JSON itself, Python's literals, or
 * either with bare keys and a dialect's own quotes. A failure is PLN_ERROR_FORMAT unless memory ran
 * out, and leaves the writer fit only to be freed. */
#ifndef PLANISH_TEXT_REPLY_VALUES_H
#define PLANISH_TEXT_REPLY_VALUES_H

#include "support/json_writer.h"
#include "text/reply/transcript.h"

/* No key or name without quotes holds one of these. */
#define PLN_ENDS_A_WORD " \t\r\n:=,(){}[]<>'\""

enum { PLN_MAX_QUOTES = 4 };

typedef struct pln_value_reader {
    const pln_transcript *transcript;
    pln_range rest;
    pln_json_writer *out;
    const char *quotes[PLN_MAX_QUOTES][2]; /* what opens and closes a string with no escapes */
    int depth;
} pln_value_reader;

pln_status pln_unreadable(void);

/* Passes white space, and says whether that is all. */
bool pln_reader_is_done(pln_value_reader *r);

/* Passes a text, which may be NULL, if it comes next. White space before it or in it may differ,
 * and any at its end is left. */
bool pln_reader_accept(pln_value_reader *r, const char *text);

/* Passes white space and then a word, which may be empty. */
pln_substring pln_read_word(pln_value_reader *r);

void pln_put_key(pln_json_writer *out, pln_substring key);

pln_status pln_read_value(pln_value_reader *r);

/* The members of an object that has been opened, up to `close`. */
pln_status pln_read_members(pln_value_reader *r, const char *colon, const char *close);

/* Writes a text that had no quotes: as what it spells, if that has one of these types (see
 * keywords.h), and else as a string. */
pln_status pln_put_bare_value(pln_json_writer *out, pln_substring text, unsigned types);

#endif
