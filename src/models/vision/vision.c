#include "models/vision/vision.h"

#include "formats/gguf/config.h"
#include "models/families/table.h"
#include "models/vision/projector.h"

#include <stdlib.h>
#include <string.h>

static pln_status plan(pln_vision *vision, int text_hidden_size) {
    const pln_checkpoint *model = vision->weights.checkpoint;
    const pln_family *family = pln_family_of_config(pln_checkpoint_config_json(model));
    if (pln_gguf_architecture(model) && family && family->tower.kind) {
        PLN_TRY(pln_open_projector(model, family, &vision->projector));
        vision->weights.checkpoint = vision->projector;
    }
    pln_status status = PLN_OK;
    pln_config root = {pln_checkpoint_config_json(vision->weights.checkpoint), &status};
    const char *type = pln_config_text(root, "model_type", "");
    if (!family || !family->tower.kind || strcmp(type, family->model_type) != 0)
        return pln_fail(
            PLN_ERROR_UNSUPPORTED,
            "this %.40s model takes no images (those of Gemma 4, Qwen3-VL and Qwen3.5 do)", type);
    if (!pln_json_object(root.json, "vision_config"))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "the checkpoint takes no images: its config has no vision_config");
    vision->kind = family->tower.kind;
    vision->image_token =
        pln_config_count(root, "image_token_id", family->tower.image_token, INT32_MAX);
    PLN_TRY(status);
    PLN_TRY(vision->kind->plan(vision, root, text_hidden_size));
    return vision->weights.status;
}

pln_status pln_vision_plan(pln_vision *vision, const pln_checkpoint *checkpoint, pln_device *device,
                           int text_hidden_size) {
    vision->weights = (pln_weight_list){.checkpoint = checkpoint, .device = device};
    pln_status status = plan(vision, text_hidden_size);
    if (!status)
        return PLN_OK;
    pln_vision_free(vision);
    return pln_in_context(status, pln_checkpoint_path(checkpoint));
}

pln_status pln_vision_load(pln_vision *vision, const pln_model_options *options) {
    pln_weight_list *list = &vision->weights;
    pln_model_options quiet = *options;
    quiet.on_warning = NULL; /* the text model's weights are not unused */
    PLN_TRY(pln_weight_list_load(list, &quiet));
    if (vision->kind->load)
        PLN_TRY(vision->kind->load(vision));
    pln_checkpoint_free(vision->projector);
    vision->projector = NULL;
    if (options->on_progress &&
        !options->on_progress(options->user, list->device_bytes, list->device_bytes))
        return pln_fail(PLN_ERROR_CANCELLED, "loading was cancelled");
    return PLN_OK;
}

void pln_vision_free(pln_vision *vision) {
    pln_weight_list_free(&vision->weights);
    if (vision->tower && vision->kind->release)
        vision->kind->release(vision);
    pln_checkpoint_free(vision->projector);
    free(vision->tower);
    *vision = (pln_vision){0};
}
