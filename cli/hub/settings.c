#include "hub/settings.h"

#include "support/bytes.h"
#include "terminal/messages.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

const char *hub_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The name, or else the older one that it replaced. */
static const char *name_in_use(const char *name, const char *older) {
    return hub_setting(name) ? name : older;
}

static bool is_on(const char *name) {
    const char *value = hub_setting(name);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

/* The value of a $NAME or ${NAME} that `text` starts with, and its length there; or NULL. */
static const char *variable_at(const char *text, size_t *length) {
    if (text[0] != '$')
        return NULL;
    bool has_braces = text[1] == '{';
    const char *start = text + 1 + has_braces;
    char name[256];
    size_t size = strspn(start, WORD_CHARACTERS);
    if (size == 0 || size >= sizeof name || (has_braces && start[size] != '}'))
        return NULL;
    (void)snprintf(name, sizeof name, "%.*s", (int)size, start);
    *length = size + (has_braces ? 3 : 1);
    return getenv(name);
}

/* `base`, with a leading ~ and the variables that are set expanded, and then `rest`. */
static pln_status expand(hub_path *path, const char *base, const char *rest) {
    bool starts_at_home = base[0] == '~' && (!base[1] || base[1] == '/');
    const char *home = starts_at_home ? hub_setting("HOME") : "";
    if (!home)
        return pln_fail(PLN_ERROR_IO, "there is nowhere to keep models: set HF_HOME or HOME");
    pln_bytes text = {0};
    pln_status status = pln_bytes_append_text(&text, home);
    for (const char *at = base + starts_at_home; *at && !status;) {
        size_t length = 0;
        const char *value = variable_at(at, &length);
        status = value ? pln_bytes_append_text(&text, value) : pln_bytes_append_byte(&text, *at);
        at += value ? length : 1;
    }
    if (!status)
        status = hub_format(path, "%s%s", text.data, rest);
    pln_bytes_free(&text);
    return status;
}

/* Where the variable says, or else `name` in the home of Hugging Face's tools. */
static pln_status locate(const char *variable, const char *name, hub_path *path) {
    if (hub_setting(variable))
        return expand(path, hub_setting(variable), "");
    const char *chosen = hub_setting("HF_HOME"), *caches = hub_setting("XDG_CACHE_HOME");
    hub_path home;
    PLN_TRY(chosen ? expand(&home, chosen, "")
                   : expand(&home, caches ? caches : "~/.cache", "/huggingface"));
    return hub_format(path, "%s/%s", home.text, name);
}

pln_status hub_cache_root(hub_path *cache) {
    return locate(name_in_use("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", cache);
}

const char *hub_offline_setting(void) {
    const char *name = name_in_use("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    return is_on(name) ? name : NULL;
}

bool hub_withholds_token(void) {
    return is_on(HUB_NO_TOKEN_SETTING);
}

/* Takes `text` less its byte-order mark and the white space around it. Public models need no
 * token, so one that could not be sent is only warned of. */
static void take_token(const char *text, size_t size, const char *source,
                       char token[HUB_MAX_TOKEN]) {
    size_t first = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (first < size && isspace((unsigned char)text[first]))
        first++;
    size_t end = first;
    while (end < size && text[end] > ' ' && text[end] <= '~')
        end++;
    if (end - first < HUB_MAX_TOKEN - 1 && (end == size || isspace((unsigned char)text[end])))
        (void)snprintf(token, HUB_MAX_TOKEN, "%.*s", (int)(end - first), text + first);
    else
        cli_error(
            "warning: the token in %s is not sent: it must be a word of ASCII, saved as UTF-8",
            source);
}

void hub_read_token(char token[HUB_MAX_TOKEN]) {
    token[0] = '\0';
    if (hub_withholds_token())
        return;
    const char *name = name_in_use("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
               *given = hub_setting(name);
    if (given)
        take_token(given, strlen(given), name, token);
    hub_path path;
    FILE *file =
        token[0] || locate("HF_TOKEN_PATH", "token", &path) ? NULL : fopen(path.text, "rb");
    if (!file)
        return;
    char text[HUB_MAX_TOKEN];
    take_token(text, fread(text, 1, sizeof text, file), path.text, token);
    (void)fclose(file);
}
