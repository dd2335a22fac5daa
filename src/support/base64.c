#include "support/base64.h"

#include "support/try.h"

#include <string.h>

static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

pln_status pln_base64_decode(const char *text, size_t size, pln_bytes *bytes) {
    for (int padding = 0; padding < 2 && size > 0 && text[size - 1] == '='; padding++)
        size--;
    if (size % 4 == 1)
        return pln_fail(PLN_ERROR_FORMAT, "the base64 is cut short");
    PLN_TRY(pln_bytes_reserve(bytes, size / 4 * 3 + 2));
    uint32_t bits = 0;
    int count = 0;
    for (size_t at = 0; at < size; at++) {
        const char *digit = memchr(DIGITS, text[at], sizeof DIGITS - 1);
        if (!digit)
            return pln_fail(PLN_ERROR_FORMAT, "invalid base64 at byte %zu", at);
        bits = (bits & 0xff) << 6 | (uint32_t)(digit - DIGITS);
        count += 6;
        if (count >= 8) {
            count -= 8;
            PLN_TRY(pln_bytes_append_byte(bytes, (char)(bits >> count)));
        }
    }
    return PLN_OK;
}
