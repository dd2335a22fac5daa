/* Usage: plan_models CHECKPOINT...
 * Plans each checkpoint's steps, prompts and images on the stand-in driver, in several encodings
 * and cache widths, and prints each kernel that is on a slow path. It replaces pln_weight_new, so
 * that no weight is read, and a bf16 checkpoint can pass for a quantised one. An encoder's path
 * starts with "encoder". */
#include <planish/embedder.h>
#include <planish/explain.h>
#include <planish/model.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { MOST_ROWS = 256, LONGEST = 2048, SIDE = 448 };

static const struct variant {
    const char *name;
    pln_encoding encoding;
    int kv_bits;
} variants[] =
    {
        {"bf16", {.dense = PLN_BF16}, 16},
        {"MLX 4-bit", {.bits = 4, .group = 64, .scale_type = PLN_SCALE_BF16, .has_bias = true}, 16},
        {"Q6_K", {.bits = 6, .group = 16, .zero_point = 32, .scale_type = PLN_SCALE_TWO_LEVEL}, 4},
        {"Q8_0", {.bits = 8, .group = 32, .zero_point = 128, .scale_type = PLN_SCALE_F16}, 8},
},
  *variant;

static const char *path;
static const int32_t tokens[LONGEST];

static void check(pln_status status) {
    if (status) {
        fprintf(stderr, "%s in %s: %s\n", path, variant->name, pln_last_error());
        exit(1);
    }
}

static pln_status supply_nothing(void *user, int64_t first, int64_t count,
                                 const pln_weight_rows *rows) {
    (void)user, (void)first, (void)count, (void)rows;
    return PLN_OK;
}

pln_status pln_weight_new(pln_device *device, const pln_encoding *encoding, pln_shape shape,
                          pln_row_source source, void *user, pln_tensor **weight) {
    (void)source, (void)user;
    __typeof__(pln_weight_new) *real;
    void *address = dlsym(RTLD_NEXT, "pln_weight_new");
    memcpy(&real, &address, sizeof real);
    int64_t block = variant->encoding.scale_type == PLN_SCALE_TWO_LEVEL ? PLN_BLOCK_COLUMNS : 64;
    if (encoding->dense == PLN_BF16 && shape.dims[shape.rank - 1] % block == 0)
        encoding = &variant->encoding;
    return real(device, encoding, shape, supply_nothing, NULL, weight);
}

static void print_slow_paths(pln_context *context, pln_phase phase) {
    pln_program *program = NULL;
    pln_program_info info;
    check(pln_context_program(context, phase, &program));
    check(pln_program_describe(program, &info));
    for (size_t i = 0; i < info.kernels; i++) {
        pln_kernel_info kernel;
        check(pln_program_kernel(program, i, &kernel));
        if (kernel.slow_path)
            printf("slow %s in %s: %s: %s\n", path, variant->name, kernel.ops, kernel.slow_path);
    }
}

static void plan_image(pln_sequence *sequence, int32_t image_token) {
    static const uint8_t pixels[SIDE * SIDE];
    pln_image *image = NULL;
    check(pln_image_new(pixels, SIDE, SIDE, 1, 0, &image));
    check(pln_sequence_feed(sequence, &image_token, 1,
                            &(pln_feed_options){.images = &image, .image_count = 1}));
    pln_image_free(image);
}

static void plan_context(pln_context *context, const pln_model_info *info) {
    static const size_t batches[] = {1, 2, 4, 8, 16, 32, 64, MOST_ROWS};
    static const size_t prompts[] = {16, 128, 512, LONGEST};
    pln_sequence *sequences[MOST_ROWS];
    for (size_t i = 0; i < MOST_ROWS; i++)
        check(pln_sequence_new(context, &sequences[i]));
    for (size_t i = 0; i < COUNT(batches); i++) {
        check(pln_sequence_step(sequences, tokens, batches[i], NULL));
        print_slow_paths(context, PLN_DECODE);
    }
    for (size_t i = 0; i < COUNT(prompts); i++) {
        check(pln_sequence_feed(sequences[0], tokens, prompts[i], NULL));
        print_slow_paths(context, PLN_PREFILL);
    }
    if (info->image_token >= 0)
        plan_image(sequences[1], info->image_token);
    check(pln_sequence_step(sequences, tokens, 1, NULL)); /* an old program, on a grown cache */
    for (size_t i = 0; i < MOST_ROWS; i++)
        pln_sequence_free(sequences[i]);
}

static void plan_decoder(pln_device *device) {
    pln_model *model = NULL;
    pln_context *context = NULL;
    pln_model_info info;
    check(pln_model_load(device, path, &(pln_model_options){.no_text = true}, &model));
    check(pln_model_describe(model, &info));
    pln_context_options options = {.kv_bits = variant->kv_bits, .context_length = 2 * LONGEST};
    check(pln_context_new(model, &options, &context));
    plan_context(context, &info);
    pln_context_free(context);
    pln_model_free(model);
}

static void plan_encoder(pln_device *device) {
    enum { TEXTS = 8, MOST_DIMENSIONS = 1024 };
    static float vectors[TEXTS * MOST_DIMENSIONS];
    const int32_t *texts[TEXTS];
    size_t lengths[TEXTS];
    for (size_t i = 0; i < TEXTS; i++)
        texts[i] = tokens, lengths[i] = 10 + 70 * i;
    pln_embedder *embedder = NULL;
    check(pln_embedder_load(device, path, NULL, &embedder));
    check(pln_embedder_embed_tokens(embedder, texts, lengths, 1, vectors));
    check(pln_embedder_embed_tokens(embedder, texts, lengths, TEXTS, vectors));
    pln_embedder_free(embedder);
}

int main(int count, char **paths) {
    pln_device *device = NULL;
    variant = variants, path = "the device";
    check(pln_device_open("cuda", &(pln_device_options){.threads = 1}, &device));
    for (int i = 1; i < count; i++) {
        path = paths[i];
        for (variant = variants; variant < variants + COUNT(variants); variant++)
            (strstr(path, "encoder") == path ? plan_encoder : plan_decoder)(device);
    }
    pln_device_free(device);
    return 0;
}
