/* Errors, dtypes and shapes. Any thread may call these functions. */
#ifndef PLANISH_BASE_H
#define PLANISH_BASE_H

#include <planish/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define PLN_VISIBLE __attribute__((__visibility__("default")))
#define PLN_PRINTF(format_index)                                                                   \
    __attribute__((__format__(__printf__, format_index, (format_index) + 1)))
#else
#define PLN_VISIBLE
#define PLN_PRINTF(format_index)
#endif

#ifdef __cplusplus
#define PLN_API extern "C" PLN_VISIBLE
#else
#define PLN_API PLN_VISIBLE
#endif

typedef enum pln_status {
    PLN_OK = 0,
    PLN_ERROR_ARGUMENT = 1,    /* the call, or data given to an op, is wrong */
    PLN_ERROR_MEMORY = 2,      /* host or device memory ran out */
    PLN_ERROR_IO = 3,          /* a file is missing, or cannot be read or written */
    PLN_ERROR_FORMAT = 4,      /* a file or text is malformed */
    PLN_ERROR_UNSUPPORTED = 5, /* valid, but not something that Planish or this device does */
    PLN_ERROR_DEVICE = 6,      /* the device is absent or has failed */
    PLN_ERROR_LIMIT = 7,       /* a documented limit, such as the context length, was passed */
    PLN_ERROR_CANCELLED = 8,
} pln_status;

/* The running library's version, as a static "major.minor.patch" and as a PLN_VERSION_NUMBER. */
PLN_API const char *pln_version(void);
PLN_API int pln_version_number(void);

/* Lends one line on the calling thread's latest failure, or "" before any. It is meant for people,
 * so its words may change. Any later call on that thread may replace it, except one that frees. */
PLN_API const char *pln_last_error(void);

/* Sets the calling thread's message and returns `status`: how a callback reports a failure.
 * pln_last_error() may be among the arguments, to add context to a message. */
PLN_API pln_status pln_fail(pln_status status, const char *format, ...) PLN_PRINTF(2);

/* Frees ids or text that a call has handed to the caller. It accepts NULL. */
PLN_API void pln_free(void *result);

typedef enum pln_dtype {
    PLN_NO_DTYPE = 0,
    PLN_F32 = 1,
    PLN_F16 = 2,
    PLN_BF16 = 3,
    PLN_I32 = 4,
    PLN_PACKED = 5, /* a weight in its device's private layout: see weight.h */
} pln_dtype;

/* Bytes an element; 0 for PLN_PACKED and for what is no dtype. */
PLN_API size_t pln_dtype_size(pln_dtype dtype);

/* A static string: "f32", "f16", "bf16", "i32", "packed" or "invalid". */
PLN_API const char *pln_dtype_name(pln_dtype dtype);

/* Converts host elements between the float dtypes, rounding to nearest even. The arrays need no
 * alignment and must not overlap. */
PLN_API pln_status pln_convert(pln_dtype from, const void *source, pln_dtype to, void *target,
                               size_t count);

#define PLN_MAX_RANK 8

/* Row-major sizes, outermost first. Write one as PLN_SHAPE(rows, columns). */
typedef struct pln_shape {
    int rank;
    int64_t dims[PLN_MAX_RANK];
} pln_shape;

/* An order of axes. Write one as PLN_AXES(1, 0, 2). */
typedef pln_shape pln_axes;

#ifdef __cplusplus
extern "C++" template <typename... Sizes>
inline pln_shape pln_shape_of(Sizes... sizes) {
    return pln_shape{static_cast<int>(sizeof...(sizes)), {static_cast<int64_t>(sizes)...}};
}
#define PLN_SHAPE(...) pln_shape_of(__VA_ARGS__)
#else
#define PLN_SHAPE(...)                                                                             \
    ((pln_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#endif
#define PLN_AXES(...) PLN_SHAPE(__VA_ARGS__)

#endif
