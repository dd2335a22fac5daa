/* What the commands share: the command table, option parsing, messages, and opening a model. */
#ifndef CLI_H
#define CLI_H

#include <planish/lm.h>

enum { CLI_OK = 0, CLI_FAILED = 1, CLI_BAD_USAGE = 2 };

/* Commands. Each is a row of the table in main.c, and returns the exit status. */

typedef struct cli_call cli_call;

typedef struct cli_command {
    const char *name;
    const char *operands; /* for the usage line, such as "MODEL [PROMPT]" */
    int min_operands;
    int max_operands;
    int (*run)(cli_call *call);
    const char *summary;
} cli_command;

/* How many of the words spell the command's name, which has one word or two; 0 if they do not. */
int cli_matching_words(const cli_command *command, char **words, int count);

struct cli_call {
    const cli_command *command;
    char **operands; /* every argument after the command; cli_parse leaves only the operands */
    int operand_count;
    bool is_completing; /* cli_parse answers a shell instead: see complete.h */

    /* The options that every command takes, set by cli_parse. */
    const char *device_name;
    pln_device_options device;
    pln_context_options context; /* --precision, --no-fusion and --kv-bits */

    bool needs_vision; /* or else cli_open_model leaves a vision tower out */
};

int cli_run(cli_call *call);
int cli_chat(cli_call *call);
int cli_embed(cli_call *call);
int cli_logits(cli_call *call);
int cli_perplexity(cli_call *call);
int cli_tokenize(cli_call *call);
int cli_quantize(cli_call *call);
int cli_bench(cli_call *call);
int cli_bench_ops(cli_call *call);
int cli_explain(cli_call *call);
int cli_inspect(cli_call *call);
int cli_download(cli_call *call);
int cli_devices(cli_call *call);

/* Options */

#define CLI_MAX_TEXTS 64

typedef struct cli_texts {
    const char *items[CLI_MAX_TEXTS];
    size_t count;
} cli_texts;

/* One row of a command's table, which ends with {0}. Exactly one target is set, and it keeps its
 * value if the option is absent:
 *
 *     {"top-k", 0, "N", "keep the N likeliest tokens", .integer = &top_k, .max = INT_MAX},
 */
typedef struct cli_option {
    const char *name;       /* without the dashes */
    char letter;            /* the short form, or 0 */
    const char *value_name; /* NULL for a flag */
    const char *help;
    bool *flag;
    const char **text;
    cli_texts *texts; /* may be given many times */
    int *integer;
    float *number;
    uint64_t *unsigned64;
    double min, max; /* the range of an integer or a number; both 0 for any */
    bool *given;     /* optional: set when the option appears */
} cli_option;

/* A row that several commands have. */
#define CLI_MAX_CHUNK 65536
#define CLI_CHUNK_OPTION(call)                                                                     \
    {                                                                                              \
        "chunk", 0, "N", "prompt tokens a run (2048 on a GPU, 256 on a CPU)",                      \
            .integer = &(call)->context.chunk, .min = 1, .max = CLI_MAX_CHUNK                      \
    }

/* Parses the common options and those of `options`, which may be NULL, and counts the operands.
 * It exits after --help and on bad usage, so call it before acquiring anything. */
void cli_parse(cli_call *call, const cli_option *options);

/* Parses the comma list of integers, from min to max, that `option` was given. Exits on bad usage.
 * The caller frees the result. */
int32_t *cli_parse_list(const cli_call *call, const char *option, const char *text, int32_t min,
                        int32_t max, size_t *count);

/* Messages. Each is one line on stderr, with control characters made harmless. */

_Noreturn void cli_bad_usage(const cli_call *call, const char *format, ...) PLN_PRINTF(2);

/* Returns CLI_FAILED. */
int cli_error(const char *format, ...) PLN_PRINTF(1);

/* Says what is happening, without the program's name. */
void cli_note(const char *format, ...) PLN_PRINTF(1);

/* Draws over the last progress line, if stderr is a terminal. Any message erases it too. */
void cli_progress(const char *format, ...) PLN_PRINTF(1);
void cli_progress_end(void);

/* Flushes stdout. A result that did not reach it, as on a full disk, turns CLI_OK into a failure.
 */
int cli_finish_output(int exit_status);

/* CLI_OK for PLN_OK; otherwise prints pln_last_error() and returns CLI_FAILED. */
int cli_exit_status(pln_status status);

/* Prints a warning. It has the shape of the libraries' warning callbacks. */
void cli_warning(void *unused, const char *message);

/* Models */

typedef struct cli_model {
    pln_device *device;
    pln_model *model;
    pln_model_info info; /* with the context's length, where that is shorter */
    pln_context *context;
    pln_sequence *sequence; /* empty */
    double load_seconds;
} cli_model;

typedef enum cli_text_use { CLI_TOKENS_ONLY, CLI_WITH_TEXT } cli_text_use;

pln_status cli_open_device(const cli_call *call, pln_device **device);

/* Opens the device, finds or downloads the first operand, loads it with a progress line, and makes
 * a context from call->context. Call cli_close_model whatever it returns. */
pln_status cli_open_model(const cli_call *call, cli_text_use text, cli_model *opened);
void cli_close_model(cli_model *opened);

/* Seconds on a monotonic clock. */
double cli_seconds(void);

#endif
