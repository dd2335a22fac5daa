/* planish devices: what can run a model, fastest first. */
#include "commands/commands.h"
#include "model/open.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <stdio.h>

static void print_text(const pln_device_info *info) {
    const double gibibyte = 1 << 30;
    printf("%-8s %s; %.1f of %.1f GiB free\n", info->name, info->description,
           (double)info->free_bytes / gibibyte, (double)info->total_bytes / gibibyte);
}

static pln_status print_json(const pln_device_info *info) {
    pln_json_writer w = cli_begin_json();
    pln_json_put_text(&w, "device", info->name);
    pln_json_put_text(&w, "description", info->description);
    pln_json_put_integer(&w, "free_bytes", (int64_t)info->free_bytes);
    pln_json_put_integer(&w, "total_bytes", (int64_t)info->total_bytes);
    return cli_print_json(&w);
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
    for (size_t i = 0; !status && i < count && i < MAX_DEVICES; i++) {
        if (json)
            status = print_json(&infos[i]);
        else
            print_text(&infos[i]);
    }
    return cli_exit_status(status);
}
