/* What pln_generate needs of the scheduler beyond its public calls. */
#ifndef PLANISH_ENGINE_SCHEDULER_H
#define PLANISH_ENGINE_SCHEDULER_H

#include <planish/scheduler.h>

/* One for `count` of the caller's own sequences. It compiles nothing ahead, and shares no prefix.
 */
pln_status pln_scheduler_new_plain(pln_context *context, size_t count, pln_scheduler **scheduler);

/* Adds a request whose prompt is a sequence, and whose reply is appended to that. */
pln_status pln_scheduler_continue(pln_scheduler *scheduler, pln_sequence *sequence,
                                  const pln_request *request);

/* Frees it. If a pass failed on the device, this says so, though its requests may have ended. */
pln_status pln_scheduler_close(pln_scheduler *scheduler);

#endif
