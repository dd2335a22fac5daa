/* No template declares what it takes, and one that is given something else may fail, print a Python
 * list or drop it. So we ask: a trial renders a variant of the conversation, and we read that. */
#include "text/chat_fit.h"

#include "text/chat_values.h"
#include "text/template/evaluate.h"

#include <stdio.h>

/* A tag stands for a text in a trial: a private character, then digits that end in its number. The
 * digits survive any filter. The character is escaped if the list that holds it is printed. */
#define TAG_MARK "\xee\x80\x80"
#define TAG_DIGITS "9081726354"
enum { TAG_NUMBER_DIGITS = 9 };

typedef enum sighting { UNSEEN, ESCAPED, INTACT } sighting;

/* A rendering with memory of its own. Release it with `end_trial`. */
typedef struct trial {
    jinja_run run;
    jinja_string prompt;
} trial;

static jinja_string render(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    jinja_list variables =
        pln_chat_variables(run, list_value(JINJA_LIST, messages), job->tokenizer, &job->options);
    if (run->status)
        return string_of("");
    jinja_string prompt = pln_jinja_render(run, job->statements, variables);
    if (run->status)
        pln_fail(run->status, "chat template: %s", pln_last_error());
    return prompt;
}

/* A template's failure is an answer, but a lack of memory or of steps fails the caller's run. */
static trial try_rendering(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    trial t = {.run.status = run->status};
    t.prompt = render(&t.run, job, messages);
    if (t.run.status == PLN_ERROR_MEMORY || t.run.status == PLN_ERROR_LIMIT)
        run->status = t.run.status;
    return t;
}

static void end_trial(trial *t) {
    pln_jinja_release(&t->run);
}

/* Messages */

static bool member_is(jinja_run *run, jinja_value dict, const char *name, const char *word) {
    jinja_value found = member(run, dict, name);
    return found.kind == JINJA_STRING && spells(found.string, word);
}

static bool is_text_part(jinja_run *run, jinja_value part) {
    return member_is(run, part, "type", "text") && member(run, part, "text").kind == JINJA_STRING;
}

/* The type of the first part that is no text, or else an absent value. */
static jinja_value other_part_type(jinja_run *run, jinja_list parts) {
    for (size_t i = 0; i < parts.count; i++) {
        jinja_value type = member(run, parts.items[i], "type");
        if (!is_text_part(run, parts.items[i]))
            return type.kind ? type : none_value();
    }
    return JINJA_NO_VALUE;
}

static bool has_parts(jinja_run *run, jinja_value message) {
    return member(run, message, "content").kind == JINJA_LIST;
}

static bool lacks_content(jinja_run *run, jinja_value message) {
    return !is_given(member(run, message, "content"));
}

/* Templates may shorten the turns of these two on purpose. */
static bool is_aside(jinja_run *run, jinja_value message) {
    jinja_value content = member(run, message, "content");
    return content.kind == JINJA_STRING && content.string.length &&
           !member_is(run, message, "role", "user") &&
           !member_is(run, message, "role", "assistant");
}

static bool any(jinja_run *run, jinja_list messages, bool (*test)(jinja_run *, jinja_value)) {
    for (size_t i = 0; i < messages.count; i++)
        if (test(run, messages.items[i]))
            return true;
    return false;
}

static jinja_list changed(jinja_run *run, jinja_list messages,
                          jinja_value (*change)(jinja_run *, jinja_value)) {
    jinja_list result = {0};
    for (size_t i = 0; i < messages.count && !run->status; i++)
        pln_jinja_push(run, &result, change(run, messages.items[i]));
    return result;
}

static jinja_value with_parts_joined(jinja_run *run, jinja_value message) {
    jinja_value parts = member(run, message, "content");
    if (parts.kind != JINJA_LIST || other_part_type(run, parts.list).kind)
        return message;
    jinja_text text = {0};
    for (size_t i = 0; i < parts.list.count && !run->status; i++) {
        append_word(run, &text, i ? "\n" : "");
        pln_jinja_append(run, &text,
                         pln_jinja_expect_string(run, member(run, parts.list.items[i], "text")));
    }
    return with_member(run, message, "content", string_value(finished(&text)));
}

static jinja_value with_null_emptied(jinja_run *run, jinja_value message) {
    return lacks_content(run, message) ? with_member(run, message, "content", word_value(""))
                                       : message;
}

/* Tags */

static jinja_value new_tag(jinja_run *run, size_t number) {
    char tag[48];
    int length = snprintf(tag, sizeof tag, TAG_MARK TAG_DIGITS "%0*zu", TAG_NUMBER_DIGITS, number);
    return string_value(pln_jinja_import(run, tag, (size_t)length, true));
}

