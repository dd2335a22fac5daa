/* planish list: the models in the hub's cache. */
#include "commands/commands.h"
#include "hub/lookup.h"
#include "hub/settings.h"
#include "terminal/harmless.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <stdio.h>
#include <string.h>

typedef struct listing {
    bool json;
    size_t count;
} listing;

typedef struct row {
    const char *name, *path;
    const char *format, *family; /* NULL if the checkpoint does not open, or does not say */
    int64_t bytes;
} row;

static void put_text_or_null(pln_json_writer *w, const char *key, const char *text) {
    if (text)
        pln_json_put_text(w, key, text);
    else
        pln_json_put_null(w, key);
}

static pln_status print_json(const row *r) {
    pln_json_writer w = cli_begin_json();
    pln_json_put_text(&w, "model", r->name);
    put_text_or_null(&w, "format", r->format);
    put_text_or_null(&w, "family", r->family);
    pln_json_put_integer(&w, "bytes", r->bytes);
    pln_json_put_text(&w, "path", r->path);
    return cli_print_json(&w);
}

/* The name comes last, since it may be long. The cache's names hold no control characters. */
static void print_row(const row *r, bool is_first) {
    const char *family = r->family ? r->family : "?";
    char shown[24];
    cli_make_harmless(family, strlen(family), CLI_ONE_LINE, shown, sizeof shown);
    if (is_first)
        printf("%9s  %-11s  %-16s  %s\n", "size", "format", "family", "model");
    bool is_large = r->bytes >= 1000000000;
    printf("%6.1f %s  %-11s  %-16s  %s\n", (double)r->bytes / (is_large ? 1e9 : 1e6),
           is_large ? "GB" : "MB", r->format ? r->format : "?", shown, r->name);
}

static pln_status show_model(void *user, const char *name, const hub_cached *cached) {
    listing *l = user;
    row r = {.name = name, .path = cached->path.text, .bytes = cached->bytes};
    pln_checkpoint *checkpoint = NULL;
    if (pln_checkpoint_open(r.path, NULL, &checkpoint) == PLN_OK) {
        r.format = pln_checkpoint_format(checkpoint);
        r.family = pln_checkpoint_config_string(checkpoint, "model_type", NULL);
    }
    pln_status status = l->json ? print_json(&r) : PLN_OK;
    if (!l->json)
        print_row(&r, l->count == 0);
    l->count++;
    pln_checkpoint_free(checkpoint);
    return status;
}

int cli_list(cli_call *call) {
    listing l = {0};
    const cli_option options[] = {
        {"json", 0, NULL, "print one JSON object a line", .flag = &l.json},
        {0},
    };
    cli_parse(call, options);
    hub_path cache;
    pln_status status = hub_cache_root(&cache);
    if (!status)
        status = hub_each_model(show_model, &l);
    if (!status && !l.count)
        cli_note("there are no models in %s: planish download OWNER/NAME fetches one", cache.text);
    return cli_exit_status(status);
}
