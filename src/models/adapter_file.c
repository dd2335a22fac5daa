#include "models/adapter_file.h"

#include "formats/listing.h"
#include "models/adapter_head.h"
#include "models/family.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PATTERNS = 1024, LARGEST_IDLE_MATRIX = 1 << 24, NAME_SIZE = PLN_MAX_NAME_BYTES + 32 };

/* Other adapters' rows multiply these values by zero, so they must be far from overflowing. */
#define LARGEST_VALUE 1e15

typedef pln_adapter_file adapter;
typedef pln_adapter_matrix matrix;

/* Settings */

/* Each of these changes the maths, or the weights beneath the adapter. */
static void refuse_variants(pln_config config) {
    static const char *const keys[] = {"use_dora",
                                       "use_qalora",
                                       "use_bdlora",
                                       "fan_in_fan_out",
                                       "alora_invocation_tokens",
                                       "layer_replication",
                                       "trainable_token_indices",
                                       "arrow_config",
                                       "kasa_config",
                                       "monteclora_config"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (pln_json_is_true(pln_json_get(config.json, keys[i])))
            PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "%s is not supported", keys[i]);
    const char *start = pln_json_string(config.json, "init_lora_weights");
    if (start && strcmp(start, "gaussian") != 0 && strcmp(start, "eva") != 0 &&
        strcmp(start, "orthogonal") != 0)
        PLN_CONFIG_FAIL(
            config, PLN_ERROR_UNSUPPORTED,
            "init_lora_weights \"%.40s\" alters the base weights: have PEFT convert the "
            "adapter to plain LoRA",
            start);
}

static pln_status configure(adapter *a) {
    pln_status status = PLN_OK;
    pln_config config = {a->file->config, &status};
    const char *key = a->is_mlx ? "fine_tune_type" : "peft_type",
               *plain = a->is_mlx ? "lora" : "LORA";
    const char *type = pln_config_text(config, key, plain);
    if (strcmp(type, plain) != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "%s is \"%.40s\", not \"%s\"", key, type,
                        plain);
    refuse_variants(config);
    pln_config parameters = {pln_json_object(config.json, "lora_parameters"), &status};
    a->alpha = a->is_mlx ? pln_config_positive(parameters, "scale", PLN_REQUIRED)
                         : pln_config_number(config, "lora_alpha", 8);
    a->has_root = pln_config_flag(config, "use_rslora", false);
    a->alphas = pln_json_object(config.json, "alpha_pattern");
    if (pln_json_member_count(a->alphas) > MAX_PATTERNS)
        PLN_CONFIG_FAIL(config, PLN_ERROR_LIMIT, "alpha_pattern has more than %d keys",
                        MAX_PATTERNS);
    for (size_t i = 0; i < pln_json_member_count(a->alphas); i++)
        pln_config_positive((pln_config){a->alphas, &status}, pln_json_key_at(a->alphas, i),
                            PLN_REQUIRED);
    return pln_in_context(status, "adapter_config.json");
}

/* A key is a regular expression for the end of a name, from a dot on. These are the ones that spell
 * that end, and PEFT's own, which have ".*\." before it and escape its dots. */
static bool matches(const char *key, const char *module) {
    const char *anywhere = ".*\\.";
    key += strncmp(key, anywhere, strlen(anywhere)) == 0 ? strlen(anywhere) : 0;
    const char *name = module + strlen(module);
    for (const char *end = key + strlen(key); end > key; end--) {
        if (name == module || *--name != end[-1])
            return false;
        end -= *name == '.' && end - key > 1 && end[-2] == '\\';
    }
    return name == module || name[-1] == '.';
}

/* The first key of alpha_pattern that matches decides. */
double pln_adapter_file_scale(adapter *a, const char *module, int64_t rank) {
    double alpha = a->alpha;
    for (size_t i = pln_json_member_count(a->alphas); i-- > 0;) {
        if (!matches(pln_json_key_at(a->alphas, i), module))
            continue;
        alpha = pln_json_as_number(pln_json_at(a->alphas, i));
        a->used[pln_checkpoint_tensor_count(a->file) + i] = true;
    }
    return a->is_mlx ? alpha : alpha / (a->has_root ? sqrt((double)rank) : (double)rank);
}

