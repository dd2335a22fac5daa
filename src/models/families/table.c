#include "models/families/table.h"

#include "formats/gguf/config.h"

#include <stdio.h>
#include <string.h>

/* One line a family. */
#define FAMILIES(X)                                                                                \
    X(pln_llama)                                                                                   \
    X(pln_mistral)                                                                                 \
    X(pln_ministral)                                                                               \
    X(pln_ministral3)                                                                              \
    X(pln_mistral3)                                                                                \
    X(pln_phi3)                                                                                    \
    X(pln_lfm2)                                                                                    \
    X(pln_lfm2_moe)                                                                                \
    X(pln_nemotron_h)                                                                              \
    X(pln_smollm3)                                                                                 \
    X(pln_gemma3)                                                                                  \
    X(pln_gemma4)                                                                                  \
    X(pln_gemma4_unified)                                                                          \
    X(pln_gpt_oss)                                                                                 \
    X(pln_deepseek_v3)                                                                             \
    X(pln_glm4_moe_lite)                                                                           \
    X(pln_qwen2)                                                                                   \
    X(pln_qwen3)                                                                                   \
    X(pln_qwen3_moe)                                                                               \
    X(pln_qwen3_vl)                                                                                \
    X(pln_qwen3_vl_moe)                                                                            \
    X(pln_qwen3_5)                                                                                 \
    X(pln_qwen3_5_moe)

#define ENCODERS(X)                                                                                \
    X(pln_bert)                                                                                    \
    X(pln_roberta)                                                                                 \
    X(pln_xlm_roberta)                                                                             \
    X(pln_camembert)                                                                               \
    X(pln_mpnet)

#define DECLARE(family) extern const pln_family family;
#define ADDRESS(family) &(family),
FAMILIES(DECLARE)
static const pln_family *const families[] = {FAMILIES(ADDRESS)};
enum { FAMILY_COUNT = sizeof families / sizeof families[0] };

#define DECLARE_ENCODER(family) extern const pln_encoder_family family;
ENCODERS(DECLARE_ENCODER)
static const pln_encoder_family *const encoders[] = {ENCODERS(ADDRESS)};
enum { ENCODER_COUNT = sizeof encoders / sizeof encoders[0] };

static const pln_family *family_of_type(const char *type) {
    for (size_t i = 0; type && i < FAMILY_COUNT; i++) {
        size_t length = strlen(families[i]->model_type);
        if (strncmp(type, families[i]->model_type, length) == 0 &&
            (type[length] == '\0' || strcmp(type + length, "_text") == 0))
            return families[i];
    }
    return NULL;
}

/* The config's type, or that of the text model which it wraps. */
static const char *text_model_type(const pln_json *config) {
    const char *type = pln_json_string(config, "model_type");
    const pln_family *family = family_of_type(type);
    if (!family || !family->wraps)
        return type;
    type = pln_json_string(pln_json_object(config, "text_config"), "model_type");
    return type ? type : family->wraps;
}

const pln_family *pln_family_of_config(const pln_json *config) {
    const pln_family *family = family_of_type(text_model_type(config));
    return family && !family->wraps ? family : NULL;
}

const pln_family *pln_family_of_architecture(const char *architecture) {
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        const pln_gguf_dialect *gguf = &families[i]->gguf;
        if ((gguf->architecture && strcmp(gguf->architecture, architecture) == 0) ||
            (gguf->with_experts && strcmp(gguf->with_experts, architecture) == 0))
            return families[i];
    }
    return NULL;
}

const pln_encoder_family *pln_find_encoder_family(const pln_checkpoint *checkpoint) {
    const char *type = pln_json_string(pln_checkpoint_config_json(checkpoint), "model_type");
    for (size_t i = 0; type && i < ENCODER_COUNT; i++)
        if (strcmp(encoders[i]->model_type, type) == 0)
            return encoders[i];
    return NULL;
}

pln_status pln_refuse_as_encoder(const pln_checkpoint *checkpoint, bool classifies) {
    const char *type = pln_json_string(pln_checkpoint_config_json(checkpoint), "model_type");
    char known[32 * ENCODER_COUNT];
    size_t at = 0;
    for (size_t i = 0; i < ENCODER_COUNT; i++)
        at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", at ? ", " : "",
                               encoders[i]->model_type);
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the model type \"%.40s\" gives no %s (these do: %s%s)",
                    type ? type : "", classifies ? "reranker" : "embeddings", known,
                    classifies ? "" : ", and the decoders");
}

static pln_status refuse(const char *name, bool is_architecture) {
    char known[32 * FAMILY_COUNT];
    size_t at = 0;
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        const char *each =
            is_architecture ? families[i]->gguf.architecture : families[i]->model_type;
        if (each)
            at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", at ? ", " : "", each);
    }
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the %s \"%.40s\" is not supported (these are: %s)",
                    is_architecture ? "GGUF architecture" : "model type", name, known);
}

pln_status pln_find_family(const pln_checkpoint *checkpoint, const pln_family **family) {
    const pln_json *config = pln_checkpoint_config_json(checkpoint);
    const char *architecture = pln_gguf_architecture(checkpoint), *type = NULL;
    *family = NULL;
    if (pln_find_encoder_family(checkpoint))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "a %s model is an encoder, and generates no text: use it to %s",
                        pln_json_string(config, "model_type"),
                        pln_find_classifier(checkpoint) ? "rerank" : "embed");
    if (architecture && !pln_family_of_architecture(architecture))
        return refuse(architecture, true);
    PLN_TRY(pln_json_get_string(config, "model_type", &type));
    if (!type)
        return pln_fail(PLN_ERROR_FORMAT, "model_type is missing");
    *family = pln_family_of_config(config);
    return *family ? PLN_OK : refuse(text_model_type(config), false);
}

pln_status pln_translate_encoder(pln_checkpoint *checkpoint, const char *architecture) {
    for (size_t i = 0; i < ENCODER_COUNT; i++)
        if (encoders[i]->from_gguf && strcmp(encoders[i]->gguf_architecture, architecture) == 0)
            return encoders[i]->from_gguf(checkpoint);
    return PLN_OK;
}
