/* Base64, as RFC 4648 has it. */
#ifndef PLANISH_SUPPORT_BASE64_H
#define PLANISH_SUPPORT_BASE64_H

#include "support/bytes.h"

/* Appends the bytes that the text stands for. Its padding may be left out. */
pln_status pln_base64_decode(const char *text, size_t size, pln_bytes *bytes);

#endif
