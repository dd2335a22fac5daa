/* planish devices: what can run a model, fastest first. */
#include "commands/commands.h"
#include "model/open.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <inttypes.h>
#include <stdio.h>

static void print_text(const pln_device_info *info) {
    const double gibibyte = 1 << 30;
    printf("%-8s %s; %.1f of %.1f GiB free\n", info->name, info->description,
           (double)info->free_bytes / gibibyte, (double)info->total_bytes / gibibyte);
}

static void print_json(const pln_device_info *info) {
    printf("{");
    cli_print_json_text("device", info->name);
    cli_print_json_text("description", info->description);
    printf("\"free_bytes\": %" PRIu64 ", \"total_bytes\": %" PRIu64 "}\n", info->free_bytes,
           info->total_bytes);
}

int cli_devices(cli_call *call) {
    enum { MAX_DEVICES = 64 };
    bool json = false;
    const cli_option options[] = {
        {"json", 0, NULL, "print one JSON object a line", .flag = &json},
        {0},
    };
    cli_parse(call, options);
    pln_device_info infos[MAX_DEVICES];
    size_t count = 1;
    pln_status status;
    if (call->device_name) {
        pln_device *device;
        status = cli_open_device(call, &device);
        if (!status)
            status = pln_device_describe(device, &infos[0]);
        pln_device_free(device);
    } else {
        status = pln_device_list(infos, MAX_DEVICES, &count);
    }
    for (size_t i = 0; !status && i < count && i < MAX_DEVICES; i++)
        (json ? print_json : print_text)(&infos[i]);
    return cli_exit_status(status);
}
