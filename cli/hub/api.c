#include "hub/api.h"

#include "common/arithmetic.h"
#include "support/json.h"
#include "system/clock.h"
#include "system/output_file.h"
#include "system/signals.h"
#include "terminal/messages.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_REPLY_BYTES = 32 << 20, MAX_PAGES = 100, QUIET_BYTES = 1 << 20, BAR_CELLS = 20 };

static pln_status take_reply(hub_request *request, const char *bytes, size_t count) {
    if ((size_t)request->received + count > MAX_REPLY_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "the hub's listing of %s is too long", request->subject);
    return pln_bytes_append(request->user, bytes, count);
}

static pln_status discard_reply(hub_request *request) {
    pln_bytes_set_size(request->user, 0);
    return PLN_OK;
}

/* Gets a JSON value of the given kind, and replaces *url by the next page's. It is read leniently,
 * so that a file whose name is not UTF-8 hides no other. */
static pln_status get_json(hub_client *client, const hub_repo *repo, hub_path *url,
                           pln_json_kind kind, pln_json **json) {
    pln_bytes reply = {0};
    hub_request request = {.url = *url,
                           .subject = repo->name,
                           .size = -1,
                           .take = take_reply,
                           .discard = discard_reply,
                           .user = &reply};
    *json = NULL;
    pln_status fetched = hub_get(client, &request);
    pln_status status =
        fetched ? fetched : pln_json_parse(reply.data, reply.size, repo->name, json);
    *url = request.next_page;
    pln_bytes_free(&reply);
    if (fetched || status == PLN_ERROR_MEMORY || pln_json_is(*json, kind))
        return status;
    pln_json_free(*json);
    *json = NULL;
    return pln_fail(PLN_ERROR_FORMAT, "the hub's reply about %s is not a listing", repo->name);
}

static const char *text_of(const pln_json *object, const char *key) {
    const char *text = pln_json_string(object, key);
    return text ? text : "";
}

static pln_status add_entry(hub_listing *listing, const pln_json *entry) {
    const pln_json *stored = pln_json_get(entry, "lfs");
    if (!stored)
        stored = entry;
    const pln_json *size = pln_json_get(stored, "size");
    if (strcmp(text_of(entry, "type"), "file") != 0 || !pln_json_is(size, PLN_JSON_INTEGER) ||
        pln_json_as_integer(size) < 0)
        return PLN_OK;
    return hub_listing_add(listing, text_of(entry, "path"), text_of(stored, "oid"),
                           pln_json_as_integer(size));
}

static pln_status find_commit(hub_client *client, const hub_repo *repo, hub_listing *listing) {
    hub_path url;
    pln_json *info;
    PLN_TRY(hub_format(&url, "%s/api/models/%s/revision/main", hub_client_endpoint(client),
                       repo->name));
    PLN_TRY(get_json(client, repo, &url, PLN_JSON_OBJECT, &info));
    bool is_valid = hub_is_hash(text_of(info, "sha"));
    snprintf(listing->commit.hash, sizeof listing->commit.hash, "%s", text_of(info, "sha"));
    pln_json_free(info);
    return is_valid ? PLN_OK
                    : pln_fail(PLN_ERROR_FORMAT, "the hub names no valid commit of %s", repo->name);
}

pln_status hub_api_list(hub_client *client, const hub_repo *repo, hub_listing *listing) {
    if (!listing->commit.hash[0])
        PLN_TRY(find_commit(client, repo, listing));
    hub_path url;
    PLN_TRY(hub_format(&url, "%s/api/models/%s/tree/%s?recursive=true", hub_client_endpoint(client),
                       repo->name, listing->commit.hash));
    for (int page = 0; url.text[0]; page++) {
        if (page == MAX_PAGES)
            return pln_fail(PLN_ERROR_LIMIT, "the hub's listing of %s is too long", repo->name);
        pln_json *entries;
        PLN_TRY(get_json(client, repo, &url, PLN_JSON_ARRAY, &entries));
        pln_status status = PLN_OK;
        for (size_t i = 0; status == PLN_OK && i < pln_json_length(entries); i++)
            status = add_entry(listing, pln_json_at(entries, i));
        pln_json_free(entries);
        PLN_TRY(status);
    }
    return PLN_OK;
}

typedef struct download {
    int descriptor;
    bool shows_bar;
    double started, drawn; /* seconds */
    int64_t fetched;       /* in this run */
} download;

