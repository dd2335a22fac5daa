/* Opening a checkpoint. The formats read the file, and its family then says what the converter did,
 * so that the config and the tensors show as Hugging Face has them. */
#include "formats/gguf/config.h"
#include "formats/gguf/tensors.h"
#include "formats/view.h"
#include "models/families/table.h"

#include <stdio.h>
#include <string.h>

static const pln_weight_spec *find_in_table(const pln_weight_spec *table, pln_gguf_name name) {
    for (const pln_weight_spec *row = table; row && pln_is_row(row); row++)
        if (row->gguf &&
            (row->bare ? strcmp(name.stem, row->gguf) == 0 : pln_gguf_has_stem(name, row->gguf)))
            return row;
    return NULL;
}

static const pln_weight_spec *find_row(const pln_family *family, pln_gguf_name name) {
    if (name.layer < 0)
        return find_in_table(family->ends, name);
    const pln_weight_spec *row = NULL;
    for (int i = 0; i < PLN_MAX_LAYER_TABLES && !row; i++)
        row = find_in_table(family->layers[i], name);
    return row;
}

/* The converter drops an axis of size one. */
static void restore_unit_axis(const pln_weight_spec *row, pln_shape *shape) {
    if (shape->rank != pln_row_rank(row) - 1)
        return;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (row->shape[axis] != PLN_ONE)
            continue;
        memmove(shape->dims + axis + 1, shape->dims + axis,
                (size_t)(shape->rank++ - axis) * sizeof *shape->dims);
        shape->dims[axis] = 1;
        return;
    }
}

static pln_status translate_tensor(pln_checkpoint *checkpoint, const pln_family *family,
                                   pln_stored_tensor *tensor) {
    pln_gguf_name name = pln_gguf_parse_name(tensor->info.name);
    const pln_weight_spec *row = find_row(family, name);
    const char *layer_prefix = pln_layer_prefix(family);
    if (family->draft_head && name.layer >= 0 && name.layer == pln_gguf_draft_layer(checkpoint)) {
        layer_prefix = family->draft_head->layer_prefix;
        name.layer = row ? 0 : -1;
        row = row ? row : find_in_table(family->draft_head->weights, name);
    }
    if (!row)
        return PLN_OK;
    bool is_weight = row->bare || strcmp(name.suffix, ".weight") == 0;
    if (!is_weight && strcmp(name.suffix, ".bias") != 0)
        return PLN_OK;
    char text[PLN_MAX_NAME_BYTES], prefix[64] = "";
    if (name.layer >= 0)
        (void)snprintf(prefix, sizeof prefix, "%s%d.", layer_prefix, name.layer);
    (void)snprintf(text, sizeof text, "%s%s%s", prefix, row->name, row->bare ? "" : name.suffix);
    PLN_TRY(pln_checkpoint_rename(checkpoint, &tensor->info, text));
    if (is_weight)
        restore_unit_axis(row, &tensor->info.shape);
    if (row->gguf_interleaves)
        return pln_view_interleaved(tensor, pln_setting_size(checkpoint, "head_dim"));
    return row->gguf_fold && is_weight ? pln_view_unfolded(tensor, row->gguf_fold) : PLN_OK;
}

static pln_status translate_decoder(pln_checkpoint *checkpoint, const pln_family *family) {
    const pln_gguf_dialect *dialect = &family->gguf;
    PLN_TRY(pln_set_text(checkpoint->config, "model_type",
                         dialect->model_type ? dialect->model_type : family->model_type));
    PLN_TRY(pln_gguf_add_decoder_settings(checkpoint));
    PLN_TRY(pln_gguf_set_draft_layers_apart(checkpoint, family->draft_head != NULL));
    if (dialect->translate)
        PLN_TRY(dialect->translate(checkpoint));
    bool wants_qkv_joined = find_row(family, pln_gguf_parse_name("blk.0.attn_qkv"));
    PLN_TRY(pln_gguf_split_usual_joints(checkpoint, !wants_qkv_joined));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++)
        PLN_TRY(translate_tensor(checkpoint, family, &pln_stored_tensors(checkpoint)[i]));
    return PLN_OK;
}

/* A file of an architecture that no family claims opens too, under its own tensor names. */
static pln_status translate_gguf(pln_checkpoint *checkpoint, const char *architecture) {
    const pln_family *family = pln_family_of_architecture(architecture);
    PLN_TRY(family ? translate_decoder(checkpoint, family)
                   : pln_translate_encoder(checkpoint, architecture));
    checkpoint->config_text = pln_checkpoint_copy_json(checkpoint, checkpoint->config);
    return checkpoint->config_text ? PLN_OK : pln_out_of_memory();
}

static pln_status translate(pln_checkpoint *checkpoint) {
    const char *architecture = pln_gguf_architecture(checkpoint);
    if (architecture) {
        PLN_TRY(pln_in_context(translate_gguf(checkpoint, architecture), checkpoint->path));
        return pln_checkpoint_sort(checkpoint);
    }
    const pln_family *family = pln_family_of_config(checkpoint->config);
    if (!family || !family->translate_folder)
        return PLN_OK;
    return pln_in_context(family->translate_folder(checkpoint), checkpoint->path);
}

pln_status pln_checkpoint_open(const char *path, const pln_checkpoint_options *options,
                               pln_checkpoint **checkpoint) {
    PLN_TRY(pln_checkpoint_open_as_stored(path, options, checkpoint));
    pln_status status = translate(*checkpoint);
    if (status) {
        pln_checkpoint_free(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}
