/* The drafter that needs no weights. It finds the longest earlier occurrence of a sequence's last
 * tokens, and guesses that what followed then follows now. */
#ifndef PLANISH_ENGINE_LOOKUP_H
#define PLANISH_ENGINE_LOOKUP_H

#include <planish/model.h>

extern const pln_drafter pln_lookup_drafter;

#endif
