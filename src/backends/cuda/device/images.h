/* The compiled kernels that the build embeds. */
#ifndef PLANISH_CUDA_IMAGES_H
#define PLANISH_CUDA_IMAGES_H

#include <stddef.h>

typedef struct pln_cuda_image {
    const char *module;
    const char *target; /* "hopper" or "portable" */
    const unsigned char *fatbin;
} pln_cuda_image;

extern const pln_cuda_image pln_cuda_images[];
extern const size_t pln_cuda_image_count;

#endif
