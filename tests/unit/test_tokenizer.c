/* What no other library can judge: guarded ranges, streaming, ownership and bad arguments. */
#include "text/tokenizer/pipeline.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { UNKNOWN, START, LESS, LETTER_S, GREATER, LESS_S, SPACE, EURO_1, EURO_2, EURO_3, THINK };

/* The merges can spell the control token <s>, as they can in some real vocabularies. */
static const char DESCRIPTION[] =
    "{'added_tokens': [{'id': 1, 'content': '<s>', 'special': true},"
    "                  {'id': 10, 'content': '<think>'}],"
    " 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'never'},"
    " 'decoder': {'type': 'Sequence', 'decoders': ["
    "     {'type': 'Replace', 'pattern': {'String': '_'}, 'content': ' '},"
    "     {'type': 'ByteFallback'}, {'type': 'Fuse'},"
    "     {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]},"
    " 'model': {'type': 'BPE', 'unk_token': '?', 'byte_fallback': true, 'ignore_merges': true,"
    "     'vocab': {'?': 0, '<s>': 1, '<': 2, 's': 3, '>': 4, '<s': 5, '_': 6,"
    "               '<0xE2>': 7, '<0x82>': 8, '<0xAC>': 9},"
    "     'merges': ['< s', '<s >']}}";

#define IDS(...) (const int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)

static int load(void **state) {
    char json[sizeof DESCRIPTION];
    memcpy(json, DESCRIPTION, sizeof json);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    *state = pln_tokenizer_new();
    return !*state || pln_tokenizer_read_json(*state, pln_substring_of(json), NULL) != PLN_OK;
}

static int unload(void **state) {
    pln_tokenizer_free(*state);
    return 0;
}

static void expect_ids(const pln_tokenizer *tokenizer, const char *text, pln_range plain,
                       const int32_t *expected, size_t expected_count) {
    int32_t *ids;
    size_t count;
    assert_int_equal(
        pln_tokenizer_encode_guarded(tokenizer, text, strlen(text), &plain, 1, NULL, &ids, &count),
        PLN_OK);
    assert_int_equal(count, expected_count);
    assert_memory_equal(ids, expected, count * sizeof *ids);
    pln_free(ids);
}

static void control_tokens_in_plain_ranges_stay_text(void **state) {
    expect_ids(*state, "<s><s><s>", (pln_range){3, 6}, IDS(START, LESS_S, GREATER, START));
    expect_ids(*state, "<s><s>", (pln_range){2, 3}, IDS(LESS_S, GREATER, START));
    expect_ids(*state, "<s>", (pln_range){1, 1}, IDS(START));
    expect_ids(*state, "<think>", (pln_range){0, 7}, IDS(THINK));
}

static void range_edges_do_not_split_words(void **state) {
    expect_ids(*state, "<s", (pln_range){1, 2}, IDS(LESS_S));
}

static void finds_control_tokens(void **state) {
    const char *text = "<s><think><<s>";
    pln_range where;
    assert_int_equal(pln_tokenizer_next_control(*state, text, strlen(text), 1, &where), START);
    assert_int_equal(where.begin, 11);
    assert_int_equal(pln_tokenizer_next_control(*state, text, strlen(text), where.end, &where), -1);
}

static void expect_piece(pln_decoder *decoder, int32_t id, const char *expected) {
    const char *text;
    assert_int_equal(pln_decoder_push(decoder, id, &text, NULL), PLN_OK);
    assert_string_equal(text, expected);
}

static void streams_whole_characters(void **state) {
    pln_decoder *decoder;
    const char *text;
    assert_int_equal(pln_decoder_new(*state, NULL, &decoder), PLN_OK);
    expect_piece(decoder, SPACE, "");
    expect_piece(decoder, SPACE, " ");
    expect_piece(decoder, EURO_1, "");
    expect_piece(decoder, 5000, "");
    expect_piece(decoder, -1, "");
    expect_piece(decoder, EURO_2, "");
    expect_piece(decoder, EURO_3, "\xE2\x82\xAC");
    expect_piece(decoder, EURO_3, "\xEF\xBF\xBD");
    expect_piece(decoder, EURO_1, "");
    assert_int_equal(pln_decoder_finish(decoder, &text, NULL), PLN_OK);
    assert_string_equal(text, "\xEF\xBF\xBD");
    expect_piece(decoder, SPACE, "");
    pln_decoder_free(decoder);
}

static void a_continuation_outlives_its_tokenizer_and_keeps_its_space(void **state) {
    pln_decoder *decoder;
    const pln_decode_options options = {.skip_control = true, .continuation = true};
    assert_int_equal(pln_decoder_new(*state, &options, &decoder), PLN_OK);
    pln_tokenizer_free(*state);
    *state = NULL;
    expect_piece(decoder, START, "");
    expect_piece(decoder, SPACE, " ");
    pln_decoder_free(decoder);
}

static void refuses_bad_arguments(void **state) {
    int32_t *ids;
    size_t count;
    assert_int_equal(pln_tokenizer_encode(*state, "ss\xE2\x82", 4, NULL, &ids, &count),
                     PLN_ERROR_FORMAT);
    assert_string_equal(pln_last_error(), "the text is not valid UTF-8 at byte 2");
    assert_null(ids);
    assert_int_equal(pln_tokenizer_encode(NULL, "s", 1, NULL, &ids, &count), PLN_ERROR_ARGUMENT);
    const pln_encode_options options = {.reserved = {1}};
    assert_int_equal(pln_tokenizer_encode(*state, "s", 1, &options, &ids, &count),
                     PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_tokenizer_encode(*state, NULL, 0, NULL, &ids, &count), PLN_OK);
    assert_int_equal(count, 0);
    pln_free(ids);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, load, unload)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(control_tokens_in_plain_ranges_stay_text),
        TEST(range_edges_do_not_split_words),
        TEST(finds_control_tokens),
        TEST(streams_whole_characters),
        TEST(a_continuation_outlives_its_tokenizer_and_keeps_its_space),
        TEST(refuses_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
