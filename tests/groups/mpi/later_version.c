/* The library finds this before its own, and so takes itself for another version. */
#include <planish/base.h>

int pln_version_number(void) {
    return 99002003;
}
