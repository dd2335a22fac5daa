/* Windows of tokens, and a model that reads each of them from an empty context. */
#ifndef PLANISH_CLI_QUANTIZE_SAMPLES_H
#define PLANISH_CLI_QUANTIZE_SAMPLES_H

#include <planish/lm.h>

/* Start from {0}, and free `tokens`. */
typedef struct samples {
    int32_t *tokens; /* [count, length] */
    size_t count, length;
} samples;

/* Cuts a text file, or standard input for "-", into windows to calibrate on. Its end is held out,
 * to judge the result by. */
pln_status samples_from_file(const pln_checkpoint *checkpoint, int context_length, const char *path,
                             samples *seen, samples *held_out);

typedef struct sample_reader {
    pln_model *model;
    pln_model_info info;
    pln_context *context;
    pln_sequence *sequence;
    float *logits; /* [SAMPLE_READER_ROWS, vocabulary] */
} sample_reader;

enum { SAMPLE_READER_ROWS = 128 };

/* Close it whatever this returns. */
pln_status sample_reader_open(pln_device *device, const char *path, pln_precision precision,
                              sample_reader *reader);
void sample_reader_close(sample_reader *reader);

/* Feeds a window's next SAMPLE_READER_ROWS tokens, or its last, from `at`, and sets their logits.
 */
pln_status sample_reader_feed(const sample_reader *reader, const samples *text, size_t window,
                              size_t at);

/* Text that the model itself writes, at a temperature of 1: the same each time. */
pln_status samples_from_model(const sample_reader *reader, samples *written);

#endif
