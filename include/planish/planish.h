/* libplanish: tensors, ops, and the compiler that runs them on a device.
 *
 * Conventions, which libplanish-lm follows too:
 * - A call that can fail returns a pln_status. It never aborts, exits or prints.
 * - A call that makes a handle stores it through its last argument, or NULL on failure. The caller
 *   owns the handle and frees it once. Every _free accepts NULL, and handles may be freed in any
 *   order: each keeps alive what it still needs.
 * - Options come in a struct where NULL, or a zero field, means the default. Start from {0}: the
 *   reserved tail must be zero.
 * - Pointer arguments are borrowed for the call alone, unless the declaration says otherwise. */
#ifndef PLANISH_PLANISH_H
#define PLANISH_PLANISH_H

#include <planish/base.h>
#include <planish/cache.h>
#include <planish/custom.h>
#include <planish/device.h>
#include <planish/explain.h>
#include <planish/graph.h>
#include <planish/ops.h>
#include <planish/program.h>
#include <planish/tensor.h>
#include <planish/weight.h>

#endif
