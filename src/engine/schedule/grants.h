/* Carrying out the policy's decisions: a task gets its pages, and its span joins the batch. */
#ifndef PLANISH_ENGINE_GRANTS_H
#define PLANISH_ENGINE_GRANTS_H

#include "engine/schedule/task.h"

extern const pln_job_actions pln_task_actions;

#endif
