// decode_panels_matrices for integer codes of 2, 3, 5 or 6 bits.
#define ODD_INTEGERS
#include "backends/vulkan/linear/decode_panels_matrices.comp"
