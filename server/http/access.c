#include "server/http/access.h"

#include "server/http/listen.h"
#include "support/bytes.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Keys */

static pln_status digest(const char *key, size_t size, uint8_t *result) {
    return EVP_Digest(key, size, result, NULL, EVP_sha256(), NULL) ? PLN_OK : pln_out_of_memory();
}

static bool is_space(char c) {
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static pln_status add_key(server_access *access, const char *key, size_t size, const char *source) {
    for (size_t i = 0; i < size; i++)
        if (key[i] <= ' ' || key[i] > '~')
            return pln_fail(PLN_ERROR_FORMAT,
                            "%s: a key may hold only printable ASCII, with no spaces, and the "
                            "text must be UTF-8",
                            source);
    if (access->key_count == SERVER_MAX_KEYS)
        return pln_fail(PLN_ERROR_LIMIT, "%s: there are over %d keys", source, SERVER_MAX_KEYS);
    return digest(key, size, access->digests[access->key_count++]);
}

pln_status server_add_keys(server_access *access, const char *text, size_t size,
                           const char *source) {
    size_t before = access->key_count;
    pln_status status = PLN_OK;
    for (size_t at = 0; at < size && !status;) {
        if (is_space(text[at])) {
            at++;
            continue;
        }
        size_t start = at, end = at;
        for (; at < size && text[at] != '\n' && text[at] != '\r'; at++)
            end = is_space(text[at]) ? end : at + 1;
        if (text[start] != '#') /* or a heading would be a key that anyone could guess */
            status = add_key(access, text + start, end - start, source);
    }
    if (!status && access->key_count == before)
        return pln_fail(PLN_ERROR_FORMAT, "%s holds no key", source);
    return status;
}

/* Digests are compared, so the time taken says nothing of a key or of its length. */
static bool find_key(const server_access *access, const char *text, size_t *key) {
    uint8_t given[SERVER_DIGEST_BYTES];
    if (!text || digest(text, strlen(text), given) != PLN_OK)
        return false;
    for (*key = 0; *key < access->key_count; ++*key)
        if (CRYPTO_memcmp(given, access->digests[*key], sizeof given) == 0)
            return true;
    return false;
}

bool server_check_key(const server_access *access, const char *authorization, const char *api_key,
                      size_t *key, server_error *error) {
    *key = 0;
    bool is_bearer = authorization && strncasecmp(authorization, "Bearer ", 7) == 0;
    if (!access->key_count || find_key(access, api_key, key) ||
        (is_bearer && find_key(access, authorization + 7 + strspn(authorization + 7, " "), key)))
        return true;
    return server_fail(error, 401, "invalid_api_key", "%s",
                       is_bearer || api_key ? "the API key is wrong"
                                            : "this server needs an API key, in the header "
                                              "Authorization: Bearer KEY, or x-api-key: KEY");
}

/* Sites */

static bool is_listed(const server_access *access, const char *name) {
    for (size_t i = 0; i < access->host_count; i++)
        if (strcasecmp(name, access->hosts[i]) == 0)
            return true;
    return false;
}

static bool is_our_host(const server_access *access, const char *host) {
    bool is_bracketed = host[0] == '[';
    size_t length = strcspn(host + is_bracketed, is_bracketed ? "]" : ":");
    char name[256];
    if (length >= sizeof name)
        return false;
    (void)snprintf(name, sizeof name, "%.*s", (int)length, host + is_bracketed);
    return strcasecmp(name, "localhost") == 0 || server_is_loopback(name) ||
           is_listed(access, name) || is_listed(access, host);
}

/* A proxy may change the scheme and the Host, so a listed name passes as an origin too. */
static bool is_our_origin(const server_access *access, const char *origin, const char *host) {
    const char *rest = strncmp(origin, "http://", 7) == 0    ? origin + 7
                       : strncmp(origin, "https://", 8) == 0 ? origin + 8
                                                             : NULL;
    return rest && ((host && strcasecmp(rest, host) == 0) || is_listed(access, rest));
}

bool server_check_site(const server_access *access, bool is_loopback, const char *host,
                       const char *origin, server_error *error) {
    /* A browser always sends a Host. */
    if (host && (is_loopback || access->host_count) && !is_our_host(access, host))
        return server_fail(error, 403, "host_not_allowed",
                           "the Host header does not name this server (see --allow-host)");
    if (origin && !is_our_origin(access, origin, host))
        return server_fail(error, 403, "origin_not_allowed",
                           "pages of other sites may not use this server");
    return true;
}