/* How each of `count` tags shows in a trial's prompt; NULL if the trial failed. */
static sighting *find_tags(jinja_run *run, trial *t, size_t count) {
    sighting *seen = t->run.status ? NULL : pln_jinja_allocate(run, count, sizeof *seen);
    jinja_string s = t->prompt, digits = string_of(TAG_DIGITS), mark = string_of(TAG_MARK);
    for (size_t at = 0; seen && (at = pln_jinja_find(run, s, digits, at)) != JINJA_NOT_FOUND;) {
        sighting how = at >= mark.length && holds_at(s, at - mark.length, mark) ? INTACT : ESCAPED;
        size_t number = 0;
        at += digits.length;
        for (size_t i = at; i < s.length && i < at + TAG_NUMBER_DIGITS; i++)
            number = 10 * number + (size_t)(s.bytes[i] - '0');
        if (number < count && how > seen[number])
            seen[number] = how;
    }
    end_trial(t);
    return seen;
}

/* Numbers the tags from *count on. Parts without any text get one, so that they too can be seen. */
static jinja_value with_parts_tagged(jinja_run *run, jinja_value message, size_t *count) {
    jinja_list parts = member(run, message, "content").list, tagged = {0};
    size_t first = *count;
    for (size_t i = 0; i < parts.count; i++) {
        jinja_value part = parts.items[i];
        if (is_text_part(run, part))
            part = with_member(run, part, "text", new_tag(run, (*count)++));
        pln_jinja_push(run, &tagged, part);
    }
    if (*count == first) {
        jinja_value part = list_value(JINJA_DICT, (jinja_list){0});
        part = with_member(run, part, "type", word_value("text"));
        pln_jinja_push(run, &tagged, with_member(run, part, "text", new_tag(run, (*count)++)));
    }
    return with_member(run, message, "content", list_value(JINJA_LIST, tagged));
}

/* Fitting */

static size_t count_nones(jinja_run *run, jinja_string s) {
    size_t count = 0;
    for (size_t at = 0; (at = pln_jinja_find(run, s, string_of("None"), at)) != JINJA_NOT_FOUND;
         at++)
        count++;
    return count;
}

/* Null stays where it works, since some templates write a tool call only if the content is null. */
static jinja_list fit_nulls(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    jinja_list joined = changed(run, messages, with_parts_joined);
    trial null = try_rendering(run, job, joined);
    trial empty = try_rendering(run, job, changed(run, joined, with_null_emptied));
    bool wants_text = !empty.run.status && (null.run.status || count_nones(run, null.prompt) >
                                                                   count_nones(run, empty.prompt));
    end_trial(&null);
    end_trial(&empty);
    return wants_text ? changed(run, messages, with_null_emptied) : messages;
}

static void refuse_media(jinja_run *run, jinja_value message, size_t index) {
    static const char *const kinds[] = {"image", "video", "audio", "input_", "file"};
    jinja_value type = other_part_type(run, member(run, message, "content").list);
    for (size_t i = 0; type.kind == JINJA_STRING && i < sizeof kinds / sizeof *kinds; i++)
        if (holds_at(type.string, 0, string_of(kinds[i])))
            pln_jinja_fail(
                run, PLN_ERROR_UNSUPPORTED,
                "message %zu: the chat template takes no part of the type \"%.*s\" there",
                index + 1, quoted_length(type.string), type.string.bytes);
}

/* A message keeps its parts if the template writes out the text of each. */
static jinja_list fit_parts(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    size_t *first_tags = pln_jinja_allocate(run, messages.count + 1, sizeof *first_tags), count = 0;
    jinja_list tagged = {0}, fitted = {0};
    for (size_t i = 0; i < messages.count && !run->status; i++) {
        jinja_value message = messages.items[i];
        pln_jinja_push(run, &tagged,
                       has_parts(run, message) ? with_parts_tagged(run, message, &count) : message);
        first_tags[i + 1] = count;
    }
    trial t = try_rendering(run, job, tagged);
    const sighting *seen = find_tags(run, &t, count);
    for (size_t i = 0; i < messages.count && !run->status; i++) {
        bool is_taken = seen && pln_jinja_is_true(member(run, messages.items[i], "content"));
        for (size_t tag = first_tags[i]; is_taken && tag < first_tags[i + 1]; tag++)
            is_taken = seen[tag] == INTACT;
        if (seen && !is_taken && has_parts(run, messages.items[i]))
            refuse_media(run, messages.items[i], i);
        pln_jinja_push(run, &fitted,
                       is_taken ? messages.items[i] : with_parts_joined(run, messages.items[i]));
    }
    return fitted;
}

/* Checking */

/* A template that does not write the user's text either is no layout of a conversation, and what it
 * leaves out is its author's choice. */
