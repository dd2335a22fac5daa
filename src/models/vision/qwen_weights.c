/* Listing and loading the weights of Qwen's tower. */
#include "models/vision/qwen.h"

#include "models/family.h"
#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATCH_WEIGHT "patch_embed.proj.weight"
#define SECOND_FRAME PATCH_WEIGHT ".1"
#define POSITION_TABLE "pos_embed.weight"

enum { MODULE_SIZE = 64 };

static const pln_encoding PLAIN_F32 = {.dense = PLN_F32};

static const pln_tensor_info *find(const pln_vision *vision, const char *name) {
    const pln_qwen *qwen = vision->tower;
    char whole[MODULE_SIZE];
    snprintf(whole, sizeof whole, "%s.%s", qwen->prefix, name);
    return pln_checkpoint_find(vision->weights.checkpoint, whole);
}

static pln_status find_prefix(pln_vision *vision) {
    pln_qwen *qwen = vision->tower;
    static const char *const prefixes[] = {"model.visual", "visual", "vision_tower"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        qwen->prefix = prefixes[i];
        if (find(vision, PATCH_WEIGHT))
            return PLN_OK;
    }
    return pln_fail(PLN_ERROR_UNSUPPORTED,
                    "the checkpoint takes no images: it was saved without its vision tower");
}

static bool has_shape(const pln_tensor_info *info, pln_shape shape) {
    return info && info->shape.rank == shape.rank &&
           memcmp(info->shape.dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims) == 0;
}

/* The steps, in elements, along each axis of the patch weight as it is stored. */
typedef struct patch_layout {
    int64_t row, channel, frame, pixel;
} patch_layout;

/* PyTorch puts a convolution's channels first, MLX puts them last, and GGUF has a tensor for each
 * of two frames. All zero for any other shape. */
static patch_layout find_patch_layout(const pln_vision *vision) {
    const pln_qwen *qwen = vision->tower;
    const pln_tensor_info *info = find(vision, PATCH_WEIGHT);
    int64_t rows = vision->hidden_size, frames = qwen->frames, side = vision->patching.patch;
    int64_t pixels = side * side, size = pixels * PLN_RGB;
    if (has_shape(info, PLN_SHAPE(rows, PLN_RGB, frames, side, side)))
        return (patch_layout){frames * size, frames * pixels, pixels, 1};
    if (has_shape(info, PLN_SHAPE(rows, frames, side, side, PLN_RGB)))
        return (patch_layout){frames * size, 1, size, PLN_RGB};
    if (frames == 2 && has_shape(info, PLN_SHAPE(rows, PLN_RGB, side, side)) &&
        has_shape(find(vision, SECOND_FRAME), info->shape))
        return (patch_layout){size, pixels, rows * size, 1};
    return (patch_layout){0};
}

/* These two do not load as a list's matrices do, but they count with them. */
static pln_status count_embeddings(pln_vision *vision) {
    const pln_qwen *qwen = vision->tower;
    int64_t width = vision->hidden_size, positions = qwen->table_side * qwen->table_side;
    if (!find_patch_layout(vision).row)
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s." PATCH_WEIGHT " lacks the shape that the config implies",
                        qwen->prefix);
    if (!has_shape(find(vision, POSITION_TABLE), PLN_SHAPE(positions, width)))
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s." POSITION_TABLE
                        " is missing, or lacks the shape that the config implies",
                        qwen->prefix);
    size_t bytes = 0;
    PLN_TRY(pln_weight_bytes(vision->weights.device, &PLAIN_F32,
                             PLN_SHAPE(width, pln_patch_size(vision)), &bytes));
    vision->weights.device_bytes += bytes + (uint64_t)(positions * width) * sizeof(float);
    vision->weights.parameters += (positions + qwen->frames * pln_patch_size(vision)) * width;
    return PLN_OK;
}

static void list_block(pln_vision *vision, int index) {
    pln_qwen *qwen = vision->tower;
    pln_weight_list *list = &vision->weights;
    pln_qwen_block *block = &qwen->blocks[index];
    int width = vision->hidden_size, inner = qwen->mlp_size;
    char module[MODULE_SIZE];
    snprintf(module, sizeof module, "%s.blocks.%d", qwen->prefix, index);
    pln_want_affine(list, module, "norm1", PLN_SHAPE(width), &block->attention_norm);
    pln_want_affine(list, module, "attn.qkv", PLN_SHAPE(3 * width, width), &block->qkv);
    pln_want_affine(list, module, "attn.proj", PLN_SHAPE(width, width), &block->output);
    pln_want_affine(list, module, "norm2", PLN_SHAPE(width), &block->mlp_norm);
    pln_want_affine(list, module, "mlp.linear_fc1", PLN_SHAPE(inner, width), &block->up);
    pln_want_affine(list, module, "mlp.linear_fc2", PLN_SHAPE(width, inner), &block->down);
}

