/* The rules that planish.h states for every call: reserved tails, getters on NULL, and what is
 * lent. tests/python/project/test_headers.py pins the structs' layout. */
#include <stdio.h>

#include "tiny_model.h"

/* Sets the last word of a struct's tail, the one that a check of too few words would miss. */
#define SPOIL(options)                                                                             \
    ((options).reserved[sizeof(options).reserved / sizeof *(options).reserved - 1] = 1)
#define SPOILT(type, name)                                                                         \
    type name = {0};                                                                               \
    SPOIL(name)

static void assert_tail_refused(pln_status status) {
    assert_int_equal(status, PLN_ERROR_ARGUMENT);
    if (!strstr(pln_last_error(), "reserved"))
        fail_msg("%s", pln_last_error());
    pln_fail(PLN_OK, "cleared");
}

static int do_nothing(const pln_custom_call *call) {
    return (int)call->reserved[0];
}

static void the_lower_library_refuses_set_tails(void **state) {
    (void)state;
    pln_device *device;
    pln_cache *cache;
    size_t bytes;
    SPOILT(pln_device_options, opening);
    assert_tail_refused(pln_device_open("cpu", &opening, &device));

    pln_cache_layout layout = {.layers = 1, .heads = 1, .head_size = 16};
    pln_recurrent_layout recurrent = {.layers = 1, .channels = 1, .taps = 2};
    pln_encoding dense = {.dense = PLN_F32};
    pln_custom_kernel kernel = {.function = do_nothing};
    pln_weight_rows rows = {.codes = (float[1]){0}};
    SPOIL(layout), SPOIL(recurrent), SPOIL(kernel), SPOIL(rows);
    assert_tail_refused(pln_cache_new(tiny_device(), &layout, &cache));
    assert_tail_refused(pln_cache_new_recurrent(tiny_device(), &recurrent, &cache));
    assert_tail_refused(pln_custom_register(tiny_device(), "spoilt", &kernel));
    assert_tail_refused(pln_weight_decode(&dense, &rows, 1, 1, (float[1]){0}));
    rows = (pln_weight_rows){.codes = rows.codes};
    SPOIL(dense);
    assert_tail_refused(pln_weight_bytes(tiny_device(), &dense, PLN_SHAPE(1, 32), &bytes));
    assert_tail_refused(pln_weight_decode(&dense, &rows, 1, 1, (float[1]){0}));
}

/* Tails are checked before shapes are, so any float and any i32 value will do as operands. */
#define ASSERT_OP_REFUSED(call)                                                                    \
    do {                                                                                           \
        pln_graph *g = pln_graph_new(tiny_device());                                               \
        pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(1), &(float){0});                         \
        pln_value i = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0});                       \
        rows.sequences = rows.positions = rows.page_tables = i;                                    \
        slots.slot_ids = slots.positions = i;                                                      \
        call;                                                                                      \
        assert_tail_refused(pln_graph_status(g));                                                  \
        pln_graph_free(g);                                                                         \
    } while (0)

static void ops_refuse_set_tails(void **state) {
    (void)state;
    pln_rows rows = {0};
    pln_slot_rows slots = {0};
    SPOILT(pln_norm_options, norm);
    SPOILT(pln_rope_options, rope);
    SPOILT(pln_attention_options, attention);
    SPOILT(pln_delta_options, delta);
    SPOILT(pln_route_options, route);
    SPOILT(pln_resize_options, resize);
    SPOILT(pln_custom_options, custom);
    TINY_OK(
        pln_custom_register(tiny_device(), "idle", &(pln_custom_kernel){.function = do_nothing}));
    ASSERT_OP_REFUSED(pln_rms_norm(g, x, x, 1, &norm));
    ASSERT_OP_REFUSED(pln_rope(g, x, i, x, &rope));
    ASSERT_OP_REFUSED(pln_attention(g, x, x, x, &attention));
    ASSERT_OP_REFUSED(pln_cache_attention(g, NULL, 0, rows, x, &attention));
    ASSERT_OP_REFUSED(pln_gated_delta(g, NULL, 0, slots, x, x, x, x, x, &delta));
    ASSERT_OP_REFUSED(pln_route(g, x, 1, &i, &route));
    ASSERT_OP_REFUSED(pln_resize_bilinear(g, x, 1, 1, &resize));
    ASSERT_OP_REFUSED(pln_custom(g, "idle", &x, 1, PLN_F32, PLN_SHAPE(1), &custom));
    SPOIL(rows), SPOIL(slots);
    ASSERT_OP_REFUSED(pln_cache_write(g, NULL, 0, rows, x, x));
    ASSERT_OP_REFUSED(pln_cache_attention(g, NULL, 0, rows, x, NULL));
    ASSERT_OP_REFUSED(pln_causal_conv(g, NULL, 0, slots, x, x));
    ASSERT_OP_REFUSED(pln_gated_delta(g, NULL, 0, slots, x, x, x, x, x, NULL));

    SPOILT(pln_compile_options, compiling);
    pln_graph *g = pln_graph_new(tiny_device());
    pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(1), &(float){0});
    assert_tail_refused(pln_eval(g, x, &compiling, &(pln_tensor *){NULL}));
    assert_tail_refused(pln_compile(g, &compiling, &(pln_program *){NULL}));
    pln_graph_free(g);
}

