/* GPT-2, a family that Planish does not know, from the ops and the checkpoint reader alone. It
 * continues a prompt greedily.
 *
 *     gpt2 MODEL PROMPT [--tokens N] [--device NAME] [--precision fast|exact] [--logits FILE]
 *
 * FILE receives the f32 logits that each token was chosen from. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <planish/checkpoint.h>
#include <planish/planish.h>
#include <planish/tokenizer.h>

enum { MAX_LAYERS = 64, MAX_POSITIONS = 1 << 14, PROMPT_ROWS = 32, NAME_BYTES = 128 };

typedef struct affine {
    pln_tensor *weight, *bias;
} affine;

typedef struct block {
    affine attention_norm, qkv[3], attention_out, mlp_norm, up, down;
} block;

typedef struct gpt2 {
    pln_device *device;
    pln_checkpoint *checkpoint;
    int layers, heads, width, positions;
    float eps;
    pln_tensor *token_table, *position_table;
    block blocks[MAX_LAYERS];
    affine final_norm;
    pln_cache *cache;
} gpt2;

/* A compiled run of the model over a fixed number of rows, and the tensors that it works on. */
typedef struct pass {
    int rows;
    pln_tensor *tokens, *positions, *last_row, *logits, *choice;
    pln_program *program;
} pass;

static void check(pln_status status) {
    if (status != PLN_OK) {
        (void)fprintf(stderr, "gpt2: %s\n", pln_last_error());
        exit(1);
    }
}

/* Loading */

static int read_size(const gpt2 *m, const char *key, int most) {
    double size = pln_checkpoint_config_number(m->checkpoint, key, 0);
    if (!(size >= 1 && size <= most))
        check(pln_fail(PLN_ERROR_FORMAT, "the config needs %s, from 1 to %d", key, most));
    return (int)size;
}

/* A tensor's name, valid until the next call. `layer` is -1 for what is outside the blocks. */
static const char *name_of(const gpt2 *m, int layer, const char *module, const char *member) {
    static char name[NAME_BYTES];
    const char *prefix = pln_checkpoint_find(m->checkpoint, "wte.weight") ? "" : "transformer.";
    if (layer < 0)
        (void)snprintf(name, sizeof name, "%s%s.%s", prefix, module, member);
    else
        (void)snprintf(name, sizeof name, "%sh.%d.%s.%s", prefix, layer, module, member);
    return name;
}

static pln_tensor *load_floats(const gpt2 *m, int layer, const char *module, const char *member) {
    pln_tensor *tensor;
    check(pln_checkpoint_load_tensor(m->checkpoint, name_of(m, layer, module, member), m->device,
                                     PLN_F32, &tensor));
    return tensor;
}

static affine load_norm(const gpt2 *m, int layer, const char *module) {
    return (affine){load_floats(m, layer, module, "weight"), load_floats(m, layer, module, "bias")};
}

/* A Conv1D is a linear whose weight is stored transposed. This takes `count` of its outputs. */
static affine load_conv1d(const gpt2 *m, int layer, const char *module, int first, int count) {
    affine loaded;
    pln_load_options part = {.transposed = true, .first_row = first, .row_count = count};
    check(pln_checkpoint_load_weight(m->checkpoint, name_of(m, layer, module, "weight"), m->device,
                                     &part, &loaded.weight));
    pln_tensor *biases = load_floats(m, layer, module, "bias");
    pln_shape outputs = PLN_SHAPE(pln_tensor_shape(loaded.weight).dims[0]);
    check(pln_tensor_view(biases, first * sizeof(float), PLN_F32, outputs, &loaded.bias));
    pln_tensor_free(biases); /* the view keeps them alive */
    return loaded;
}

