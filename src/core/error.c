#include <planish/base.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MESSAGE_BYTES = 1024 };

/* Messages are not _Thread_local: in a library that was loaded by dlopen, glibc allocates those on
 * first use and ends the process if it cannot. The first use is often to say that memory ran out.
 *
 * Each thread has a buffer under one key, and a mark under the other once it has failed. */
static pthread_key_t buffer_key, failed_key;
static bool has_keys;

static void make_keys(void) {
    has_keys =
        pthread_key_create(&buffer_key, free) == 0 && pthread_key_create(&failed_key, NULL) == 0;
}

static char *own_buffer(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_keys);
    return has_keys ? pthread_getspecific(buffer_key) : NULL;
}

static char *find_or_make_buffer(void) {
    char *buffer = own_buffer();
    if (buffer || !has_keys)
        return buffer;
    (void)pthread_setspecific(failed_key, &failed_key);
    buffer = malloc(MESSAGE_BYTES);
    if (buffer && pthread_setspecific(buffer_key, buffer) == 0)
        return buffer;
    free(buffer);
    return NULL;
}

const char *pln_last_error(void) {
    const char *buffer = own_buffer();
    if (buffer)
        return buffer;
    return has_keys && pthread_getspecific(failed_key) ? "out of host memory" : "";
}

pln_status pln_fail(pln_status status, const char *format, ...) {
    /* Formatted apart, because the old message may be among the arguments. */
    char message[MESSAGE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    if (format)
        (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char *kept = find_or_make_buffer();
    if (!kept)
        return status;
    /* Messages quote names from files, which must not break the line or steer a terminal. */
    for (const unsigned char *c = (const unsigned char *)message; *c; c++) {
        bool is_c1 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        *kept++ = *c < ' ' || *c == 0x7f || is_c1 ? ' ' : (char)*c;
        c += is_c1;
    }
    *kept = '\0';
    return status;
}
