/* planish inspect: what a checkpoint holds and the memory it will need, from its headers alone. */
#include "commands/commands.h"
#include "hub/hub.h"
#include "model/estimate.h"
#include "model/open.h"
#include "terminal/harmless.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TYPES = 64, MAX_TEXT_SHOWN = 72 };

typedef struct type_total {
    const char *type;
    uint64_t tensors, parameters, bytes;
} type_total;

typedef struct report {
    hub_preview source;
    char name[1024]; /* of the checkpoint, for people */
    pln_checkpoint *checkpoint;
    pln_json *config;
    type_total whole, types[MAX_TYPES];
    size_t type_count;
    cli_ranks ranks;
    pln_device *device; /* the first of those */
    cli_estimate estimate;
    cli_shares shares;
} report;

static void add_to_total(type_total *total, const pln_tensor_info *tensor) {
    uint64_t elements = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        elements *= (uint64_t)tensor->shape.dims[axis];
    total->tensors++;
    total->parameters += elements;
    total->bytes += tensor->file_bytes;
}

static int largest_first(const void *a, const void *b) {
    const type_total *left = a, *right = b;
    if (left->bytes == right->bytes)
        return strcmp(left->type, right->type);
    return left->bytes < right->bytes ? 1 : -1;
}

static void total_by_type(report *r) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(r->checkpoint); i++) {
        const pln_tensor_info *tensor = pln_checkpoint_tensor(r->checkpoint, i);
        size_t slot = 0;
        while (slot < r->type_count && strcmp(r->types[slot].type, tensor->type) != 0)
            slot++;
        if (slot == r->type_count && slot < MAX_TYPES)
            r->types[r->type_count++].type = tensor->type;
        if (slot < MAX_TYPES)
            add_to_total(&r->types[slot], tensor);
        add_to_total(&r->whole, tensor);
    }
    qsort(r->types, r->type_count, sizeof *r->types, largest_first);
}

/* A model that also takes images keeps its text model's settings apart. */
static pln_json *setting(const report *r, const char *key) {
    pln_json *value = pln_json_get(r->config, key);
    return value ? value : pln_json_get(pln_json_get(r->config, "text_config"), key);
}

/* The weights' side of the verdict, which decides whether a preview fetches its tokenizer. */
static pln_status check_weights(const void *user, const char *path) {
    const report *r = user;
    pln_status status = cli_check_model(r->device, path);
    if (status == PLN_OK || status == PLN_ERROR_MEMORY)
        return PLN_OK;
    return cli_check_encoder(r->device, path, NULL);
}

static pln_status find_checkpoint(const char *model, bool download, report *r) {
    if (!download)
        return hub_preview_open(model, &(hub_check){.run = check_weights, .user = r}, &r->source);
    char *path;
    PLN_TRY(hub_resolve(model, HUB_NEED_WEIGHTS, &path));
    pln_status status = hub_format(&r->source.path, "%s", path);
    free(path);
    return status;
}

/* Puts the hub's name where a text has the preview's temporary folder. */
static void translate(const report *r, char text[CLI_REASON_SIZE]) {
    char copy[CLI_REASON_SIZE];
    hub_preview_translate(&r->source, text, copy, sizeof copy);
    memcpy(text, copy, sizeof copy);
}

static pln_status examine(const cli_call *call, report *r) {
    const char *path = r->source.path.text;
    const pln_checkpoint_options options = {.on_warning = cli_warning};
    cli_estimate *estimate = &r->estimate;
    pln_status status = pln_checkpoint_open(path, &options, &r->checkpoint);
    if (!status)
        status = cli_estimate_model(r->device, path, r->checkpoint, &call->context, estimate);
    if (!status && cli_is_split(&r->ranks))
        status = cli_estimate_shares(&r->ranks.ranks, r->checkpoint, &call->context, estimate,
                                     &r->shares);
    hub_preview_translate(&r->source, status ? pln_last_error() : path, r->name, sizeof r->name);
    if (status)
        return pln_fail(status, "%s", r->name);
    translate(r, estimate->cannot_run);
    translate(r, estimate->too_large);
    translate(r, estimate->no_text);
    translate(r, estimate->no_chat);
    const char *config = pln_checkpoint_config(r->checkpoint);
    return pln_json_parse(config, strlen(config), "config.json", &r->config);
}

static uint64_t total_memory(const cli_estimate *e) {
    const pln_memory_estimate *memory = &e->memory;
    return memory->weight_bytes + memory->cache_bytes + memory->working_bytes + e->program_bytes;
}

/* Text from a file must not break the table or steer the terminal. */
static void print_plainly(const char *text) {
    char shown[256];
    for (size_t at = 0, size = strlen(text); at < size; fputs(shown, stdout))
        at += cli_make_harmless(text + at, size - at, CLI_ONE_LINE, shown, sizeof shown);
}

