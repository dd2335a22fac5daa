#include "hub/preview.h"

#include "common/arithmetic.h"
#include "hub/cache.h"
#include "hub/choose.h"
#include "hub/headers.h"
#include "hub/settings.h"
#include "support/file.h"
#include "system/output_file.h"
#include "system/remove_tree.h"
#include "system/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TOKENIZER "tokenizer.json"

typedef struct stand_in {
    const hub_source *source;
    const hub_file *file;
    hub_path path;
    int descriptor;
} stand_in;

static pln_status copy_part(const stand_in *s, int64_t offset, hub_appetite *appetite, void *user) {
    pln_bytes part = {0};
    pln_status status = hub_api_read(s->source, s->file, offset, appetite, user, &part);
    if (!status) {
        int error = lseek(s->descriptor, offset, SEEK_SET) < 0
                        ? errno
                        : cli_write_all(s->descriptor, part.data, part.size);
        status = error ? pln_fail_system(s->path.text, error) : PLN_OK;
    }
    pln_bytes_free(&part);
    return status;
}

static uint64_t table_appetite(const pln_bytes *bytes, void *table) {
    (void)bytes;
    return ((const struct hub_table *)table)->size;
}

static pln_status fill_stand_in(const stand_in *s) {
    hub_tables tables = {0};
    PLN_TRY(copy_part(s, 0, hub_header_appetite(s->file->name), &tables));
    for (struct hub_table *table = tables.items; table < tables.items + tables.count; table++)
        if (table->offset < (uint64_t)s->file->size)
            PLN_TRY(copy_part(s, (int64_t)table->offset, table_appetite, table));
    return ftruncate(s->descriptor, s->file->size) ? pln_fail_system(s->path.text, errno) : PLN_OK;
}

static bool link_to_cache(stand_in *s) {
    hub_path cached;
    if (hub_cache_path(s->source->repo, s->source->commit, s->file->name, &cached) ||
        !hub_has_size(&cached, s->file->size) || hub_make_parents(&s->path))
        return false;
    char *target = realpath(cached.text, NULL);
    bool linked = target && symlink(target, s->path.text) == 0;
    free(target);
    return linked;
}

static pln_status make_stand_in(const hub_source *source, const hub_file *file,
                                const hub_preview *preview) {
    stand_in s = {.source = source, .file = file};
    PLN_TRY(hub_format(&s.path, "%s/%s", preview->folder.text, file->name));
    if (pln_path_exists(s.path.text) || link_to_cache(&s))
        return PLN_OK;
    PLN_TRY(hub_create(&s.path, O_EXCL, &s.descriptor));
    pln_status status = fill_stand_in(&s);
    close(s.descriptor);
    return status;
}

static pln_status make_stand_ins(const hub_source *source, const hub_listing *listing,
                                 const hub_preview *preview) {
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].wanted && strcmp(listing->files[i].name, TOKENIZER) != 0)
            PLN_TRY(make_stand_in(source, &listing->files[i], preview));
    return PLN_OK;
}

static pln_status make_folder(hub_preview *preview) {
    const char *parent = hub_setting("TMPDIR");
    hub_path folder;
    PLN_TRY(hub_format(&folder, "%s/planish-XXXXXX", parent ? parent : "/tmp"));
    cli_hold_signals();
    if (!mkdtemp(folder.text))
        return pln_fail_system(folder.text, errno);
    preview->folder = folder;
    return PLN_OK;
}

pln_status hub_preview_fetch(const hub_source *source, hub_listing *listing, hub_preview *preview) {
    const hub_file *gguf;
    memcpy(preview->repo, source->repo->name, sizeof preview->repo);
    PLN_TRY(hub_choose_model(source->repo, listing, &gguf));
    PLN_TRY(make_folder(preview));
    PLN_TRY(make_stand_ins(source, listing, preview));
    if (gguf)
        return hub_format(&preview->path, "%s/%s", preview->folder.text, gguf->name);
    preview->path = preview->folder;
    PLN_TRY(hub_choose_weights(source->repo, listing, preview->folder.text));
    return make_stand_ins(source, listing, preview);
}

pln_status hub_preview_add_tokenizer(const hub_source *source, const hub_listing *listing,
                                     const hub_preview *preview) {
    const hub_file *file = hub_listing_find(listing, TOKENIZER);
    return file && file->wanted ? make_stand_in(source, file, preview) : PLN_OK;
}

void hub_preview_close(hub_preview *preview) {
    if (preview->folder.text[0])
        cli_remove_tree(preview->folder.text);
    cli_release_signals();
    *preview = (hub_preview){0};
}

void hub_preview_translate(const hub_preview *preview, const char *text, char *copy, size_t size) {
    const char *folder = preview->folder.text;
    size_t used = 0;
    for (const char *found; *folder && (found = strstr(text, folder));) {
        int length =
            snprintf(copy + used, size - used, "%.*s%s", (int)(found - text), text, preview->repo);
        used = pln_min(used + (size_t)length, size - 1);
        text = found + strlen(folder);
    }
    (void)snprintf(copy + used, size - used, "%s", text);
}
