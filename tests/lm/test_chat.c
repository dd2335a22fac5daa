/* chat.h without a checkpoint: its arguments, and the bounds on what a template may do. The
 * language itself is judged against transformers in tests/python. */
#include <planish/chat.h>

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const pln_message hello[] = {{.role = "system", .content = "Be brief."},
                                    {.role = "user", .content = "Héllo"}};

static pln_status render(const char *source, const pln_chat_options *options, char **text) {
    pln_chat_template *chat;
    *text = NULL;
    pln_status status = pln_chat_template_new(source, NULL, &chat);
    if (!status)
        status = pln_chat_render(chat, hello, 2, options, text, NULL);
    pln_chat_template_free(chat);
    return status;
}

static void expect_text(const char *source, const pln_chat_options *options, const char *expected) {
    char *text;
    assert_int_equal(render(source, options, &text), PLN_OK);
    assert_string_equal(text, expected);
    pln_free(text);
}

static void expect_message(const char *words) {
    if (!strstr(pln_last_error(), words))
        fail_msg("\"%s\" lacks \"%s\"", pln_last_error(), words);
}

static void expect_failure(const char *source, const pln_chat_options *options, pln_status status,
                           const char *words) {
    char *text;
    assert_int_equal(render(source, options, &text), status);
    assert_null(text);
    expect_message(words);
}

static void messages_and_options_reach_the_template(void **state) {
    (void)state;
    const char *source = "{{ messages[1] }} {{ add_generation_prompt }} {{ enable_thinking }}"
                         "{{ tools }} {{ extra }}";
    expect_text(source, NULL, "{'role': 'user', 'content': 'Héllo'} True None ");
    pln_chat_options options = {.no_generation_prompt = true,
                                .thinking = PLN_THINKING_OFF,
                                .tools = "[{}]",
                                .variables = "{\"extra\": 1.5}"};
    expect_text(source, &options, "{'role': 'user', 'content': 'Héllo'} False False[{}] 1.5");
    expect_text("", NULL, "");
    expect_text("\xef\xbb\xbf{# saved on Windows #}\r\na\r\nb\r\n", NULL, "a\nb");
}

static void bad_options_are_named(void **state) {
    (void)state;
    expect_failure("", &(pln_chat_options){.tools = "{}"}, PLN_ERROR_ARGUMENT, "the tools");
    expect_failure("", &(pln_chat_options){.tools = "[{"}, PLN_ERROR_FORMAT, "the tools");
    expect_failure("", &(pln_chat_options){.variables = "[]"}, PLN_ERROR_ARGUMENT, "variables");
    expect_failure("", &(pln_chat_options){.reserved = {0, 1}}, PLN_ERROR_ARGUMENT, "reserved");
    expect_failure("", &(pln_chat_options){.variables = "{\"n\": 18446744073709551616}"},
                   PLN_ERROR_UNSUPPORTED, "64 bits");
    expect_failure("{{ raise_exception('No.') }}", NULL, PLN_ERROR_ARGUMENT, "line 1: No.");
    expect_failure("\xff", NULL, PLN_ERROR_FORMAT, "invalid UTF-8");
}

