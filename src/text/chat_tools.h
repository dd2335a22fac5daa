/* The option fit_tools: tools and calls for a model that knows them, where its template does not.
 */
#ifndef PLANISH_TEXT_CHAT_TOOLS_H
#define PLANISH_TEXT_CHAT_TOOLS_H

#include "text/chat_fit.h"
#include "text/reply/dialect.h"

/* Gives the messages to render. If it has put the tools in them, it takes those out of the job. */
jinja_list pln_chat_fit_tools(jinja_run *run, pln_chat_job *job, const pln_dialect *dialect,
                              jinja_list messages);

#endif