static void list_merger(pln_vision *vision, int plane) {
    pln_qwen *qwen = vision->tower;
    pln_weight_list *list = &vision->weights;
    pln_merger *merger = &qwen->mergers[plane];
    int width = vision->hidden_size * vision->patching.merge * vision->patching.merge;
    char module[MODULE_SIZE];
    if (plane)
        snprintf(module, sizeof module, "%s.deepstack_merger_list.%d", qwen->prefix, plane - 1);
    else
        snprintf(module, sizeof module, "%s.merger", qwen->prefix);
    pln_want_affine(list, module, "norm", PLN_SHAPE(plane ? width : vision->hidden_size),
                    &merger->norm);
    pln_want_affine(list, module, "linear_fc1", PLN_SHAPE(width, width), &merger->up);
    pln_want_affine(list, module, "linear_fc2", PLN_SHAPE(vision->output_size, width),
                    &merger->down);
}

static pln_status plan(pln_vision *vision, pln_config root, int text_hidden_size) {
    PLN_TRY(pln_qwen_configure(vision, root, vision->kind == &pln_qwen_deep_tower));
    pln_qwen *qwen = vision->tower;
    PLN_TRY(find_prefix(vision));
    if (vision->output_size != text_hidden_size)
        return pln_fail(PLN_ERROR_FORMAT,
                        "vision_config: out_hidden_size is %d, but the text's hidden_size is %d",
                        vision->output_size, text_hidden_size);
    PLN_TRY(count_embeddings(vision));
    pln_want_weight(&vision->weights, qwen->prefix, "patch_embed.proj.bias",
                    PLN_SHAPE(vision->hidden_size), &qwen->patch_embedding.bias);
    for (int i = 0; i < vision->depth; i++)
        list_block(vision, i);
    for (int plane = 0; plane < vision->planes; plane++)
        list_merger(vision, plane);
    return vision->weights.status;
}

typedef struct patch_source {
    const pln_vision *vision;
    const float *stored;
    patch_layout steps;
    int frames;
} patch_source;

/* Every frame holds the same pixels, so their weights are summed, which halves the product. */
static pln_status fold_frames(void *user, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    const patch_source *source = user;
    int size = pln_patch_size(source->vision), frames = source->frames;
    patch_layout steps = source->steps;
    float *target = rows->codes;
    for (int64_t row = first; row < first + count; row++) {
        const float *stored = source->stored + row * steps.row;
        for (int i = 0; i < size; i++, target++) {
            int64_t at = i % PLN_RGB * steps.channel + i / PLN_RGB * steps.pixel;
            *target = 0;
            for (int frame = 0; frame < frames; frame++)
                *target += stored[at + frame * steps.frame];
        }
    }
    return PLN_OK;
}

static pln_status load_patch_weight(pln_vision *vision) {
    pln_qwen *qwen = vision->tower;
    const pln_tensor_info *info = find(vision, PATCH_WEIGHT);
    int64_t count = (int64_t)vision->hidden_size * qwen->frames * pln_patch_size(vision);
    float *stored = malloc((size_t)count * sizeof *stored);
    if (!stored)
        return pln_out_of_memory();
    int parts = info->shape.rank == 4 ? 2 : 1;
    int64_t rows = count / parts / info->shape.dims[info->shape.rank - 1];
    pln_status status = PLN_OK;
    for (int i = 0; i < parts && !status; i++)
        status = pln_checkpoint_read_rows(vision->weights.checkpoint,
                                          (i ? find(vision, SECOND_FRAME) : info)->name, 0, rows,
                                          PLN_F32, stored + i * count / parts);
    patch_source source = {vision, stored, find_patch_layout(vision), qwen->frames};
    if (!status)
        status = pln_weight_new(vision->weights.device, &PLAIN_F32,
                                PLN_SHAPE(vision->hidden_size, pln_patch_size(vision)), fold_frames,
                                &source, &qwen->patch_embedding.weight);
    free(stored);
    return status;
}

static pln_status load(pln_vision *vision) {
    pln_qwen *qwen = vision->tower;
    PLN_TRY(load_patch_weight(vision));
    return pln_checkpoint_load_tensor(vision->weights.checkpoint,
                                      find(vision, POSITION_TABLE)->name, vision->weights.device,
                                      PLN_F32, &qwen->position_table);
}

static void release(pln_vision *vision) {
    pln_qwen *qwen = vision->tower;
    pln_tensor_free(qwen->patch_embedding.weight);
    pln_tensor_free(qwen->position_table);
}

#define KIND                                                                                       \
    .plan = plan, .load = load, .release = release, .record = pln_qwen_record,                     \
    .has_rope_axes = true, .projector_types = {"qwen3vl_merger", "qwen3vl_merger"},                \
    .token_text = "<|image_pad|>", .fits = pln_qwen_projector_fits,                                \
    .translate = pln_qwen_translate_projector

const pln_tower_kind pln_qwen_tower = {KIND}, pln_qwen_deep_tower = {KIND};
