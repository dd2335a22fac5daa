/* Parses and renders a template. After a zero byte, the input goes on with the messages' JSON. */
#include <planish/chat.h>

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char usual_messages[] =
    "[{\"role\": \"system\", \"content\": \" Be brief. \"},"
    " {\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"Cr\\u00e8me?\"}]},"
    " {\"role\": \"assistant\", \"content\": \"<think>a</think>b\", \"tool_calls\":"
    "  [{\"function\": {\"name\": \"oven\", \"arguments\": {\"heat\": 2.5, \"racks\": [1]}}}]}]";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *source = calloc(size + 1, 1);
    if (!source)
        return 0;
    memcpy(source, data, size);
    const char *messages = strlen(source) < size ? source + strlen(source) + 1 : usual_messages;
    const pln_chat_options options = {
        .tools = "[{\"function\": {\"name\": \"oven\", \"parameters\": {\"properties\": {}}}}]",
        .thinking = PLN_THINKING_OFF,
    };
    pln_chat_template *chat;
    char *text = NULL;
    if (pln_chat_template_new(source, NULL, &chat) == PLN_OK)
        pln_chat_render_json(chat, messages, &options, &text, NULL);
    pln_free(text);
    pln_chat_template_free(chat);
    free(source);
    return 0;
}
