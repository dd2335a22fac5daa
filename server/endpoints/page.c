/* The chat page. The build turns each file of server/page into a list of its bytes. */
#include "server/endpoints/service.h"

#include <string.h>

static const unsigned char html[] = {
#include "page.html.inc"
};
static const unsigned char style[] = {
#include "page.css.inc"
};
static const unsigned char script[] = {
#include "page.js.inc"
};

void server_get_page(server_service *s, server_exchange *x) {
    (void)s;
    if (strcmp(x->path, "/page.css") == 0)
        server_send_static(x, "text/css; charset=utf-8", style, sizeof style);
    else if (strcmp(x->path, "/page.js") == 0)
        server_send_static(x, "text/javascript; charset=utf-8", script, sizeof script);
    else
        server_send_static(x, "text/html; charset=utf-8", html, sizeof html);
}