static void load(gpt2 *m) {
    if (strcmp(pln_checkpoint_config_string(m->checkpoint, "model_type", ""), "gpt2") != 0)
        check(pln_fail(PLN_ERROR_UNSUPPORTED, "the checkpoint's model_type is not gpt2"));
    m->layers = read_size(m, "n_layer", MAX_LAYERS);
    m->width = read_size(m, "n_embd", 1 << 16);
    m->heads = read_size(m, "n_head", m->width);
    m->positions = read_size(m, "n_positions", MAX_POSITIONS);
    m->eps = (float)pln_checkpoint_config_number(m->checkpoint, "layer_norm_epsilon", 1e-5);

    check(pln_checkpoint_load_weight(m->checkpoint, name_of(m, -1, "wte", "weight"), m->device,
                                     NULL, &m->token_table));
    m->position_table = load_floats(m, -1, "wpe", "weight");
    m->final_norm = load_norm(m, -1, "ln_f");
    for (int layer = 0; layer < m->layers; layer++) {
        block *b = &m->blocks[layer];
        b->attention_norm = load_norm(m, layer, "ln_1");
        for (int i = 0; i < 3; i++)
            b->qkv[i] = load_conv1d(m, layer, "attn.c_attn", i * m->width, m->width);
        b->attention_out = load_conv1d(m, layer, "attn.c_proj", 0, 0);
        b->mlp_norm = load_norm(m, layer, "ln_2");
        b->up = load_conv1d(m, layer, "mlp.c_fc", 0, 0);
        b->down = load_conv1d(m, layer, "mlp.c_proj", 0, 0);
    }
}

static void free_affine(affine a) {
    pln_tensor_free(a.weight);
    pln_tensor_free(a.bias);
}

static void free_model(const gpt2 *m) {
    for (const block *b = m->blocks; b < m->blocks + m->layers; b++) {
        affine parts[] = {b->attention_norm, b->qkv[0],   b->qkv[1], b->qkv[2],
                          b->attention_out,  b->mlp_norm, b->up,     b->down};
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
            free_affine(parts[i]);
    }
    free_affine(m->final_norm);
    pln_tensor_free(m->token_table);
    pln_tensor_free(m->position_table);
    pln_cache_free(m->cache);
    pln_checkpoint_free(m->checkpoint);
    pln_device_free(m->device);
}

/* The model. Builders need no checks: the graph keeps its first error for pln_compile. */

static pln_value linear(pln_graph *g, pln_value x, affine a) {
    return pln_add(g, pln_linear(g, x, pln_input(g, a.weight)), pln_input(g, a.bias));
}

static pln_value norm(const gpt2 *m, pln_graph *g, pln_value x, affine a) {
    return pln_layer_norm(g, x, pln_input(g, a.weight), pln_input(g, a.bias), m->eps);
}

static pln_value record_block(const gpt2 *m, pln_graph *g, int layer, pln_rows rows, pln_value x) {
    const block *b = &m->blocks[layer];
    pln_shape by_head = PLN_SHAPE(-1, m->heads, m->width / m->heads);
    pln_value h = norm(m, g, x, b->attention_norm);
    pln_value q = pln_reshape(g, linear(g, h, b->qkv[0]), by_head);
    pln_value k = pln_reshape(g, linear(g, h, b->qkv[1]), by_head);
    pln_value v = pln_reshape(g, linear(g, h, b->qkv[2]), by_head);
    pln_cache_write(g, m->cache, layer, rows, k, v);
    h = pln_cache_attention(g, m->cache, layer, rows, q, NULL);
    x = pln_add(g, x, linear(g, pln_reshape(g, h, PLN_SHAPE(-1, m->width)), b->attention_out));

    h = pln_gelu_tanh(g, linear(g, norm(m, g, x, b->mlp_norm), b->up));
    return pln_add(g, x, linear(g, h, b->down));
}

