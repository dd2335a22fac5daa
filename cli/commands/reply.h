/* What run and chat share: their options, and streaming one reply. */
#ifndef CLI_REPLY_H
#define CLI_REPLY_H

#include "model/images.h"
#include "model/open.h"
#include "terminal/terminal.h"

typedef struct cli_reply_settings {
    const char *system;
    bool no_think;
    int max_tokens;
    pln_sampling sampling; /* a negative field leaves the model's own setting */
    uint64_t seed;
    cli_texts stop;
    bool is_chat; /* a script's chat also hears of a reply that max_tokens cut */
    bool raw;     /* no chat template, so the reply keeps its control tokens */
    bool ids;     /* print token ids, not text */

    const pln_grammar *grammar; /* what the answer must be, or NULL */
} cli_reply_settings;

/* cli_parse, with the options that fill `settings` after the command's own, which may be NULL. */
void cli_parse_reply_options(cli_call *call, const cli_option *own, cli_reply_settings *settings);

/* The prompt for the next reply, as ids that the caller frees. */
pln_status cli_encode_messages(const cli_model *model, const cli_reply_settings *settings,
                               const pln_message *messages, size_t message_count, int32_t **ids,
                               size_t *count);

/* The same for one text, after that many images: as it is with --raw, or else as a user's message.
 */
pln_status cli_encode_prompt(const cli_model *model, const cli_reply_settings *settings,
                             const char *prompt, size_t images, int32_t **ids, size_t *count);

/* All but the callbacks' own data. They point to *sampling, which this fills. */
pln_generate_options cli_generate_options(const cli_model *model,
                                          const cli_reply_settings *settings,
                                          pln_sampling *sampling);

/* Feeds what the model's sequence lacks of the prompt, prints the reply as it comes, and reports
 * the speed if stderr is a terminal. `reply` gets all that was generated, even if the call fails.
 */
pln_status cli_stream_reply(const cli_model *model, const cli_reply_settings *settings,
                            const int32_t *prompt, size_t count, const cli_images *images,
                            cli_text *reply);

#endif
