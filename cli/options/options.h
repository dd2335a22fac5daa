/* A command's row in the table of main.c, and the parsing of its arguments. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <planish/lm.h>

typedef struct cli_call cli_call;
typedef struct cli_option cli_option;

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

    /* If set, cli_parse hands this the command's own options, which may be NULL, and the common
     * ones, and then exits. It is how a shell's completion learns them. */
    void (*complete)(const cli_call *call, const cli_option *const tables[2]);

    /* The options that every command takes, set by cli_parse. */
    const char *device_name;
    pln_device_options device;
    pln_split split;
    float rank_timeout;
    pln_context_options context; /* --precision, --no-fusion and --kv-bits */

    const char *draft; /* a model, "lookup" or "none"; or NULL */
    int draft_tokens;
    const char *adapter;               /* for cli_open_model; or NULL */
    const pln_named_adapter *adapters; /* likewise */
    size_t adapter_count;
    bool needs_vision; /* or else cli_open_model leaves a vision tower out */
    bool has_images;   /* they are sure to come, so a hub model must take them */
    bool can_draft;    /* or else it leaves a multi-token head out */
};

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
struct cli_option {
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
    uint64_t *bytes; /* a size, such as 8G or 512MiB */
    double min, max; /* the range of an integer or a number; both 0 for any */
    bool *given;     /* optional: set when the option appears */
};

/* Rows that several commands have. */
#define CLI_DRAFT_OPTION(call)                                                                     \
    {                                                                                              \
        "draft", 0, "MODEL", "guess tokens ahead with a smaller model, by lookup alone, or none",  \
            .text = &(call)->draft                                                                 \
    }
#define CLI_DRAFT_TOKENS_OPTION(call)                                                              \
    {                                                                                              \
        "draft-tokens", 0, "N", "guesses that a pass checks (default: as many as save time)",      \
            .integer = &(call)->draft_tokens, .min = 1, .max = PLN_MAX_DRAFT                       \
    }
#define CLI_ADAPTER_OPTION(call)                                                                   \
    { "adapter", 0, "DIR", "apply a LoRA adapter from PEFT or mlx-lm", .text = &(call)->adapter }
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

/* Says what is wrong, and exits with CLI_BAD_USAGE. */
_Noreturn void cli_bad_usage(const cli_call *call, const char *format, ...) PLN_PRINTF(2);

#endif
