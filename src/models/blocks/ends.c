#include "models/blocks/ends.h"

#include <stdio.h>
#include <stdlib.h>

#define INTO(member) PLN_INTO(pln_ends, member)

const pln_weight_spec PLN_ENDS[] = {
    {"model.embed_tokens",
     "token_embd",
     {PLN_VOCABULARY, PLN_HIDDEN},
     PLN_GATHERED,
     INTO(embedding)},
    {"model.norm", "output_norm", {PLN_HIDDEN}, INTO(norm)},
    {"lm_head", "output", {PLN_UNTIED, PLN_HIDDEN}, PLN_GATHERED, INTO(head)},
    {0},
};

const pln_weight_spec PLN_ENDS_ONE_PLUS[] = {
    {"model.embed_tokens",
     "token_embd",
     {PLN_VOCABULARY, PLN_HIDDEN},
     PLN_GATHERED,
     INTO(embedding)},
    {"model.norm", "output_norm", {PLN_HIDDEN}, INTO(norm), .gguf_fold = PLN_FOLD_PLUS_ONE},
    {"lm_head", "output", {PLN_UNTIED, PLN_HIDDEN}, PLN_GATHERED, INTO(head)},
    {0},
};

/* Whether two matrices agree at points spread through them. A failure to read counts as a
 * difference, and loading then reports it. */
static bool look_alike(const pln_checkpoint *checkpoint, const pln_tensor_info *a,
                       const pln_tensor_info *b, const pln_network *network) {
    enum { SAMPLES = 8 };
    const pln_shape shapes[] = {a->shape, b->shape};
    for (size_t i = 0; i < 2; i++)
        if (shapes[i].rank != 2 || shapes[i].dims[1] != network->hidden_size)
            return false;
    size_t columns = (size_t)network->hidden_size;
    float *rows = malloc(2 * columns * sizeof *rows);
    bool alike = rows != NULL;
    for (int64_t i = 0; i < SAMPLES && alike; i++) {
        int64_t row = i * (network->vocabulary - 1) / (SAMPLES - 1);
        alike = !pln_checkpoint_read_rows(checkpoint, a->name, row, 1, PLN_F32, rows) &&
                !pln_checkpoint_read_rows(checkpoint, b->name, row, 1, PLN_F32, rows + columns);
        for (size_t column = 0; column < columns && alike; column++)
            alike = rows[column] == rows[columns + column];
    }
    free(rows);
    return alike;
}

/* Some tied checkpoints store the head as well. A copy is not worth its memory, but a head that
 * differs wins over the flag, as it does in transformers. */
static bool is_tied(const pln_network *network, pln_config config, const char *embedding) {
    const pln_checkpoint *checkpoint = network->weights.checkpoint;
    char name[64];
    (void)snprintf(name, sizeof name, "%s.weight", embedding);
    const pln_tensor_info *head = pln_checkpoint_find(checkpoint, "lm_head.weight");
    const pln_tensor_info *table = pln_checkpoint_find(checkpoint, name);
    /* A multimodal checkpoint has the flag at its root, in its text_config, or in both. */
    pln_config root = {pln_checkpoint_config_json(checkpoint), config.status};
    const char *key = "tie_word_embeddings";
    bool at_root = pln_config_flag(root, key, pln_config_flag(config, key, !head));
    if (!(at_root || pln_config_flag(config, key, false)) || *config.status)
        return false;
    return !head || !table || look_alike(checkpoint, head, table, network);
}

/* An adapter's pair for lm_head applies to a tied embedding too, but only where that is the head.
 */
static void note_head(pln_network *network, pln_projection *head) {
    pln_weight_list *list = &network->weights;
    for (pln_wanted_weight *item = list->items; item < list->items + list->count; item++) {
        if (item->slot == &head->weight) {
            item->linear = head;
            network->head = item->info;
        }
    }
}

void pln_want_ends(pln_planner *p, const pln_weight_spec *table, pln_ends *ends) {
    pln_weight_list *list = &p->network->weights;
    if (*p->config.status || list->status)
        return;
    bool tied = p->network->headless || is_tied(p->network, p->config, table->name);
    p->sizes[PLN_UNTIED] = tied ? 0 : p->sizes[PLN_VOCABULARY];
    pln_want_table(p, -1, table, ends);
    if (!list->status)
        note_head(p->network, tied ? &ends->embedding : &ends->head);
    if (!tied)
        pln_note_looked_up(p, &ends->embedding);
}

void pln_note_looked_up(pln_planner *p, const pln_projection *table) {
    pln_weight_list *list = &p->network->weights;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].slot == &table->weight)
            pln_note_unread(list, &list->items[i], list->items[i].device_bytes);
}

pln_value pln_insert_images(const pln_pass *pass, pln_value x) {
    const pln_image_rows *images = &pass->images;
    return images->planes ? pln_scatter_rows(pass->g, x, images->indices, images->features[0]) : x;
}

pln_value pln_look_up(const pln_pass *pass, pln_projection table, pln_value tokens) {
    pln_graph *g = pass->g;
    const pln_network *network = pass->network;
    if (!pln_holds_ends(network))
        return pln_zero_rows(pass, tokens, network->hidden_size);
    if (!table.outputs.size)
        return pln_embed(g, pln_input(g, table.weight), tokens);
    pln_value rows = pln_embed(g, pln_input(g, table.weight),
                               pln_gather_rows(g, pln_input(g, network->token_numbers), tokens));
    pln_value is_own = pln_gather_rows(g, pln_input(g, network->token_is_own), tokens);
    /* Adding this zero keeps every bit, even of the other one. */
    pln_value nothing = pln_constant(g, PLN_F32, PLN_SHAPE(1), &(float){-0.0f});
    return pln_all_reduce(g, network->share.group, pln_where(g, is_own, rows, nothing));
}

pln_value pln_embed_tokens(const pln_pass *pass, const pln_ends *ends, pln_value tokens) {
    return pln_insert_images(pass, pln_look_up(pass, ends->embedding, tokens));
}

pln_value pln_logits(const pln_pass *pass, const pln_ends *ends, pln_value normed) {
    if (pass->normed)
        *pass->normed = normed;
    if (pass->skips_logits)
        return normed;
    return pln_project(pass, normed, ends->head.weight ? ends->head : ends->embedding);
}
