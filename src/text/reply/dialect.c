#include "text/reply/dialect.h"

#include "text/reply/transcript.h"

#define ASSISTANT "(?:<\\|start\\|>assistant)?"
#define CHANNEL "<\\|channel\\|>"
#define MESSAGE "(?: ?(?:<\\|constrain\\|>)? ?\\w{1,16})? ?<\\|message\\|>"

static const pln_reasoning_style styles[] = {
    /* gpt-oss */
    {.open = "<|channel|>analysis<|message|>",
     .close = "<|end|>",
     .resume = "<|start|>assistant",
     .text_open = "<|channel|>final<|message|>",
     .open_pattern = ASSISTANT CHANNEL "analysis<\\|message\\|>",
     .skipped_pattern = ASSISTANT CHANNEL "(?:final|commentary)" MESSAGE "|<\\|(?:end|return)\\|>"},
    /* Gemma 4 */
    {.open = "<|channel>thought\n", .close = "<channel|>", .open_pattern = "<\\|channel>thought"},
    /* Magistral and Ministral 3 */
    {.open = "[THINK]", .close = "[/THINK]"},
    {.open = "<think>", .close = "</think>"},
};

#define NAME_FIRST "{\"name\": \""
#define THEN_ARGUMENTS "\", \"arguments\": "
#define JSON_CALL .syntax = PLN_CALL_IS_JSON, .lead = NAME_FIRST, .tail = "}"
#define JSON_LIST                                                                                  \
    JSON_CALL, .after_name = THEN_ARGUMENTS, .list_open = "[", .separator = ", ", .list_close = "]"
#define STARTS_LIKE_A_CALL "\\A\\s*(?=\\{\\s*\"(?:name|type)\")"
#define TOOL_CALL_TAGS .open = "<tool_call>", .close = "</tool_call>"
#define DEEPSEEK                                                                                   \
    .syntax = PLN_ARGUMENTS_JSON, .open = "<｜tool▁calls▁begin｜>", .close = "<｜tool▁calls▁end｜>"

/* The first whose signs are all there is taken. Among those that open alike, the last is the one
 * for a template that says nothing of calls. */
