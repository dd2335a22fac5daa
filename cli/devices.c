#include "cli.h"

#include <stdio.h>

int cli_devices(cli_call *call) {
    enum { MAX_DEVICES = 64 };
    const double gibibyte = 1 << 30;
    cli_parse(call, NULL);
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
        printf("%-8s %s; %.1f of %.1f GiB free\n", infos[i].name, infos[i].description,
               (double)infos[i].free_bytes / gibibyte, (double)infos[i].total_bytes / gibibyte);
    return cli_exit_status(status);
}
