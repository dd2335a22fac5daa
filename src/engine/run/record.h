/* Recording a stage's graph. */
#ifndef PLANISH_ENGINE_RECORD_H
#define PLANISH_ENGINE_RECORD_H

#include "engine/run/context.h"

/* Sets the program and the uses of a stage that has its key. The shared tensors must be ready. */
pln_status pln_stage_compile(pln_context *context, pln_stage *stage);

#endif
