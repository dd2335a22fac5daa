/* From a request that has been read to its prompts' token ids. */
#ifndef SERVER_PROMPT_H
#define SERVER_PROMPT_H

#include "server/request/request.h"

/* Refuses prompts that leave no room in the context for what was asked. */
bool server_prepare(server_request *r);

#endif