static void bad_messages_are_named(void **state) {
    (void)state;
    pln_chat_template *chat;
    char *text;
    assert_int_equal(pln_chat_template_new("x", NULL, &chat), PLN_OK);
    pln_message broken[] = {hello[0], {.role = "user", .content = "caf\xe9"}, {.role = "user"}};
    assert_int_equal(pln_chat_render(chat, broken, 2, NULL, &text, NULL), PLN_ERROR_FORMAT);
    expect_message("message 2: invalid UTF-8 at byte 3");
    assert_int_equal(pln_chat_render(chat, broken + 2, 1, NULL, &text, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_chat_render(chat, NULL, 1, NULL, &text, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_chat_render(NULL, hello, 1, NULL, &text, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_chat_render(chat, hello, 1, NULL, NULL, NULL), PLN_ERROR_ARGUMENT);

    const char *const lists[] = {NULL, "[]", "{}", "[1]", "null", "[{\"content\": \"\"}]"};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        assert_int_equal(pln_chat_render_json(chat, lists[i], NULL, &text, NULL),
                         PLN_ERROR_ARGUMENT);

    int32_t *ids;
    size_t count;
    assert_int_equal(pln_chat_encode(chat, hello, 2, NULL, &ids, &count), PLN_ERROR_ARGUMENT);
    expect_message("no tokenizer");
    assert_null(ids);
    pln_chat_template_free(chat);
}

#define TIMES(count, body)                                                                         \
    "{% set ns = namespace(x='x') %}{% for i in range(" #count ") %}" body "{% endfor %}"

static void runaway_templates_are_stopped(void **state) {
    (void)state;
    expect_failure("{% set r = range(100000) %}{% for a in r %}{% for b in r %}"
                   "{% if a == b %}{% endif %}{% endfor %}{% endfor %}",
                   NULL, PLN_ERROR_LIMIT, "steps");
    expect_failure(TIMES(99, "{% set ns.x = ns.x + ns.x %}"), NULL, PLN_ERROR_LIMIT, "MiB");
    expect_failure("{{ range(100001) }}", NULL, PLN_ERROR_LIMIT, "range");
    expect_failure("{{ 2 ** 64 }}", NULL, PLN_ERROR_UNSUPPORTED, "64 bits");
    expect_failure("{{ '' * 2 ** 62 }}", NULL, PLN_ERROR_LIMIT, "steps");
}

/* `head`, then `unit` many times, then `tail`. */
static char *repeated(const char *head, const char *unit, size_t count, const char *tail) {
    char *text = malloc(strlen(head) + count * strlen(unit) + strlen(tail) + 1);
    assert_non_null(text);
    char *end = stpcpy(text, head);
    while (count--)
        end = stpcpy(end, unit);
    stpcpy(end, tail);
    return text;
}

static void deep_templates_are_stopped(void **state) {
    (void)state;
    const char *const sources[] = {
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% for i in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
        "{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}",
        TIMES(999, "{% set ns.x = [ns.x] %}") "{{ ns.x | tojson }}",
        TIMES(999, "{% set ns.x = [ns.x] %}") "{{ ns.x == ns.x }}",
    };
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++)
        expect_failure(sources[i], NULL, PLN_ERROR_LIMIT, "deep");

    const char *const shapes[][3] = {
        {"{{ ", "(", " }}"},         {"{{ ", "[", " }}"},
        {"{{ ", "-", "1 }}"},        {"{{ ", "not ", "1 }}"},
        {"{{ 1", " + 1", " }}"},     {"{{ 1", " | abs", " }}"},
        {"", "{% if 1 %}", ""},      {"{{ ", "1 if 0 else ", "1 }}"},
        {"{% set ", "(", " = 1 %}"}, {"{{ ", "a is b [", " }}"},
    };
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        char *source = repeated(shapes[i][0], shapes[i][1], 20000, shapes[i][2]);
        expect_failure(source, NULL, PLN_ERROR_LIMIT, "deep");
        free(source);
    }
    char *source = repeated("", "x", (1 << 20) + 1, "");
    expect_failure(source, NULL, PLN_ERROR_LIMIT, "longer");
    free(source);
}

static void *render_often(void *chat) {
    bool same = true;
    for (int i = 0; i < 200 && same; i++) {
        char *text;
        same = pln_chat_render(chat, hello, 2, NULL, &text, NULL) == PLN_OK &&
               strcmp(text, "<|system<|user") == 0;
        pln_free(text);
    }
    return same ? chat : NULL;
}

static void threads_share_a_template(void **state) {
    (void)state;
    pln_chat_template *chat;
    const char *source = "{% for m in messages %}{{ '<' '|' + m.role }}{% endfor %}";
    assert_int_equal(pln_chat_template_new(source, NULL, &chat), PLN_OK);
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, render_often, chat), 0);
    for (size_t i = 0; i < 4; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    pln_chat_template_free(chat);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_and_options_reach_the_template),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(bad_messages_are_named),
        cmocka_unit_test(runaway_templates_are_stopped),
        cmocka_unit_test(deep_templates_are_stopped),
        cmocka_unit_test(threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
