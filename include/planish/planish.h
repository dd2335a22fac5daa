/* libplanish: tensors, ops, and the compiler that runs them on a device.
 *
 * These rules cover every declaration that does not say otherwise, in libplanish-lm too. Each
 * header opens by saying which threads may call it.
 *
 * Errors. A call that can fail returns a pln_status. It never aborts, exits or prints. A getter
 * that returns no status takes a NULL handle, and gives zero, NULL or its value for "none".
 *
 * Ownership. A call that makes a handle stores it through its last argument, or NULL on failure.
 * The caller owns the handle and frees it once, when no call is using it. Every _free accepts NULL,
 * and handles may be freed in any order: each keeps alive what it still needs. Pointer arguments
 * are borrowed for the call alone. What a call lends is never freed by the caller.
 *
 * Structs. Options come in a struct where NULL, or a zero field, means the default. Start each
 * struct from {0}, or {} in C++, and set fields by name: its reserved tail must be zero. Later
 * versions take new fields from that tail, and add enum values. No size, offset or value changes.
 *
 * Callbacks must return: an exception or a longjmp may not pass through the library.
 *
 * After fork(), the child may use the CPU's handles if no call was under way on their device. It
 * must neither use nor free a GPU's, a group, or a model that is split.
 *
 * Names that begin with pln_, PLN_ or PLANISH_ belong to the library. */
#ifndef PLANISH_PLANISH_H
#define PLANISH_PLANISH_H

#include <planish/base.h>
#include <planish/cache.h>
#include <planish/custom.h>
#include <planish/device.h>
#include <planish/explain.h>
#include <planish/graph.h>
#include <planish/group.h>
#include <planish/ops.h>
#include <planish/program.h>
#include <planish/tensor.h>
#include <planish/weight.h>

#endif
