/* A conversation to a prompt, through the checkpoint's own Jinja template, as transformers'
 * apply_chat_template does it.
 *
 * A template never changes, so any number of threads may share one. It cannot read files, and its
 * time and memory are bounded: see docs/limits.md. Text is UTF-8. The caller frees a
 * template that it loads or makes, and the template keeps its tokenizer alive. */
#ifndef PLANISH_CHAT_H
#define PLANISH_CHAT_H

#include <planish/tokenizer.h>

typedef struct pln_chat_template pln_chat_template;

/* Loads the checkpoint's template, to be used with its tokenizer. A checkpoint without one, as
 * base models are, gives PLN_ERROR_UNSUPPORTED. */
PLN_API pln_status pln_chat_template_load(const pln_checkpoint *checkpoint,
                                          const pln_tokenizer *tokenizer, pln_chat_template **chat);

/* Makes a template from Jinja source. With a NULL tokenizer it can render but not encode, and
 * bos_token and its like are undefined. */
PLN_API pln_status pln_chat_template_new(const char *source, const pln_tokenizer *tokenizer,
                                         pln_chat_template **chat);

PLN_API void pln_chat_template_free(pln_chat_template *chat);

/* Write one as {.role = "user", .content = "Hello"}. */
typedef struct pln_message {
    const char *role; /* "system", "user", "assistant", or another that the template knows */
    const char *content;
    size_t image_count; /* how many come before the text: the template writes a token for each */
    uint64_t reserved[3];
} pln_message;

typedef enum pln_thinking {
    PLN_THINKING_DEFAULT = 0, /* whatever the template does when not told */
    PLN_THINKING_ON = 1,
    PLN_THINKING_OFF = 2,
} pln_thinking;

typedef struct pln_chat_options {
    const char *tools;     /* a JSON list of tool schemas */
    const char *variables; /* a JSON object of further variables for the template */
    pln_thinking thinking;
    bool no_generation_prompt; /* end with the last message, without opening the reply */
    bool allow_control_tokens; /* messages and tools may spell control tokens, and so forge turns */

    /* Unless this is zero, the prompt ends inside the last message, right after its text, so that
     * the model goes on with that message. No reply is opened. */
    uint64_t continue_last_message;

    /* Unless this is zero, tools and calls that the template would leave out or refuse are written
     * into the messages, if the model has a dialect for calls. See docs/chat-templates.md. */
    uint64_t fit_tools;
    uint64_t reserved[4];
} pln_chat_options;

/* Renders the prompt as text. *text ends with a NUL, and the caller frees it with pln_free.
 * `length` may be NULL. A conversation that the template rejects gives PLN_ERROR_ARGUMENT. */
PLN_API pln_status pln_chat_render(const pln_chat_template *chat, const pln_message *messages,
                                   size_t message_count, const pln_chat_options *options,
                                   char **text, size_t *length);

/* Renders the prompt as token ids, which the caller frees with pln_free. Prefer this to encoding
 * the rendered text: it adds no second BOS, and a control token in a message stays text. */
PLN_API pln_status pln_chat_encode(const pln_chat_template *chat, const pln_message *messages,
                                   size_t message_count, const pln_chat_options *options,
                                   int32_t **ids, size_t *count);

/* The same two for a JSON list of messages, which may then hold anything that the template reads:
 * tool calls, reasoning, or content in parts. */
PLN_API pln_status pln_chat_render_json(const pln_chat_template *chat, const char *messages,
                                        const pln_chat_options *options, char **text,
                                        size_t *length);
PLN_API pln_status pln_chat_encode_json(const pln_chat_template *chat, const char *messages,
                                        const pln_chat_options *options, int32_t **ids,
                                        size_t *count);

#endif
