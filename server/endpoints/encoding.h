/* What /v1/embeddings and /v1/rerank share: a list of texts that goes through an encoder. */
#ifndef SERVER_ENCODING_H
#define SERVER_ENCODING_H

#include "server/endpoints/service.h"

/* A long list gives way to other requests this often. */
enum { SERVER_TEXTS_A_TURN = 256 };

typedef struct server_encoding {
    server_service *service;
    server_exchange *exchange;
    const char *field; /* that holds the list */
    const pln_json *list;
    size_t count;
    pln_embedding_options options;
    float *results; /* which the caller frees */
    size_t tokens;
} server_encoding;

/* Parses the body, and reads the list and the options. `name` is the encoder's, or NULL if
 * `option` has not added one. */
bool server_read_encoding(server_encoding *e, const char *name, const char *option);

/* Runs `count` texts from options.texts_before on, and fills in options.token_counts. */
typedef pln_status server_turn(server_encoding *e, size_t count, float *results);

/* Checks that no field is left unread, and gives each text `width` results. */
bool server_encode(server_encoding *e, server_gate *gate, size_t width, server_turn *turn);

void server_put_encoding_usage(const server_encoding *e, pln_json_writer *w);

#endif
