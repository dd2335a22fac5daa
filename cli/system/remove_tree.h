/* Clearing away a folder that a command made for itself. */
#ifndef PLANISH_CLI_REMOVE_TREE_H
#define PLANISH_CLI_REMOVE_TREE_H

/* Removes as much as it can, and follows no link. */
void cli_remove_tree(const char *folder);

#endif
