#include "formats/rows.h"

#include "common/arithmetic.h"

int64_t pln_count_runs(pln_row_runs runs, int64_t rows) {
    return runs.count ? rows / runs.period * runs.count : rows;
}

int64_t pln_count_own(const pln_own_rows *own, int64_t rows) {
    int64_t count = 0;
    for (int i = 0; i < PLN_MAX_PIECES; i++)
        count += own->pieces[i].runs.count * own->pieces[i].times;
    return count ? count : rows;
}

pln_row_range pln_locate_in_runs(pln_row_runs runs, pln_row_range chosen) {
    if (!runs.count)
        return chosen;
    int64_t run = chosen.first / runs.count, within = chosen.first % runs.count;
    return (pln_row_range){run * runs.period + runs.first + within,
                           pln_min(chosen.count, runs.count - within)};
}

pln_row_range pln_locate_own(const pln_own_rows *own, pln_row_range chosen) {
    for (int i = 0; i < PLN_MAX_PIECES; i++) {
        int64_t count = own->pieces[i].runs.count * own->pieces[i].times;
        if (chosen.first < count)
            return pln_locate_in_runs(own->pieces[i].runs, chosen);
        chosen.first -= count;
    }
    return chosen;
}
