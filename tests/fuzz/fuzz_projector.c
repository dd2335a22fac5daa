/* The input is an mmproj file, which stands for its model too. */
#include "checkpoint_harness.h"

#include "models/families/table.h"
#include "models/vision/projector.h"
#include "models/vision/vision.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[PATH_BYTES];
    write_scratch("mmproj.gguf", data, size, path);
    pln_checkpoint *model = open_and_walk(path);
    pln_vision vision = {0};
    if (model &&
        !pln_open_projector(model, pln_family_of_architecture("qwen3vl"), &vision.projector))
        (void)pln_vision_configure(&vision, vision.projector);
    pln_vision_free(&vision);
    pln_checkpoint_free(model);
    (void)unlink(path);
    return 0;
}