/* Matrices */

static matrix find_matrix(const adapter *a, const char *module, const char *suffix) {
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%s.%s", module, suffix);
    const pln_stored_tensor *tensor = pln_checkpoint_find_stored(a->file, name);
    if (!tensor || tensor->info.shape.rank != 2)
        return (matrix){0};
    const int64_t *dims = tensor->info.shape.dims;
    return (matrix){&tensor->info, dims[a->is_mlx], dims[!a->is_mlx]};
}

static bool *used_flag(const adapter *a, const pln_tensor_info *info) {
    return &a->used[pln_checkpoint_find_stored(a->file, info->name) - pln_stored_tensors(a->file)];
}

pln_status pln_adapter_file_take(const adapter *a, const pln_tensor_info *info, double scale,
                                 float **values) {
    *used_flag(a, info) = true;
    int64_t count = pln_element_count(info->shape),
            columns = info->shape.dims[info->shape.rank - 1];
    float *stored = malloc((size_t)count * sizeof *stored);
    if (!stored)
        return pln_out_of_memory();
    pln_status status =
        pln_checkpoint_read_rows(a->file, info->name, 0, count / columns, PLN_F32, stored);
    for (int64_t i = 0; i < count && !status; i++) {
        double value = scale * stored[i];
        if (fabs(value) < LARGEST_VALUE)
            stored[i] = (float)value;
        else
            status = pln_fail(PLN_ERROR_FORMAT, "%s is damaged: with its scale, it holds %g",
                              info->name, value);
    }
    if (status)
        free(stored);
    else
        *values = stored;
    return status;
}

/* Reads some rows of a matrix, or with no `runs` all. */
static pln_status read_matrix(const adapter *a, matrix m, pln_row_runs runs, double scale,
                              pln_matrix_place place) {
    if (!runs.count)
        runs = (pln_row_runs){.count = m.rows, .period = m.rows};
    float *stored = NULL;
    PLN_TRY(pln_adapter_file_take(a, m.info, scale, &stored));
    for (int64_t i = 0; i < m.rows / runs.period * runs.count; i++) {
        int64_t row = i / runs.count * runs.period + runs.first + i % runs.count;
        for (int64_t k = 0; k < m.columns; k++)
            place.values[i * place.row_step + k * place.column_step] =
                stored[a->is_mlx ? k * m.rows + row : row * m.columns + k];
    }
    free(stored);
    return PLN_OK;
}

pln_status pln_adapter_file_find(adapter *a, pln_wanted_weight item) {
    char module[NAME_SIZE - 16];
    const char *name = item.info == a->network->head ? "lm_head.weight" : item.info->name;
    (void)snprintf(module, sizeof module, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
    matrix down = a->down = find_matrix(a, module, a->is_mlx ? "lora_a" : "lora_A.weight");
    matrix up = a->up = find_matrix(a, module, a->is_mlx ? "lora_b" : "lora_B.weight");
    if (!down.info && !up.info)
        return PLN_OK;
    const int64_t *size = item.info->shape.dims;
    if (!down.info || !up.info || up.rows != size[0] || down.columns != size[1] ||
        up.columns != down.rows)
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s lacks a pair of matrices that fit the model's [%lld, %lld]: was the "
                        "adapter made for another model?",
                        module, (long long)size[0], (long long)size[1]);
    if (down.rows < 1 || down.rows > PLN_MAX_ADAPTER_RANK)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the rank must be from 1 to %d", module,
                        PLN_MAX_ADAPTER_RANK);
    if (a->network->reordered && strstr(module, a->network->reordered))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "%s cannot be adapted, as GGUF has its heads in another order: use the "
                        "model's Hugging Face or MLX files",
                        module);
    const pln_tensor_info *saved = pln_checkpoint_find(a->file, PLN_SAVED_HEAD);
    if (saved && item.info == a->network->head)
        *used_flag(a, saved) = true; /* loading compares it with the model's */
    a->scale = pln_adapter_file_scale(a, module, down.rows);
    return PLN_OK;
}

