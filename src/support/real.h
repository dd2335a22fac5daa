/* Reals as text, as Python's repr writes them, whatever the host's locale. */
#ifndef PLANISH_SUPPORT_REAL_H
#define PLANISH_SUPPORT_REAL_H

#include <stdbool.h>

enum { PLN_REAL_BYTES = 48 };

/* Spells a finite value in the fewest digits that tell it from its neighbours, as a float if
 * `is_single`. Returns the double that those digits read as. */
double pln_spell_real(double value, bool is_single, char text[PLN_REAL_BYTES]);

#endif
