/* A report's growing text. It is no stdio stream, so that the library imports nothing that can
 * print. */
#include "runtime/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool make_room(pln_report *report, size_t length) {
    size_t needed = report->length + length + 1;
    if (needed <= report->capacity)
        return true;
    char *text = realloc(report->text, 2 * needed);
    if (!text)
        return false;
    report->text = text;
    report->capacity = 2 * needed;
    return true;
}

void pln_report_add(pln_report *report, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (report->lacks_memory || length < 0 || !make_room(report, (size_t)length)) {
        report->lacks_memory = true;
        return;
    }
    va_start(arguments, format);
    (void)vsnprintf(report->text + report->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    report->length += (size_t)length;
}
