/* Choosing some of a tensor's rows, which here are the entries of its first axis. */
#ifndef PLANISH_FORMATS_ROWS_H
#define PLANISH_FORMATS_ROWS_H

#include <stdint.h>

/* Of every `period` rows, the `count` from `first` on. All zero for every row. */
typedef struct pln_row_runs {
    int64_t first, count, period;
} pln_row_runs;

enum { PLN_MAX_PIECES = 2 };

/* The rows that one rank holds, in rising order: of each piece, `times` runs. All zero for every
 * row. */
typedef struct pln_own_rows {
    struct pln_row_piece {
        pln_row_runs runs;
        int64_t times;
    } pieces[PLN_MAX_PIECES];
} pln_own_rows;

/* Adjacent rows. */
typedef struct pln_row_range {
    int64_t first, count;
} pln_row_range;

/* How many are chosen, of `rows`. */
int64_t pln_count_runs(pln_row_runs runs, int64_t rows);
int64_t pln_count_own(const pln_own_rows *own, int64_t rows);

/* Where the start of a range of the chosen rows lies among them all, with as much of the range as
 * follows it there. */
pln_row_range pln_locate_in_runs(pln_row_runs runs, pln_row_range chosen);
pln_row_range pln_locate_own(const pln_own_rows *own, pln_row_range chosen);

#endif
