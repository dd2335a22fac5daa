#include "commands/conversation.h"

#include "common/arithmetic.h"
#include "terminal/messages.h"

#include <stdlib.h>
#include <string.h>

pln_status cli_conversation_add(cli_conversation *c, const char *role, const char *content) {
    pln_message *messages = realloc(c->messages, (c->count + 1) * sizeof *messages);
    if (messages)
        c->messages = messages;
    char *copy = messages ? strdup(content) : NULL;
    if (!copy)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    c->messages[c->count++] =
        (pln_message){.role = role, .content = copy, .image_count = c->images.count - c->shown};
    c->shown = c->images.count;
    return PLN_OK;
}

void cli_conversation_keep(cli_conversation *c, size_t count) {
    while (c->count > count) {
        free((char *)c->messages[--c->count].content);
        c->shown -= c->messages[c->count].image_count;
    }
    cli_keep_images(&c->images, c->shown);
}

void cli_conversation_free(cli_conversation *c) {
    cli_conversation_keep(c, 0);
    free(c->messages);
}

/* The index of a turn's first message. */
static size_t turn_start(const cli_conversation *c, size_t turn) {
    return (strcmp(c->messages[0].role, "system") == 0) + 2 * turn;
}

static size_t images_before(const cli_conversation *c, size_t turn) {
    size_t images = 0;
    for (size_t i = 0; i < turn_start(c, turn); i++)
        images += c->messages[i].image_count;
    return images;
}

/* The prompt's length without the first `dropped` turns. A template writes one token an image. */
static pln_status measure(const cli_conversation *c, const cli_model *model,
                          const cli_reply_settings *settings, size_t dropped, size_t *tokens) {
    size_t head = turn_start(c, 0), tail = c->count - turn_start(c, dropped);
    pln_message *kept = malloc((head + tail) * sizeof *kept);
    if (!kept)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    memcpy(kept, c->messages, head * sizeof *kept);
    memcpy(kept + head, c->messages + c->count - tail, tail * sizeof *kept);
    int32_t *ids = NULL;
    pln_status status = cli_encode_messages(model, settings, kept, head + tail, &ids, tokens);
    pln_free(ids);
    free(kept);
    for (size_t i = images_before(c, dropped); i < c->shown && !status; i++) {
        size_t image_tokens = 1;
        status = pln_context_image_tokens(model->context, c->images.items[i], &image_tokens);
        *tokens += image_tokens - 1;
    }
    return status;
}

static void drop_turns(cli_conversation *c, size_t turns) {
    size_t first = turn_start(c, 0), end = turn_start(c, turns), images = images_before(c, turns);
    for (size_t i = first; i < end; i++)
        free((char *)c->messages[i].content);
    memmove(c->messages + first, c->messages + end, (c->count - end) * sizeof *c->messages);
    c->count -= end - first;
    cli_drop_images(&c->images, images);
    c->shown -= images;
}

pln_status cli_conversation_make_room(cli_conversation *c, const cli_model *model,
                                      const cli_reply_settings *settings) {
    size_t context = (size_t)model->info.context_length, tokens = 0;
    size_t for_reply = settings->max_tokens ? pln_min((size_t)settings->max_tokens, context / 2)
                                            : pln_ceil_div(context, 4);
    size_t turns = (c->count - turn_start(c, 0)) / 2;
    pln_status status = measure(c, model, settings, 0, &tokens);
    if (status || turns == 0 || tokens + for_reply <= context)
        return status;
    status = measure(c, model, settings, turns, &tokens);
    if (status || tokens >= context)
        return status;

    /* All that stays must be read again, so a quarter goes at once, and the next turns are quick.
     */
    size_t fewest = pln_ceil_div(turns, 4), enough = turns;
    while (fewest < enough) {
        size_t middle = fewest + (enough - fewest) / 2;
        status = measure(c, model, settings, middle, &tokens);
        if (status)
            return status;
        if (tokens + for_reply <= context)
            enough = middle;
        else
            fewest = middle + 1;
    }
    drop_turns(c, enough);
    cli_note("[the context is full: dropped the oldest %zu of %zu turns]", enough, turns);
    return PLN_OK;
}