static void record_model(const gpt2 *m, pln_graph *g, const pass *p) {
    /* Every row belongs to sequence 0, which has all the cache's pages in order. */
    int32_t sequences[PROMPT_ROWS] = {0}, pages[MAX_POSITIONS / PLN_PAGE_TOKENS];
    int64_t page_count = pln_cache_pages(m->cache);
    for (int32_t page = 0; page < page_count; page++)
        pages[page] = page;
    pln_rows rows = {.sequences = pln_constant(g, PLN_I32, PLN_SHAPE(p->rows), sequences),
                     .positions = pln_input(g, p->positions),
                     .page_tables = pln_constant(g, PLN_I32, PLN_SHAPE(1, page_count), pages)};

    pln_value table = pln_input(g, m->token_table);
    pln_value x = pln_add(g, pln_embed(g, table, pln_input(g, p->tokens)),
                          pln_gather_rows(g, pln_input(g, m->position_table), rows.positions));
    for (int layer = 0; layer < m->layers; layer++)
        x = record_block(m, g, layer, rows, x);
    x = pln_gather_rows(g, x, pln_input(g, p->last_row));
    pln_value logits = pln_linear(g, norm(m, g, x, m->final_norm), table);
    pln_output(g, p->logits, logits);
    pln_output(g, p->choice, pln_argmax(g, logits));
}

/* Running */

static void make_cache(gpt2 *m, pln_precision precision) {
    pln_cache_layout layout = {.layers = m->layers,
                               .heads = m->heads,
                               .head_size = m->width / m->heads,
                               .dtype = precision == PLN_EXACT ? PLN_F32 : PLN_F16};
    check(pln_cache_new(m->device, &layout, &m->cache));
    check(pln_cache_reserve(m->cache, (m->positions + PLN_PAGE_TOKENS - 1) / PLN_PAGE_TOKENS));
}

static pass compile_pass(const gpt2 *m, pln_phase phase, pln_precision precision) {
    pass p = {.rows = phase == PLN_PREFILL ? PROMPT_ROWS : 1};
    int64_t vocabulary = pln_tensor_shape(m->token_table).dims[0];
    check(pln_tensor_new(m->device, PLN_I32, PLN_SHAPE(p.rows), NULL, &p.tokens));
    check(pln_tensor_new(m->device, PLN_I32, PLN_SHAPE(p.rows), NULL, &p.positions));
    check(pln_tensor_new(m->device, PLN_I32, PLN_SHAPE(1), NULL, &p.last_row));
    check(pln_tensor_new(m->device, PLN_F32, PLN_SHAPE(vocabulary), NULL, &p.logits));
    check(pln_tensor_new(m->device, PLN_I32, PLN_SHAPE(1), NULL, &p.choice));
    pln_graph *g = pln_graph_new(m->device);
    record_model(m, g, &p);
    check(
        pln_compile(g, &(pln_compile_options){.phase = phase, .precision = precision}, &p.program));
    pln_graph_free(g);
    return p;
}

static void free_pass(const pass *p) {
    pln_tensor *tensors[] = {p->tokens, p->positions, p->last_row, p->logits, p->choice};
    for (size_t i = 0; i < sizeof tensors / sizeof(pln_tensor *); i++)
        pln_tensor_free(tensors[i]);
    pln_program_free(p->program);
}

/* Runs `count` tokens that stand from position `first` on, and returns the likeliest next one.
 * Spare rows get position -1, which marks them as padding. */
static int32_t run(const pass *p, const int32_t *ids, int count, int first) {
    int32_t tokens[PROMPT_ROWS], positions[PROMPT_ROWS], last_row = 0, choice;
    for (int done = 0; done < count; done += p->rows) {
        for (int row = 0; row < p->rows; row++) {
            bool is_used = done + row < count;
            tokens[row] = is_used ? ids[done + row] : 0;
            positions[row] = is_used ? first + done + row : -1;
            last_row = is_used ? row : last_row;
        }
        check(pln_tensor_write(p->tokens, tokens, sizeof tokens));
        check(pln_tensor_write(p->positions, positions, sizeof positions));
        check(pln_tensor_write(p->last_row, &last_row, sizeof last_row));
        check(pln_run(p->program));
    }
    check(pln_tensor_read(p->choice, &choice, sizeof choice));
    return choice;
}

