/* How large a scheduler's passes and cache may be, and the programs that those passes need. */
#ifndef PLANISH_ENGINE_CAPACITY_H
#define PLANISH_ENGINE_CAPACITY_H

#include <planish/scheduler.h>

#include "engine/run/context.h"
#include "engine/schedule/policy.h"

/* Checks the options, and turns them into a policy. */
pln_status pln_policy_for(const pln_context *context, const pln_scheduler_options *options,
                          pln_policy *policy);

/* Compiles the largest programs, making passes smaller until they leave room for a cache. Then it
 * gives the store what memory is left, so that no later program can lack any. */
pln_status pln_divide_memory(pln_context *context, pln_policy *policy);

pln_status pln_compile_all(pln_context *context, const pln_policy *policy);

#endif
