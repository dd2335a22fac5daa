#include "model/images.h"

pln_status cli_add_image(cli_images *images, const char *path) {
    if (images->count == CLI_MAX_TEXTS)
        return pln_fail(PLN_ERROR_LIMIT, "there may be at most %d images", CLI_MAX_TEXTS);
    pln_status status = pln_image_load(path, NULL, &images->items[images->count]);
    images->count += !status;
    return status;
}

pln_status cli_add_images(cli_images *images, const cli_texts *paths) {
    pln_status status = PLN_OK;
    for (size_t i = 0; i < paths->count && !status; i++)
        status = cli_add_image(images, paths->items[i]);
    return status;
}

void cli_keep_images(cli_images *images, size_t count) {
    while (images->count > count)
        pln_image_free(images->items[--images->count]);
}

void cli_drop_images(cli_images *images, size_t count) {
    for (size_t i = 0; i < count; i++)
        pln_image_free(images->items[i]);
    images->count -= count;
    for (size_t i = 0; i < images->count; i++)
        images->items[i] = images->items[i + count];
}

pln_status cli_check_images(const cli_model *model, const cli_images *images) {
    size_t tokens;
    return images->count ? pln_context_image_tokens(model->context, images->items[0], &tokens)
                         : PLN_OK;
}