static void print_start(const char *text) {
    char shown[MAX_TEXT_SHOWN + 1];
    size_t taken = cli_make_harmless(text, strlen(text), CLI_ONE_LINE, shown, sizeof shown);
    printf("%s%s", shown, text[taken] ? "..." : "");
}

static void print_line(const char *label, const char *text) {
    printf("%-12s", label);
    print_plainly(text);
    putchar('\n');
}

static void print_size(uint64_t bytes) {
    bool large = bytes >= 1000000000;
    printf("%8.2f %s", (double)bytes / (large ? 1e9 : 1e6), large ? "GB" : "MB");
}

static void print_settings(const report *r) {
    static const struct {
        const char *label, *key;
    } SETTINGS[] = {
        {"family", "model_type"},
        {"layers", "num_hidden_layers"},
        {"width", "hidden_size"},
        {"heads", "num_attention_heads"},
        {"key heads", "num_key_value_heads"},
        {"experts", "num_experts"},
        {"vocabulary", "vocab_size"},
        {"positions", "max_position_embeddings"},
    };
    for (size_t i = 0; i < sizeof SETTINGS / sizeof *SETTINGS; i++) {
        const pln_json *value = setting(r, SETTINGS[i].key);
        pln_bytes written = {0};
        if (pln_json_is(value, PLN_JSON_STRING))
            print_line(SETTINGS[i].label, pln_json_as_text(value));
        else if (value && pln_json_write(value, &pln_json_spaced, &written) == PLN_OK)
            print_line(SETTINGS[i].label, written.data);
        pln_bytes_free(&written);
    }
}

static void print_total(const char *label, const type_total *total) {
    printf("  %-14s%8" PRIu64 "%14.1f M", label, total->tensors, (double)total->parameters / 1e6);
    print_size(total->bytes);
    printf("%8.2f\n",
           total->parameters ? 8.0 * (double)total->bytes / (double)total->parameters : 0);
}

static void print_memory_line(const char *label, uint64_t bytes) {
    printf("  %-14s", label);
    print_size(bytes);
    putchar('\n');
}

static void print_memory(const cli_estimate *e) {
    if (e->cannot_run[0]) {
        print_line("cannot run", e->cannot_run);
        return;
    }
    printf("memory on %s, for %s of %d tokens\n", e->device.name,
           e->is_encoder ? "one text" : "a context", e->memory.context_length);
    print_memory_line("weights", e->memory.weight_bytes);
    print_memory_line("cache", e->memory.cache_bytes);
    print_memory_line("working", e->memory.working_bytes);
    if (e->program_bytes)
        print_memory_line("program", e->program_bytes);
    print_memory_line("total", total_memory(e));
    print_memory_line("free now", e->device.free_bytes);
    if (e->memory.host_bytes) {
        printf("experts, as the model does not fit\n");
        print_memory_line("on the host", e->memory.host_bytes);
        print_memory_line("cached", e->memory.expert_cache_bytes);
    }
    if (e->too_large[0])
        print_line("too large", e->too_large);
    if (e->no_text[0])
        print_line("no text", e->no_text);
    if (e->no_chat[0])
        print_line("no chat", e->no_chat);
}

static void print_shares(const cli_shares *shares) {
    printf("\nsplit by %s\n  %-14s%11s%11s%11s%11s%11s\n", shares->split, "rank", "weights",
           "cache", "working", "free now", "on host");
    for (size_t rank = 0; rank < shares->count; rank++) {
        printf("  %-3zu%-11s", rank, shares->devices[rank].name);
        print_size(shares->memory[rank].weight_bytes);
        print_size(shares->memory[rank].cache_bytes);
        print_size(shares->memory[rank].working_bytes);
        print_size(shares->devices[rank].free_bytes);
        print_size(shares->memory[rank].host_bytes);
        putchar('\n');
    }
}

static void print_summary(const report *r) {
    print_line("checkpoint", r->name);
    print_line("format", pln_checkpoint_format(r->checkpoint));
    print_settings(r);
    printf("\n%-16s%8s%16s%11s%8s\n", "type", "tensors", "parameters", "on disk", "bits");
    for (size_t i = 0; i < r->type_count; i++)
        print_total(r->types[i].type, &r->types[i]);
    print_total("all", &r->whole);
    putchar('\n');
    print_memory(&r->estimate);
    if (r->shares.count)
        print_shares(&r->shares);
}

static void print_metadata(const pln_checkpoint *checkpoint) {
    printf("\nmetadata\n");
    for (size_t i = 0; i < pln_checkpoint_metadata_count(checkpoint); i++) {
        printf("  ");
        print_start(pln_checkpoint_metadata_key(checkpoint, i));
        printf(" = ");
        print_start(pln_checkpoint_metadata_value(checkpoint, i));
        putchar('\n');
    }
}

