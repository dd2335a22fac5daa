/* Finding a checkpoint's chat templates. */
#ifndef PLANISH_TEXT_CHAT_SOURCE_H
#define PLANISH_TEXT_CHAT_SOURCE_H

#include "formats/checkpoint.h"

/* A checkpoint may name several templates. These are the two that transformers picks by itself. */
typedef enum pln_chat_use { PLN_CHAT_DEFAULT, PLN_CHAT_TOOL_USE, PLN_CHAT_USES } pln_chat_use;

typedef struct pln_chat_sources {
    pln_bytes text[PLN_CHAT_USES]; /* data is NULL where there is no such template */
    const char *origin;            /* the file or key, for messages */
    pln_json *response_template;   /* how to read a reply, or NULL */
} pln_chat_sources;

/* Fills in a zeroed struct, which the caller frees whatever this returns. */
pln_status pln_chat_find_sources(const pln_checkpoint *checkpoint, pln_chat_sources *sources);
void pln_chat_sources_free(pln_chat_sources *sources);

#endif
