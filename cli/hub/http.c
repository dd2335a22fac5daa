#include "hub/http.h"

#include "common/arithmetic.h"
#include "hub/settings.h"
#include "system/signals.h"
#include "terminal/messages.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_REDIRECTS = 10,
    STALL_SECONDS = 60,
    /* Waits double from the first, so ten failures in a row take about two minutes. */
    FIRST_WAIT_MS = 250,
    LONGEST_WAIT_MS = 60000,
    LONGEST_ASKED_WAIT_S = 300,
    PATIENT_TRIES = 10,
    TRIES_BEFORE_CONTACT = 3,
};

struct hub_client {
    CURL *curl;
    hub_path endpoint;
    struct curl_slist *authorization; /* NULL without a token */
    bool patient, has_answered;
};

/* One try at a request. */
typedef struct attempt {
    hub_client *client;
    hub_request *request;
    int64_t range_first, range_total; /* from Content-Range, or -1 */
    long reset_seconds;               /* from RateLimit, if no requests remain; or -1 */
    bool in_body;
    pln_status failure; /* of the body's checks or its taker */
    bool may_retry;
} attempt;

static bool starts_with(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

static pln_status read_token(hub_client *client) {
    char token[HUB_MAX_TOKEN], header[HUB_MAX_TOKEN + 32];
    hub_read_token(token);
    if (!token[0])
        return PLN_OK;
    snprintf(header, sizeof header, "Authorization: Bearer %s", token);
    client->authorization = curl_slist_append(NULL, header);
    return client->authorization ? PLN_OK : pln_fail(PLN_ERROR_MEMORY, "out of host memory");
}

/* The libcurl in a wheel looks where the system that built it keeps its certificates. */
static void find_system_certificates(CURL *curl) {
    static const char *const usual[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt",
                                        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    char *built_in = NULL;
#if LIBCURL_VERSION_NUM >= 0x075400 /* an older one cannot say */
    if (curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in) != CURLE_OK || !built_in)
        return;
#endif
    if (built_in && access(built_in, R_OK) == 0)
        return;
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++) {
        if (access(usual[i], R_OK) == 0) {
            curl_easy_setopt(curl, CURLOPT_CAINFO, usual[i]);
            return;
        }
    }
}

