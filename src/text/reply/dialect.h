/* How each family marks its reasoning and writes its calls. One row serves both the parser, which
 * is lenient about white space, and the constraint, which asks for just these texts. */
#ifndef PLANISH_TEXT_REPLY_DIALECT_H
#define PLANISH_TEXT_REPLY_DIALECT_H

#include <planish/tokenizer.h>

/* A reply is: perhaps open, reasoning, close and resume; then text_open and text, or calls. */
typedef struct pln_reasoning_style {
    const char *open, *close;
    const char *resume, *text_open; /* NULL but for channels */
    const char *open_pattern;       /* if `open` has variants */
    const char *skipped_pattern;    /* markers around the text */
} pln_reasoning_style;

typedef enum pln_argument_syntax {
    PLN_CALL_IS_JSON,     /* the name and the arguments are members of one object */
    PLN_ARGUMENTS_JSON,   /* {"city": "Oslo"} */
    PLN_ARGUMENTS_TAGS,   /* <parameter=city>Oslo</parameter> */
    PLN_ARGUMENTS_QUOTED, /* {city:<|"|>Oslo<|"|>} */
    PLN_ARGUMENTS_PYTHON, /* (city="Oslo") */
} pln_argument_syntax;

/* A block is: open, list_open, calls with separators between, list_close, close. A call is: lead,
 * name, perhaps id_open and an id, after_name, arguments, tail. NULL stands for no text. */
typedef struct pln_dialect {
    const char *signs[2];     /* texts that the chat template holds */
    const char *open, *close; /* with no `close`, a block runs until the next one or the end */
    const char *list_open, *list_close;
    const char *separator; /* if NULL, each call has a block of its own */
    const char *lead, *id_open, *after_name, *tail;
    const char *key_open, *key_close, *value_close; /* for tags */
    const char *quote;                              /* for quoted strings */

    /* If `open` has variants. A group called "name" leaves only the arguments in the block. */
    const char *open_pattern, *close_pattern;
    const char *optional_open; /* where a call may also come with no marker at all */

    pln_argument_syntax syntax;
    bool is_unmarked; /* then only a known tool's name makes it a call */
    bool is_single;   /* a reply holds one call at most */
} pln_dialect;

/* By the template's source or, failing that, by the tokenizer's markers. Either may give NULL. */
const pln_reasoning_style *pln_find_reasoning_style(const char *source,
                                                    const pln_tokenizer *tokenizer);
const pln_dialect *pln_find_dialect(const char *source, const pln_tokenizer *tokenizer);

/* For a call that is required of a model with no dialect. */
extern const pln_dialect pln_plain_dialect;

#endif
