#ifndef PLANISH_CUDA_HEADS_ARGUMENTS_H
#define PLANISH_CUDA_HEADS_ARGUMENTS_H

/* These kernels take a pln_cuda_heads. */
enum { PLN_HEADS_THREADS = 256 };

#endif
