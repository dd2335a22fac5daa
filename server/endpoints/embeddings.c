/* /v1/embeddings. */
#include "server/dialects/writing.h"
#include "server/endpoints/encoding.h"

#include "common/arithmetic.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>

static pln_status embed_texts(server_encoding *e, size_t count, float *vectors) {
    server_fields *f = &e->exchange->fields;
    const char *texts[SERVER_TEXTS_A_TURN];
    for (size_t i = 0; i < count; i++)
        texts[i] =
            server_item_text(f, server_input_at(e->list, e->options.texts_before + i), e->field);
    if (f->error->status)
        return PLN_OK;
    return pln_embedder_embed(e->service->embedder, texts, count, &e->options, vectors);
}

static pln_status embed_ids(server_encoding *e, size_t count, float *vectors) {
    server_fields *f = &e->exchange->fields;
    if (e->options.prompt_name || e->options.long_texts)
        server_refuse(f->error, e->field,
                      "ids are taken as they are, with no prompt_name or long_texts");
    int32_t *lists[SERVER_TEXTS_A_TURN];
    for (size_t i = 0; i < count; i++) {
        const pln_json *list = server_input_at(e->list, e->options.texts_before + i);
        if (!pln_json_is(list, PLN_JSON_ARRAY))
            server_refuse(f->error, e->field, "must be all texts or all lists of ids");
        lists[i] = server_token_ids(f, list, e->field, INT32_MAX);
        e->options.token_counts[i] = pln_json_length(list);
    }
    pln_status status = PLN_OK;
    if (!f->error->status)
        status = pln_embedder_embed_tokens(e->service->embedder, (const int32_t *const *)lists,
                                           e->options.token_counts, count, vectors);
    for (size_t i = 0; i < count; i++)
        free(lists[i]);
    return status;
}

static void normalize(float *vector, size_t width) {
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)vector[i] * vector[i];
    for (size_t i = 0; sum > 0 && i < width; i++)
        vector[i] = (float)(vector[i] / sqrt(sum));
}

static void put_base64(pln_json_writer *w, const char *key, const void *data, size_t size) {
    enum { GROUPS = 256 };
    unsigned char letters[4 * GROUPS + 1];
    pln_json_open_string(w, key);
    for (size_t at = 0; at < size; at += 3 * GROUPS) {
        int length = EVP_EncodeBlock(letters, (const unsigned char *)data + at,
                                     (int)pln_min(size - at, 3 * GROUPS));
        pln_json_put_characters(w, (const char *)letters, (size_t)length);
    }
    pln_json_close_string(w);
}

static void put_vector(pln_json_writer *w, const float *vector, size_t width, bool is_base64) {
    if (is_base64) {
        put_base64(w, "embedding", vector, width * sizeof *vector);
        return;
    }
    pln_json_open_array(w, "embedding");
    for (size_t i = 0; i < width; i++)
        pln_json_put_float(w, NULL, vector[i]);
    pln_json_close_array(w);
}

static void put_reply(const server_encoding *e, pln_json_writer *w, size_t kept, bool is_base64) {
    const pln_embedder_info *info = &e->service->embedder_info;
    pln_json_open_object(w, NULL);
    pln_json_put_text(w, "object", "list");
    pln_json_put_text(w, "model", e->service->embedder_name);
    pln_json_open_array(w, "data");
    for (size_t i = 0; i < e->count; i++) {
        float *vector = e->results + i * (size_t)info->dimensions;
        if (kept < (size_t)info->dimensions && info->normalized)
            normalize(vector, kept);
        pln_json_open_object(w, NULL);
        pln_json_put_text(w, "object", "embedding");
        server_put_count(w, "index", i);
        put_vector(w, vector, kept, is_base64);
        pln_json_close_object(w);
    }
    pln_json_close_array(w);
    server_put_encoding_usage(e, w);
    pln_json_close_object(w);
}

void server_post_embeddings(server_service *s, server_exchange *x) {
    static const char *const formats[] = {"float", "base64", NULL};
    server_encoding e = {s, x, .field = "input"};
    server_fields *f = &x->fields;
    if (!server_read_encoding(&e, s->embedder_name, "--embedder"))
        return;
    int width = s->embedder_info.dimensions;
    int64_t kept = server_integer(f, f->body, "dimensions", 1, width, width);
    bool is_base64 = server_word(f, f->body, "encoding_format", formats, 0);
    bool are_ids = pln_json_is(server_input_at(e.list, 0), PLN_JSON_ARRAY);
    pln_json_writer w = {0};
    if (server_encode(&e, &s->embedder_gate, (size_t)width, are_ids ? embed_ids : embed_texts))
        put_reply(&e, &w, (size_t)kept, is_base64);
    free(e.results);
    server_send_json(x, &w);
}