static void draw_bar(download *d, int64_t done, int64_t size) {
    d->drawn = cli_seconds();
    double fraction = (double)done / (double)size;
    int filled = (int)(fraction * BAR_CELLS);
    cli_progress("%3d%% [%-*.*s] %.0f/%.0f MB %5.1f MB/s", (int)(100 * fraction), BAR_CELLS, filled,
                 "####################", 1e-6 * (double)done, 1e-6 * (double)size,
                 1e-6 * (double)d->fetched / (d->drawn - d->started + 1e-3));
}

static pln_status cannot_save(const hub_request *request) {
    return pln_fail(PLN_ERROR_IO, "cannot save %s: %s", request->subject, strerror(errno));
}

static pln_status take_content(hub_request *request, const char *bytes, size_t count) {
    download *d = request->user;
    errno = cli_write_all(d->descriptor, bytes, count);
    if (errno)
        return cannot_save(request);
    d->fetched += (int64_t)count;
    int64_t done = request->received + (int64_t)count;
    if (d->shows_bar && (done == request->size || cli_seconds() > d->drawn + 0.1))
        draw_bar(d, done, request->size);
    return PLN_OK;
}

static pln_status discard_content(hub_request *request) {
    const download *d = request->user;
    return ftruncate(d->descriptor, 0) == 0 ? PLN_OK : cannot_save(request);
}

static void escape_path(const char *name, char escaped[3 * HUB_MAX_NAME]) {
    for (; *name; name++) {
        bool is_plain = (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z') ||
                        strchr("0123456789-._/", *name);
        escaped += snprintf(escaped, 4, is_plain ? "%c" : "%%%02X", (unsigned char)*name);
    }
}

static pln_status file_url(const hub_source *source, const hub_file *file, hub_path *url) {
    char escaped[3 * HUB_MAX_NAME] = "";
    escape_path(file->name, escaped);
    return hub_format(url, "%s/%s/resolve/%s/%s", hub_client_endpoint(source->client),
                      source->repo->name, source->commit->hash, escaped);
}

pln_status hub_api_download(const hub_source *source, const hub_file *file, int descriptor) {
    hub_path subject;
    PLN_TRY(hub_format(&subject, "%s/%s", source->repo->name, file->name));
    download d = {.descriptor = descriptor, .started = cli_seconds()};
    hub_request request = {.subject = subject.text,
                           .size = file->size,
                           .received = lseek(descriptor, 0, SEEK_END),
                           .take = take_content,
                           .discard = discard_content,
                           .user = &d};
    if (request.received == file->size)
        return PLN_OK;
    if (request.received < 0 || request.received > file->size) {
        request.received = 0;
        PLN_TRY(discard_content(&request));
    }
    PLN_TRY(file_url(source, file, &request.url));

    d.shows_bar = file->size >= QUIET_BYTES;
    if (d.shows_bar) {
        cli_note("downloading %s (%.0f MB)", subject.text, 1e-6 * (double)file->size);
        draw_bar(&d, request.received, file->size);
    }
    pln_status status = hub_get(source->client, &request);
    cli_progress_end();
    return status;
}

typedef struct reading {
    pln_bytes *bytes;
    int64_t offset;
    hub_appetite *appetite;
    void *user;
    uint64_t wanted;
} reading;

/* Hangs up once there is enough. Nothing states a GGUF header's length, so no range would do. A
 * server that knows no ranges starts before the offset. */
static pln_status take_part(hub_request *request, const char *bytes, size_t count) {
    reading *r = request->user;
    size_t early = pln_min(count, (size_t)pln_max(r->offset - request->received, 0));
    PLN_TRY(pln_bytes_append(r->bytes, bytes + early, count - early));
    if (r->bytes->size >= r->wanted)
        r->wanted = r->appetite(r->bytes, r->user);
    return r->bytes->size >= r->wanted ? PLN_ERROR_CANCELLED : PLN_OK;
}

static pln_status discard_part(hub_request *request) {
    reading *r = request->user;
    pln_bytes_free(r->bytes);
    r->wanted = 0;
    return PLN_OK;
}

pln_status hub_api_read(const hub_source *source, const hub_file *file, int64_t offset,
                        hub_appetite *appetite, void *user, pln_bytes *bytes) {
    hub_path subject;
    PLN_TRY(hub_format(&subject, "%s/%s", source->repo->name, file->name));
    hub_request request = {.subject = subject.text,
                           .size = file->size,
                           .received = offset,
                           .take = take_part,
                           .discard = discard_part,
                           .user = &(reading){bytes, offset, appetite, user, 0}};
    PLN_TRY(file_url(source, file, &request.url));
    pln_status status = hub_get(source->client, &request);
    return status == PLN_ERROR_CANCELLED ? cli_check_signals() : status;
}
