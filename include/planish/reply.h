/* A chat model's reply, taken apart as it arrives: reasoning, text and tool calls.
 *
 * The chat template tells how the model marks them: see docs/replies.md. The parser reads token
 * ids, so text that only spells a marker stays text. A parser is for one reply and for one thread
 * at a time. The caller frees it, and it needs nothing that it was made from. */
#ifndef PLANISH_REPLY_H
#define PLANISH_REPLY_H

#include <planish/chat.h>
#include <planish/grammar.h>

typedef struct pln_reply_parser pln_reply_parser;

typedef enum pln_tool_choice {
    PLN_TOOL_CHOICE_AUTO = 0,     /* the model answers or calls, as it likes */
    PLN_TOOL_CHOICE_NONE = 1,     /* it answers */
    PLN_TOOL_CHOICE_REQUIRED = 2, /* it calls */
} pln_tool_choice;

/* What is asked of a reply. Give the parser and the constraint the same. */
typedef struct pln_reply_options {
    const int32_t *prompt; /* which may have opened the reasoning, or the answer, already */
    size_t prompt_count;
    const int32_t *end_tokens; /* as in pln_constraint_options; the parser skips them */
    size_t end_token_count;

    /* The JSON list that the template was given. Each is {"name", "parameters", "strict"}, or has
     * that as its "function". Without tools, nothing is taken for a call. */
    const char *tools;
    pln_tool_choice tool_choice;
    const char *tool_name; /* requires one call, to this tool */
    bool single_call;      /* allows no second call */

    const pln_grammar *answer; /* what the text must be; reasoning stays free */
    const char *const *stop;   /* strings that end the text; in reasoning and calls they do not */
    size_t stop_count;

    size_t max_reasoning_tokens; /* then the constraint ends the reasoning; by default no limit */
    uint64_t reserved[8];
} pln_reply_options;

/* Makes the constraint that holds a reply to its options, or gives NULL if they need none. The
 * model may reason first. A call's arguments follow the tool's schema if the call is required or
 * the tool is strict. */
PLN_API pln_status pln_reply_constraint_new(const pln_chat_template *chat,
                                            const pln_reply_options *options,
                                            pln_constraint **constraint);

typedef enum pln_part_kind {
    PLN_PART_TEXT = 0,      /* more of the answer */
    PLN_PART_REASONING = 1, /* more of the reasoning */
    PLN_PART_CALL = 2,      /* one whole call, whose arguments are a valid JSON object */
    PLN_PART_STOP = 3, /* the stop string that was met: stop generating, since no part follows */
} pln_part_kind;

typedef struct pln_reply_part {
    pln_part_kind kind;
    const char *text; /* whole UTF-8 characters, NUL-terminated; for a call, its arguments */
    size_t length;    /* in bytes */
    const char *name; /* a call's tool; else NULL */
    const char *id;   /* a call's id, if the model wrote one; else NULL */
    size_t index;     /* how many calls came before */
    uint64_t reserved[4];
} pln_reply_part;

PLN_API pln_status pln_reply_parser_new(const pln_chat_template *chat,
                                        const pln_reply_options *options,
                                        pln_reply_parser **parser);
PLN_API void pln_reply_parser_free(pln_reply_parser *parser);

/* Lends, until the parser's next call, the parts that `id` completes, perhaps none. White space
 * beside a marker is dropped. A call that cannot be read comes as text, so nothing is lost. After
 * a failure, the parser is fit only to be freed. */
PLN_API pln_status pln_reply_parser_push(pln_reply_parser *parser, int32_t id,
                                         const pln_reply_part **parts, size_t *count);

/* Ends the reply, and lends what was still held back. Some models end a call only so. */
PLN_API pln_status pln_reply_parser_finish(pln_reply_parser *parser, const pln_reply_part **parts,
                                           size_t *count);

/* Whether the next token falls inside the reasoning: for counting its tokens. */
PLN_API bool pln_reply_parser_is_reasoning(const pln_reply_parser *parser);

#endif
