/* The input is the files of a model and of its adapter, in the order of NAMES. An empty one is left
 * out. A safetensors file is given as its header, and its data is a hole. The folder is planned as
 * a model, an embedder and a reranker, which reads every setting and no weight. */
#include <planish/lm.h>

#include <sys/stat.h>

#include "checkpoint_harness.h"
#include "sections.h"

static const char *const NAMES[] = {"config.json",
                                    "model.safetensors",
                                    "adapter/adapter_config.json",
                                    "adapter/adapter_model.safetensors",
                                    "adapter/adapters.safetensors",
                                    "tokenizer.json",
                                    "modules.json",
                                    "1_Pooling/config.json",
                                    "config_sentence_transformers.json"};

enum { FILES = sizeof NAMES / sizeof *NAMES, ADAPTER_CONFIG = 2, MOST_DATA_BYTES = 1 << 26 };

/* In a sound header that is where the data ends. */
static uint64_t largest_number(bytes header) {
    uint64_t largest = 0, number = 0;
    for (const uint8_t *c = header.data; c < header.data + header.size; c++) {
        number = *c >= '0' && *c <= '9' ? number * 10 + (*c - '0') : 0;
        largest = number > largest && number <= MOST_DATA_BYTES ? number : largest;
    }
    return largest;
}

static void write_hollow(const char *name, bytes header, char *path) {
    uint64_t length = header.size;
    write_scratch(name, (const uint8_t *)&length, sizeof length, path);
    FILE *file = fopen(path, "ab");
    REQUIRE(file && fwrite(header.data, 1, header.size, file) == header.size && fclose(file) == 0);
    REQUIRE(truncate(path, (off_t)(sizeof length + length + largest_number(header))) == 0);
}

static bool stop(void *user, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    return false;
}

static void make_folder(const char *name, char *path) {
    write_scratch(name, (const uint8_t *)"", 0, path);
    REQUIRE(unlink(path) == 0 && mkdir(path, 0700) == 0);
}

/* An adapter is given both ways: for every row, and by name. */
static void plan(const char *adapter) {
    static pln_device *cpu;
    REQUIRE(cpu || !pln_device_open("cpu", &(pln_device_options){.threads = 1}, &cpu));
    pln_model_options options = {.on_progress = stop,
                                 .no_text = true,
                                 .adapter = adapter,
                                 .adapters = &(pln_named_adapter){.name = "a", .folder = adapter},
                                 .adapter_count = adapter != NULL};
    pln_model *model;
    pln_embedder *embedder;
    pln_reranker *reranker;
    REQUIRE(pln_model_load(cpu, scratch, &options, &model) && !model);
    REQUIRE(
        pln_embedder_load(cpu, scratch, &(pln_embedder_options){.on_progress = stop}, &embedder) &&
        !embedder);
    REQUIRE(
        pln_reranker_load(cpu, scratch, &(pln_reranker_options){.on_progress = stop}, &reranker) &&
        !reranker);
    pln_checkpoint *checkpoint = open_and_walk(scratch);
    if (checkpoint)
        (void)pln_model_estimate(cpu, checkpoint, NULL, &(pln_memory_estimate){0});
    pln_checkpoint_free(checkpoint);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char paths[FILES][PATH_BYTES] = {""}, pooling[PATH_BYTES], adapter[PATH_BYTES];
    make_folder("1_Pooling", pooling);
    make_folder("adapter", adapter); /* beside the weights, it would get the model refused */
    bytes rest = {data, size};
    for (int i = 0; i < FILES; i++) {
        bytes file = take_section(&rest);
        if (file.size && strstr(NAMES[i], ".safetensors"))
            write_hollow(NAMES[i], file, paths[i]);
        else if (file.size)
            write_scratch(NAMES[i], file.data, file.size, paths[i]);
    }
    plan(paths[ADAPTER_CONFIG][0] ? adapter : NULL);
    for (int i = 0; i < FILES; i++)
        (void)unlink(paths[i]);
    (void)rmdir(pooling);
    (void)rmdir(adapter);
    return 0;
}
