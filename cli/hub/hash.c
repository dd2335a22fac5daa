#include "hub/hash.h"

#include "support/file.h"
#include "terminal/messages.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <openssl/evp.h>

/* Git's hash is the SHA-1 of "blob SIZE", a zero byte, and the content. */
static bool begin_hash(EVP_MD_CTX *context, const hub_file *file) {
    if (strlen(file->blob) == HUB_MAX_HASH)
        return EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRId64, file->size);
    return EVP_DigestInit_ex(context, EVP_sha1(), NULL) &&
           EVP_DigestUpdate(context, header, (size_t)length + 1);
}

static pln_status hash_stream(FILE *stream, const hub_file *file, char digits[HUB_MAX_HASH + 1]) {
    unsigned char block[1 << 16], hash[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool works = context && begin_hash(context, file);
    for (size_t size; works && (size = fread(block, 1, sizeof block, stream)) > 0;)
        works = EVP_DigestUpdate(context, block, size);
    int error = ferror(stream) ? errno : 0;
    works = works && EVP_DigestFinal_ex(context, hash, NULL);
    EVP_MD_CTX_free(context);
    if (error || !works)
        return pln_fail(PLN_ERROR_IO, "cannot check %s: %s", file->name,
                        error ? strerror(error) : "libcrypto failed");
    for (size_t i = 0; i < strlen(file->blob) / 2; i++)
        (void)snprintf(digits + 2 * i, 3, "%02x", hash[i]);
    return PLN_OK;
}

pln_status hub_check_hash(const hub_repo *repo, const hub_file *file, const char *path) {
    if (!file->blob[0])
        return PLN_OK;
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return pln_fail_system(path, errno);
    char digits[HUB_MAX_HASH + 1] = "";
    cli_progress("checking %s", file->name);
    pln_status status = hash_stream(stream, file, digits);
    cli_progress_end();
    (void)fclose(stream);
    if (status == PLN_OK && strcmp(digits, file->blob) != 0)
        return pln_fail(PLN_ERROR_FORMAT, "%s/%s came damaged: its hash is %s, not %s", repo->name,
                        file->name, digits, file->blob);
    return status;
}