static void save_logits(const pass *p, FILE *file) {
    if (!file)
        return;
    size_t size = pln_tensor_bytes(p->logits);
    void *logits = malloc(size);
    check(logits ? pln_tensor_read(p->logits, logits, size)
                 : pln_fail(PLN_ERROR_MEMORY, "out of memory"));
    if (fwrite(logits, size, 1, file) != 1 || fflush(file) != 0)
        check(pln_fail(PLN_ERROR_IO, "cannot write the logits"));
    free(logits);
}

/* Prints whole characters but for the controls, with which a model could drive the terminal. */
static void show(const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (c[0] == 0xc2 && c[1] < 0xa0)
            c++;
        else if ((*c >= ' ' && *c != 0x7f) || *c == '\n' || *c == '\t')
            (void)putchar(*c);
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        check(pln_fail(PLN_ERROR_IO, "cannot write the text"));
}

static void generate(const gpt2 *m, const pass *prefill, const pass *decode, const char *prompt,
                     long most, FILE *logits) {
    pln_tokenizer *tokenizer;
    pln_decoder *decoder;
    int32_t *ids;
    size_t count;
    check(pln_tokenizer_load(m->checkpoint, &tokenizer));
    check(pln_decoder_new(tokenizer, &(pln_decode_options){.continuation = true}, &decoder));
    check(pln_tokenizer_encode(tokenizer, prompt, strlen(prompt), NULL, &ids, &count));
    if (count < 1 || count > (size_t)m->positions)
        check(pln_fail(PLN_ERROR_LIMIT, "the prompt needs from 1 to %d tokens", m->positions));
    int32_t end = pln_tokenizer_find(tokenizer, "<|endoftext|>");

    const char *text;
    int32_t token = run(prefill, ids, (int)count, 0);
    save_logits(prefill, logits);
    for (int position = (int)count; token != end; position++) {
        check(pln_decoder_push(decoder, token, &text, NULL));
        show(text);
        if (--most == 0 || position == m->positions)
            break;
        token = run(decode, &token, 1, position);
        save_logits(decode, logits);
    }
    check(pln_decoder_finish(decoder, &text, NULL));
    show(text);
    show("\n");
    pln_free(ids);
    pln_decoder_free(decoder);
    pln_tokenizer_free(tokenizer);
}

static int usage(void) {
    (void)fputs("usage: gpt2 MODEL PROMPT [--tokens N] [--device NAME] [--precision fast|exact] "
                "[--logits FILE]\n",
                stderr);
    return 2;
}

int main(int argc, char **argv) {
    const char *device = "auto", *logits_path = NULL;
    pln_precision precision = PLN_FAST;
    long most = 64;
    for (int i = 3; i + 1 < argc; i += 2) {
        const char *option = argv[i], *value = argv[i + 1];
        if (strcmp(option, "--tokens") == 0)
            most = strtol(value, NULL, 10);
        else if (strcmp(option, "--device") == 0)
            device = value;
        else if (strcmp(option, "--logits") == 0)
            logits_path = value;
        else if (strcmp(option, "--precision") == 0 && strcmp(value, "exact") == 0)
            precision = PLN_EXACT;
        else if (strcmp(option, "--precision") != 0 || strcmp(value, "fast") != 0)
            return usage();
    }
    if (argc < 3 || argc % 2 == 0 || most < 1)
        return usage();

    static gpt2 model;
    check(pln_device_open(device, NULL, &model.device));
    check(pln_checkpoint_open(argv[1], NULL, &model.checkpoint));
    load(&model);
    make_cache(&model, precision);
    pass prefill = compile_pass(&model, PLN_PREFILL, precision);
    pass decode = compile_pass(&model, PLN_DECODE, precision);

    FILE *logits = logits_path ? fopen(logits_path, "wb") : NULL;
    if (logits_path && !logits)
        check(pln_fail(PLN_ERROR_IO, "cannot write %s", logits_path));
    generate(&model, &prefill, &decode, argv[2], most, logits);
    free_pass(&prefill);
    free_pass(&decode);
    free_model(&model);
    return logits && fclose(logits) != 0;
}
