/* Finding a folder's quantised weights, and giving each to the reader for its kind. */
#include "formats/safetensors/safetensors.h"

#include <stdio.h>
#include <string.h>

static bool is_among(const char *text, const char *const *list) {
    while (*list && strcmp(*list, text) != 0)
        list++;
    return *list != NULL;
}

static const pln_json *find_section(const pln_json *config, const char *key) {
    const pln_json *section = pln_json_object(config, key);
    return section ? section : pln_json_object(pln_json_object(config, "text_config"), key);
}

static pln_status check_method(const pln_json *settings, const char *method) {
    static const char *const methods[] = {
        "fp8", "fbgemm_fp8", "awq", "gptq", "compressed-tensors", "modelopt", "mxfp4", NULL};
    static const char *const formats[] = {"dense",
                                          "float-quantized",
                                          "int-quantized",
                                          "naive-quantized",
                                          "pack-quantized",
                                          "nvfp4-pack-quantized",
                                          "mxfp4-pack-quantized",
                                          "mxfp8-quantized",
                                          "mixed-precision",
                                          NULL};
    if (!is_among(method, methods))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "%.40s quantisation is not supported (these are: MLX's, fp8, awq, gptq, "
                        "compressed-tensors, modelopt and mxfp4)",
                        method);
    if (strcmp(method, "compressed-tensors") != 0)
        return PLN_OK;
    const char *format = pln_json_string(settings, "format");
    const char *sparse = pln_json_string(pln_json_object(settings, "sparsity_config"), "format");
    if (sparse && strcmp(sparse, "dense") != 0)
        format = sparse;
    if (format && !is_among(format, formats))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "compressed-tensors' format %.40s is not supported",
                        format);
    if (pln_json_is_true(pln_json_get(settings, "transform_config")))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "compressed-tensors' transform_config is not supported");
    return PLN_OK;
}

static int length_before(const char *name, const char *suffix) {
    return (int)(strlen(name) - (pln_ends_with(name, suffix) ? strlen(suffix) : 0));
}

/* gpt-oss's NAME_blocks has the 16 bytes of each group on an axis of their own. */
static pln_status join_blocks(pln_quantized q) {
    pln_shape *shape = &q.codes->info.shape;
    q.stem_length = length_before(q.codes->info.name, "_blocks");
    pln_stored_tensor *scales = pln_quantized_part(&q, "_scales");
    if (!scales || shape->rank < 3 || shape->dims[shape->rank - 1] != 16)
        return pln_fail(PLN_ERROR_FORMAT, "MXFP4 needs blocks of 16 bytes, and their scales");
    shape->dims[--shape->rank] = 0;
    shape->dims[shape->rank - 1] *= 16;
    return pln_join_scaled(&q, scales);
}

static pln_status join_if_quantized(pln_quantized q, const char *method) {
    const char *name = q.codes->info.name;
    if (pln_ends_with(name, "_blocks") && pln_has_type(q.codes, "u8"))
        return join_blocks(q);
    if (pln_ends_with(name, ".qweight")) {
        bool is_awq = strcmp(method, "awq") == 0;
        if (!is_awq && strcmp(method, "gptq") != 0)
            return pln_fail(
                PLN_ERROR_FORMAT,
                "it is AWQ or GPTQ, but config.json's quantization_config names neither");
        q.stem_length = length_before(name, ".qweight");
        return pln_join_gptq(&q, is_awq);
    }
    q.stem_length = length_before(name, "_packed");
    pln_stored_tensor *scales = pln_quantized_part(&q, "_scale_inv");
    if (!scales)
        scales = pln_quantized_part(&q, "_scale");
    /* Without a method, a float tensor's NAME_scale is just another parameter. */
    bool is_plain = !*method && q.codes->info.encoding.dense;
    return scales && !is_plain ? pln_join_scaled(&q, scales) : PLN_OK;
}

/* Planish rounds activations and the cache its own way, and more finely, so these have no use. */
static bool scales_activations(const char *name) {
    static const char *const suffixes[] = {
        ".input_scale",  ".input_zero_point", ".input_global_scale",
        ".output_scale", "activation_scale",  ".q_scale",
        ".k_scale",      ".v_scale",          ".kv_scale",
        ".k_zero_point", ".v_zero_point"};
    for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++)
        if (pln_ends_with(name, suffixes[i]))
            return true;
    return false;
}

static pln_status name_as_weight(pln_checkpoint *checkpoint, pln_tensor_info *info) {
    char name[PLN_MAX_NAME_BYTES + 1];
    if (pln_ends_with(info->name, ".qweight"))
        (void)snprintf(name, sizeof name, "%.*s.weight", length_before(info->name, ".qweight"),
                       info->name);
    else if (pln_ends_with(info->name, "_packed"))
        (void)snprintf(name, sizeof name, "%.*s", length_before(info->name, "_packed"), info->name);
    else if (pln_ends_with(info->name, "_blocks"))
        (void)snprintf(name, sizeof name, "%.*s", length_before(info->name, "_blocks"), info->name);
    else
        return PLN_OK;
    return pln_checkpoint_rename(checkpoint, info, name);
}

/* Whatever else a quantised layer holds, such as AWQ's pre_quant_scale, is part of its maths. */
static pln_status refuse_leftovers(const pln_checkpoint *checkpoint) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        const char *name = pln_checkpoint_tensor(checkpoint, i)->name, *member = strrchr(name, '.');
        if (!member || strcmp(member, ".weight") == 0 || strcmp(member, ".bias") == 0)
            continue;
        char weight[PLN_MAX_NAME_BYTES + 8];
        (void)snprintf(weight, sizeof weight, "%.*s.weight", (int)(member - name), name);
        const pln_stored_tensor *found = pln_checkpoint_find_stored(checkpoint, weight);
        if (found && found->packing)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is not supported beside a quantised weight",
                            name);
    }
    return PLN_OK;
}

static pln_status join_pytorch_weights(pln_checkpoint *checkpoint, const pln_json *settings,
                                       const char *method) {
    pln_stored_tensor *tensors = pln_stored_tensors(checkpoint);
    size_t count = pln_checkpoint_tensor_count(checkpoint);
    bool is_quantized = *method;
    for (size_t i = 0; i < count; i++) {
        if (!tensors[i].data.file)
            continue;
        pln_quantized q = {checkpoint, settings, .codes = &tensors[i]};
        PLN_TRY(pln_in_context(join_if_quantized(q, method), tensors[i].info.name));
        is_quantized |= tensors[i].packing != NULL;
    }
    if (!is_quantized)
        return PLN_OK;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].packing)
            PLN_TRY(name_as_weight(checkpoint, &tensors[i].info));
        else if (scales_activations(tensors[i].info.name))
            tensors[i].data.file = NULL;
    }
    pln_checkpoint_drop_joined(checkpoint);
    PLN_TRY(pln_checkpoint_sort(checkpoint));
    return refuse_leftovers(checkpoint);
}

/* mlx-lm writes its settings under both keys, and leaves a source's own where it converts one. */
pln_status pln_join_quantized_weights(pln_checkpoint *checkpoint) {
    const pln_json *mlx = find_section(checkpoint->config, "quantization");
    const pln_json *settings = mlx ? mlx : find_section(checkpoint->config, "quantization_config");
    const char *method = mlx ? NULL : pln_json_string(settings, "quant_method");
    PLN_TRY(method ? check_method(settings, method) : pln_mlx_join_weights(checkpoint, settings));
    return join_pytorch_weights(checkpoint, settings, method ? method : "");
}