/* libcurl itself reads none of these variables. */
static void trust_certificates(CURL *curl) {
    find_system_certificates(curl);
    static const char *const bundles[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"};
    for (size_t i = 0; i < sizeof bundles / sizeof *bundles; i++)
        if (hub_setting(bundles[i]))
            curl_easy_setopt(curl, CURLOPT_CAINFO, hub_setting(bundles[i]));
    if (hub_setting("SSL_CERT_DIR"))
        curl_easy_setopt(curl, CURLOPT_CAPATH, hub_setting("SSL_CERT_DIR"));
}

/* libcurl calls this at least once a second, even while the hub is silent. */
static int is_interrupted(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                          curl_off_t sent) {
    (void)user, (void)to_get, (void)got, (void)to_send, (void)sent;
    return cli_check_signals() != PLN_OK;
}

static pln_status configure(hub_client *client) {
    const char *endpoint = hub_setting("HF_ENDPOINT");
    PLN_TRY(hub_format(&client->endpoint, "%s", endpoint ? endpoint : "https://huggingface.co"));
    char *text = client->endpoint.text;
    for (size_t length = strlen(text); length > 0 && text[length - 1] == '/'; length--)
        text[length - 1] = '\0';
    if (!starts_with(text, "https://") && !starts_with(text, "http://"))
        return pln_fail(PLN_ERROR_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");

    CURL *curl = client->curl = curl_easy_init();
    if (!curl)
        return pln_fail(PLN_ERROR_IO, "libcurl cannot start");
    const char *timeout = hub_setting("HF_HUB_DOWNLOAD_TIMEOUT");
    long stall = timeout ? strtol(timeout, NULL, 10) : 0;
    char agent[64];
    snprintf(agent, sizeof agent, "planish/%s", pln_version());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, agent);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, client->patient ? 15L : 2L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall > 0 ? stall : (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_interrupted);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    trust_certificates(curl);
    return read_token(client);
}

pln_status hub_client_new(bool patient, hub_client **client) {
    *client = calloc(1, sizeof **client);
    if (!*client)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    (*client)->patient = patient;
    pln_status status = configure(*client);
    if (status != PLN_OK) {
        hub_client_free(*client);
        *client = NULL;
    }
    return status;
}

void hub_client_free(hub_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    free(client);
}

const char *hub_client_endpoint(const hub_client *client) {
    return client->endpoint.text;
}

/* Whether an address has the endpoint's scheme, host and port, and so may have the token. */
static bool is_the_hub(const hub_client *client, const char *url) {
    const char *endpoint = client->endpoint.text, *host = strstr(endpoint, "://") + 3;
    size_t origin = (size_t)(host - endpoint) + strcspn(host, "/");
    return strncasecmp(url, endpoint, origin) == 0 && url[origin] == '/';
}

/* Of a line such as `RateLimit: "api";r=0;t=55`: the requests that remain, and the seconds until
 * there are more. Gives -1 for one that is not there. */
static long rate_parameter(const char *line, char key) {
    for (const char *at = line; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        const char *equals = *at == key ? at + 1 + strspn(at + 1, " \t") : "";
        if (*equals == '=')
            return strtol(equals + 1, NULL, 10);
    }
    return -1;
}

static size_t on_header(char *bytes, size_t one, size_t count, void *user) {
    attempt *a = user;
    char line[HUB_MAX_PATH];
    snprintf(line, sizeof line, "%.*s", (int)count, bytes);
    if (starts_with(line, "content-range:") && strstr(line, "bytes ") && strchr(line, '/')) {
        a->range_first = strtoll(strstr(line, "bytes ") + 6, NULL, 10);
        const char *total = strchr(line, '/') + 1;
        a->range_total = *total == '*' ? -1 : strtoll(total, NULL, 10);
    }
    if (starts_with(line, "ratelimit:") && rate_parameter(line, 'r') == 0)
        a->reset_seconds = rate_parameter(line, 't');
    char *relation = starts_with(line, "link:") ? strstr(line, ">; rel=\"next\"") : NULL;
    if (relation) {
        *relation = '\0';
        const char *opening = strrchr(line, '<');
        snprintf(a->request->next_page.text, HUB_MAX_PATH, "%s", opening ? opening + 1 : "");
    }
    return one * count;
}

static long reply_code(const attempt *a) {
    long code = 0;
    curl_easy_getinfo(a->client->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static pln_status start_over(hub_request *request) {
    request->received = 0;
    return request->discard(request);
}

static pln_status wrong_size(const hub_request *request, const char *qualifier, int64_t size) {
    return pln_fail(PLN_ERROR_IO, "%s should have %lld bytes, but the hub sends %s%lld",
                    request->subject, (long long)request->size, qualifier, (long long)size);
}

/* Checks that the body that is about to come continues what there is. */
static pln_status begin_body(attempt *a) {
    hub_request *request = a->request;
    bool is_partial = reply_code(a) == 206;
    curl_off_t total = a->range_total;
    if (!is_partial)
        curl_easy_getinfo(a->client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
    if (request->size >= 0 && total >= 0 && total != request->size)
        return wrong_size(request, "", total);
    if (is_partial && a->range_first == request->received)
        return PLN_OK;
    PLN_TRY(start_over(request));
    a->may_retry = is_partial;
    return is_partial ? pln_fail(PLN_ERROR_IO, "%s: the hub sent the wrong range", request->subject)
                      : PLN_OK;
}

static pln_status take_body(attempt *a, const char *bytes, size_t count) {
    hub_request *request = a->request;
    if (!a->in_body)
        PLN_TRY(begin_body(a));
    a->in_body = true;
    int64_t reached = request->received + (int64_t)count;
    if (request->size >= 0 && reached > request->size) {
        PLN_TRY(start_over(request));
        return wrong_size(request, "at least ", reached);
    }
    PLN_TRY(request->take(request, bytes, count));
    request->received = reached;
    return PLN_OK;
}

static size_t on_body(char *bytes, size_t one, size_t count, void *user) {
    attempt *a = user;
    if (reply_code(a) == 200 || reply_code(a) == 206)
        a->failure = take_body(a, bytes, one * count);
    return a->failure == PLN_OK ? one * count : 0;
}

static pln_status exchange(attempt *a, const char *url) {
    hub_client *client = a->client;
    if (!starts_with(url, "https://") &&
        !(starts_with(url, "http://") && starts_with(client->endpoint.text, "http://")))
        return pln_fail(PLN_ERROR_IO, "%s: the hub redirects to an address that is not https",
                        a->request->subject);
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)a->request->received);
    bool resumes = a->request->size >= 0 && a->request->received > 0;
    a->range_first = a->range_total = a->reset_seconds = -1;
    a->request->next_page.text[0] = '\0';

    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                     is_the_hub(client, url) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_RANGE, resumes ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, a);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, a);
    CURLcode code = curl_easy_perform(curl);
    client->has_answered |= reply_code(a) != 0;
    if (code == CURLE_OK || a->failure != PLN_OK)
        return a->failure;
    a->may_retry = code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE &&
                   code != CURLE_URL_MALFORMAT && code != CURLE_ABORTED_BY_CALLBACK;
    return pln_fail(PLN_ERROR_IO, "cannot download %s: %s", a->request->subject,
                    curl_easy_strerror(code));
}

