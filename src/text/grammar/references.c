#include "text/grammar/references.h"

#include "support/try.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KEY_BYTES = 1024, MAX_URI_BYTES = 2048, MAX_NAMES = 256, MAX_LINK_BYTES = 8 << 20 };

/* Reads one step of a JSON Pointer in a URI's fragment, which has two kinds of escape. */
static const char *read_step(const char *at, char *key) {
    size_t length = 0;
    for (; *at && *at != '/' && length < MAX_KEY_BYTES; at++) {
        char byte = *at;
        if (byte == '%' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2) {
            byte = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        key[length++] = byte;
    }
    key[length] = 0;
    return at;
}

const pln_json *pln_schema_resolve(const pln_json *root, const char *reference) {
    if (*reference++ != '#')
        return NULL;
    const pln_json *found = root;
    while (found && *reference == '/') {
        char key[MAX_KEY_BYTES + 1];
        reference = read_step(reference + 1, key);
        bool is_index = pln_json_length(found) > 0 && *key && !key[strspn(key, "0123456789")];
        found = is_index ? pln_json_at(found, strtoull(key, NULL, 10)) : pln_json_get(found, key);
    }
    return *reference ? NULL : found;
}

/* A walk over a schema's parts: once to note their names, and once to rewrite references. */
typedef struct linker {
    bool rewrites;
    pln_bytes pointer; /* to the part that it is at */
    pln_bytes names;   /* texts, each with its zero: a URI, the pointer to its part, and so on */
    size_t name_count, bytes;
} linker;

/* How much of the base a relative reference keeps (RFC 3986, section 5.2). */
static size_t kept_of_base(const char *base, const char **reference) {
    const char *authority = strstr(base, "//");
    const size_t end = strcspn(base, "#");
    const size_t path =
        authority ? (size_t)(authority + 2 - base) + strcspn(authority + 2, "/#") : 0;
    if (**reference == '#' || !**reference)
        return end;
    if ((*reference)[strcspn(*reference, ":/#")] == ':')
        return 0;
    if (**reference == '/')
        return (*reference)[1] == '/' && authority ? (size_t)(authority - base) : path;
    for (size_t kept = end;; *reference += 3) {
        while (kept > path && base[kept - 1] != '/')
            kept--;
        while (strncmp(*reference, "./", 2) == 0)
            *reference += 2;
        if (strncmp(*reference, "../", 3) != 0)
            return kept;
        kept -= kept > path + 1;
    }
}

static pln_status resolve_uri(const char *base, const char *reference, pln_bytes *uri) {
    const size_t kept = kept_of_base(base, &reference);
    if (kept > MAX_URI_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "an \"$id\" is longer than %d bytes", MAX_URI_BYTES);
    PLN_TRY(pln_bytes_append(uri, base, kept));
    return pln_bytes_append_text(uri, reference);
}

static pln_status spend(linker *l, size_t bytes) {
    if ((l->bytes += bytes) <= MAX_LINK_BYTES && l->name_count <= MAX_NAMES)
        return PLN_OK;
    return pln_fail(PLN_ERROR_LIMIT, "over %d parts have names, or links take over %d MiB",
                    MAX_NAMES, MAX_LINK_BYTES >> 20);
}

static pln_status note_name(linker *l, const char *uri, const char *anchor) {
    const size_t before = l->names.size;
    l->name_count++;
    PLN_TRY(pln_bytes_printf(&l->names, "%.*s#%s%c%s%c", (int)strcspn(uri, "#"), uri, anchor, 0,
                             l->pointer.data, 0));
    return spend(l, l->names.size - before);
}

static pln_status rewrite(linker *l, pln_json *schema, const char *uri, pln_bytes *link) {
    const size_t resource = strcspn(uri, "#");
    const char *fragment = uri + resource + (uri[resource] == '#');
    const char *anchor = *fragment == '/' ? "" : fragment;
    const char *name = l->names.data, *end = name + l->names.size;
    for (const char *pointer; name < end && !link->size; name = pointer + strlen(pointer) + 1) {
        pointer = name + strlen(name) + 1;
        PLN_TRY(spend(l, (size_t)(pointer - name + (ptrdiff_t)strlen(pointer)) / 64));
        if (strncmp(name, uri, resource) == 0 && name[resource] == '#' &&
            strcmp(name + resource + 1, anchor) == 0)
            PLN_TRY(pln_bytes_printf(link, "%s%s", pointer, *anchor ? "" : fragment));
    }
    const char *text = link->size ? link->data : uri;
    if (strcmp(text, pln_json_string(schema, "$ref")) == 0)
        return PLN_OK;
    PLN_TRY(spend(l, strlen(text)));
    return pln_json_set(schema, "$ref", pln_json_new_string(text));
}

static pln_status link_reference(linker *l, pln_json *schema, const char *base) {
    pln_bytes uri = {0}, link = {0};
    pln_status status = resolve_uri(base, pln_json_string(schema, "$ref"), &uri);
    if (!status && uri.data)
        status = rewrite(l, schema, uri.data, &link);
    pln_bytes_free(&uri);
    pln_bytes_free(&link);
    return status;
}

static pln_status step_into(linker *l, const pln_json *container, size_t index) {
    const char *key = pln_json_key_at(container, index);
    if (!key)
        return pln_bytes_printf(&l->pointer, "/%zu", index);
    PLN_TRY(pln_bytes_append_byte(&l->pointer, '/'));
    for (; *key; key++)
        PLN_TRY(strchr("~/%", *key) ? pln_bytes_printf(&l->pointer, "%%%02X", *key)
                                    : pln_bytes_append_byte(&l->pointer, *key));
    return PLN_OK;
}

static bool is_among(const char *key, const char *const *words) {
    while (*words && strcmp(key, *words) != 0)
        words++;
    return *words != NULL;
}

static pln_status visit(linker *l, pln_json *value, const char *base, bool is_schema);

static pln_status visit_parts(linker *l, pln_json *value, const char *base, bool is_schema) {
    static const char *const data[] = {"const", "enum", "default", "example", "examples", NULL};
    static const char *const maps[] = {"properties",  "patternProperties", "$defs",
                                       "definitions", "dependentSchemas",  "dependencies",
                                       NULL};
    const size_t length = l->pointer.size;
    for (size_t i = 0; i < pln_json_length(value) + pln_json_member_count(value); i++) {
        const char *keyword = is_schema ? pln_json_key_at(value, i) : NULL;
        if (keyword && is_among(keyword, data))
            continue;
        PLN_TRY(step_into(l, value, i));
        PLN_TRY(visit(l, pln_json_at(value, i), base, !keyword || !is_among(keyword, maps)));
        pln_bytes_set_size(&l->pointer, length);
    }
    return PLN_OK;
}

static pln_status visit(linker *l, pln_json *value, const char *base, bool is_schema) {
    const pln_json *schema = is_schema ? value : NULL;
    const char *id = pln_json_string(schema, "$id"), *anchor = pln_json_string(schema, "$anchor");
    pln_bytes own = {0};
    pln_status status = id ? resolve_uri(base, id, &own) : PLN_OK;
    base = own.data ? own.data : base;
    if (!status)
        status = spend(l, own.size);
    if (!status && !l->rewrites && (id || l->pointer.size == 1)) /* draft 7's may be an anchor */
        status = note_name(l, base, id && *id == '#' ? id + 1 : "");
    if (!status && !l->rewrites && anchor)
        status = note_name(l, base, anchor);
    if (!status && l->rewrites && pln_json_string(schema, "$ref"))
        status = link_reference(l, value, base);
    if (!status)
        status = visit_parts(l, value, base, is_schema);
    pln_bytes_free(&own);
    return status;
}

pln_status pln_schema_link(pln_json *root) {
    linker l = {0};
    pln_status status = pln_bytes_append_text(&l.pointer, "#");
    if (!status)
        status = visit(&l, root, "", true);
    l.rewrites = true;
    if (!status && (l.name_count > 1 || pln_json_has(root, "$id")))
        status = visit(&l, root, "", true);
    pln_bytes_free(&l.pointer);
    pln_bytes_free(&l.names);
    return status;
}
