#include "formats/gguf/tensors.h"

#include "formats/gguf/config.h"
#include "formats/view.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_SIZE = PLN_MAX_NAME_BYTES + 64 };

pln_gguf_name pln_gguf_parse_name(const char *name) {
    pln_gguf_name parts = {.layer = -1, .stem = name};
    const char *layer = name + strnlen(name, strlen("blk."));
    size_t digits = strncmp(name, "blk.", strlen("blk.")) == 0 ? strspn(layer, "0123456789") : 0;
    if (digits > 0 && digits < 10 && layer[digits] == '.') {
        parts.layer = (int)strtol(layer, NULL, 10);
        parts.stem = layer + digits + 1;
    }
    const char *dot = strrchr(parts.stem, '.');
    parts.suffix = dot ? dot : parts.stem + strlen(parts.stem);
    return parts;
}

bool pln_gguf_has_stem(pln_gguf_name name, const char *stem) {
    size_t length = (size_t)(name.suffix - name.stem);
    return strlen(stem) == length && strncmp(stem, name.stem, length) == 0;
}

pln_joint pln_gguf_qkv_joint(const pln_checkpoint *checkpoint) {
    int64_t keys = pln_setting_size(checkpoint, "num_key_value_heads") *
                   pln_setting_size(checkpoint, "head_dim");
    return (pln_joint){"attn_qkv", {"attn_q", "attn_k", "attn_v"}, keys};
}

pln_status pln_gguf_split(pln_checkpoint *checkpoint, size_t index, pln_joint joint) {
    const pln_stored_tensor whole = pln_stored_tensors(checkpoint)[index];
    pln_gguf_name name = pln_gguf_parse_name(whole.info.name);
    if (name.layer < 0 || !pln_gguf_has_stem(name, joint.stem))
        return PLN_OK;
    int count = joint.parts[2] ? 3 : 2;
    int64_t end = pln_matrix_rows(&whole);
    int64_t later_rows = joint.later_rows ? joint.later_rows : end / count;
    for (int i = count - 1; i >= 0; i--) {
        pln_stored_tensor part = whole;
        int64_t rows = i ? later_rows : end;
        end -= rows;
        PLN_TRY(pln_view_rows(&part, end, rows));
        char text[NAME_SIZE];
        (void)snprintf(text, sizeof text, "blk.%d.%s%s", name.layer, joint.parts[i], name.suffix);
        PLN_TRY(pln_checkpoint_rename(checkpoint, &part.info, text));
        if (i)
            PLN_TRY(pln_checkpoint_add_tensor(checkpoint, &part));
        else
            pln_stored_tensors(checkpoint)[index] = part;
    }
    return PLN_OK;
}

pln_status pln_gguf_split_usual_joints(pln_checkpoint *checkpoint, bool with_qkv) {
    pln_joint experts = {"ffn_gate_up_exps", {"ffn_gate_exps", "ffn_up_exps"}, 0};
    pln_joint qkv = pln_gguf_qkv_joint(checkpoint);
    for (size_t i = 0, count = pln_checkpoint_tensor_count(checkpoint); i < count; i++) {
        PLN_TRY(pln_gguf_split(checkpoint, i, experts));
        if (with_qkv)
            PLN_TRY(pln_gguf_split(checkpoint, i, qkv));
    }
    return PLN_OK;
}

int64_t pln_gguf_draft_layer(const pln_checkpoint *checkpoint) {
    return pln_setting_size(checkpoint, "mtp_num_hidden_layers")
               ? pln_setting_size(checkpoint, "num_hidden_layers")
               : -1;
}

pln_status pln_gguf_set_draft_layers_apart(pln_checkpoint *checkpoint, bool keeps_first) {
    int64_t first = pln_gguf_draft_layer(checkpoint);
    if (first < 0)
        return PLN_OK;
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_tensor_info *info = &pln_stored_tensors(checkpoint)[i].info;
        if (pln_gguf_parse_name(info->name).layer < first + keeps_first)
            continue;
        char text[NAME_SIZE];
        (void)snprintf(text, sizeof text, "mtp.%s", info->name);
        PLN_TRY(pln_checkpoint_rename(checkpoint, info, text));
    }
    return pln_checkpoint_sort(checkpoint);
}
