#include "tiny_model.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LAYERS = 2, HIDDEN = 64, QUERIES = 256, KEYS = 128, HEAD = 64, MLP = 96 };
enum { EXPERTS = 4, VALUES = 64, CHANNELS = 128, MAX_TENSORS = 96, TOWER = 32, MAX_RANK = 5 };

static char folder[4000];
static tiny_family family;
static pln_device *device;
static pln_model *model;
static int32_t tokens[TINY_CONTEXT + 100];

static uint32_t next_random(void) {
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return state >> 8;
}

static const char *path_of(const char *name) {
    static char path[sizeof folder + 64];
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
    char name[80];
    int dims[MAX_RANK]; /* ending in zeros */
} tensor;

static size_t add_to_layer(tensor *all, size_t count, const char *layer, const tensor *list) {
    for (; list->dims[0]; list++, count++) {
        all[count] = *list;
        snprintf(all[count].name, sizeof all->name, "%.20s.%.48s", layer, list->name);
    }
    return count;
}

/* A norm if it has no columns. */
static size_t add_affine(tensor *all, size_t count, const char *module, const char *name, int rows,
                         int columns) {
    all[count] = (tensor){.dims = {rows, columns}};
    all[count + 1] = (tensor){.dims = {rows}};
    snprintf(all[count].name, sizeof all->name, "model.visual.%.30s.%.20s.weight", module, name);
    snprintf(all[count + 1].name, sizeof all->name, "model.visual.%.30s.%.20s.bias", module, name);
    return count + 2;
}

static size_t add_tower(tensor *all, size_t count) {
    all[count++] = (tensor){"model.visual.patch_embed.proj.weight", {TOWER, 3, 2, 4, 4}};
    all[count++] = (tensor){"model.visual.patch_embed.proj.bias", {TOWER}};
    all[count++] = (tensor){"model.visual.pos_embed.weight", {16, TOWER}};
    for (int i = 0; i < 2; i++) {
        const char *block = i ? "blocks.1" : "blocks.0";
        const char *merger = i ? "deepstack_merger_list.0" : "merger";
        count = add_affine(all, count, block, "norm1", TOWER, 0);
        count = add_affine(all, count, block, "attn.qkv", 3 * TOWER, TOWER);
        count = add_affine(all, count, block, "attn.proj", TOWER, TOWER);
        count = add_affine(all, count, block, "norm2", TOWER, 0);
        count = add_affine(all, count, block, "mlp.linear_fc1", TOWER, TOWER);
        count = add_affine(all, count, block, "mlp.linear_fc2", TOWER, TOWER);
        count = add_affine(all, count, merger, "norm", i ? 4 * TOWER : TOWER, 0);
        count = add_affine(all, count, merger, "linear_fc1", 4 * TOWER, 4 * TOWER);
        count = add_affine(all, count, merger, "linear_fc2", HIDDEN, 4 * TOWER);
    }
    return count;
}

