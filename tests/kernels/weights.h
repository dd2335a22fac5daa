/* Random weights in any encoding. */
#ifndef PLANISH_TESTS_WEIGHTS_H
#define PLANISH_TESTS_WEIGHTS_H

#include "harness.h"

/* What checkpoints mostly hold. */
extern const pln_encoding common_encodings[8];

/* Those of the other kinds of file, for which a back end may also have code of its own. */
extern const pln_encoding file_encodings[30];

/* Every kind of encoding: each code, bit width, group and scale type, with and without a bias. */
enum { MAX_ENCODINGS = 420 };
int list_encodings(pln_encoding encodings[MAX_ENCODINGS]);

/* Such as "int4/g64/bf16+bias", valid until the next call. */
const char *encoding_name(const pln_encoding *encoding);

/* The least row length from `columns` up that the encoding allows. */
int64_t fit_columns(const pln_encoding *encoding, int64_t columns);

/* A packed weight. *norm, unless that is NULL, gets the largest L2 norm of a row. */
pln_value random_weight(trial *t, const pln_encoding *encoding, int64_t rows, int64_t columns,
                        double *norm);
pln_value random_stack(trial *t, const pln_encoding *encoding, pln_shape shape, double *norm);

/* The same as a tensor, which the caller frees. */
pln_tensor *new_stack(trial *t, const pln_encoding *encoding, pln_shape shape, double *norm);

/* Of a linear's result, for inputs within 1 and that norm. */
tolerance product_tolerance(pln_precision precision, int depth, double norm);

#endif
