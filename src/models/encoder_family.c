#include "models/encoder_family.h"

#include <stdlib.h>

pln_status pln_encoder_network_plan(pln_encoder_network *network, const pln_encoder_family *family,
                                    const pln_checkpoint *checkpoint, pln_device *device,
                                    bool with_classifier) {
    network->family = family;
    network->weights = (pln_weight_list){.checkpoint = checkpoint, .device = device};
    return family->plan(network, with_classifier);
}

/* The weights' slots lie in the model, so they go first. */
void pln_encoder_network_free(pln_encoder_network *network) {
    pln_weight_list_free(&network->weights);
    free(network->model);
}

const pln_tensor_info *pln_find_classifier(const pln_checkpoint *checkpoint) {
    static const char *const names[] = {"classifier.weight", "classifier.out_proj.weight",
                                        "score.weight", "cls.output.weight"};
    const pln_tensor_info *found = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names && !found; i++)
        found = pln_checkpoint_find(checkpoint, names[i]);
    return found;
}
