/* Holding a reply to --schema, --regex or --choice. */
#ifndef CLI_CONSTRAINT_H
#define CLI_CONSTRAINT_H

#include "model/open.h"
#include "terminal/terminal.h"

typedef struct cli_grammar_source {
    const char *schema; /* a file's path */
    const char *regex;
    cli_texts choices;
} cli_grammar_source;

/* Gives NULL if none of the three is set, and exits on bad usage if several are. */
pln_status cli_make_grammar(const cli_call *call, const cli_grammar_source *source,
                            pln_grammar **grammar);

/* Start from {0}. */
typedef struct cli_constraint {
    pln_constraint *constraint;
    pln_reply_parser *parser; /* for a chat, whose model may reason first */
    bool is_reasoning;        /* and a line of that is open */
} cli_constraint;

/* `prompt` is NULL if there is no chat template. */
pln_status cli_constrain(const cli_model *model, const pln_grammar *grammar, const int32_t *prompt,
                         size_t count, cli_constraint *constraint);
void cli_free_constraint(cli_constraint *constraint);

/* Prints what a token adds to the answer. Reasoning goes to stderr, so that stdout holds only what
 * follows the grammar. A negative token ends the reply. */
pln_status cli_print_answer(cli_constraint *constraint, int32_t token, cli_output *output);

/* Only the end token shows that an answer follows its grammar, and a script relies on that. */
pln_status cli_check_whole(pln_finish finish, size_t tokens);

#endif
