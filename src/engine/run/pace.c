#include "engine/run/pace.h"

#include <math.h>
#include <time.h>

enum {
    STEPS_A_COMPILE = 32, /* how soon a new program must have paid for itself */
    NEAR_ROWS = 16,
};

double pln_seconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A size that has not run is like the nearest that has. */
static float correction_for(const pln_pace *pace, size_t rows) {
    for (size_t distance = 0; distance <= NEAR_ROWS; distance++) {
        if (rows + distance <= PLN_PACED_ROWS && pace->corrections[rows + distance])
            return pace->corrections[rows + distance];
        if (distance < rows && pace->corrections[rows - distance])
            return pace->corrections[rows - distance];
    }
    return 1;
}

static double row_cost(const pln_pace *pace) {
    return pace->on_host ? 0.25 : 0.02;
}

static double relative_cost(const pln_pace *pace, size_t rows) {
    return (1 + row_cost(pace) * (double)(rows - 1)) * correction_for(pace, rows);
}

void pln_pace_learn(pln_pace *pace, size_t rows, double seconds) {
    if (rows == 0 || rows > PLN_PACED_ROWS || seconds <= 0)
        return;
    float *correction = &pace->corrections[rows];
    if (!pace->unit)
        pace->unit = seconds / relative_cost(pace, rows);
    /* One slow step is more likely an interruption than news, and only neighbours in time compare
     * two sizes fairly. */
    double surprise = fmax(0.5, fmin(seconds / (pace->unit * relative_cost(pace, rows)), 1.5));
    if (!*correction)
        *correction = correction_for(pace, rows) * (float)surprise;
    else if (rows == pace->last_rows)
        pace->unit *= 1 + (surprise - 1) / 2;
    else
        *correction *= (float)(1 + (surprise - 1) / 3);
    pace->last_rows = rows;
    /* A size that seemed slow is in time tried again. */
    float *old = &pace->corrections[1 + pace->steps++ % PLN_PACED_ROWS];
    *old = *old ? (3 * *old + 1) / 4 : 0;
}

double pln_pace_seconds(const pln_pace *pace, size_t rows) {
    double waiting = pace->corrections[rows] ? 0 : pace->compile_seconds / STEPS_A_COMPILE;
    return pace->unit * relative_cost(pace, rows) + waiting;
}

double pln_pace_row_seconds(const pln_pace *pace) {
    return pace->unit * row_cost(pace);
}
