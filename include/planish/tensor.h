/* Tensors: contiguous row-major arrays in a device's memory.
 *
 * Writes, reads and copies queue in order with the device's programs, so none needs a barrier.
 * Any thread may call these functions, but two that use the same bytes, one of them to write, must
 * take turns. Offsets and sizes count bytes.
 *
 * The caller frees each tensor that it makes, at any time: views, graphs and programs keep the
 * tensors that they use alive, and a tensor keeps its device. */
#ifndef PLANISH_TENSOR_H
#define PLANISH_TENSOR_H

#include <planish/device.h>

typedef struct pln_tensor pln_tensor;

/* A tensor holding a copy of the host array `data`, or zeros if that is NULL. */
PLN_API pln_status pln_tensor_new(pln_device *device, pln_dtype dtype, pln_shape shape,
                                  const void *data, pln_tensor **tensor);

/* A tensor around memory that the caller owns and the device can address, aligned to an element:
 * host memory on the CPU; on CUDA, device or page-locked host memory of the primary context. The
 * memory must outlive the tensor, its views, and every graph, program and queued copy or write that
 * uses them. On Vulkan this is PLN_ERROR_UNSUPPORTED. */
PLN_API pln_status pln_tensor_wrap(pln_device *device, pln_dtype dtype, pln_shape shape,
                                   void *memory, pln_tensor **tensor);

/* A tensor that shares `base`'s memory from `offset` on, which must be aligned to an element. */
PLN_API pln_status pln_tensor_view(pln_tensor *base, size_t offset, pln_dtype dtype,
                                   pln_shape shape, pln_tensor **view);

PLN_API void pln_tensor_free(pln_tensor *tensor);

PLN_API pln_dtype pln_tensor_dtype(const pln_tensor *tensor);
PLN_API pln_shape pln_tensor_shape(const pln_tensor *tensor);

/* The device memory that the elements take. */
PLN_API size_t pln_tensor_bytes(const pln_tensor *tensor);

/* Lends the address of the elements, for as long as the tensor lives: host memory on the CPU, and
 * device memory on CUDA. Order your own use of it with pln_device_wait or pln_device_before_stream,
 * and the device's later work, which may reuse a freed tensor, with pln_device_after_stream. A
 * packed weight has none, and on Vulkan this is PLN_ERROR_UNSUPPORTED. */
PLN_API pln_status pln_tensor_memory(pln_tensor *tensor, void **memory);

/* Replace or fetch the whole tensor; `size` is the host buffer's, and must be enough. A write has
 * copied `data` when it returns, and waits for no queued work while less than 32 MiB is on its way.
 * A read waits for the work queued before it: see pln_submit_with_reads for one that does not. */
PLN_API pln_status pln_tensor_write(pln_tensor *tensor, const void *data, size_t size);
PLN_API pln_status pln_tensor_read(const pln_tensor *tensor, void *data, size_t size);

/* The same for `size` bytes from `offset`. */
PLN_API pln_status pln_tensor_write_range(pln_tensor *tensor, size_t offset, const void *data,
                                          size_t size);
PLN_API pln_status pln_tensor_read_range(const pln_tensor *tensor, size_t offset, void *data,
                                         size_t size);

/* Copies bytes between tensors of one device. The ranges must not overlap. */
PLN_API pln_status pln_tensor_copy(pln_tensor *target, size_t target_offset,
                                   const pln_tensor *source, size_t source_offset, size_t size);

#endif
