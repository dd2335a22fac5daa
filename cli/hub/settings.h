/* The environment variables that huggingface_hub reads, read as it does. */
#ifndef PLANISH_CLI_HUB_SETTINGS_H
#define PLANISH_CLI_HUB_SETTINGS_H

#include "hub/path.h"

/* The variable's value, or NULL if it is unset or empty. */
const char *hub_setting(const char *name);

pln_status hub_cache_root(hub_path *cache);

/* The name of the variable that forbids requests, or NULL if none does. */
const char *hub_offline_setting(void);

enum { HUB_MAX_TOKEN = 4096 };

#define HUB_NO_TOKEN_SETTING "HF_HUB_DISABLE_IMPLICIT_TOKEN"
bool hub_withholds_token(void);

/* The token to send to the hub, which is empty if there is none. */
void hub_read_token(char token[HUB_MAX_TOKEN]);

#endif
