/* A window is one input of an encoder: a text that fits, or a part of a longer one. */
#ifndef PLANISH_ENGINE_EMBED_WINDOWS_H
#define PLANISH_ENGINE_EMBED_WINDOWS_H

#include "engine/embed/encoder.h"

/* Borrowed ids. */
typedef struct pln_ids {
    const int32_t *items;
    size_t count;
} pln_ids;

static inline pln_ids pln_ids_part(pln_ids ids, size_t first, size_t count) {
    return (pln_ids){count ? ids.items + first : NULL, count};
}

typedef struct pln_text_window {
    size_t text;         /* its index in the call */
    size_t first, count; /* among the tokens */
} pln_text_window;

/* The windows of one call, in the order of their texts. */
typedef struct pln_windows {
    const pln_encoder *encoder;
    pln_embedding_options options; /* with the encoder's own filled in */
    const char *prompt;            /* goes before each text, or before the query */
    pln_bytes tokens, types;       /* of int32_t */
    pln_bytes list;                /* of pln_text_window */
    size_t count;
} pln_windows;

/* Starts an empty list. `options` may be NULL. */
pln_status pln_windows_start(pln_windows *windows, const pln_encoder *encoder,
                             const pln_embedding_options *options);
void pln_windows_free(pln_windows *windows);

static inline const pln_text_window *pln_window_at(const pln_windows *windows, size_t index) {
    return (const pln_text_window *)windows->list.data + index;
}

/* The ids of a text after a prompt, which the caller frees. */
pln_status pln_windows_encode(const pln_windows *windows, const char *prompt, const char *text,
                              bool bare, int32_t **ids, size_t *count);

/* What truncation leaves of some ids. */
pln_ids pln_windows_shorten(const pln_windows *windows, pln_ids ids, size_t count);

/* Appends to the window that is being made, and ends it. */
pln_status pln_windows_append(pln_windows *windows, pln_ids ids, int32_t type);
pln_status pln_windows_close(pln_windows *windows, size_t text);

/* Fails as an input of `count` tokens is too long. */
pln_status pln_windows_refuse(const pln_windows *windows, size_t count);

/* Names the text in the message of a failure. */
pln_status pln_in_text(const pln_windows *windows, pln_status status, size_t text);

#endif