static const pln_dialect dialects[] = {
    /* Qwen3.5, Qwen3-Coder and Nemotron 3 */
    {.signs = {"<function=", "<parameter="},
     .syntax = PLN_ARGUMENTS_TAGS,
     TOOL_CALL_TAGS,
     .lead = "\n<function=",
     .after_name = ">\n",
     .key_open = "<parameter=",
     .key_close = ">\n",
     .value_close = "\n</parameter>\n",
     .tail = "</function>\n"},
    /* GLM-4.5 and 4.6 */
    {.signs = {"<tool_call>", "</arg_key>\n<arg_value>"},
     .syntax = PLN_ARGUMENTS_TAGS,
     TOOL_CALL_TAGS,
     .after_name = "\n",
     .key_open = "<arg_key>",
     .key_close = "</arg_key>\n<arg_value>",
     .value_close = "</arg_value>\n"},
    /* GLM-4.7 */
    {.signs = {"<tool_call>", "<arg_key>"},
     .syntax = PLN_ARGUMENTS_TAGS,
     TOOL_CALL_TAGS,
     .key_open = "<arg_key>",
     .key_close = "</arg_key><arg_value>",
     .value_close = "</arg_value>"},
    /* Qwen2.5, Qwen3, SmolLM3 and Hermes */
    {.signs = {"<tool_call>"},
     .syntax = PLN_CALL_IS_JSON,
     TOOL_CALL_TAGS,
     .lead = "\n" NAME_FIRST,
     .after_name = THEN_ARGUMENTS,
     .tail = "}\n"},
    /* Mistral Small 3.2, Devstral and Ministral 3 */
    {.signs = {"[TOOL_CALLS]", "[ARGS]"},
     .syntax = PLN_ARGUMENTS_JSON,
     .open = "[TOOL_CALLS]",
     .id_open = "[CALL_ID]",
     .after_name = "[ARGS]"},
    /* Earlier Mistral models */
    {.signs = {"[TOOL_CALLS]"}, JSON_LIST, .open = "[TOOL_CALLS]"},
    /* Nemotron Nano 2 */
    {.signs = {"<TOOLCALL>"}, JSON_LIST, .open = "<TOOLCALL>", .close = "</TOOLCALL>"},
    /* Phi-4-mini */
    {.signs = {"<|tool_call|>"}, JSON_LIST, .open = "<|tool_call|>", .close = "<|/tool_call|>"},
    /* Gemma 4 */
    {.signs = {"<|tool_call>"},
     .syntax = PLN_ARGUMENTS_QUOTED,
     .open = "<|tool_call>",
     .close = "<tool_call|>",
     .lead = "call:",
     .quote = "<|\"|>"},
    /* gpt-oss, whose recipient may come before the channel or after it */
    {.signs = {"<|channel|>", "functions."},
     .syntax = PLN_ARGUMENTS_JSON,
     .open = "<|channel|>commentary to=functions.",
     .after_name = " <|constrain|>json<|message|>",
     .open_pattern = ASSISTANT "(?:" CHANNEL "\\w+)? to=(?:functions\\.)?(?<name>[^\\s<]{1,256})"
                               "(?: ?" CHANNEL "\\w+)?" MESSAGE,
     .close_pattern = "<\\|(?:call|end)\\|>",
     .is_single = true},
    /* DeepSeek-V3 and R1 */
    {.signs = {"<｜tool▁sep｜>", "```json"},
     DEEPSEEK,
     .separator = "\n",
     .lead = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .after_name = "\n```json\n",
     .tail = "\n```<｜tool▁call▁end｜>"},
    /* DeepSeek-V3.1 */
    {.signs = {"<｜tool▁sep｜>"},
     DEEPSEEK,
     .separator = "",
     .lead = "<｜tool▁call▁begin｜>",
     .after_name = "<｜tool▁sep｜>",
     .tail = "<｜tool▁call▁end｜>"},
    /* LFM2 */
    {.signs = {"<|tool_call_start|>"},
     .syntax = PLN_ARGUMENTS_PYTHON,
     .open = "<|tool_call_start|>",
     .close = "<|tool_call_end|>",
     .list_open = "[",
     .separator = ", ",
     .list_close = "]"},
    /* Llama 3.1 to 3.3 */
    {.signs = {"<|start_header_id|>", "\"parameters\": "},
     JSON_CALL,
     .after_name = "\", \"parameters\": ",
     .optional_open = "<|python_tag|>",
     .open_pattern = "<\\|python_tag\\|>|" STARTS_LIKE_A_CALL,
     .is_unmarked = true,
     .is_single = true},
};

const pln_dialect pln_plain_dialect = {JSON_CALL, .after_name = THEN_ARGUMENTS,
                                       .open_pattern = STARTS_LIKE_A_CALL, .is_unmarked = true,
                                       .is_single = true};

const pln_reasoning_style *pln_find_reasoning_style(const char *source,
                                                    const pln_tokenizer *tokenizer) {
    const size_t count = sizeof styles / sizeof *styles;
    for (size_t i = 0; i < count; i++)
        if (strstr(source, styles[i].text_open ? styles[i].text_open : styles[i].close))
            return &styles[i];
    for (size_t i = 0; i < count; i++)
        if (pln_marker_id(tokenizer, styles[i].open) >= 0)
            return &styles[i];
    return NULL;
}

const pln_dialect *pln_find_dialect(const char *source, const pln_tokenizer *tokenizer) {
    const size_t count = sizeof dialects / sizeof *dialects;
    for (const pln_dialect *d = dialects; d < dialects + count; d++)
        if (strstr(source, d->signs[0]) && (!d->signs[1] || strstr(source, d->signs[1])))
            return d;
    for (const pln_dialect *d = dialects; d < dialects + count; d++)
        if (!d->signs[1] && pln_marker_id(tokenizer, d->open) >= 0)
            return d;
    return NULL;
}
