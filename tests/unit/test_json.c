/* The strict reader and the writer. tests/python/text/test_json.py compares both with Python's. */
#include "support/json_writer.h"
#include "support/real.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void strict_refuses_what_lenient_reads(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"[1,]", "a comma trails"},
        {"{\"a\":1,}", "a comma trails"},
        {"NaN", "expected a value"},
        {"[-Infinity]", "expected a value"},
        {"True", "expected a value"},
        {"[01]", "starts with a zero"},
        {"[1.]", "a digit after the point"},
        {"\"a\nb\"", "control character"},
        {"\"\xff\"", "not UTF-8"},
        {"\"\xed\xa0\x80\"", "not UTF-8"},
        {"{\"a\":1,\"\\u0061\":2}", "repeats a key"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *text = cases[i][0];
        pln_json *value;
        assert_int_equal(pln_json_parse(text, strlen(text), "it", &value), PLN_OK);
        pln_json_free(value);
        assert_int_equal(pln_json_parse_strict(text, strlen(text), "it", &value), PLN_ERROR_FORMAT);
        assert_non_null(strstr(pln_last_error(), cases[i][1]));
    }
}

static void a_copy_is_written_as_it_was_read(void **state) {
    (void)state;
    const char *text = "{\"b\":[0,-9223372036854775808,1.50E+2,1000000000000000019884624838656],"
                       "\"a\":{\"\":null,\"é\\n\":\"\\u0000\\\"\"},\"c\":[true,{},[]]}";
    pln_json *value;
    assert_int_equal(pln_json_parse_strict(text, strlen(text), "it", &value), PLN_OK);
    pln_json *copy = pln_json_copy(value);
    pln_json_free(value);
    pln_bytes written = {0};
    assert_int_equal(pln_json_write(copy, NULL, &written), PLN_OK);
    assert_string_equal(written.data, text);
    assert_true(pln_json_has(pln_json_object(copy, "a"), ""));
    pln_bytes_free(&written);
    pln_json_free(copy);
}

static void the_writer_writes_only_json(void **state) {
    (void)state;
    pln_json_writer w = {0};
    pln_json_open_array(&w, NULL);
    pln_json_put_text(&w, NULL, "a\xff\xe2\x82");
    pln_json_put_double(&w, NULL, -INFINITY);
    pln_json_put_float(&w, NULL, 0.1f);
    pln_json_close_array(&w);
    assert_string_equal(w.text.data, "[\"a\\ufffd\\ufffd\\ufffd\",null,0.1]");
    pln_bytes_free(&w.text);
}

static void floats_read_back(void **state) {
    (void)state;
    for (uint32_t bits = 0; bits < 0x7f800000; bits += 99991) {
        float value;
        memcpy(&value, &bits, sizeof value);
        char text[PLN_REAL_BYTES];
        pln_spell_real(value, true, text);
        assert_true(strtof(text, NULL) == value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strict_refuses_what_lenient_reads),
        cmocka_unit_test(a_copy_is_written_as_it_was_read),
        cmocka_unit_test(the_writer_writes_only_json),
        cmocka_unit_test(floats_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