static void check_asides(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    jinja_list tagged = {0};
    size_t users_tag = messages.count;
    for (size_t i = 0; i < messages.count && !run->status; i++) {
        jinja_value message = messages.items[i];
        size_t first_tag = users_tag;
        if (is_aside(run, message))
            message = with_member(run, message, "content", new_tag(run, i));
        else if (member_is(run, message, "role", "user"))
            message = has_parts(run, message)
                          ? with_parts_tagged(run, message, &first_tag)
                          : with_member(run, message, "content", new_tag(run, users_tag));
        pln_jinja_push(run, &tagged, message);
    }
    trial t = try_rendering(run, job, tagged);
    const sighting *seen = find_tags(run, &t, users_tag + 1);
    if (seen && seen[users_tag] != INTACT)
        return;
    for (size_t i = 0; seen && i < messages.count && !run->status; i++) {
        if (seen[i] != UNSEEN || !is_aside(run, messages.items[i]))
            continue;
        jinja_string role = pln_jinja_expect_string(run, member(run, messages.items[i], "role"));
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED,
                       "the chat template would leave out message %zu, whose role is \"%.*s\"",
                       i + 1, quoted_length(role), role.bytes);
    }
}

/* Fails unless the prompt changes in a trial that lacks `what`. */
static void check_rendered(jinja_run *run, trial without, jinja_string prompt, const char *what) {
    if (!without.run.status &&
        pln_jinja_equal(run, string_value(without.prompt), string_value(prompt)))
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED,
                       "the chat template does not render %s, so the model would not see them",
                       what);
    end_trial(&without);
}

static bool has_calls(jinja_run *run, jinja_value message) {
    return pln_jinja_is_true(member(run, message, "tool_calls"));
}

static jinja_value without_calls(jinja_run *run, jinja_value message) {
    return has_calls(run, message) ? with_member(run, message, "tool_calls", none_value())
                                   : message;
}

static jinja_string fit_and_render(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    if (any(run, messages, lacks_content))
        messages = fit_nulls(run, job, messages);
    if (any(run, messages, has_parts))
        messages = fit_parts(run, job, messages);
    jinja_string prompt = render(run, job, messages);
    run->line = 0;
    pln_chat_job toolless = *job;
    toolless.options.tools = NULL;
    if (!run->status && job->options.tools && strchr(job->options.tools, '{')) /* not [] */
        check_rendered(run, try_rendering(run, &toolless, messages), prompt, "tools");
    if (!run->status && any(run, messages, has_calls))
        check_rendered(run, try_rendering(run, job, changed(run, messages, without_calls)), prompt,
                       "tool calls");
    if (!run->status && any(run, messages, is_aside))
        check_asides(run, job, messages);
    return prompt;
}

/* Continuing a message. A tag follows its text, and the prompt is cut where the tag comes out. The
 * space after the tag shows whether the template trims the text. */

#define END_TAG TAG_DIGITS "END"

static jinja_value with_end_tag(jinja_run *run, jinja_value dict, const char *name) {
    jinja_string tag = pln_jinja_import(run, END_TAG " ", strlen(END_TAG " "), true);
    jinja_string tagged = pln_jinja_concatenate(run, member(run, dict, name).string, tag);
    return with_member(run, dict, name, string_value(tagged));
}

static jinja_value with_text_end_tagged(jinja_run *run, jinja_value message) {
    jinja_value content = member(run, message, "content");
    if (content.kind == JINJA_STRING)
        return with_end_tag(run, message, "content");
    jinja_list parts = {0};
    if (content.kind == JINJA_LIST)
        pln_jinja_extend(run, &parts, content.list);
    if (!run->status && parts.count && is_text_part(run, parts.items[parts.count - 1]))
        parts.items[parts.count - 1] = with_end_tag(run, parts.items[parts.count - 1], "text");
    else
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "the last message ends in no text to continue");
    return with_member(run, message, "content", list_value(JINJA_LIST, parts));
}

static jinja_string render_to_continue(jinja_run *run, pln_chat_job job, jinja_list messages) {
    jinja_list tagged = {0};
    pln_jinja_extend(run, &tagged, messages);
    if (!run->status && tagged.count)
        tagged.items[tagged.count - 1] = with_text_end_tagged(run, tagged.items[tagged.count - 1]);
    job.options.no_generation_prompt = true;
    jinja_string prompt = fit_and_render(run, &job, tagged);
    size_t end = pln_jinja_find_last(run, prompt, string_of(END_TAG));
    if (!run->status && end == JINJA_NOT_FOUND)
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED,
                       "the chat template leaves out the last message, so it cannot be continued");
    if (run->status)
        return string_of("");
    jinja_string start = substring(prompt, 0, end);
    bool trims = !holds_at(prompt, end, string_of(END_TAG " "));
    return trims ? pln_jinja_strip(run, start, JINJA_RIGHT, NULL) : start;
}

jinja_string pln_chat_fit_and_render(jinja_run *run, const pln_chat_job *job, jinja_list messages) {
    return job->options.continue_last_message ? render_to_continue(run, *job, messages)
                                              : fit_and_render(run, job, messages);
}
