/* What the checkpoint fuzzers share: a scratch folder, and a walk over all that a file offers. */
#ifndef PLANISH_FUZZ_CHECKPOINT_HARNESS_H
#define PLANISH_FUZZ_CHECKPOINT_HARNESS_H

#include <planish/checkpoint.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

enum { PATH_BYTES = 1024, MOST_TENSORS_READ = 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch[PATH_BYTES / 2];

static void remove_scratch(void) {
    (void)rmdir(scratch);
}

/* Writes a file in the scratch folder, and gives its path. */
static void write_scratch(const char *name, const uint8_t *data, size_t size, char *path) {
    if (!scratch[0]) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(scratch, sizeof scratch, "%s/planish-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    }
    (void)snprintf(path, PATH_BYTES, "%s/%s", scratch, name);
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

/* A tensor that opened as loadable must load. Only GPTQ, AWQ, a g_idx and matrices' own scales
 * leave checks of their data for later. */
static void read_tensor(const pln_checkpoint *checkpoint, const pln_tensor_info *info) {
    REQUIRE(pln_checkpoint_find(checkpoint, info->name) == info && strlen(info->type) > 0);
    int64_t elements = 1, columns = 1;
    for (int axis = 0; axis < info->shape.rank; axis++) {
        columns = info->shape.dims[axis];
        elements *= columns;
    }
    if (elements == 0 || (!info->encoding.dense && !info->encoding.bits))
        return;
    REQUIRE((uint64_t)elements <= info->file_bytes * 6);
    float *values = malloc((size_t)elements * sizeof *values);
    pln_status status =
        pln_checkpoint_read_rows(checkpoint, info->name, 0, elements / columns, PLN_F32, values);
    bool may_refuse = strncmp(info->type, "gptq", 4) == 0 || strncmp(info->type, "awq", 3) == 0 ||
                      strstr(pln_last_error(), "g_idx") ||
                      info->encoding.scale_type == PLN_SCALE_E4M3 ||
                      info->encoding.scale_type == PLN_SCALE_E4M3_BY_ROW;
    REQUIRE(status == PLN_OK ||
            (may_refuse && (status == PLN_ERROR_FORMAT || status == PLN_ERROR_UNSUPPORTED)));
    free(values);
}

/* NULL if the checkpoint is refused, which must be with a message that names it. */
static pln_checkpoint *open_and_walk(const char *path) {
    pln_checkpoint *checkpoint;
    if (pln_checkpoint_open(path, NULL, &checkpoint) != PLN_OK) {
        REQUIRE(!checkpoint && strstr(pln_last_error(), scratch));
        return NULL;
    }
    REQUIRE(strchr(pln_checkpoint_config(checkpoint), '{'));
    for (size_t i = 0; i < pln_checkpoint_metadata_count(checkpoint); i++)
        REQUIRE(pln_checkpoint_metadata_key(checkpoint, i) &&
                strlen(pln_checkpoint_metadata_value(checkpoint, i)) < SIZE_MAX / 2);
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint) && i < MOST_TENSORS_READ; i++)
        read_tensor(checkpoint, pln_checkpoint_tensor(checkpoint, i));
    return checkpoint;
}

#endif
