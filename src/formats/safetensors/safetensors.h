/* The steps of opening a folder of safetensors, in order. */
#ifndef PLANISH_FORMATS_SAFETENSORS_H
#define PLANISH_FORMATS_SAFETENSORS_H

#include "formats/contents.h"
#include "formats/listing.h"

/* Chooses the files that hold the weights, and opens them as the checkpoint's. */
pln_status pln_shards_open(pln_checkpoint *checkpoint, const pln_listing *listing,
                           const pln_checkpoint_options *options);

/* Adds one file's tensors, and the first file's metadata. */
pln_status pln_safetensors_read(pln_checkpoint *checkpoint, const pln_file *file);

/* Makes one weight of each set of codes, scales and biases that MLX wrote, and refuses every other
 * kind of quantisation. The tensors must be sorted, and stay so. */
pln_status pln_mlx_join_weights(pln_checkpoint *checkpoint);

/* Names a multimodal checkpoint's text model as a plain one is named, and stacks each layer's
 * experts. The tensors must be sorted, and stay so. */
pln_status pln_safetensors_translate(pln_checkpoint *checkpoint);

#endif
