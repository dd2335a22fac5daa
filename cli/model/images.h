/* The images that a command was given. */
#ifndef CLI_IMAGES_H
#define CLI_IMAGES_H

#include "model/open.h"

/* Start from {0}. */
typedef struct cli_images {
    pln_image *items[CLI_MAX_TEXTS];
    size_t count;
} cli_images;

#define CLI_IMAGE_TOKENS_OPTION(call)                                                              \
    {                                                                                              \
        "image-tokens", 0, "N", "shrink each image to at most N tokens (2048; Gemma: 280)",        \
            .integer = &(call)->context.image_tokens, .min = 1, .max = 65536                       \
    }

pln_status cli_add_image(cli_images *images, const char *path);
pln_status cli_add_images(cli_images *images, const cli_texts *paths);

/* Frees all but the first `count`. */
void cli_keep_images(cli_images *images, size_t count);

/* Frees the first `count`. */
void cli_drop_images(cli_images *images, size_t count);

/* Fails, saying why, if there are images and the model takes none. */
pln_status cli_check_images(const cli_model *model, const cli_images *images);

#endif
