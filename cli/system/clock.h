/* The time, for rates and progress lines. */
#ifndef CLI_CLOCK_H
#define CLI_CLOCK_H

/* Seconds on a monotonic clock. */
double cli_seconds(void);

#endif
