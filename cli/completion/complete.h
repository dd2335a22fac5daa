/* `planish __complete WORD...` tells a shell what may stand in place of the last word. It answers
 * from the tables that parse the arguments, so the scripts beside it list nothing themselves.
 *
 * Each line is a word, a tab and a description; or "files" or "folders", for the shell to list. */
#ifndef PLANISH_CLI_COMPLETE_H
#define PLANISH_CLI_COMPLETE_H

#include "options/options.h"

int cli_complete(const cli_command *commands, size_t command_count, char **words, int count);

#endif
