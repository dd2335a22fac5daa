/* `planish __complete WORD...` tells a shell what may stand in place of the last word. It answers
 * from the tables that parse the arguments, so the scripts in completion/ list nothing themselves.
 *
 * Each line is a word, a tab and a description; or "files" or "folders", for the shell to list. */
#ifndef PLANISH_CLI_COMPLETE_H
#define PLANISH_CLI_COMPLETE_H

#include "options/cli.h"

int cli_complete(const cli_command *commands, size_t command_count, char **words, int count);

/* Where cli_parse goes when call->is_completing. Either table may be NULL. */
_Noreturn void cli_complete_arguments(const cli_call *call, const cli_option *const tables[2]);

#endif
