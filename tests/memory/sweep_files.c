/* Checkpoints, tokenizers, chat templates and images, each without a model. */
#include <stdlib.h>
#include <string.h>

#include "sweep.h"

static void see_contents(const pln_checkpoint *checkpoint) {
    sweep_see_text(pln_checkpoint_config(checkpoint));
    for (size_t i = 0; i < pln_checkpoint_metadata_count(checkpoint); i++) {
        sweep_see_text(pln_checkpoint_metadata_key(checkpoint, i));
        sweep_see_text(pln_checkpoint_metadata_value(checkpoint, i));
    }
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        const pln_tensor_info *info = pln_checkpoint_tensor(checkpoint, i);
        sweep_see_text(info->name);
        sweep_see_text(info->type);
        sweep_see(info->shape.dims, (size_t)info->shape.rank * sizeof *info->shape.dims);
    }
}

static void ignore_warning(void *user, const char *message) {
    (void)user;
    (void)message;
}

/* Takes a checkpoint, and the name of a matrix in it. */
void sweep_checkpoint(char *const *paths) {
    pln_device *device = sweep_borrow_device();
    pln_checkpoint *checkpoint;
    pln_memory_estimate estimate;
    pln_tensor *tensor;
    static float row[4096];
    sweep_begin();
    CALL(pln_checkpoint_open(paths[0], &(pln_checkpoint_options){.on_warning = ignore_warning},
                             &checkpoint));
    see_contents(checkpoint);
    CALL(pln_model_estimate(device, checkpoint, NULL, &estimate));
    sweep_see((uint64_t[]){estimate.weight_bytes, estimate.cache_bytes, estimate.working_bytes},
              3 * sizeof(uint64_t));
    CALL(pln_checkpoint_read_rows(checkpoint, paths[1], 1, 1, PLN_F32, row));
    sweep_see(row, sizeof row);
    CALL(pln_checkpoint_load_tensor(checkpoint, paths[1], device, PLN_F16, &tensor));
    sweep_see_tensor(tensor);
    pln_tensor_free(tensor);
    pln_checkpoint_free(checkpoint);
    sweep_return_device(device);
}

static void see_and_free_ids(int32_t *ids, size_t count) {
    sweep_see(ids, count * sizeof *ids);
    pln_free(ids);
}

static void see_and_free_text(char *text) {
    sweep_see_text(text);
    pln_free(text);
}

static void decode(const pln_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    char *whole;
    CALL(pln_tokenizer_decode(tokenizer, ids, count, NULL, &whole, NULL));
    see_and_free_text(whole);
    pln_decoder *decoder;
    const char *piece;
    CALL(pln_decoder_new(tokenizer, NULL, &decoder));
    for (size_t i = 0; i < count; i++) {
        CALL(pln_decoder_push(decoder, ids[i], &piece, NULL));
        sweep_see_text(piece);
    }
    CALL(pln_decoder_finish(decoder, &piece, NULL));
    sweep_see_text(piece);
    pln_decoder_free(decoder);
}

static void use_template(const pln_chat_template *chat, const char *messages, const char *tools) {
    const pln_message question = {.role = "user", .content = "Why <s>?", .image_count = 1};
    pln_chat_options options = {.tools = tools, .variables = "{\"heat\": 2.5e2}"};
    int32_t *ids;
    size_t count;
    char *text;
    CALL(pln_chat_encode(chat, &question, 1, NULL, &ids, &count));
    see_and_free_ids(ids, count);
    CALL(pln_chat_render_json(chat, messages, &options, &text, NULL));
    see_and_free_text(text);
}

/* Takes a checkpoint and a text, and then, if it has a template, messages and tools as JSON. */
void sweep_text(char *const *paths) {
    pln_checkpoint *checkpoint;
    pln_tokenizer *tokenizer;
    pln_chat_template *chat = NULL;
    int32_t *ids;
    size_t count;
    sweep_begin();
    CALL(pln_checkpoint_open(paths[0], &(pln_checkpoint_options){.no_weights = true}, &checkpoint));
    CALL(pln_tokenizer_load(checkpoint, &tokenizer));
    CALL(pln_tokenizer_encode(tokenizer, paths[1], strlen(paths[1]), NULL, &ids, &count));
    decode(tokenizer, ids, count);
    see_and_free_ids(ids, count);
    if (paths[2]) {
        CALL(pln_chat_template_load(checkpoint, tokenizer, &chat));
        use_template(chat, paths[2], paths[3]);
    }
    pln_chat_template_free(chat);
    pln_tokenizer_free(tokenizer);
    pln_checkpoint_free(checkpoint);
}

void sweep_images(char *const *paths) {
    sweep_begin();
    for (; *paths; paths++) {
        pln_image *image, *copy;
        CALL(pln_image_load(*paths, NULL, &image));
        int width = pln_image_width(image), height = pln_image_height(image);
        CALL(pln_image_new(pln_image_pixels(image), width, height, 3, 0, &copy));
        sweep_see(pln_image_pixels(copy), (size_t)width * (size_t)height * 3);
        pln_image_free(copy);
        pln_image_free(image);
    }
}
