#include "tiny_model.h"

#include <stdio.h>
#include <unistd.h>

enum { LAYERS = 2, HIDDEN = 64, QUERIES = 256, KEYS = 128, HEAD = 64, MLP = 96, MAX_TENSORS = 32 };

static char folder[] = "/tmp/planish-tiny-XXXXXX";
static pln_device *device;
static pln_model *model;
static int32_t tokens[TINY_CONTEXT + 100];

static uint32_t next_random(void) {
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return state >> 8;
}

static const char *path_of(const char *name) {
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static FILE *create(const char *name) {
    FILE *file = fopen(path_of(name), "wb");
    if (!file) {
        perror(path_of(name));
        exit(1);
    }
    return file;
}

static void write_text(const char *name, const char *text) {
    FILE *file = create(name);
    fputs(text, file);
    fclose(file);
}

typedef struct tensor {
    char name[64];
    int rows, columns; /* no rows for a norm's weight */
} tensor;

static size_t list_tensors(tensor *all) {
    static const tensor layer[] = {
        {"input_layernorm", 0, HIDDEN},        {"post_attention_layernorm", 0, HIDDEN},
        {"self_attn.q_norm", 0, HEAD},         {"self_attn.k_norm", 0, HEAD},
        {"self_attn.q_proj", QUERIES, HIDDEN}, {"self_attn.k_proj", KEYS, HIDDEN},
        {"self_attn.v_proj", KEYS, HIDDEN},    {"self_attn.o_proj", HIDDEN, QUERIES},
        {"mlp.gate_proj", MLP, HIDDEN},        {"mlp.up_proj", MLP, HIDDEN},
        {"mlp.down_proj", HIDDEN, MLP},
    };
    size_t count = 0;
    all[count++] = (tensor){"model.embed_tokens", TINY_VOCABULARY, HIDDEN};
    all[count++] = (tensor){"lm_head", TINY_VOCABULARY, HIDDEN};
    all[count++] = (tensor){"model.norm", 0, HIDDEN};
    for (int i = 0; i < LAYERS; i++)
        for (size_t j = 0; j < sizeof layer / sizeof *layer; j++, count++) {
            all[count] = layer[j];
            snprintf(all[count].name, sizeof all->name, "model.layers.%d.%.32s", i, layer[j].name);
        }
    return count;
}

static int element_count(const tensor *t) {
    return (t->rows ? t->rows : 1) * t->columns;
}

static void write_weights(void) {
    tensor all[MAX_TENSORS];
    size_t count = list_tensors(all);
    const uint64_t header_size = 4096;
    FILE *file = create("model.safetensors");
    fwrite(&header_size, sizeof header_size, 1, file);
    int written = 0, offset = 0;
    for (size_t i = 0; i < count; i++) {
        int end = offset + 2 * element_count(&all[i]);
        written += fprintf(file, "%c\"%s.weight\":{\"dtype\":\"BF16\",\"shape\":[", i ? ',' : '{',
                           all[i].name);
        if (all[i].rows)
            written += fprintf(file, "%d,", all[i].rows);
        written += fprintf(file, "%d],\"data_offsets\":[%d,%d]}", all[i].columns, offset, end);
        offset = end;
    }
    fprintf(file, "%-*s", (int)header_size - written, "}");
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < element_count(&all[i]); j++) {
            float value = ((float)next_random() * 0x1p-24f - 0.5f) / 2 + (all[i].rows ? 0.f : 1.f);
            uint16_t rounded;
            pln_convert(PLN_F32, &value, PLN_BF16, &rounded, 1);
            fwrite(&rounded, sizeof rounded, 1, file);
        }
    fclose(file);
}

/* Byte-level BPE with no merges. It spells the bytes that do not print from U+0100 on. */
static void write_tokenizer(void) {
    FILE *file = create("tokenizer.json");
    fputs("{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},"
          "\"decoder\":{\"type\":\"ByteLevel\"},\"added_tokens\":[",
          file);
    for (int id = 256; id < TINY_VOCABULARY; id++)
        fprintf(file, "%s{\"id\":%d,\"content\":\"<%d>\",\"special\":true}", id > 256 ? "," : "",
                id, id);
    fputs("],\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{", file);
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        bool prints = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        fprintf(file, "%s\"\\u%04x\":%d", byte ? "," : "", prints ? byte : spare++, byte);
    }
    fputs("}}}", file);
    fclose(file);
}

