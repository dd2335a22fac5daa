// decode_panels_matrices for dense weights in 16 bits.
#define DENSE_HALVES
#include "backends/vulkan/linear/decode_panels_matrices.comp"
