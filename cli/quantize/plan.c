#include "quantize/plan.h"

#include "support/try.h"
#include "terminal/messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_GROUP = 32 };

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
        return pln_out_of_memory();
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

/* A checkpoint shows a text model under its own names, and MLX wants it beside the other parts.
 * The caller frees the name, which is NULL if memory ran out. */
static char *written_name(bool is_nested, const char *name) {
    static const struct {
        const char *from, *to;
    } PREFIXES[] = {
        {"model.visual.", "vision_tower."},
        {"model.vision_tower.", "vision_tower."},
        {"model.multi_modal_projector.", "multi_modal_projector."},
        {"model.vision_embedder.", "vision_embedder."},
        {"model.embed_vision.", "embed_vision."},
        {"model.audio_tower.", "audio_tower."},
        {"model.embed_audio.", "embed_audio."},
        {"model.", "language_model.model."},
        {"lm_head.", "language_model.lm_head."},
    };
    for (size_t i = 0; is_nested && i < sizeof PREFIXES / sizeof *PREFIXES; i++) {
        size_t length = strlen(PREFIXES[i].from);
        char *renamed;
        if (strncmp(name, PREFIXES[i].from, length) == 0)
            return asprintf(&renamed, "%s%s", PREFIXES[i].to, name + length) < 0 ? NULL : renamed;
    }
    return strdup(name);
}

static bool has_any(const char *name, const char *const *parts) {
    while (*parts && !strstr(name, *parts))
        parts++;
    return *parts != NULL;
}

/* As in mlx-lm, matrices and stacks of them are quantised, embeddings too. Routers and the parts
 * that see or hear are small and suffer most from rounding, so they stay as they are. */
static bool is_worth_quantising(const char *name, int rank) {
    static const char *const KEPT[] = {".gate.weight",           ".router.", ".mixer.gate.",
                                       ".shared_expert_gate.",   "vision",   "audio",
                                       "multi_modal_projector.", NULL};
    static const char *const STACKS[] = {".switch_mlp.", ".experts.", ".embed_q.", ".unembed_out.",
                                         NULL};
    const char *suffix = strrchr(name, '.');
    return !has_any(name, KEPT) && suffix && strcmp(suffix, ".weight") == 0 &&
           rank == (has_any(name, STACKS) ? 3 : 2);
}

static pln_status plan_tensor(quantize_plan *plan, const pln_tensor_info *info, bool is_nested) {
    if (!info->encoding.dense || info->file_bytes == 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is empty, or is not f32, f16 or bf16",
                        info->name);
    planned_tensor *t = &plan->tensors[plan->count++];
    *t = (planned_tensor){info, written_name(is_nested, info->name), .matrices = 1, .rows = 1,
                          .columns = 1};
    if (!t->name)
        return pln_out_of_memory();
    for (int axis = 0, left = info->shape.rank; left > 0; axis++, left--)
        *(left == 1 ? &t->columns : left == 2 ? &t->rows : &t->matrices) *= info->shape.dims[axis];
    t->is_wanted = is_worth_quantising(t->name, info->shape.rank);
    for (int group = plan->group; t->is_wanted && !t->group && group >= SMALLEST_GROUP; group /= 2)
        t->group = t->columns % group == 0 ? group : 0;
    return PLN_OK;
}

static void put_integers(pln_json_writer *header, const char *key, pln_shape integers) {
    pln_json_open_array(header, key);
    for (int i = 0; i < integers.rank; i++)
        pln_json_put_integer(header, NULL, integers.dims[i]);
    pln_json_close_array(header);
}

/* Gives the next free bytes to an array that is shaped as the tensor but for its columns. A `part`
 * replaces the name's last word. PLN_I32 stands for words of codes. */
static uint64_t add_array(quantize_plan *plan, const planned_tensor *t, const char *part,
                          pln_dtype dtype, int64_t columns) {
    static const char *const NAMES[] = {
        [PLN_F32] = "F32", [PLN_F16] = "F16", [PLN_BF16] = "BF16", [PLN_I32] = "U32"};
    pln_shape shape = t->info->shape;
    if (shape.rank)
        shape.dims[shape.rank - 1] = columns;
    uint64_t offset = plan->data_bytes;
    plan->data_bytes += (uint64_t)(t->matrices * t->rows * columns) * pln_dtype_size(dtype);

    pln_json_writer *header = &plan->header;
    pln_json_open_string(header, NULL);
    pln_json_put_characters(header, t->name, strlen(t->name) - (*part ? strlen("weight") : 0));
    pln_json_put_characters(header, part, strlen(part));
    pln_json_close_key(header);
    pln_json_open_object(header, NULL);
    pln_json_put_text(header, "dtype", NAMES[dtype]);
    put_integers(header, "shape", shape);
    put_integers(header, "data_offsets", PLN_SHAPE((int64_t)offset, (int64_t)plan->data_bytes));
    pln_json_close_object(header);
    return offset;
}