static void write_model(void) {
    write_weights();
    write_tokenizer();
    write_text("tokenizer_config.json", "{\"eos_token\":\"<258>\"}");
    write_text("generation_config.json",
               "{\"eos_token_id\":[257],\"do_sample\":true,\"temperature\":0.75,\"top_p\":0.875}");
    write_text("config.json",
               "{\"model_type\":\"qwen3\",\"vocab_size\":259,\"hidden_size\":64,\"head_dim\":64,"
               "\"intermediate_size\":96,\"num_hidden_layers\":2,\"num_attention_heads\":4,"
               "\"num_key_value_heads\":2,\"max_position_embeddings\":700,\"eos_token_id\":256,"
               "\"use_sliding_window\":true,\"sliding_window\":40,\"max_window_layers\":1}");
}

static void remove_model(void) {
    static const char *const names[] = {"model.safetensors", "config.json", "tokenizer.json",
                                        "tokenizer_config.json", "generation_config.json"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        unlink(path_of(names[i]));
    rmdir(folder);
}

static int run_on(const char *name, bool required, const struct CMUnitTest *tests, size_t count) {
    int failures = required;
    if (pln_device_open(name, NULL, &device) != PLN_OK) {
        printf("[ %s ] %s\n", required ? " FAILED " : "SKIPPED ", pln_last_error());
    } else if (pln_model_load(device, folder, NULL, &model) != PLN_OK) {
        printf("[  FAILED  ] %s\n", pln_last_error());
        failures = 1;
    } else {
        printf("[  DEVICE  ] %s\n", name);
        failures = _cmocka_run_group_tests(name, tests, count, NULL, NULL);
        pln_model_free(model);
    }
    pln_device_free(device);
    return failures;
}

int tiny_run_on_devices(const char *devices, const struct CMUnitTest *tests, size_t count) {
    if (!mkdtemp(folder))
        return 1;
    write_model();
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++)
        tokens[i] = (int32_t)(next_random() >> 16);
    const char *named = getenv("PLANISH_TEST_DEVICE");
    char list[128], *rest = NULL;
    snprintf(list, sizeof list, "%s", named ? named : devices);
    int failures = 0;
    for (char *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        failures += run_on(name, named || strcmp(name, "cuda") != 0, tests, count);
    remove_model();
    return failures != 0;
}

const char *tiny_folder(void) {
    return folder;
}

pln_device *tiny_device(void) {
    return device;
}

pln_model *tiny_model(void) {
    return model;
}

pln_context *tiny_context(pln_context_options options) {
    pln_context *context;
    TINY_OK(pln_context_new(model, &options, &context));
    return context;
}

const int32_t *tiny_tokens(size_t first) {
    return tokens + first;
}

pln_sequence *tiny_sequence(pln_context *context, size_t first, size_t length) {
    pln_sequence *sequence;
    TINY_OK(pln_sequence_new(context, &sequence));
    TINY_OK(pln_sequence_feed(sequence, tiny_tokens(first), length, NULL));
    return sequence;
}

tiny_logits tiny_step(pln_sequence *sequence, int32_t token) {
    tiny_logits logits;
    TINY_OK(pln_sequence_step(&sequence, &token, 1, logits.values));
    return logits;
}

void tiny_assert_same_bits(tiny_logits a, tiny_logits b) {
    assert_memory_equal(a.values, b.values, sizeof a.values);
}

void tiny_assert_same_tokens(const pln_sequence *a, const pln_sequence *b) {
    assert_int_equal(pln_sequence_length(a), pln_sequence_length(b));
    assert_memory_equal(pln_sequence_tokens(a), pln_sequence_tokens(b),
                        pln_sequence_length(a) * sizeof(int32_t));
}
