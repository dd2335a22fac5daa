/* What the readers of PyTorch's quantised weights share. Each joins a weight's tensors into one,
 * from their headers and the config alone. */
#ifndef PLANISH_FORMATS_QUANTIZED_H
#define PLANISH_FORMATS_QUANTIZED_H

#include "formats/packing.h"

typedef struct pln_quantized {
    pln_checkpoint *checkpoint;
    const pln_json *settings; /* quantization_config, or NULL */
    pln_stored_tensor *codes;
    int stem_length; /* of the codes' name: what the names of the other parts start with */
    pln_packing packing;
} pln_quantized;

/* The tensor whose name is the stem and then `suffix`, or NULL. */
pln_stored_tensor *pln_quantized_part(const pln_quantized *q, const char *suffix);

/* Makes a part the weight's, and gives its place; none for NULL. */
pln_file_position pln_take_part(pln_stored_tensor *weight, pln_stored_tensor *part);

bool pln_has_type(const pln_stored_tensor *tensor, const char *type);
bool pln_has_shape(const pln_stored_tensor *tensor, pln_shape shape);

/* Sets the packing's scale type from a tensor of f32, f16 or bf16. */
pln_status pln_take_float_scales(pln_quantized *q, pln_stored_tensor *scales);

/* The last step, once the packing is filled in. `encoding` has the bits and the kind of code, and
 * `kind` names it for people. */
pln_status pln_finish_quantized(pln_quantized *q, pln_encoding encoding, const char *kind);

#endif
