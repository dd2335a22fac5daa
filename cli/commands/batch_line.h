/* One line of a batch, as a request. */
#ifndef CLI_BATCH_LINE_H
#define CLI_BATCH_LINE_H

#include "commands/reply.h"

typedef struct cli_batch_line {
    cli_reply_settings settings; /* the command's, with the line's own in their place */
    cli_images images;
    int32_t *ids;
    size_t count;
} cli_batch_line;

/* Reads a string, or an object, into a line that has the command's settings and is otherwise zero.
 * It borrows from the JSON. Free it whatever this returns. */
pln_status cli_read_batch_line(const cli_model *model, const pln_json *json, cli_batch_line *line);
void cli_free_batch_line(cli_batch_line *line);

#endif
