#include "completion/complete.h"

#include "hub/repo.h"
#include "terminal/messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *option;
    const char *values[8];
} choices[] = {
    {"device", {"auto", "cpu", "cuda", "vulkan"}},
    {"precision", {"fast", "exact"}},
    {"split", {"tensors", "layers"}},
    {"kv-bits", {"16", "8", "4"}},
    {"pooling", {"mean", "cls", "last", "max"}},
    {"bits", {"2", "3", "4", "5", "6", "8"}},
    {"group-size", {"32", "64", "128"}},
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void offer(const char *typed, const char *word, const char *description) {
    if (starts_with(word, typed))
        printf("%s\t%s\n", word, description);
}

static pln_status offer_repo(void *typed, const hub_repo *repo) {
    offer(typed, repo->name, "in the cache");
    return PLN_OK;
}

static void offer_values(const char *typed, const cli_option *option) {
    if (strcmp(option->value_name, "FILE") == 0)
        puts("files");
    if (strcmp(option->value_name, "DIR") == 0)
        puts("folders");
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++)
        if (strcmp(choices[i].option, option->name) == 0)
            for (const char *const *value = choices[i].values; *value; value++)
                offer(typed, *value, "");
}

static void offer_options(const char *typed, const cli_option *const tables[2]) {
    for (size_t i = 0; i < 2; i++) {
        for (const cli_option *option = tables[i]; option && option->name; option++) {
            char form[64];
            snprintf(form, sizeof form, "--%s", option->name);
            offer(typed, form, option->help);
            if (option->letter)
                offer(typed, (char[]){'-', option->letter, '\0'}, option->help);
        }
    }
    offer(typed, "--help", "list the options");
}

/* The option whose value is the word after `word`, if any. */
static const cli_option *option_wanting_value(const char *word, const cli_option *const tables[2]) {
    for (size_t i = 0; i < 2; i++)
        for (const cli_option *option = tables[i]; option && option->name; option++)
            if (word[1] == '-' ? strcmp(word + 2, option->name) == 0
                               : word[1] && word[1] == option->letter && !word[2])
                return option->value_name ? option : NULL;
    return NULL;
}

static void offer_operand(const char *typed, const cli_command *command, int position) {
    const char *operand = command->operands;
    for (int i = 0; i < position; i++)
        operand += strcspn(operand, " ") + (strchr(operand, ' ') != NULL);
    operand += *operand == '[';
    bool is_model = starts_with(operand, "MODEL");
    if (is_model || starts_with(operand, "FILE"))
        puts("files");
    if (is_model)
        (void)hub_each_repo(offer_repo, (void *)typed);
}

/* The second words of commands such as "bench ops", where the first names a command too. */
static void offer_second_words(const char *typed, const cli_command *command,
                               const cli_command *all, size_t count) {
    size_t length = strlen(command->name);
    for (size_t i = 0; i < count; i++)
        if (starts_with(all[i].name, command->name) && all[i].name[length] == ' ')
            offer(typed, all[i].name + length + 1, all[i].summary);
}

static void complete_arguments(const cli_call *call, const cli_option *const tables[2]) {
    const char *typed = call->operands[call->operand_count - 1];
    const cli_option *pending = NULL;
    bool only_operands = false;
    int position = 0;
    for (int i = 0; i < call->operand_count - 1; i++) {
        const char *word = call->operands[i];
        if (pending)
            pending = NULL;
        else if (only_operands || word[0] != '-')
            position++;
        else if (strcmp(word, "--") == 0)
            only_operands = true;
        else
            pending = option_wanting_value(word, tables);
    }
    if (pending)
        offer_values(typed, pending);
    else if (typed[0] == '-' && !only_operands)
        offer_options(typed, tables);
    else
        offer_operand(typed, call->command, position);
}

int cli_complete(const cli_command *commands, size_t command_count, char **words, int count) {
    if (count == 0)
        return CLI_OK;
    const char *typed = words[count - 1];
    for (size_t i = 0; i < command_count && count > 1; i++) {
        int used = cli_matching_words(&commands[i], words, count - 1);
        if (used && count == 2)
            offer_second_words(typed, &commands[i], commands, command_count);
        if (used)
            return commands[i].run(&(cli_call){.command = &commands[i],
                                               .operands = words + used,
                                               .operand_count = count - used,
                                               .complete = complete_arguments});
    }
    if (count != 1 && !(count == 2 && strcmp(words[0], "help") == 0))
        return CLI_OK;
    for (size_t i = 0; i < command_count; i++)
        if (!strchr(commands[i].name, ' '))
            offer(typed, commands[i].name, commands[i].summary);
    if (count == 1)
        offer(typed, "help", "list the commands, or a command's options");
    if (count == 1 && typed[0] == '-') {
        offer(typed, "--help", "list the commands");
        offer(typed, "--version", "print the version");
    }
    return CLI_OK;
}
