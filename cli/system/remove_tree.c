#include "system/remove_tree.h"

#include <ftw.h>
#include <stdio.h>

enum { OPEN_FOLDERS = 8 };

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

void cli_remove_tree(const char *folder) {
    (void)nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