static pln_status lay_out(quantize_plan *plan) {
    pln_json_open_object(&plan->header, NULL);
    pln_json_open_object(&plan->header, "__metadata__");
    pln_json_put_text(&plan->header, "format", "mlx");
    pln_json_close_object(&plan->header);
    for (planned_tensor *t = plan->tensors; t < plan->tensors + plan->count; t++) {
        pln_dtype dtype = t->info->encoding.dense;
        if (!t->group) {
            t->data = add_array(plan, t, "", dtype, t->columns);
            continue;
        }
        t->data = add_array(plan, t, "", PLN_I32, t->columns * plan->bits / 32);
        t->scales = add_array(plan, t, "scales", dtype, t->columns / t->group);
        t->biases = add_array(plan, t, "biases", dtype, t->columns / t->group);
    }
    pln_json_close_object(&plan->header);
    return plan->header.status;
}

static pln_status plan_tensors(quantize_plan *plan, const pln_json *config) {
    size_t count = pln_checkpoint_tensor_count(plan->checkpoint);
    plan->tensors = calloc(count + 1, sizeof *plan->tensors);
    if (!plan->tensors)
        return pln_out_of_memory();
    PLN_TRY(find_whether_tied(plan->checkpoint, config, &plan->is_tied));
    const char *type = pln_json_string(config, "model_type");
    /* mlx-lm has Qwen3.5 only as a multimodal model's part. */
    bool is_nested = pln_json_object(config, "text_config") || (type && strstr(type, "qwen3_5"));
    bool is_group_used = false;
    for (size_t i = 0; i < count; i++) {
        const pln_tensor_info *info = pln_checkpoint_tensor(plan->checkpoint, i);
        if (plan->is_tied && strcmp(info->name, "lm_head.weight") == 0)
            continue; /* mlx-lm has no place for it */
        PLN_TRY(plan_tensor(plan, info, is_nested));
        is_group_used |= plan->tensors[plan->count - 1].group == plan->group;
    }
    if (!is_group_used)
        return pln_fail(PLN_ERROR_ARGUMENT, "no matrix has rows that divide into groups of %d",
                        plan->group);
    return lay_out(plan);
}

pln_status quantize_plan_make(const pln_checkpoint *checkpoint, int bits, int group,
                              quantize_plan *plan) {
    *plan = (quantize_plan){.checkpoint = checkpoint, .bits = bits, .group = group};
    const char *text = pln_checkpoint_config(checkpoint);
    pln_json *config;
    PLN_TRY(pln_json_parse_object(text, strlen(text), "config.json", &config));
    pln_status status = plan_tensors(plan, config);
    pln_json_free(config);
    return status;
}

void quantize_plan_free(quantize_plan *plan) {
    for (size_t i = 0; i < plan->count; i++)
        free(plan->tensors[i].name);
    free(plan->tensors);
    pln_bytes_free(&plan->header.text);
}

static int by_name(const void *name, const void *tensor) {
    return strcmp(name, ((const planned_tensor *)tensor)->info->name);
}

const planned_tensor *quantize_plan_find(const quantize_plan *plan, const char *name) {
    return bsearch(name, plan->tensors, plan->count, sizeof *plan->tensors, by_name);
}

static void note_group(const quantize_plan *plan, int group, const char *fate) {
    const planned_tensor *example = NULL;
    double some = 0, all = 0;
    for (const planned_tensor *t = plan->tensors; t < plan->tensors + plan->count; t++) {
        double weights = (double)(t->matrices * t->rows * t->columns);
        all += weights;
        if (t->is_wanted && t->group == group) {
            some += weights;
            example = t;
        }
    }
    if (example)
        cli_note("%.0f%% of the weights %s: their rows, such as the %lld columns of %s, do not "
                 "divide into groups of %d",
                 100 * some / all, fate, (long long)example->columns, example->info->name,
                 group ? 2 * group : SMALLEST_GROUP);
}

void quantize_plan_note_exceptions(const quantize_plan *plan) {
    for (int group = plan->group / 2; group >= SMALLEST_GROUP; group /= 2) {
        char fate[32];
        (void)snprintf(fate, sizeof fate, "have groups of %d", group);
        note_group(plan, group, fate);
    }
    note_group(plan, 0, "stay unquantised");
}