pln_status pln_adapter_file_read(const adapter *a, pln_row_runs runs, pln_matrix_place down,
                                 pln_matrix_place up) {
    if (!a->down.info)
        return PLN_OK;
    PLN_TRY(read_matrix(a, a->down, (pln_row_runs){0}, 1, down));
    return read_matrix(a, a->up, runs, a->scale, up);
}

static bool never_runs(const adapter *a, const char *module) {
    bool hears = strstr(module, "audio_tower.") || strstr(module, "embed_audio.");
    bool sees = strstr(module, "vision_tower.") || strstr(module, "multi_modal_projector.");
    return hears || (sees && !a->network->family->tower.kind);
}

static pln_status find_whether_zero(const adapter *a, const pln_tensor_info *info, bool *is_zero) {
    int64_t count = pln_element_count(info->shape);
    if (count == 0 || count > LARGEST_IDLE_MATRIX)
        return PLN_OK;
    float *values = NULL;
    PLN_TRY(pln_adapter_file_take(a, info, 1, &values));
    while (count && values[count - 1] == 0)
        count--;
    *is_zero = count == 0;
    free(values);
    return PLN_OK;
}

/* Targets such as q_proj match a tower's linears too. Their pairs change nothing if that tower is
 * never run, or if B is still zero, as training on text leaves it. */
static pln_status pass_over_if_idle(adapter *a, const pln_tensor_info *info) {
    const char *end = a->is_mlx ? ".lora_b" : ".lora_B.weight";
    if (!pln_ends_with(info->name, end))
        return PLN_OK;
    char module[NAME_SIZE - 16];
    (void)snprintf(module, sizeof module, "%.*s", (int)(strlen(info->name) - strlen(end)),
                   info->name);
    matrix down = find_matrix(a, module, a->is_mlx ? "lora_a" : "lora_A.weight");
    if (!down.info || info->shape.rank != 2)
        return PLN_OK;
    bool is_idle = never_runs(a, module);
    if (!is_idle)
        PLN_TRY(find_whether_zero(a, info, &is_idle));
    *used_flag(a, info) = *used_flag(a, down.info) = is_idle;
    (void)pln_adapter_file_scale(a, module, 1); /* alpha_pattern may name it */
    return PLN_OK;
}

pln_status pln_adapter_file_check_used(adapter *a) {
    size_t count = pln_checkpoint_tensor_count(a->file);
    if (count == 0)
        return pln_fail(PLN_ERROR_FORMAT, "the adapter holds no tensors");
    bool fits = memchr(a->used, true, count * sizeof *a->used); /* or it is another model's */
    for (size_t i = 0; fits && i < count; i++)
        if (!a->used[i])
            PLN_TRY(pass_over_if_idle(a, pln_checkpoint_tensor(a->file, i)));
    for (size_t i = 0; i < count; i++)
        if (!a->used[i])
            return pln_fail(PLN_ERROR_UNSUPPORTED,
                            "%s cannot be applied: an adapter may change only the text model's "
                            "linears and experts, with pairs that fit them",
                            pln_checkpoint_tensor(a->file, i)->name);
    for (size_t i = 0; i < pln_json_member_count(a->alphas); i++)
        if (!a->used[count + i])
            return pln_fail(PLN_ERROR_UNSUPPORTED,
                            "alpha_pattern's \"%.80s\" is not the end of an adapted module's name",
                            pln_json_key_at(a->alphas, i));
    return PLN_OK;
}

pln_status pln_adapter_file_open(adapter *a) {
    PLN_TRY(pln_adapter_open(a->folder, &a->file));
    a->is_mlx = strcmp(pln_checkpoint_format(a->file), "mlx") == 0;
    PLN_TRY(pln_in_context(configure(a), a->folder));
    if (a->network->family->translate_folder)
        PLN_TRY(pln_in_context(a->network->family->translate_folder(a->file), a->folder));
    a->used = calloc(pln_checkpoint_tensor_count(a->file) + pln_json_member_count(a->alphas) + 1,
                     sizeof *a->used);
    return a->used ? PLN_OK : pln_out_of_memory();
}

void pln_adapter_file_close(adapter *a) {
    free(a->used);
    pln_checkpoint_free(a->file);
}
