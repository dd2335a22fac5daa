/* The input is an mmproj file, which stands for its model too. */
#include "checkpoint_harness.h"

#include "models/families/table.h"
#include "models/vision/projector.h"
#include "models/vision/vision.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[PATH_BYTES];
    write_scratch("mmproj.gguf", data, size, path);
    pln_checkpoint *model = open_and_walk(path);
    for (int i = 0; model && i < 2; i++) {
        const pln_family *family = pln_family_of_architecture(i ? "gemma4" : "qwen3vl");
        pln_vision vision = {.kind = family->tower.kind};
        pln_status status = pln_open_projector(model, family, &vision.projector);
        /* With no device, listing ends at the first matrix. */
        vision.weights.checkpoint = vision.projector;
        if (!status)
            (void)vision.kind->plan(
                &vision, (pln_config){pln_checkpoint_config_json(vision.projector), &status}, 64);
        pln_vision_free(&vision);
    }
    pln_checkpoint_free(model);
    (void)unlink(path);
    return 0;
}