static void loaders_refuse_set_tails(void **state) {
    (void)state;
    const char *folder = tiny_folder();
    SPOILT(pln_checkpoint_options, opening);
    SPOILT(pln_load_options, loading);
    SPOILT(pln_model_options, model);
    SPOILT(pln_embedder_options, embedder);
    SPOILT(pln_image_options, image);
    SPOILT(pln_context_options, context);
    pln_checkpoint *checkpoint;
    assert_tail_refused(pln_checkpoint_open(folder, &opening, &checkpoint));
    assert_tail_refused(pln_model_load(tiny_device(), folder, &model, &(pln_model *){NULL}));
    assert_tail_refused(
        pln_embedder_load(tiny_device(), folder, &embedder, &(pln_embedder *){NULL}));
    assert_tail_refused(pln_image_decode("x", 1, &image, &(pln_image *){NULL}));
    assert_tail_refused(pln_context_new(tiny_model(), &context, &(pln_context *){NULL}));
    TINY_OK(pln_checkpoint_open(folder, NULL, &checkpoint));
    assert_tail_refused(
        pln_model_estimate(tiny_device(), checkpoint, &context, &(pln_memory_estimate){0}));
    assert_tail_refused(pln_checkpoint_load_weight(checkpoint, "model.embed_tokens.weight",
                                                   tiny_device(), &loading, &(pln_tensor *){NULL}));
    pln_checkpoint_free(checkpoint);
}

static void text_and_sequences_refuse_set_tails(void **state) {
    (void)state;
    const pln_tokenizer *tokenizer;
    pln_chat_template *chat;
    char *text;
    SPOILT(pln_encode_options, encoding);
    SPOILT(pln_decode_options, decoding);
    SPOILT(pln_chat_options, chatting);
    pln_message message = {.role = "user", .content = ""};
    TINY_OK(pln_model_tokenizer(tiny_model(), &tokenizer));
    TINY_OK(pln_chat_template_new("", tokenizer, &chat));
    assert_tail_refused(
        pln_tokenizer_encode(tokenizer, "a", 1, &encoding, &(int32_t *){NULL}, &(size_t){0}));
    assert_tail_refused(pln_tokenizer_decode(tokenizer, tiny_tokens(0), 1, &decoding, &text, NULL));
    assert_tail_refused(pln_chat_render(chat, &message, 1, &chatting, &text, NULL));
    SPOIL(message);
    assert_tail_refused(pln_chat_render(chat, &message, 1, NULL, &text, NULL));
    pln_chat_template_free(chat);

    SPOILT(pln_feed_options, feeding);
    SPOILT(pln_prompt_options, prompting);
    SPOILT(pln_generate_options, generating);
    SPOILT(pln_sampling, sampling);
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *sequence = tiny_sequence(context, 0, 3);
    assert_tail_refused(pln_sequence_feed(sequence, tiny_tokens(0), 1, &feeding));
    assert_tail_refused(pln_sequence_set_prompt(sequence, tiny_tokens(0), 1, &prompting, NULL));
    assert_tail_refused(pln_generate(sequence, &generating, NULL));
    assert_tail_refused(
        pln_generate(sequence, &(pln_generate_options){.sampling = &sampling}, NULL));
    assert_int_equal(pln_sequence_length(sequence), 3);
    pln_sequence_free(sequence);
    pln_context_free(context);
}

static bool tail_is_zero(const uint64_t *tail, size_t size) {
    static const uint64_t zeros[32];
    return size <= sizeof zeros && memcmp(tail, zeros, size) == 0;
}

static bool check_piece(void *user, const pln_piece *piece) {
    *(bool *)user = tail_is_zero(piece->reserved, sizeof piece->reserved);
    return false;
}

/* A program built with later headers then reads zero from the fields that this version lacks. */
#define ASSERT_FILLS(type, call)                                                                   \
    do {                                                                                           \
        type out;                                                                                  \
        memset(&out, 0xff, sizeof out);                                                            \
        TINY_OK(call);                                                                             \
        assert_true(tail_is_zero(out.reserved, sizeof out.reserved));                              \
    } while (0)

