#include "engine/run/pace.h"

#include <math.h>
#include <time.h>

enum { NEAR_ROWS = 16 };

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
    return pace->unit * relative_cost(pace, rows);
}

void pln_pace_compiled(pln_pace *pace, size_t rows, double seconds) {
    pace->compile_seconds = seconds;
    if (rows <= PLN_PACED_ROWS)
        pace->is_compiled[rows] = true;
}

/* Gives 0 if none is near. */
static size_t next_compiled(const pln_pace *pace, size_t rows) {
    for (size_t size = rows; size <= rows + NEAR_ROWS && size <= PLN_PACED_ROWS; size++)
        if (pace->is_compiled[size])
            return size;
    return 0;
}

double pln_pace_wait(const pln_pace *pace, size_t rows) {
    return next_compiled(pace, rows) ? 0 : pace->compile_seconds;
}

size_t pln_pace_pad(pln_pace *pace, size_t rows, size_t widest) {
    size_t size = next_compiled(pace, rows);
    size = size ? size : widest;
    if (size <= rows || size > rows + NEAR_ROWS || size > PLN_PACED_ROWS)
        return rows;
    pace->padding_seconds[rows] += (float)((double)(size - rows) * pln_pace_row_seconds(pace));
    return pace->padding_seconds[rows] < pace->compile_seconds ? size : rows;
}

double pln_pace_row_seconds(const pln_pace *pace) {
    return pace->unit * row_cost(pace);
}
