/* planish inspect: what a checkpoint holds and the memory it will need, from its headers alone. */
#include "commands/commands.h"
#include "hub/hub.h"
#include "model/open.h"
#include "terminal/harmless.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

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
    pln_device_info device;
    pln_memory_estimate memory;
    uint64_t program_bytes; /* the process itself, if it shares the device's memory */
    char no_estimate[512];  /* why not, if the model is one that cannot be run */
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

/* This process with its libraries. Linux's ru_maxrss would count the parent's memory too. */
static uint64_t resident_bytes(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file) {
        struct rusage usage; /* macOS counts in bytes */
        return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_maxrss : 0;
    }
    char line[128];
    const char *pages = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    (void)fclose(file);
    return pages ? strtoull(pages, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

/* A model that also takes images keeps its text model's settings apart. */
static pln_json *setting(const report *r, const char *key) {
    pln_json *value = pln_json_get(r->config, key);
    return value ? value : pln_json_get(pln_json_get(r->config, "text_config"), key);
}

static uint64_t size_setting(const report *r, const char *key, int fallback) {
    int size = pln_json_as_int(setting(r, key));
    return (uint64_t)(size > 0 ? size : fallback);
}

/* What running adds to the process beside tensors: the compiled graphs, and the tokenizer. */
static uint64_t program_bytes(const report *r) {
    enum { BYTES_PER_LAYER = 256 << 10, BYTES_PER_TOKEN = 100 }; /* as measured */
    uint64_t layers = size_setting(r, "num_hidden_layers", 0);
    uint64_t tokens = size_setting(r, "vocab_size", 0);
    return resident_bytes() + layers * BYTES_PER_LAYER + tokens * BYTES_PER_TOKEN;
}

/* Copies a path or a message, with the hub's name where it has a preview's temporary folder. */
static void as_user_knows_it(const cli_call *call, const report *r, const char *text, char *copy,
                             size_t size) {
    const char *model = call->operands[0], *folder = r->source.folder;
    if (folder && strncmp(text, folder, strlen(folder)) == 0)
        (void)snprintf(copy, size, "%.*s%s", (int)strcspn(model, ":"), model,
                       text + strlen(folder));
    else
        (void)snprintf(copy, size, "%s", text);
}

static pln_status open_checkpoint(const cli_call *call, bool download, report *r) {
    pln_status status = download ? hub_resolve(call->operands[0], HUB_NEED_WEIGHTS, &r->source.path)
                                 : hub_preview_open(call->operands[0], &r->source);
    if (status != PLN_OK)
        return status;
    const pln_checkpoint_options options = {.on_warning = cli_warning};
    status = pln_checkpoint_open(r->source.path, &options, &r->checkpoint);
    as_user_knows_it(call, r, status ? pln_last_error() : r->source.path, r->name, sizeof r->name);
    return status ? pln_fail(status, "%s", r->name) : PLN_OK;
}

static bool is_encoder(const report *r) {
    const char *type = pln_json_as_text(setting(r, "model_type"));
    return type && (strcmp(type, "bert") == 0 || strcmp(type, "roberta") == 0);
}

/* An embedder leaves out a pooler and any head for training. */
static pln_status add_encoder_weight(pln_device *device, const pln_tensor_info *tensor,
                                     uint64_t *total) {
    if ((!strstr(tensor->name, "embeddings.") && !strstr(tensor->name, "encoder.layer.")) ||
        strstr(tensor->name, "_ids"))
        return PLN_OK;
    size_t bytes = (size_t)tensor->shape.dims[0] * sizeof(float);
    if (tensor->shape.rank > 1) {
        pln_status status = pln_weight_bytes(device, &tensor->encoding, tensor->shape, &bytes);
        if (status != PLN_OK)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "%s: %s", tensor->name, pln_last_error());
    }
    *total += bytes;
    return PLN_OK;
}

