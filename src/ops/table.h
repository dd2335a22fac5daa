/* Each op is defined once, by a row of this table. */
#ifndef PLANISH_OPS_TABLE_H
#define PLANISH_OPS_TABLE_H

#include "core/fault.h"
#include "core/kernel.h"
#include "core/objects.h"

/* An op about to be recorded. A builder puts in `outputs[0]` whatever the caller chose about the
 * result, such as a cast's dtype, and in `count` a slice's length, a repeat's times or a top k. */
typedef struct pln_draft {
    pln_params params;
    int64_t count;
    const pln_buffer *inputs[PLN_MAX_INPUTS];
    pln_buffer outputs[PLN_MAX_OUTPUTS]; /* PLN_NO_DTYPE for none */
} pln_draft;

/* What one thread needs to run a reference. */
typedef struct pln_workspace {
    void *scratch;    /* pln_reference_scratch_bytes of it, aligned to 8 */
    pln_fault *fault; /* set at the first bad index, if it is still PLN_FAULT_NONE */
} pln_workspace;

/* What an operand may be. */
typedef enum pln_operand_kind {
    PLN_OPERAND_NONE,
    PLN_OPERAND_FLOAT,
    PLN_OPERAND_F32,
    PLN_OPERAND_I32,
    PLN_OPERAND_PLAIN,  /* a float or i32 */
    PLN_OPERAND_WEIGHT, /* a float or packed */
    PLN_OPERAND_PACKED,
} pln_operand_kind;

typedef struct pln_operand {
    const char *name;
    pln_operand_kind kind;
    bool is_optional;
    bool is_rounded_too; /* whenever PLN_FAST rounds the first input */
} pln_operand;

/* A reference works on buffers whose addresses are host pointers, and allocates nothing. Its work
 * comes in independent units, mostly rows, which may run in any order and on any thread. Packed
 * weights and caches must be in the reference device's layouts; all else suits any host. */
typedef struct pln_op_info {
    pln_op op;
    const char *name; /* the public function's, less pln_ */
    pln_operand operands[PLN_MAX_INPUTS];
    /* Checks shapes and parameters, fills in defaults, and gives the outputs' dtypes and shapes. */
    pln_status (*infer)(pln_draft *draft);
    int64_t (*units)(const pln_call *call);
    void (*reference)(const pln_call *call, int64_t unit, const pln_workspace *workspace);
    size_t (*scratch_bytes)(const pln_call *call); /* NULL for none */

    /* What the compiler knows of it. */
    pln_kernel_kind kind; /* which says what it can fuse with */
    bool has_effect;      /* on its cache or group, so it runs even if nothing reads its result */
    bool may_round;       /* PLN_FAST may round its first input */
    bool is_gate;         /* an activation of its first operand times its second, of one shape */
} pln_op_info;

const pln_op_info *pln_op_info_of(pln_op op);
const char *pln_op_name(pln_op op);

size_t pln_reference_scratch_bytes(const pln_call *call);

/* Runs every unit on the calling thread. */
void pln_reference_run(const pln_call *call, const pln_workspace *workspace);

/* What the references keep for one head of one key and its value in an attention cache. */
size_t pln_reference_entry_bytes(const pln_cache_layout *layout);

/* One element of an elementwise op, before rounding. A unary op ignores `second`. */
float pln_reference_element(pln_op op, float first, float second, float scalar);

/* Where row `row` of `whole` starts in an operand that broadcasts to it. */
int64_t pln_broadcast_row(const pln_shape *whole, const pln_shape *operand, int64_t row);

#endif