static void results_have_tails_of_zeros(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *sequence = tiny_sequence(context, 0, 3);
    pln_checkpoint *checkpoint;
    pln_program *program;
    bool piece_is_clean = false;
    pln_generate_options options = {
        .on_piece = check_piece, .user = &piece_is_clean, .ignore_end = true};
    TINY_OK(pln_checkpoint_open(tiny_folder(), NULL, &checkpoint));
    ASSERT_FILLS(pln_generation, pln_generate(sequence, &options, &out));
    assert_true(piece_is_clean);
    TINY_OK(pln_context_program(context, PLN_PREFILL, &program));
    ASSERT_FILLS(pln_device_info, pln_device_describe(tiny_device(), &out));
    ASSERT_FILLS(pln_model_info, pln_model_describe(tiny_model(), &out));
    ASSERT_FILLS(pln_memory_estimate, pln_model_estimate(tiny_device(), checkpoint, NULL, &out));
    ASSERT_FILLS(pln_program_info, pln_program_describe(program, &out));
    ASSERT_FILLS(pln_kernel_info, pln_program_kernel(program, 0, &out));
    const pln_tensor_info *tensor = pln_checkpoint_tensor(checkpoint, 0);
    assert_true(tail_is_zero(tensor->reserved, sizeof tensor->reserved));
    pln_checkpoint_free(checkpoint);
    pln_sequence_free(sequence);
    pln_context_free(context);
}

static void getters_and_frees_take_null(void **state) {
    (void)state;
    assert_false(pln_tensor_dtype(NULL) || pln_tensor_shape(NULL).rank || pln_tensor_bytes(NULL));
    assert_false(pln_cache_pages(NULL) || pln_cache_page_bytes(NULL));
    assert_false(pln_value_dtype(NULL, PLN_NONE) || pln_value_shape(NULL, PLN_NONE).rank);
    assert_false(pln_checkpoint_format(NULL) || pln_checkpoint_config(NULL));
    assert_false(pln_checkpoint_metadata_count(NULL) || pln_checkpoint_metadata_key(NULL, 0) ||
                 pln_checkpoint_metadata_value(NULL, 0));
    assert_false(pln_checkpoint_tensor_count(NULL) || pln_checkpoint_tensor(NULL, 0) ||
                 pln_checkpoint_find(NULL, "x"));
    assert_true(pln_checkpoint_config_number(NULL, "x", 3) == 3);
    assert_null(pln_checkpoint_config_string(NULL, "x", NULL));
    assert_int_equal(pln_tokenizer_size(NULL), 0);
    assert_int_equal(pln_tokenizer_find(NULL, "x"), -1);
    assert_false(pln_image_width(NULL) || pln_image_height(NULL) || pln_image_pixels(NULL));
    assert_false(pln_sequence_length(NULL) || pln_sequence_tokens(NULL));

    pln_context_cancel(NULL, true);
    pln_free(NULL), pln_device_free(NULL), pln_tensor_free(NULL), pln_cache_free(NULL);
    pln_graph_free(NULL), pln_program_free(NULL), pln_checkpoint_free(NULL), pln_image_free(NULL);
    pln_tokenizer_free(NULL), pln_decoder_free(NULL), pln_chat_template_free(NULL);
    pln_model_free(NULL), pln_context_free(NULL), pln_sequence_free(NULL), pln_embedder_free(NULL);
}

static void what_a_model_lends_lasts_with_its_contexts(void **state) {
    (void)state;
    pln_model *model;
    pln_context *context;
    const pln_tokenizer *tokenizer;
    pln_decoder *decoder;
    pln_model_info info;
    TINY_OK(pln_model_load(tiny_device(), tiny_folder(), NULL, &model));
    TINY_OK(pln_context_new(model, NULL, &context));
    TINY_OK(pln_model_tokenizer(model, &tokenizer));
    TINY_OK(pln_model_describe(model, &info));
    pln_model_free(model);
    int32_t ends[] = {TINY_END_IN_CONFIG, TINY_END_IN_GENERATION_CONFIG, TINY_END_IN_TOKENIZER};
    assert_int_equal(info.end_token_count, 3);
    assert_memory_equal(info.end_tokens, ends, sizeof ends);

    const char *text;
    TINY_OK(pln_decoder_new(tokenizer, NULL, &decoder));
    pln_context_free(context);
    TINY_OK(pln_decoder_push(decoder, 'a', &text, NULL));
    assert_string_equal(text, "a");
    pln_decoder_free(decoder);
}

static void the_library_has_the_headers_version(void **state) {
    (void)state;
    char text[64];
    (void)snprintf(text, sizeof text, "%d.%d.%d", PLN_VERSION_MAJOR, PLN_VERSION_MINOR,
                   PLN_VERSION_PATCH);
    assert_string_equal(pln_version(), text);
    assert_int_equal(pln_version_number(), PLN_VERSION_NUMBER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lower_library_refuses_set_tails),
        cmocka_unit_test(ops_refuse_set_tails),
        cmocka_unit_test(loaders_refuse_set_tails),
        cmocka_unit_test(text_and_sequences_refuse_set_tails),
        cmocka_unit_test(results_have_tails_of_zeros),
        cmocka_unit_test(getters_and_frees_take_null),
        cmocka_unit_test(what_a_model_lends_lasts_with_its_contexts),
        cmocka_unit_test(the_library_has_the_headers_version),
    };
    return tiny_run_on_devices("cpu", tests, sizeof tests / sizeof *tests);
}
