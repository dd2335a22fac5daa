/* What has been said in a chat: a system message, if any, and then turns. A turn is a user's
 * message and its reply. */
#ifndef CLI_CONVERSATION_H
#define CLI_CONVERSATION_H

#include "commands/reply.h"

/* Start from {0}. */
typedef struct cli_conversation {
    pln_message *messages; /* their contents are from malloc */
    size_t count;
    cli_images images; /* the messages', and then those that wait for the next */
    size_t shown;      /* how many are the messages' */
} cli_conversation;

/* The message takes the images that wait. */
pln_status cli_conversation_add(cli_conversation *c, const char *role, const char *content);

/* Keeps the first `count` messages, and their images alone. */
void cli_conversation_keep(cli_conversation *c, size_t count);
void cli_conversation_free(cli_conversation *c);

/* Once the user has spoken, drops the oldest turns if the context lacks room for a reply, and says
 * so. It drops none for a message that could not be answered even then. */
pln_status cli_conversation_make_room(cli_conversation *c, const cli_model *model,
                                      const cli_reply_settings *settings);

#endif
