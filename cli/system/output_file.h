/* Writing a result to a file that is either whole or untouched. */
#ifndef CLI_OUTPUT_FILE_H
#define CLI_OUTPUT_FILE_H

#include <planish/base.h>

#include <sys/types.h>

/* Writes `head` and then `body` beside `path`, or beside the file that it links to, and renames
 * that into place. A pipe, a device and "-", for standard output, are written directly. A terminal
 * is refused. */
pln_status cli_write_file(const char *path, const void *head, size_t head_size, const void *body,
                          size_t body_size);

/* Returns 0, or the errno that stopped it: EINTR only for a signal that is being held. */
int cli_write_all(int descriptor, const void *bytes, size_t size);

/* `mode` less the umask: what mkstemp and mkdtemp do not give. */
mode_t cli_usual_mode(mode_t mode);

#endif