static size_t list_tensors(tensor *all) {
    const tensor norms[] = {{"input_layernorm.weight", {HIDDEN}},
                            {"post_attention_layernorm.weight", {HIDDEN}},
                            {"", {0}}};
    const tensor attention[] = {
        {"self_attn.q_norm.weight", {HEAD}},
        {"self_attn.k_norm.weight", {HEAD}},
        {"self_attn.q_proj.weight", {tiny_is_recurrent() ? 2 * QUERIES : QUERIES, HIDDEN}},
        {"self_attn.k_proj.weight", {KEYS, HIDDEN}},
        {"self_attn.v_proj.weight", {KEYS, HIDDEN}},
        {"self_attn.o_proj.weight", {HIDDEN, QUERIES}},
        {"", {0}},
    };
    const tensor delta[] = {
        {"linear_attn.in_proj_qkv.weight", {CHANNELS, HIDDEN}},
        {"linear_attn.in_proj_z.weight", {VALUES, HIDDEN}},
        {"linear_attn.in_proj_a.weight", {2, HIDDEN}},
        {"linear_attn.in_proj_b.weight", {2, HIDDEN}},
        {"linear_attn.out_proj.weight", {HIDDEN, VALUES}},
        {"linear_attn.conv1d.weight", {CHANNELS, 1, 4}},
        {"linear_attn.norm.weight", {VALUES / 2}},
        {"linear_attn.A_log", {2}},
        {"linear_attn.dt_bias", {2}},
        {"", {0}},
    };
    const tensor mlp[] = {
        {"mlp.gate_proj.weight", {MLP, HIDDEN}},
        {"mlp.up_proj.weight", {MLP, HIDDEN}},
        {"mlp.down_proj.weight", {HIDDEN, MLP}},
        {"", {0}},
    };
    const tensor experts[] = {
        {"mlp.gate.weight", {EXPERTS, HIDDEN}},
        {"mlp.experts.gate_up_proj", {EXPERTS, HIDDEN, 32}}, /* transposed */
        {"mlp.experts.down_proj", {EXPERTS, 16, HIDDEN}},
        {"mlp.shared_expert_gate.weight", {1, HIDDEN}},
        {"mlp.shared_expert.gate_proj.weight", {16, HIDDEN}},
        {"mlp.shared_expert.up_proj.weight", {16, HIDDEN}},
        {"mlp.shared_expert.down_proj.weight", {HIDDEN, 16}},
        {"", {0}},
    };
    const tensor draft_head[] = {{"fc.weight", {HIDDEN, 2 * HIDDEN}},
                                 {"pre_fc_norm_embedding.weight", {HIDDEN}},
                                 {"pre_fc_norm_hidden.weight", {HIDDEN}},
                                 {"norm.weight", {HIDDEN}},
                                 {"", {0}}};
    const char *const layers[] = {"model.layers.0", "model.layers.1", "mtp.layers.0"};
    size_t count = 0;
    all[count++] = (tensor){"model.embed_tokens.weight", {TINY_VOCABULARY, HIDDEN}};
    all[count++] = (tensor){"lm_head.weight", {TINY_VOCABULARY, HIDDEN}};
    all[count++] = (tensor){"model.norm.weight", {HIDDEN}};
    for (int i = 0; i < LAYERS + (family == TINY_GUESSING); i++) {
        const char *layer = layers[i];
        count = add_to_layer(all, count, layer, norms);
        count = add_to_layer(all, count, layer, tiny_is_recurrent() && i == 1 ? delta : attention);
        count = add_to_layer(all, count, layer, tiny_is_recurrent() ? experts : mlp);
    }
    if (family == TINY_GUESSING)
        count = add_to_layer(all, count, "mtp", draft_head);
    return family == TINY_VISION ? add_tower(all, count) : count;
}

static int element_count(const tensor *t) {
    int count = 1;
    for (int axis = 0; axis < MAX_RANK && t->dims[axis]; axis++)
        count *= t->dims[axis];
    return count;
}

/* A slow decay lets a wrong recurrent state show long after. */
static float mean_of(const tensor *t) {
    if (strstr(t->name, "A_log"))
        return -5;
    bool is_offset = tiny_is_recurrent() && !strstr(t->name, "linear_attn");
    return t->dims[1] || is_offset || strstr(t->name, ".bias") ? 0 : 1;
}