/* For one text. An encoder has no cache, and its arena is fullest in attention or in the MLP. */
static pln_status estimate_encoder(pln_device *device, int asked_length, report *r) {
    uint64_t length = size_setting(r, "max_position_embeddings", 512);
    if (asked_length && (uint64_t)asked_length < length)
        length = (uint64_t)asked_length;
    uint64_t width = size_setting(r, "hidden_size", 768);
    uint64_t attention = 3 * width + 2 * size_setting(r, "num_attention_heads", 12) * length;
    uint64_t mlp = 2 * width + size_setting(r, "intermediate_size", 3072);
    r->memory = (pln_memory_estimate){
        .working_bytes = length * (attention > mlp ? attention : mlp) * sizeof(float),
        .context_length = (int)length};
    pln_status status = PLN_OK;
    for (size_t i = 0; i < pln_checkpoint_tensor_count(r->checkpoint) && status == PLN_OK; i++)
        status = add_encoder_weight(device, pln_checkpoint_tensor(r->checkpoint, i),
                                    &r->memory.weight_bytes);
    return status;
}

static pln_status estimate_memory(const cli_call *call, report *r) {
    pln_device *device;
    pln_status status = cli_open_device(call, &device);
    if (status == PLN_OK)
        status = pln_device_describe(device, &r->device);
    if (status == PLN_OK) {
        status = is_encoder(r)
                     ? estimate_encoder(device, call->context.context_length, r)
                     : pln_model_estimate(device, r->checkpoint, &call->context, &r->memory);
        if (status == PLN_ERROR_UNSUPPORTED || status == PLN_ERROR_FORMAT) {
            as_user_knows_it(call, r, pln_last_error(), r->no_estimate, sizeof r->no_estimate);
            status = PLN_OK;
        }
    }
    if (status == PLN_OK && strcmp(r->device.name, "cpu") == 0)
        r->program_bytes = program_bytes(r);
    pln_device_free(device);
    return status;
}

static uint64_t total_memory(const report *r) {
    const pln_memory_estimate *memory = &r->memory;
    return memory->weight_bytes + memory->cache_bytes + memory->working_bytes + r->program_bytes;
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

static void print_memory(const report *r) {
    if (r->no_estimate[0]) {
        print_line("cannot run", r->no_estimate);
        return;
    }
    printf("memory on %s, for %s of %d tokens\n", r->device.name,
           is_encoder(r) ? "`planish embed` on one text" : "a context", r->memory.context_length);
    print_memory_line("weights", r->memory.weight_bytes);
    print_memory_line("cache", r->memory.cache_bytes);
    print_memory_line("working", r->memory.working_bytes);
    if (r->program_bytes)
        print_memory_line("program", r->program_bytes);
    print_memory_line("total", total_memory(r));
    print_memory_line("free now", r->device.free_bytes);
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
    print_memory(r);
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

static void put_memory(pln_json_writer *w, const report *r) {
    pln_json_open_object(w, "memory");
    pln_json_put_text(w, "device", r->device.name);
    pln_json_put_integer(w, "context", r->memory.context_length);
    pln_json_put_integer(w, "weight_bytes", (int64_t)r->memory.weight_bytes);
    pln_json_put_integer(w, "cache_bytes", (int64_t)r->memory.cache_bytes);
    pln_json_put_integer(w, "working_bytes", (int64_t)r->memory.working_bytes);
    pln_json_put_integer(w, "program_bytes", (int64_t)r->program_bytes);
    pln_json_put_integer(w, "total_bytes", (int64_t)total_memory(r));
    pln_json_close_object(w);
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
    if (r->no_estimate[0]) {
        pln_json_put_null(&w, "memory");
        cli_warning(NULL, r->no_estimate);
    } else {
        put_memory(&w, r);
    }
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
    pln_status status = open_checkpoint(call, download, &r);
    if (status == PLN_OK) {
        const char *config = pln_checkpoint_config(r.checkpoint);
        status = pln_json_parse(config, strlen(config), "config.json", &r.config);
    }
    if (status == PLN_OK)
        status = estimate_memory(call, &r);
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
    return cli_exit_status(status);
}
