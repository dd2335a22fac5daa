/* Counts the experts that a decode step reads in a layer, for 1, 2, 4... sequences.
 *
 *     experts_touched MODEL SEQUENCES DEPTH
 *
 * As in `planish bench`, each sequence holds DEPTH arbitrary tokens and then steps on its likeliest
 * one. It runs on the CPU, whose products can be observed. A sequence's choices do not depend on
 * its batch, so the sequences take turns and their choices are pooled. */
#include <planish/model.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_WEIGHTS = 4096, MOST_EXPERTS = 1024 };

static struct {
    const char *name;
    int uses[MOST_EXPERTS];
} weights[MOST_WEIGHTS];
static bool counting;

static _Noreturn void die(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(pln_status status) {
    if (status)
        die(pln_last_error());
}

static void count_use(void *user, const pln_linear_input *input) {
    (void)user;
    size_t i = 0;
    while (i < MOST_WEIGHTS && weights[i].name && weights[i].name != input->weights[0])
        i++;
    if (counting && i < MOST_WEIGHTS && input->matrix < MOST_EXPERTS) {
        weights[i].name = input->weights[0];
        weights[i].uses[input->matrix]++;
    }
}

static void step_once(pln_context *context, int vocabulary, size_t depth, uint32_t seed) {
    int32_t *tokens = calloc(depth, sizeof *tokens), best = 0;
    float *logits = calloc((size_t)vocabulary, sizeof *logits);
    if (!tokens || !logits)
        die("out of memory");
    for (size_t i = 0; i < depth; i++) {
        seed = seed * 1664525u + 1013904223u;
        tokens[i] = (int32_t)((seed >> 8) % (uint32_t)vocabulary);
    }
    pln_sequence *sequence = NULL;
    check(pln_sequence_new(context, &sequence));
    check(pln_sequence_feed(sequence, tokens, depth, &(pln_feed_options){.logits = logits}));
    for (int32_t token = 1; token < vocabulary; token++)
        best = logits[token] > logits[best] ? token : best;
    counting = true;
    check(pln_sequence_step(&sequence, &best, 1, logits));
    counting = false;
    pln_sequence_free(sequence);
    free(tokens), free(logits);
}

/* A weight that is no stack shows as expert 0 alone, and is left out. */
static void report(long sequences) {
    int stacks = 0, touched = 0, busiest = 0;
    for (size_t i = 0; i < MOST_WEIGHTS && weights[i].name; i++) {
        int used = 0, most = 0;
        for (int expert = 0; expert < MOST_EXPERTS; expert++) {
            used += weights[i].uses[expert] > 0;
            most = weights[i].uses[expert] > most ? weights[i].uses[expert] : most;
        }
        if (used > 1 || !weights[i].uses[0])
            stacks++, touched += used, busiest += most;
    }
    printf("| %ld | %.1f | %.1f |\n", sequences, stacks ? (double)touched / stacks : 0,
           stacks ? (double)busiest / stacks : 0);
    fflush(stdout);
}

int main(int argc, char **argv) {
    long sequences = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
    long depth = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    if (sequences < 1 || depth < 1) {
        fputs("usage: experts_touched MODEL SEQUENCES DEPTH\n", stderr);
        return 2;
    }
    pln_device *device = NULL;
    pln_model *model = NULL;
    pln_context *context = NULL;
    pln_model_info info;
    check(pln_device_open("cpu", &(pln_device_options){.on_linear_input = count_use}, &device));
    check(pln_model_load(device, argv[1], &(pln_model_options){.no_text = true}, &model));
    check(pln_model_describe(model, &info));
    check(pln_context_new(model, NULL, &context));
    puts("| sequences | experts touched in a layer | rows of its busiest |\n|--:|--:|--:|");
    for (long count = 1; count <= sequences; count++) {
        step_once(context, info.vocabulary, (size_t)depth, (uint32_t)count - 1);
        if ((count & (count - 1)) == 0 || count == sequences)
            report(count);
    }
    pln_context_free(context);
    pln_model_free(model);
    pln_device_free(device);
    return 0;
}