static void write_weights(const char *name, const tensor *all, size_t count) {
    const uint64_t header_size = 16384;
    FILE *file = create(name);
    fwrite(&header_size, sizeof header_size, 1, file);
    int written = 0, offset = 0;
    for (size_t i = 0; i < count; i++) {
        int end = offset + 2 * element_count(&all[i]);
        written +=
            fprintf(file, "%c\"%s\":{\"dtype\":\"BF16\",\"shape\":", i ? ',' : '{', all[i].name);
        for (int axis = 0; axis < MAX_RANK && all[i].dims[axis]; axis++)
            written += fprintf(file, "%c%d", axis ? ',' : '[', all[i].dims[axis]);
        written += fprintf(file, "],\"data_offsets\":[%d,%d]}", offset, end);
        offset = end;
    }
    fprintf(file, "%-*s", (int)header_size - written, "}");
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < element_count(&all[i]); j++) {
            float value = ((float)next_random() * 0x1p-24f - 0.5f) / 2 + mean_of(&all[i]);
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

/* As mlx-lm saves them. They differ in rank, and share one linear. */
static void write_adapters(void) {
    const tensor a[] = {{"model.layers.0.self_attn.k_proj.lora_a", {HIDDEN, 3}},
                        {"model.layers.0.self_attn.k_proj.lora_b", {3, KEYS}},
                        {"model.layers.1.mlp.up_proj.lora_a", {HIDDEN, 3}},
                        {"model.layers.1.mlp.up_proj.lora_b", {3, MLP}},
                        {"lm_head.lora_a", {HIDDEN, 3}},
                        {"lm_head.lora_b", {3, TINY_VOCABULARY}}};
    const tensor b[] = {{"model.layers.0.mlp.down_proj.lora_a", {MLP, 20}},
                        {"model.layers.0.mlp.down_proj.lora_b", {20, HIDDEN}},
                        {"model.layers.1.mlp.up_proj.lora_a", {HIDDEN, 20}},
                        {"model.layers.1.mlp.up_proj.lora_b", {20, MLP}}};
    mkdir(path_of("a"), 0700);
    mkdir(path_of("b"), 0700);
    write_weights("a/adapters.safetensors", a, sizeof a / sizeof *a);
    write_weights("b/adapters.safetensors", b, sizeof b / sizeof *b);
    write_text("a/adapter_config.json", "{\"lora_parameters\":{\"scale\":2}}");
    write_text("b/adapter_config.json", "{\"lora_parameters\":{\"scale\":1}}");
}

static void write_model(int context_length) {
    tensor all[MAX_TENSORS];
    write_weights("model.safetensors", all, list_tensors(all));
    if (family == TINY_ADAPTED)
        write_adapters();
    write_tokenizer();
    write_text("tokenizer_config.json", "{\"eos_token\":\"<258>\"}");
    write_text("generation_config.json",
               "{\"eos_token_id\":[257],\"do_sample\":true,\"temperature\":0.75,\"top_p\":0.875}");
    FILE *file = create("config.json");
    fprintf(file,
            "{\"vocab_size\":259,\"hidden_size\":64,\"head_dim\":64,\"intermediate_size\":96,"
            "\"num_hidden_layers\":2,\"num_attention_heads\":4,\"num_key_value_heads\":2,"
            "\"max_position_embeddings\":%d,\"eos_token_id\":256,",
            context_length);
    static const char *const particulars[] = {
        [TINY_QWEN3] = "\"model_type\":\"qwen3\",\"use_sliding_window\":true,"
                       "\"sliding_window\":40,\"max_window_layers\":1}",
        [TINY_SLIDING] = "\"model_type\":\"qwen3\",\"use_sliding_window\":true,"
                         "\"sliding_window\":100,\"max_window_layers\":0}",
        [TINY_HYBRID] =
            "\"model_type\":\"qwen3_5_moe_text\",\"num_experts\":4,\"num_experts_per_tok\":2,"
            "\"moe_intermediate_size\":16,\"shared_expert_intermediate_size\":16,"
            "\"layer_types\":[\"full_attention\",\"linear_attention\"],"
            "\"linear_num_key_heads\":1,\"linear_num_value_heads\":2,"
            "\"linear_key_head_dim\":32,\"linear_value_head_dim\":32}",
        [TINY_VISION] =
            "\"model_type\":\"qwen3_vl\",\"image_token_id\":255,\"rope_scaling\":{"
            "\"rope_type\":\"default\",\"mrope_interleaved\":true,\"mrope_section\":[12,10,10]},"
            "\"vision_config\":{\"depth\":2,\"hidden_size\":32,\"intermediate_size\":32,"
            "\"num_heads\":2,\"out_hidden_size\":64,\"patch_size\":4,"
            "\"num_position_embeddings\":16,\"deepstack_visual_indexes\":[0]}}",
    };
    fputs(particulars[family == TINY_GUESSING  ? TINY_HYBRID
                      : family == TINY_ADAPTED ? TINY_QWEN3
                                               : family],
          file);
    fclose(file);
}

static void remove_model(void) {
    static const char *const names[] = {"model.safetensors",
                                        "config.json",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "generation_config.json",
                                        "a/adapters.safetensors",
                                        "a/adapter_config.json",
                                        "a",
                                        "b/adapters.safetensors",
                                        "b/adapter_config.json",
                                        "b"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        remove(path_of(names[i]));
    rmdir(folder);
}

static pln_status load_model(void) {
    char folders[2][sizeof folder + 2];
    const pln_named_adapter adapters[] = {{.name = "a", .folder = folders[0]},
                                          {.name = "b", .folder = folders[1]}};
    for (size_t i = 0; i < 2; i++)
        snprintf(folders[i], sizeof *folders, "%s/%c", folder, *adapters[i].name);
    pln_model_options options = {.adapters = adapters,
                                 .adapter_count = family == TINY_ADAPTED ? 2 : 0};
    return pln_model_load(device, folder, &options, &model);
}

static int run_on(const char *name, bool required, const struct CMUnitTest *tests, size_t count) {
    int failures = required;
    if (pln_device_open(name, NULL, &device) != PLN_OK) {
        printf("[ %s ] %s\n", required ? " FAILED " : "SKIPPED ", pln_last_error());
    } else if (load_model() != PLN_OK) {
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

static int run_on_each(const char *devices, const struct CMUnitTest *tests, size_t count) {
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++)
        tokens[i] = (int32_t)(next_random() >> 16);
    const char *named = getenv("PLANISH_TEST_DEVICE");
    char list[128], *rest = NULL;
    snprintf(list, sizeof list, "%s", named ? named : devices);
    int failures = 0;
    for (char *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        failures += run_on(name, named || strcmp(name, "cuda") != 0, tests, count);
    return failures != 0;
}

static int write_and_run(int context_length, const char *devices, const struct CMUnitTest *tests,
                         size_t count) {
    snprintf(folder, sizeof folder, "/tmp/planish-tiny-XXXXXX");
    if (!mkdtemp(folder))
        return 1;
    write_model(context_length);
    int failed = run_on_each(devices, tests, count);
    remove_model();
    return failed;
}

int tiny_run_checkpoint(const char *path, const char *devices, const struct CMUnitTest *tests,
                        size_t count) {
    snprintf(folder, sizeof folder, "%s", path);
    return run_on_each(devices, tests, count);
}

int tiny_run_on_devices(const char *devices, const struct CMUnitTest *tests, size_t count) {
    family = TINY_QWEN3;
    return write_and_run(TINY_CONTEXT, devices, tests, count);
}

int tiny_run_family(tiny_family chosen, const char *devices, const struct CMUnitTest *tests,
                    size_t count) {
    family = chosen;
    return write_and_run(TINY_LONG_CONTEXT, devices, tests, count);
}

bool tiny_is_recurrent(void) {
    return family == TINY_HYBRID || family == TINY_GUESSING;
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

uint64_t tiny_used_bytes(void) {
    pln_device_info info;
    TINY_OK(pln_device_describe(device, &info));
    return info.used_bytes;
}

size_t tiny_random_below(uint32_t *state, size_t limit) {
    *state = *state * 1664525u + 1013904223u;
    return (*state >> 8) % limit;
}

tiny_logits tiny_step(pln_sequence *sequence, int32_t token) {
    tiny_logits logits;
    TINY_OK(pln_sequence_step(&sequence, &token, 1, logits.values));
    return logits;
}

void tiny_assert_same_bits(tiny_logits a, tiny_logits b) {
    assert_memory_equal(a.values, b.values, sizeof a.values);
}

void tiny_assert_close(tiny_logits a, tiny_logits b) {
    for (int i = 0; i < TINY_VOCABULARY; i++)
        assert_true(fabsf(a.values[i] - b.values[i]) < 1e-4f);
}

void tiny_assert_same_tokens(const pln_sequence *a, const pln_sequence *b) {
    assert_int_equal(pln_sequence_length(a), pln_sequence_length(b));
    assert_memory_equal(pln_sequence_tokens(a), pln_sequence_tokens(b),
                        pln_sequence_length(a) * sizeof(int32_t));
}
