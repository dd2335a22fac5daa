/* GET requests to the hub: redirects, the token, certificates and retries. */
#ifndef PLANISH_CLI_HUB_HTTP_H
#define PLANISH_CLI_HUB_HTTP_H

#include "hub/path.h"

typedef struct hub_client hub_client;

/* `patient` is false when the cache can stand in, so that a failure should come at once. */
pln_status hub_client_new(bool patient, hub_client **client);
void hub_client_free(hub_client *client);

/* The hub's address, with no slash at the end. */
const char *hub_client_endpoint(const hub_client *client);

typedef struct hub_request hub_request;
struct hub_request {
    hub_path url;
    const char *subject; /* for messages */

    /* A body of known size is checked against it, and resumed from `received`. */
    int64_t size; /* or -1 */
    int64_t received;

    /* `take` gets the bytes that follow `received`; `discard` forgets all that were taken. */
    pln_status (*take)(hub_request *request, const char *bytes, size_t count);
    pln_status (*discard)(hub_request *request);
    void *user;

    hub_path next_page; /* set from the reply's Link header, or empty */
};

pln_status hub_get(hub_client *client, hub_request *request);

#endif
