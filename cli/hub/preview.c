/* A model's headers without its weights. Each file gets a stand-in in a temporary folder: its true
 * start, and then a hole up to its true size. The library opens those as it would the model. */
#include "hub/repo.h"
#include "system/output_file.h"
#include "system/remove_tree.h"
#include "system/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The library refuses a longer header or config, so there is no use in reading on. */
enum { MAX_START_BYTES = 64 << 20 };

/* Steps over the fields of a header. Whether they make sense is for the library to say. */
typedef struct walk {
    const hub_start *start;
    uint64_t at; /* beyond the bytes so far, once they have run out */
    bool hopeless;
} walk;

static bool can_go_on(const walk *w) {
    return !w->hopeless && w->at <= w->start->count;
}

static void skip(walk *w, uint64_t count, size_t size) {
    w->hopeless |= count > MAX_START_BYTES || w->at + count * size > MAX_START_BYTES;
    if (!w->hopeless)
        w->at += count * size;
}

/* Zero once the bytes have run out. */
static uint64_t take(walk *w, size_t size) {
    uint64_t number = 0;
    skip(w, 1, size);
    if (can_go_on(w))
        memcpy(&number, w->start->bytes + w->at - size, size);
    return number;
}

static void skip_string(walk *w) {
    skip(w, take(w, 8), 1);
}

static void skip_gguf_value(walk *w) {
    enum { STRING = 8, ARRAY = 9 };
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8}; /* by type */
    uint64_t type = take(w, 4), count = 1;
    if (type == ARRAY) {
        type = take(w, 4);
        count = take(w, 8);
    }
    if (type == ARRAY || type >= sizeof sizes)
        w->hopeless = true;
    else if (type != STRING)
        skip(w, count, sizes[type]);
    for (; type == STRING && count > 0 && can_go_on(w); count--)
        skip_string(w);
}

static uint64_t gguf_appetite(const hub_start *start) {
    walk w = {.start = start, .at = 8}; /* past the magic and the version */
    uint64_t tensors = take(&w, 8), keys = take(&w, 8);
    for (; keys > 0 && can_go_on(&w); keys--) {
        skip_string(&w);
        skip_gguf_value(&w);
    }
    for (; tensors > 0 && can_go_on(&w); tensors--) {
        skip_string(&w);
        skip(&w, take(&w, 4), 8); /* the shape */
        skip(&w, 1, 4 + 8);       /* the type and the offset */
    }
    /* Asking for half as much again keeps the walks few. */
    return w.hopeless || can_go_on(&w) ? 0 : w.at + w.at / 2;
}

static uint64_t safetensors_appetite(const hub_start *start) {
    walk w = {.start = start};
    skip_string(&w);
    return w.hopeless ? 0 : w.at;
}

static uint64_t whole_appetite(const hub_start *start) {
    (void)start;
    return MAX_START_BYTES;
}

static hub_appetite *appetite_for(const char *name) {
    const char *extension = strrchr(name, '.');
    if (extension && strcmp(extension, ".gguf") == 0)
        return gguf_appetite;
    return extension && strcmp(extension, ".safetensors") == 0 ? safetensors_appetite
                                                               : whole_appetite;
}

static pln_status write_stand_in(const char *folder, const hub_file *file, const hub_start *start) {
    hub_path path;
    int descriptor;
    HUB_TRY(hub_format(&path, "%s/%s", folder, file->name));
    HUB_TRY(hub_create(&path, O_TRUNC, &descriptor));
    errno = cli_write_all(descriptor, start->bytes, start->count);
    pln_status status = errno == 0 && ftruncate(descriptor, file->size) == 0
                            ? PLN_OK
                            : pln_fail(PLN_ERROR_IO, "%s: %s", path.text, strerror(errno));
    close(descriptor);
    return status;
}

static pln_status fetch_wanted(const hub_repo *repo, hub_client *client, hub_listing *listing) {
    pln_status status = PLN_OK;
    for (size_t i = 0; status == PLN_OK && i < listing->count; i++) {
        hub_file *file = &listing->files[i];
        if (!file->wanted || strcmp(file->name, "tokenizer.json") == 0)
            continue;
        hub_start start = {0};
        status = hub_api_read_start(client, repo, listing->commit, file, appetite_for(file->name),
                                    &start);
        if (status == PLN_OK)
            status = write_stand_in(repo->preview->folder, file, &start);
        free(start.bytes);
        file->wanted = false;
    }
    return status;
}

static pln_status make_folder(hub_preview *preview) {
    const char *parent = hub_setting("TMPDIR");
    hub_path folder;
    HUB_TRY(hub_format(&folder, "%s/planish-XXXXXX", parent ? parent : "/tmp"));
    cli_hold_signals();
    if (!mkdtemp(folder.text))
        return pln_fail(PLN_ERROR_IO, "%s: %s", folder.text, strerror(errno));
    preview->folder = strdup(folder.text);
    if (preview->folder)
        return PLN_OK;
    (void)rmdir(folder.text);
    return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
}

pln_status hub_preview_fetch(const hub_repo *repo, hub_client *client, hub_listing *listing,
                             hub_path *path) {
    const hub_file *gguf;
    HUB_TRY(hub_choose_model(repo, listing, &gguf));
    HUB_TRY(make_folder(repo->preview));
    HUB_TRY(fetch_wanted(repo, client, listing));
    const char *folder = repo->preview->folder;
    if (gguf)
        return hub_format(path, "%s/%s", folder, gguf->name);
    HUB_TRY(hub_choose_weights(repo, listing, folder));
    HUB_TRY(fetch_wanted(repo, client, listing));
    return hub_format(path, "%s", folder);
}

void hub_preview_close(hub_preview *preview) {
    if (preview->folder)
        cli_remove_tree(preview->folder);
    cli_release_signals();
    free(preview->folder);
    free(preview->path);
    *preview = (hub_preview){0};
}
