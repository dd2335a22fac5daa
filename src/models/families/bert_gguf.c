/* Undoes what llama.cpp's converter does to BERT, which has none of a decoder's names. RoBERTa and
 * XLM-RoBERTa are stored as BERT, without the positions that they never use. */
#include "models/families/bert_gguf.h"

#include "formats/gguf/config.h"

#include <stdio.h>
#include <string.h>

static const pln_renaming NAMES[] = {
    {"token_embd", "embeddings.word_embeddings"},
    {"position_embd", "embeddings.position_embeddings"},
    {"token_types", "embeddings.token_type_embeddings"},
    {"token_embd_norm", "embeddings.LayerNorm"},
    {"attn_q", "attention.self.query"},
    {"attn_k", "attention.self.key"},
    {"attn_v", "attention.self.value"},
    {"attn_output", "attention.output.dense"},
    {"attn_output_norm", "attention.output.LayerNorm"},
    {"ffn_up", "intermediate.dense"},
    {"ffn_down", "output.dense"},
    {"layer_output_norm", "output.LayerNorm"},
    {"cls", "classifier.dense"},
    {"cls.output", "classifier.out_proj"},
};

static pln_status rename_tensor(pln_checkpoint *checkpoint, pln_tensor_info *info) {
    const char *rest = info->name, *layer = "";
    int digits = 0;
    if (strncmp(rest, "blk.", strlen("blk.")) == 0) {
        layer = rest + strlen("blk.");
        digits = (int)strspn(layer, "0123456789");
        if (!digits || layer[digits] != '.')
            return PLN_OK;
        rest = layer + ++digits;
    }
    size_t stem = strrchr(rest, '.') ? (size_t)(strrchr(rest, '.') - rest) : strlen(rest);
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
        if (strlen(NAMES[i].from) != stem || strncmp(NAMES[i].from, rest, stem) != 0)
            continue;
        char name[PLN_MAX_NAME_BYTES + 64];
        (void)snprintf(name, sizeof name, "%s%.*s%s%s", digits ? "encoder.layer." : "", digits,
                       layer, NAMES[i].to, rest + stem);
        return pln_checkpoint_rename(checkpoint, info, name);
    }
    return PLN_OK;
}

static pln_status add_row_count(pln_checkpoint *checkpoint, const char *name, const char *key) {
    pln_stored_tensor *table = pln_checkpoint_find_stored(checkpoint, name);
    if (!table)
        return PLN_OK;
    pln_shape *shape = &table->info.shape;
    if (shape->rank == 1) /* some writers drop the axis of a table that has one row */
        *shape = PLN_SHAPE(1, shape->dims[0]);
    return pln_json_set(checkpoint->config, key, pln_json_new_integer(shape->dims[0]));
}

static pln_status add_settings(pln_checkpoint *checkpoint) {
    const pln_gguf_value *key = pln_checkpoint_key(checkpoint, "bert.attention.layer_norm_epsilon");
    pln_json *eps = NULL;
    if (pln_gguf_count(key) == 1)
        PLN_TRY(pln_gguf_number_json(key, 0, &eps));
    if (eps)
        PLN_TRY(pln_json_set(checkpoint->config, "layer_norm_eps", eps));
    PLN_TRY(add_row_count(checkpoint, "cls.output.weight", "num_labels"));
    PLN_TRY(add_row_count(checkpoint, "token_embd.weight", "vocab_size"));
    PLN_TRY(add_row_count(checkpoint, "position_embd.weight", "max_position_embeddings"));
    return add_row_count(checkpoint, "token_types.weight", "type_vocab_size");
}

pln_status pln_bert_from_gguf(pln_checkpoint *checkpoint) {
    PLN_TRY(add_settings(checkpoint));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++)
        PLN_TRY(rename_tensor(checkpoint, &pln_stored_tensors(checkpoint)[i].info));
    return PLN_OK;
}
