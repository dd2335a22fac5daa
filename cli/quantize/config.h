/* The source's config.json, with what mlx-lm needs to load the quantised weights. */
#ifndef PLANISH_CLI_QUANTIZE_CONFIG_H
#define PLANISH_CLI_QUANTIZE_CONFIG_H

#include "quantize/folder.h"
#include "quantize/plan.h"

pln_status quantize_write_config(const quantize_plan *plan, const staged_folder *folder);

#endif