static const char *what_is_needed(const hub_client *client) {
    if (client->authorization)
        return "another token";
    return hub_withholds_token() ? "the token that " HUB_NO_TOKEN_SETTING " withholds" : "HF_TOKEN";
}

static pln_status judge_reply(attempt *a) {
    hub_request *request = a->request;
    long code = reply_code(a);
    if (code == 200 || code == 206) {
        if (!a->in_body)
            PLN_TRY(begin_body(a));
        a->may_retry = true;
        bool is_whole = request->size < 0 || request->received == request->size;
        return is_whole ? PLN_OK : wrong_size(request, "only ", request->received);
    }
    if (code == 401 || code == 403 || code == 404)
        return pln_fail(PLN_ERROR_IO,
                        "%s is not on the hub, or is private or gated and needs %s (HTTP %ld)",
                        request->subject, what_is_needed(a->client), code);
    if (code == 416)
        PLN_TRY(start_over(request));
    a->may_retry = code == 408 || code == 416 || code == 429 || code >= 500;
    return pln_fail(PLN_ERROR_IO, "cannot download %s: HTTP %ld", request->subject, code);
}

/* Redirects are followed here, so that where the token goes does not rest on libcurl's version. */
static pln_status try_once(attempt *a) {
    hub_path url = a->request->url;
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        PLN_TRY(exchange(a, url.text));
        const char *location = NULL;
        curl_easy_getinfo(a->client->curl, CURLINFO_REDIRECT_URL, &location);
        if (!location)
            return judge_reply(a);
        PLN_TRY(hub_format(&url, "%s", location));
    }
    return pln_fail(PLN_ERROR_IO, "cannot download %s: too many redirects", a->request->subject);
}

static void wait_to_retry(const attempt *a, int failures) {
    long milliseconds = (long)FIRST_WAIT_MS << (failures - 1);
    if (milliseconds > LONGEST_WAIT_MS)
        milliseconds = LONGEST_WAIT_MS;
    curl_off_t asked = 0;
    curl_easy_getinfo(a->client->curl, CURLINFO_RETRY_AFTER, &asked);
    if (reply_code(a) == 429 && a->reset_seconds >= 0) /* the hub rounds its seconds down */
        asked = pln_min(a->reset_seconds, LONGEST_ASKED_WAIT_S) + 1;
    else
        asked = pln_min(asked, LONGEST_ASKED_WAIT_S);
    if (asked > milliseconds / 1000)
        milliseconds = 1000 * (long)asked;
    if (milliseconds >= 1000)
        cli_note("%s; trying again in %ld s", pln_last_error(), milliseconds / 1000);
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

pln_status hub_get(hub_client *client, hub_request *request) {
    int64_t furthest = request->received;
    for (int failures = 1;; failures++) {
        attempt a = {.client = client, .request = request};
        PLN_TRY(cli_check_signals());
        pln_status status = try_once(&a);
        if (status == PLN_OK || !a.may_retry)
            return status;
        /* A connection that keeps dropping is worth keeping on with while the file grows. */
        if (request->received > furthest) {
            furthest = request->received;
            failures = 1;
        }
        int tries = client->has_answered ? PATIENT_TRIES : TRIES_BEFORE_CONTACT;
        if (!client->patient || failures >= tries)
            return status;
        wait_to_retry(&a, failures);
    }
}