static void print_tensors(const pln_checkpoint *checkpoint) {
    printf("\ntensors\n");
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        const pln_tensor_info *tensor = pln_checkpoint_tensor(checkpoint, i);
        printf("  %-14s", tensor->type);
        print_size(tensor->file_bytes);
        printf("  ");
        print_plainly(tensor->name);
        printf(" [");
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", tensor->shape.dims[axis]);
        printf("]\n");
    }
}

static void put_bytes(pln_json_writer *w, const pln_memory_estimate *memory) {
    pln_json_put_integer(w, "weight_bytes", (int64_t)memory->weight_bytes);
    pln_json_put_integer(w, "cache_bytes", (int64_t)memory->cache_bytes);
    pln_json_put_integer(w, "working_bytes", (int64_t)memory->working_bytes);
    pln_json_put_integer(w, "host_bytes", (int64_t)memory->host_bytes);
    pln_json_put_integer(w, "expert_cache_bytes", (int64_t)memory->expert_cache_bytes);
}

static void put_memory(pln_json_writer *w, const cli_estimate *e) {
    pln_json_open_object(w, "memory");
    pln_json_put_text(w, "device", e->device.name);
    pln_json_put_integer(w, "context", e->memory.context_length);
    put_bytes(w, &e->memory);
    pln_json_put_integer(w, "program_bytes", (int64_t)e->program_bytes);
    pln_json_put_integer(w, "total_bytes", (int64_t)total_memory(e));
    pln_json_close_object(w);
}

static void put_shares(pln_json_writer *w, const cli_shares *shares) {
    pln_json_put_text(w, "split", shares->split);
    pln_json_open_array(w, "ranks");
    for (size_t rank = 0; rank < shares->count; rank++) {
        pln_json_open_object(w, NULL);
        pln_json_put_text(w, "device", shares->devices[rank].name);
        put_bytes(w, &shares->memory[rank]);
        pln_json_close_object(w);
    }
    pln_json_close_array(w);
}

static void put_reason(pln_json_writer *w, const char *key, const char *reason) {
    if (*reason)
        pln_json_put_text(w, key, reason);
}

static pln_status print_json(const report *r) {
    pln_json_writer w = cli_begin_json();
    pln_json_put_text(&w, "format", pln_checkpoint_format(r->checkpoint));
    pln_json_put_integer(&w, "tensors", (int64_t)r->whole.tensors);
    pln_json_put_integer(&w, "parameters", (int64_t)r->whole.parameters);
    pln_json_put_integer(&w, "file_bytes", (int64_t)r->whole.bytes);
    pln_json_open_object(&w, "bytes_by_type");
    for (size_t i = 0; i < r->type_count; i++)
        pln_json_put_integer(&w, r->types[i].type, (int64_t)r->types[i].bytes);
    pln_json_close_object(&w);
    if (r->estimate.cannot_run[0]) {
        pln_json_put_null(&w, "memory");
        cli_warning(NULL, r->estimate.cannot_run);
    } else {
        put_memory(&w, &r->estimate);
    }
    if (r->shares.count)
        put_shares(&w, &r->shares);
    put_reason(&w, "cannot_run", r->estimate.cannot_run);
    put_reason(&w, "too_large", r->estimate.too_large);
    put_reason(&w, "no_text", r->estimate.no_text);
    put_reason(&w, "no_chat", r->estimate.no_chat);
    return cli_print_json(&w);
}

int cli_inspect(cli_call *call) {
    bool tensors = false, metadata = false, json = false, download = false;
    const cli_option options[] = {
        {"context", 'c', "N", "estimate the memory for N tokens (default: the model's limit)",
         .integer = &call->context.context_length, .min = 1, .max = INT_MAX},
        {"tensors", 0, NULL, "list every tensor", .flag = &tensors},
        {"metadata", 0, NULL, "list the file's own keys", .flag = &metadata},
        {"json", 0, NULL, "print the totals and the memory as one JSON object", .flag = &json},
        {"download", 0, NULL, "fetch a hub model whole, not just its headers", .flag = &download},
        {0},
    };
    cli_parse(call, options);
    if (json && (tensors || metadata))
        cli_bad_usage(call, "--json does not go with --tensors or --metadata");

    report r = {0};
    pln_status status = cli_open_ranks(call, &r.ranks);
    r.device = r.ranks.device;
    if (status == PLN_OK)
        status = find_checkpoint(call->operands[0], download, &r);
    if (status == PLN_OK)
        status = examine(call, &r);
    hub_preview_close(&r.source); /* before printing, which a closed pipe may end */
    if (status == PLN_OK) {
        total_by_type(&r);
        if (json)
            status = print_json(&r);
        else
            print_summary(&r);
        if (metadata)
            print_metadata(r.checkpoint);
        if (tensors)
            print_tensors(r.checkpoint);
    }
    pln_json_free(r.config);
    pln_checkpoint_free(r.checkpoint);
    cli_close_ranks(&r.ranks);
    return cli_exit_status(status);
}
