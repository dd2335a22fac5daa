#include "server/request/model.h"

#include <string.h>

#define MARK "9081726354"

static bool shows_mark(const pln_chat_template *chat, const pln_message *messages, size_t count,
                       const char *tools) {
    char *text = NULL;
    bool shows = pln_chat_render(chat, messages, count,
                                 &(pln_chat_options){.tools = tools, .fit_tools = true}, &text,
                                 NULL) == PLN_OK &&
                 strstr(text, MARK) != NULL;
    pln_free(text);
    return shows;
}

server_turns server_find_turns(const pln_chat_template *chat) {
    const pln_message user = {.role = "user", .content = "Hello"};
    const pln_message system = {.role = "system", .content = MARK};
    const pln_message first = {.role = "system", .content = "Be brief."};
    const pln_message marked = {.role = "user", .content = MARK};
    const char *tools = "[{\"type\": \"function\", \"function\": {\"name\": \"f" MARK
                        "\", \"description\": \"A tool.\", "
                        "\"parameters\": {\"type\": \"object\", \"properties\": {\"a\": {\"type\": "
                        "\"string\", \"description\": \"A text.\"}}, \"required\": [\"a\"]}}}]";
    return (server_turns){
        .system = shows_mark(chat, (pln_message[]){system, user}, 2, NULL),
        .late_system = shows_mark(chat, (pln_message[]){first, user, system}, 3, NULL),
        .repeats = shows_mark(chat, (pln_message[]){marked, user}, 2, NULL),
        .tools = shows_mark(chat, &user, 1, tools),
    };
}
