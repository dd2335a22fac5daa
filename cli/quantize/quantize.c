/* planish quantize: writes an unquantised checkpoint as an MLX folder. */
#include "quantize/quantize.h"
#include "hub/companions.h"
#include "hub/hub.h"
#include "support/json_writer.h"
#include "support/try.h"
#include "system/signals.h"
#include "terminal/messages.h"

#include <stdlib.h>
#include <string.h>

/* The estimate checks that the family is known and that its tensors are all there. */
static pln_status check_source(const cli_call *call, const char *path,
                               const pln_checkpoint *checkpoint, int *threads) {
    const char *format = pln_checkpoint_format(checkpoint);
    if (strcmp(format, "safetensors") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "%s: the format is %s, and quantize needs unquantised safetensors", path,
                        format);
    pln_device *device;
    pln_device_info info = {0};
    pln_memory_estimate estimate;
    pln_status status = pln_device_open("cpu", &call->device, &device);
    if (status == PLN_OK)
        status = pln_device_describe(device, &info);
    if (status == PLN_OK)
        status = pln_model_estimate(device, checkpoint, NULL, &estimate);
    pln_device_free(device);
    *threads = info.threads;
    return status;
}

static pln_status check_download(const void *call, const char *path) {
    pln_checkpoint *checkpoint;
    PLN_TRY(pln_checkpoint_open(path, NULL, &checkpoint));
    pln_status status = check_source(call, path, checkpoint, &(int){0});
    pln_checkpoint_free(checkpoint);
    return status;
}

static pln_status add_settings(pln_json *config, const char *key,
                               const quantize_settings *settings) {
    PLN_TRY(pln_json_set(config, key, pln_json_new_object()));
    pln_json *section = pln_json_get(config, key);
    PLN_TRY(pln_json_set(section, "group_size", pln_json_new_integer(settings->group)));
    PLN_TRY(pln_json_set(section, "bits", pln_json_new_integer(settings->bits)));
    return pln_json_set(section, "mode", pln_json_new_string("affine"));
}

static pln_status set_if_absent(pln_json *config, const char *key, const pln_json *value) {
    if (!value || pln_json_get(config, key))
        return PLN_OK;
    return pln_json_set(config, key, pln_json_copy(value));
}

/* transformers 5 writes these settings under new names alone, which mlx-lm mostly overlooks. */
static pln_status add_older_keys(pln_json *config) {
    const pln_json *rope = pln_json_get(config, "rope_parameters");
    const pln_json *local = pln_json_get(rope, "sliding_attention");
    if (local)
        rope = pln_json_get(rope, "full_attention");
    const char *type = pln_json_string(rope, "rope_type");
    bool scaled = type && strcmp(type, "default") != 0;
    PLN_TRY(set_if_absent(config, "num_experts", pln_json_get(config, "num_local_experts")));
    PLN_TRY(set_if_absent(config, "rope_theta", pln_json_get(rope, "rope_theta")));
    PLN_TRY(set_if_absent(config, "rope_scaling", scaled ? rope : NULL));
    return set_if_absent(config, "rope_local_base_freq", pln_json_get(local, "rope_theta"));
}

static pln_json *text_settings(pln_json *config) {
    pln_json *nested = pln_json_object(config, "text_config");
    return nested ? nested : config;
}

/* mlx-lm and transformers default differently on tying, so say which it is. */
static pln_status set_tied(pln_json *config, bool tied) {
    return pln_json_set(config, "tie_word_embeddings", pln_json_new_bool(tied));
}

static pln_status spell_config(pln_json *config, const quantize_settings *settings,
                               pln_bytes *text) {
    pln_json *text_model = text_settings(config);
    PLN_TRY(add_older_keys(text_model));
    PLN_TRY(add_settings(config, "quantization", settings));
    PLN_TRY(add_settings(config, "quantization_config", settings));
    PLN_TRY(set_tied(config, settings->drop_head));
    PLN_TRY(set_tied(text_model, settings->drop_head));
    PLN_TRY(pln_json_write(config, &pln_json_indented, text));
    return pln_bytes_append_byte(text, '\n');
}

static pln_status write_config(pln_json *config, const quantize_settings *settings,
                               const staged_folder *folder) {
    pln_bytes text = {0};
    staged_file file;
    pln_status status = staged_file_open(folder, "config.json", &file);
    if (status == PLN_OK)
        status = spell_config(config, settings, &text);
    if (status == PLN_OK)
        status = staged_file_write(&file, 0, text.data, text.size);
    pln_bytes_free(&text);
    return staged_file_close(&file, status);
}

