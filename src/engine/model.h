/* A loaded model, and the checks that the engine's entry points share. */
#ifndef PLANISH_ENGINE_MODEL_H
#define PLANISH_ENGINE_MODEL_H

#include <planish/explain.h>
#include <planish/model.h>

#include "common/arithmetic.h"
#include "engine/adapters.h"
#include "engine/defaults.h"
#include "engine/ranks/link.h"
#include "models/network.h"
#include "models/vision/vision.h"
#include "support/bytes.h"
#include "support/reserved.h"

#include <stdatomic.h>

/* Why a model has no tokenizer, chat template or vision tower. */
typedef struct pln_absence {
    pln_status status;
    char message[512];
} pln_absence;

struct pln_model {
    atomic_size_t owners;
    pln_device *device;    /* the weights keep it alive */
    bool on_host;          /* the device is the CPU, where a submission returns only when done */
    pln_link *link;        /* to the other ranks; NULL on one device */
    uint64_t others_bytes; /* of their weights */
    uint64_t host_bytes, cached_bytes; /* of all ranks: experts in host memory, and their caches */
    pln_network network;
    pln_vision vision; /* no planes if there is none */
    pln_adapter_names adapters;
    pln_defaults defaults;
    pln_tensor *suppression; /* f32 [vocabulary], added to logits before a choice; or NULL */
    pln_tokenizer *tokenizer;
    pln_chat_template *chat_template;
    pln_absence no_tokenizer, no_chat_template, no_vision;
};

/* The steps of loading. Planning does all but read the weights. */
pln_status pln_model_new(pln_device *device, pln_model **model);
pln_status pln_model_plan(pln_model *model, const pln_checkpoint *checkpoint,
                          const pln_model_options *options);
pln_status pln_model_read(pln_model *model, const pln_model_options *options);

/* Of the weights on this rank's device. */
uint64_t pln_model_own_bytes(const pln_model *model);

/* Fails, saying why, if the model takes no images. */
pln_status pln_model_check_vision(const pln_model *model);

/* Keeps a failure for whoever asks for that part. Only a lack of memory is passed on. */
pln_status pln_note_absence(pln_absence *absence, pln_status status);
pln_status pln_report_absence(const pln_absence *absence);

/* Fails if the device lacks room for weights of that size. */
pln_status pln_check_room(pln_device *device, uint64_t weight_bytes, bool *on_host);

pln_status pln_check_tokens(const int32_t *tokens, size_t count, int vocabulary);

/* The reference device is driven as a GPU is, so that machines without one test that path. */
static inline bool pln_device_is_host(const pln_device_info *info) {
    return info->kind == PLN_DEVICE_CPU;
}

/* Inline, so that analysers see what these return. */
static inline pln_status pln_null_argument(const char *function, const char *argument) {
    pln_fail(PLN_ERROR_ARGUMENT, "%s: %s is NULL", function, argument);
    return PLN_ERROR_ARGUMENT;
}

#define PLN_REQUIRE(pointer)                                                                       \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return pln_null_argument(__func__, #pointer);                                          \
    } while (0)

static inline size_t pln_arena_bytes(const pln_program *program) {
    pln_program_info info;
    return program && pln_program_describe(program, &info) == PLN_OK ? info.arena_bytes : 0;
}

/* For messages: why a model's results are not finite, the likelier cause first. */
static inline const char *pln_cause_of_nan(bool has_f16_cache) {
    return has_f16_cache ? "a key or value may have overflowed the f16 cache, so set the precision "
                           "to exact. If that fails too, a weight is damaged"
                         : "a weight is damaged, or a value overflowed";
}

/* For messages: whole mebibytes, rounded up. */
static inline unsigned long long pln_mebibytes(uint64_t bytes) {
    return (bytes >> 20) + ((bytes & 0xfffff) != 0);
}

#endif
