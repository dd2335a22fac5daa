#include "core/arguments.h"
#include "groups/group.h"

pln_status pln_group_join(pln_device *device, const pln_group_options *options, pln_group **group) {
    (void)device, (void)options;
    if (group)
        *group = NULL;
    return pln_fail(PLN_ERROR_UNSUPPORTED, "group_join: this build has no MPI transport");
}