/* As in transformers, a stored head that differs from the embeddings wins over the flag. */
static pln_status find_whether_tied(const pln_checkpoint *checkpoint, const pln_json *config,
                                    bool *tied) {
    const pln_tensor_info *head = pln_checkpoint_find(checkpoint, "lm_head.weight");
    *tied = !head || pln_json_is_true(pln_json_get(config, "tie_word_embeddings"));
    if (!head)
        return PLN_OK;
    const pln_tensor_info *table = pln_checkpoint_find(checkpoint, "model.embed_tokens.weight");
    *tied = *tied && table && table->shape.rank == 2 && head->shape.rank == 2 &&
            memcmp(table->shape.dims, head->shape.dims, 2 * sizeof(int64_t)) == 0;
    if (!*tied)
        return PLN_OK;

    size_t row_bytes = (size_t)head->shape.dims[1] * sizeof(float);
    char *rows = malloc(2 * row_bytes);
    if (!rows)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    pln_status status = PLN_OK;
    for (int64_t row = 0; *tied && row < head->shape.dims[0]; row++) {
        status = pln_checkpoint_read_rows(checkpoint, head->name, row, 1, PLN_F32, rows);
        if (status == PLN_OK)
            status = pln_checkpoint_read_rows(checkpoint, table->name, row, 1, PLN_F32,
                                              rows + row_bytes);
        *tied = status == PLN_OK && memcmp(rows, rows + row_bytes, row_bytes) == 0;
    }
    free(rows);
    return status;
}

static pln_status fill_folder(const char *source, const pln_checkpoint *checkpoint,
                              quantize_settings *settings, const staged_folder *folder,
                              uint64_t *bytes) {
    const char *text = pln_checkpoint_config(checkpoint);
    pln_json *config;
    PLN_TRY(pln_json_parse_object(text, strlen(text), "config.json", &config));
    settings->nested = text_settings(config) != config;
    pln_status status = find_whether_tied(checkpoint, config, &settings->drop_head);
    if (status == PLN_OK)
        status = write_config(config, settings, folder);
    pln_json_free(config);

    for (const cli_companion *file = cli_companions; status == PLN_OK && file->name; file++)
        status = staged_folder_copy(folder, source, file->name);
    return status == PLN_OK ? quantize_weights(checkpoint, settings, folder, bytes) : status;
}

static pln_status write_folder(const char *source, const pln_checkpoint *checkpoint,
                               quantize_settings *settings, const char *output) {
    cli_hold_signals();
    staged_folder folder;
    uint64_t bytes = 0;
    pln_status status = staged_folder_open(output, &folder);
    if (status == PLN_OK)
        status = fill_folder(source, checkpoint, settings, &folder, &bytes);
    if (status == PLN_OK)
        status = staged_folder_commit(&folder);
    staged_folder_close(&folder);
    cli_progress_end();
    cli_release_signals();
    if (status == PLN_OK)
        cli_note("wrote %s: %.1f MB of weights", output, (double)bytes / 1e6);
    return status;
}

int cli_quantize(cli_call *call) {
    const char *output = NULL;
    quantize_settings settings = {.bits = 4, .group = 64};
    const cli_option options[] = {
        {"output", 'o', "DIR", "the folder to make", .text = &output},
        {"bits", 0, "N", "2, 3, 4, 5, 6 or 8 bits a weight (default 4)", .integer = &settings.bits},
        {"group-size", 0, "N", "32, 64 or 128 weights to a scale (default 64)",
         .integer = &settings.group},
        {0},
    };
    cli_parse(call, options);
    if (!output || !*output)
        cli_bad_usage(call, "-o DIR is required");
    if (settings.bits < 2 || settings.bits > 8 || settings.bits == 7)
        cli_bad_usage(call, "--bits must be 2, 3, 4, 5, 6 or 8");
    if (settings.group != 32 && settings.group != 64 && settings.group != 128)
        cli_bad_usage(call, "--group-size must be 32, 64 or 128");

    char *path = NULL;
    pln_checkpoint *checkpoint = NULL;
    pln_status status = hub_resolve_checked(call->operands[0], HUB_NEED_MODEL,
                                            &(hub_check){check_download, call}, &path);
    if (status == PLN_OK)
        status = pln_checkpoint_open(path, &(pln_checkpoint_options){.on_warning = cli_warning},
                                     &checkpoint);
    if (status == PLN_OK)
        status = check_source(call, path, checkpoint, &settings.threads);
    if (status == PLN_OK)
        status = write_folder(path, checkpoint, &settings, output);
    pln_checkpoint_free(checkpoint);
    free(path);
    return cli_exit_status(status);
}
