/* The steps of opening a folder of safetensors, in order. */
#ifndef PLANISH_FORMATS_SAFETENSORS_H
#define PLANISH_FORMATS_SAFETENSORS_H

#include "formats/listing.h"
#include "formats/safetensors/quantized.h"

/* Chooses the files that hold the weights, and opens them as the checkpoint's. */
pln_status pln_shards_open(pln_checkpoint *checkpoint, const pln_listing *listing,
                           const pln_checkpoint_options *options);

/* Adds one file's tensors, and the first file's metadata. */
pln_status pln_safetensors_read(pln_checkpoint *checkpoint, const pln_file *file);

/* Makes one tensor of each quantised weight's codes, scales and other parts, and refuses the kinds
 * of quantisation that it does not know. The tensors must be sorted, and stay so. */
pln_status pln_join_quantized_weights(pln_checkpoint *checkpoint);

/* Its readers: of all MLX's weights, where `settings` may be NULL; of one NAME.qweight; and of one
 * weight with these scales. */
pln_status pln_mlx_join_weights(pln_checkpoint *checkpoint, const pln_json *settings);
pln_status pln_join_gptq(pln_quantized *q, bool is_awq);
pln_status pln_join_scaled(pln_quantized *q, pln_stored_tensor *scales);

/* Names a multimodal checkpoint's text model as a plain one is named, and stacks each layer's
 * experts. The tensors must be sorted, and stay so. */
pln_status pln_safetensors_translate(pln_checkpoint *checkpoint);

#endif
