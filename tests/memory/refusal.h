/* Replacements for malloc and its family, mmap and pthread_create, which every library in the
 * process then calls. They count what is held, and refuse on request. They need glibc. */
#ifndef PLANISH_TESTS_REFUSAL_H
#define PLANISH_TESTS_REFUSAL_H

#include <stdbool.h>

/* From now on only requests from Planish's own code are refused, and only its blocks, pages and
 * threads counted. A GPU's driver keeps those and files for itself, and may crash if it gets none.
 */
void refusal_spare_drivers(void);

/* Refuses the nth request from now. If `lasts`, all later ones too, until refusal_stop. */
void refusal_start(long nth, bool lasts);
void refusal_stop(void);

/* The requests since refusal_start. */
long refusal_requests(void);

/* Prints where the nth one came from, as offsets for addr2line. */
void refusal_print_origin(void);

typedef struct holdings {
    long blocks, mapped_pages, threads, files;
} holdings;

holdings refusal_holdings(void);

#endif
