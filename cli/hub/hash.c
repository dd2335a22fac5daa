/* The hub names a large file by its SHA-256, and a small one by git's shorter hash. */
#include "hub/repo.h"
#include "terminal/messages.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <openssl/evp.h>

enum { SHA256_DIGITS = 64 };

static pln_status hash_stream(FILE *stream, const char *path, char digits[SHA256_DIGITS + 1]) {
    unsigned char block[1 << 16], hash[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool works = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (size_t size; works && (size = fread(block, 1, sizeof block, stream)) > 0;)
        works = EVP_DigestUpdate(context, block, size);
    int error = ferror(stream) ? errno : 0;
    works = works && EVP_DigestFinal_ex(context, hash, NULL);
    EVP_MD_CTX_free(context);
    if (error || !works)
        return pln_fail(PLN_ERROR_IO, "cannot check %s: %s", path,
                        error ? strerror(error) : "libcrypto failed");
    for (size_t i = 0; i < SHA256_DIGITS / 2; i++)
        (void)snprintf(digits + 2 * i, 3, "%02x", hash[i]);
    return PLN_OK;
}

pln_status hub_check_hash(const hub_repo *repo, const hub_file *file, const char *path) {
    if (strlen(file->blob) != SHA256_DIGITS)
        return PLN_OK;
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return pln_fail(PLN_ERROR_IO, "%s: %s", path, strerror(errno));
    char digits[SHA256_DIGITS + 1];
    cli_progress("checking %s", file->name);
    pln_status status = hash_stream(stream, path, digits);
    cli_progress_end();
    (void)fclose(stream);
    if (status == PLN_OK && strcmp(digits, file->blob) != 0)
        return pln_fail(PLN_ERROR_FORMAT, "%s/%s came damaged: its SHA-256 is %s, not %s",
                        repo->name, file->name, digits, file->blob);
    return status;
}
