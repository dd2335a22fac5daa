/* Text between the user and a model: standard input as editors save it, and standard output that
 * may be a terminal. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include "support/json_writer.h"

/* Grows as needed, and ends with a NUL once anything has been added. Start from {0}; free `data`.
 */
typedef struct cli_text {
    char *data;
    size_t size, capacity;
} cli_text;

pln_status cli_text_append(cli_text *text, const char *bytes, size_t size);

/* Appends all of standard input, without its byte-order mark, to an empty text. */
pln_status cli_read_input(cli_text *text);

/* Reads a line that ends with LF, CRLF or CR into an empty text, and tidies it as a prompt. At the
 * end of the input line->data stays NULL. *after_cr starts false, and lasts from line to line. */
pln_status cli_read_line(cli_text *line, bool *after_cr);

/* The failure of a read from standard input, from its errno. A signal is PLN_ERROR_CANCELLED. */
pln_status cli_input_error(int error);

/* Drops a byte-order mark and one final newline, and turns CRLF and CR into LF. A zero byte is an
 * error. */
pln_status cli_tidy_prompt(cli_text *text);

/* Reads a file, or standard input for "-", and tidies it as a prompt but for its last newline. The
 * file takes the place of standard input. */
pln_status cli_read_text_file(const char *path, cli_text *text);

/* The failure of a write to standard output, from its errno. */
pln_status cli_output_error(int error);

/* Standard output, unbuffered. Start from {0}. */
typedef struct cli_output {
    pln_status status; /* of the first write that failed */
} cli_output;

/* Writes UTF-8. On a terminal, control characters other than newline and tab are spelled out.
 * Returns false once there is no point in writing more. */
bool cli_print(cli_output *output, const char *text, size_t size);

/* Print a JSON array of ids: `count` elements from index `first`, and then the end of them all. */
bool cli_print_ids(cli_output *output, size_t first, const int32_t *ids, size_t count);
void cli_end_ids(cli_output *output, size_t count);

/* An object on a line of stdout, through its buffer. Begin it, put its members, and print it, which
 * frees the writer. */
pln_json_writer cli_begin_json(void);
pln_status cli_print_json(pln_json_writer *w);

#endif
