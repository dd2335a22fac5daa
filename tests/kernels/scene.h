/* A scene is a graph with its tensors, built from a seed, so that it can be built twice and
 * compiled two ways. Tests of the compiler share it. */
#ifndef PLANISH_TESTS_SCENE_H
#define PLANISH_TESTS_SCENE_H

#include "harness.h"

enum { SCENE_MAX_TENSORS = 512 };

typedef struct scene {
    pln_device *device;
    pln_graph *g;
    uint64_t random;
    const void *settings; /* the builder's own */
    int tensor_count, output_count;
    pln_tensor *tensors[SCENE_MAX_TENSORS];
    pln_tensor *outputs[SCENE_MAX_TENSORS]; /* among the tensors */
} scene;

typedef void (*scene_builder)(scene *s);

void scene_open(scene *s, pln_device *device, uint64_t seed);
void scene_close(scene *s);

/* A number from 0 to `count` - 1. */
int scene_pick(scene *s, int count);

/* Floats from -1 to 1. The scene owns what these return. */
pln_tensor *scene_tensor(scene *s, pln_dtype dtype, pln_shape shape);
pln_value scene_input(scene *s, pln_dtype dtype, pln_shape shape);

/* i32 values from 0 to `limit` - 1. */
pln_value scene_indices(scene *s, pln_shape shape, int limit);

/* A packed weight: affine in groups of 32 at 4 or 8 bits, or bf16 at 16. */
pln_value scene_weight(scene *s, int bits, int64_t rows, int64_t columns);
pln_value scene_stack(scene *s, int bits, pln_shape shape);

void scene_output(scene *s, pln_value value);
void scene_output_to(scene *s, pln_tensor *tensor, pln_value value);

pln_program *scene_compile(const scene *s, pln_compile_options options);
size_t kernel_count(const pln_program *program);

typedef struct comparison {
    const char *name;
    scene_builder build;
    const void *settings;
    uint64_t seed;
    pln_compile_options options;
    bool allows_nan;     /* otherwise NaN in an output is a failure */
    size_t most_kernels; /* when fused; 0 for any number */
} comparison;

/* Runs a scene twice fused and twice unfused, in poisoned arenas, and compares the outputs' bits.
 * A failure is printed and counted, so that one run shows them all. */
typedef struct tally {
    int failures;
    size_t fused_kernels, unfused_kernels;
} tally;

void compare_fusion(pln_device *device, const comparison *test, tally *result);

/* A decoder, written as the models write it. */
typedef struct decoder_settings {
    int layers, rows, hidden, heads, key_heads, head_size, intermediate, vocabulary;
    int bits[2]; /* of the weights, in turn */
    bool has_bias, has_head_norm;
    int history; /* positions already in the cache */
    bool is_one_sequence;
    pln_dtype cache_dtype;
    int cache_bits;
    bool has_value_norm, has_sinks;
    int latent_size; /* of the values, which then have queries too */
} decoder_settings;

void build_decoder(scene *s);

/* The caller frees the cache. */
pln_cache *scene_recurrent_cache(scene *s, pln_recurrent_layout layout, int slots);

/* Runs for slots 0, 1 and so on. Among more than two rows, the last is padding. */
pln_slot_rows scene_slot_rows(pln_graph *g, int count, int run_length, int first_position);

typedef struct mixture_settings {
    int rows, hidden, intermediate, experts, k, bits;
    bool has_shared_expert;
    bool has_options; /* routing by sigmoid in two groups, biases, and the clamped gate */
} mixture_settings;

void build_mixture(scene *s);

typedef struct delta_settings {
    int rows, run_length, hidden, key_heads, heads, key_size, value_size;
} delta_settings;

void build_delta_layer(scene *s);

#endif
