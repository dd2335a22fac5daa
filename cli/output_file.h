/* Writing a result to a file that is either whole or untouched. */
#ifndef CLI_OUTPUT_FILE_H
#define CLI_OUTPUT_FILE_H

#include <planish/base.h>

/* Writes `head` and then `body` beside `path`, and renames that into place. What is not a regular
 * file, such as a pipe or a link, is written directly. */
pln_status cli_write_file(const char *path, const void *head, size_t head_size, const void *body,
                          size_t body_size);

#endif
