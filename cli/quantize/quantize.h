/* planish quantize: writes an unquantised checkpoint as an MLX folder. */
#ifndef PLANISH_CLI_QUANTIZE_H
#define PLANISH_CLI_QUANTIZE_H

#include "options/options.h"

int cli_quantize(cli_call *call);

#endif
