/* GPTQ and AWQ. A layer has codes in NAME.qweight, and for each group of columns a row of
 * NAME.scales and of NAME.qzeros. Layers may differ in bits and groups, which their shapes tell. */
#include "formats/safetensors/safetensors.h"

#include <string.h>
#include <strings.h>

static const char *text_of(const pln_json *settings, const char *key, const char *fallback) {
    const char *text = pln_json_string(settings, key);
    return text ? text : fallback;
}

static pln_status read_awq_settings(pln_quantized *q) {
    const char *version = text_of(q->settings, "version", text_of(q->settings, "format", "gemm"));
    const char *backend = text_of(q->settings, "backend", "");
    if (strcasecmp(version, "gemm") != 0 || strcasecmp(backend, "llm-awq") == 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "AWQ's layout \"%.20s\" is not supported, only gemm",
                        strcasecmp(version, "gemm") != 0 ? version : backend);
    q->packing.codes = PLN_CODES_AWQ;
    q->packing.zero_layout = PLN_ZEROS_IN_WORDS;
    return PLN_OK;
}

static pln_status read_gptq_settings(pln_quantized *q, bool is_grouped) {
    const pln_json *settings = q->settings;
    const char *format =
        text_of(settings, "checkpoint_format", text_of(settings, "format", "gptq"));
    if (pln_json_is_true(pln_json_get(settings, "is_marlin_format")))
        format = "marlin";
    bool is_first = strcasecmp(format, "gptq") == 0;
    if (!is_first && strcasecmp(format, "gptq_v2") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "GPTQ's checkpoint_format \"%.20s\" is not supported", format);
    q->packing.is_act_order = is_grouped && pln_json_is_true(pln_json_get(settings, "desc_act")) &&
                              !pln_json_is_true(pln_json_get(settings, "static_groups"));
    q->packing.codes = PLN_CODES_GPTQ;
    q->packing.zero_layout = is_first ? PLN_ZEROS_LESS_ONE : PLN_ZEROS_IN_WORDS;
    q->packing.symmetric = pln_json_is_true(pln_json_get(settings, "sym"));
    const pln_json *overrides = pln_json_object(settings, "dynamic");
    for (size_t i = 0; i < pln_json_member_count(overrides); i++)
        q->packing.symmetric &= !pln_json_has(pln_json_at(overrides, i), "sym");
    return PLN_OK;
}

/* The last group may be short, so the config's size counts where it fits. */
static int64_t group_size(const pln_quantized *q, int64_t groups) {
    int64_t columns = q->packing.columns;
    int64_t stated = pln_json_as_int(pln_json_get(q->settings, "group_size"));
    if (groups > 1 && stated > 0 && (columns - 1) / stated + 1 == groups)
        return stated;
    return columns % groups ? 0 : columns / groups;
}

pln_status pln_join_gptq(pln_quantized *q, bool is_awq) {
    pln_stored_tensor *scales = pln_quantized_part(q, ".scales");
    pln_stored_tensor *zeros = pln_quantized_part(q, ".qzeros");
    pln_stored_tensor *order = pln_quantized_part(q, ".g_idx");
    if (!scales || !zeros || scales->info.shape.rank != 2 || zeros->info.shape.rank != 2 ||
        q->codes->info.shape.rank != 2 || pln_element_count(scales->info.shape) == 0)
        return pln_fail(PLN_ERROR_FORMAT, "it needs matrices of scales and qzeros beside it");
    pln_packing *p = &q->packing;
    int64_t groups = scales->info.shape.dims[0], height = q->codes->info.shape.dims[0];
    PLN_TRY(is_awq ? read_awq_settings(q) : read_gptq_settings(q, groups > 1));

    p->rows = scales->info.shape.dims[1];
    int64_t bits = zeros->info.shape.dims[1] * 32 / p->rows;
    if (bits != 4 && (bits != 8 || is_awq))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s at %lld bits is not supported",
                        is_awq ? "AWQ" : "GPTQ", (long long)bits);
    p->columns = is_awq ? height : height * 32 / bits;
    p->block_rows = 1;
    p->block_columns = group_size(q, groups);
    if (!p->block_columns || p->rows * bits % 32 || !pln_has_type(q->codes, "i32") ||
        !pln_has_type(zeros, "i32") ||
        !pln_has_shape(q->codes, PLN_SHAPE(height, is_awq ? p->rows / 8 : p->rows)) ||
        !pln_has_shape(zeros, PLN_SHAPE(groups, p->rows * bits / 32)) ||
        (order && !(pln_has_type(order, "i32") && pln_has_shape(order, PLN_SHAPE(p->columns)))))
        return pln_fail(PLN_ERROR_FORMAT, "its scales, qzeros and g_idx do not fit it");
    if (p->is_act_order && !order)
        return pln_fail(PLN_ERROR_FORMAT, "the config says desc_act, but it has no g_idx");
    p->zeros = pln_take_part(q->codes, zeros);
    p->column_groups = pln_take_part(q->codes, order);
    PLN_TRY(pln_take_float_scales(q, scales));
    return pln_finish_quantized(q, (pln_encoding){.bits = (int)bits}, is_awq ? "awq" : "gptq");
}
