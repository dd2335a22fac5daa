/* Parses a command's arguments against its table of options, and prints its help. */
#include "options/options.h"

#include "terminal/messages.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct parser {
    cli_call *call;
    const cli_option *tables[2]; /* the command's own, then the common ones */
    char **next, **end;
} parser;

int cli_matching_words(const cli_command *command, char **words, int count) {
    const char *name = command->name;
    size_t length = strcspn(name, " ");
    if (strlen(words[0]) != length || strncmp(words[0], name, length) != 0)
        return 0;
    if (!name[length])
        return 1;
    return count > 1 && strcmp(words[1], name + length + 1) == 0 ? 2 : 0;
}

void cli_bad_usage(const cli_call *call, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cli_error("%s (see planish %s --help)", message, call->command->name);
    exit(CLI_BAD_USAGE);
}

static void print_options(const cli_option *option) {
    for (; option && option->name; option++) {
        char form[64];
        snprintf(form, sizeof form, "--%s %s", option->name,
                 option->value_name ? option->value_name : "");
        if (option->letter)
            printf("  -%c, %-24s %s\n", option->letter, form, option->help);
        else
            printf("      %-24s %s\n", form, option->help);
    }
}

static _Noreturn void print_help(const parser *p) {
    const cli_command *command = p->call->command;
    printf("usage: planish %s [OPTIONS] %s\n%c%s.\n\n", command->name, command->operands,
           toupper((unsigned char)command->summary[0]), command->summary + 1);
    print_options(p->tables[0]);
    print_options(p->tables[1]);
    exit(cli_finish_output(CLI_OK));
}

/* Finds the option of "--name", "--name=value", "-x" or "-xvalue". */
static const cli_option *find_option(const parser *p, const char *argument, const char **value) {
    bool is_long = argument[1] == '-';
    size_t length = is_long ? strcspn(argument + 2, "=") : 0;
    const char *rest = argument + 2 + length;
    *value = *rest ? rest + is_long : NULL;
    for (size_t i = 0; i < 2; i++)
        for (const cli_option *option = p->tables[i]; option && option->name; option++)
            if (is_long ? strlen(option->name) == length &&
                              strncmp(option->name, argument + 2, length) == 0
                        : option->letter == argument[1])
                return option;
    cli_bad_usage(p->call, "unknown option %s", argument);
}

static double parse_number(const cli_call *call, const cli_option *option, const char *text) {
    bool whole = option->integer != NULL;
    bool any = option->min == 0 && option->max == 0;
    double widest = whole ? INT_MAX : FLT_MAX;
    double min = any ? -widest : fmax(option->min, -widest);
    double max = any ? widest : fmin(option->max, widest);
    char *end;
    double value = whole ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (end == text || *end || isnan(value))
        cli_bad_usage(call, "--%s takes %s, not \"%s\"", option->name,
                      whole ? "an integer" : "a number", text);
    if (value < min || value > max)
        cli_bad_usage(call, "--%s must be at %s %.10g, not %s", option->name,
                      value < min ? "least" : "most", value < min ? min : max, text);
    return value;
}

static uint64_t parse_unsigned(const cli_call *call, const cli_option *option, const char *text) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno)
        cli_bad_usage(call, "--%s takes an integer from 0 to 2^64 - 1, not \"%s\"", option->name,
                      text);
    return value;
}

/* Its units are powers of 1,024, as a card's are. A bare number would mean bytes to some and MiB to
 * others. */
static uint64_t parse_size(const cli_call *call, const cli_option *option, const char *text) {
    static const char units[] = "KMGT";
    char *end;
    double number = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    bool is_size = isdigit((unsigned char)text[0]) && unit &&
                   (!end[1] || strcasecmp(end + 1, "B") == 0 || strcasecmp(end + 1, "iB") == 0);
    double bytes = is_size ? ldexp(number, 10 * (int)(unit - units + 1)) : 0;
    if (!(bytes >= 1 && bytes < 0x1p62))
        cli_bad_usage(call, "--%s takes a size with its unit, such as 8G or 512M, not \"%s\"",
                      option->name, text);
    return (uint64_t)bytes;
}

static void store_value(const cli_call *call, const cli_option *option, const char *value) {
    if (option->text) {
        *option->text = value;
    } else if (option->texts) {
        if (option->texts->count == CLI_MAX_TEXTS)
            cli_bad_usage(call, "--%s may be given at most %d times", option->name, CLI_MAX_TEXTS);
        option->texts->items[option->texts->count++] = value;
    } else if (option->unsigned64) {
        *option->unsigned64 = parse_unsigned(call, option, value);
    } else if (option->bytes) {
        *option->bytes = parse_size(call, option, value);
    } else if (option->integer) {
        *option->integer = (int)parse_number(call, option, value);
    } else {
        *option->number = (float)parse_number(call, option, value);
    }
}

static void parse_option(parser *p, const char *argument) {
    if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0)
        print_help(p);
    const char *value;
    const cli_option *option = find_option(p, argument, &value);
    if (option->given)
        *option->given = true;
    if (option->flag) {
        if (value)
            cli_bad_usage(p->call, "--%s takes no value", option->name);
        *option->flag = true;
        return;
    }
    if (!value && p->next == p->end)
        cli_bad_usage(p->call, "%s needs a value", argument);
    store_value(p->call, option, value ? value : *p->next++);
}

/* A prompt such as "- first item" or "-5 plus 3?" is no option. */
static bool is_option(const char *argument) {
    return argument[0] == '-' && (argument[1] == '-' || isalpha((unsigned char)argument[1]));
}

static void count_operands(const cli_call *call) {
    const cli_command *command = call->command;
    if (call->operand_count < command->min_operands)
        cli_bad_usage(call, "%s needs %s", command->name, command->operands);
    if (call->operand_count > command->max_operands)
        cli_bad_usage(call, "unexpected argument \"%s\"", call->operands[command->max_operands]);
}

void cli_parse(cli_call *call, const cli_option *options) {
    const char *precision = "fast", *split = NULL;
    bool has_kv_bits = false;
    const cli_option common[] = {
        {"device", 0, "NAME",
         "auto (the default), cpu, cuda[:N] or vulkan[:N]; or several, with commas",
         .text = &call->device_name},
        {"split", 0, "WAY", "share a model among devices by tensors (if they are equal) or layers",
         .text = &split},
        {"rank-timeout", 0, "SECONDS", "how long one device waits for another (60)",
         .number = &call->rank_timeout, .min = 0.1, .max = 1e6},
        {"device-memory", 0, "SIZE", "the most to use of each device's memory, such as 8G",
         .bytes = &call->device.memory_limit},
        {"threads", 0, "N", "host threads; by default one a core", .integer = &call->device.threads,
         .min = 1, .max = 1024},
        {"precision", 0, "NAME", "fast (the default), or exact for f32 throughout",
         .text = &precision},
        {"no-fusion", 0, NULL, "run one kernel an op: slower, with the same results",
         .flag = &call->context.no_fusion},
        {"kv-bits", 0, "N", "16 (the default), or 8 or 4 to quantise the attention cache",
         .integer = &call->context.kv_bits, .given = &has_kv_bits},
        {0},
    };
    parser p = {call, {options, common}, call->operands, call->operands + call->operand_count};
    if (call->complete) {
        call->complete(call, p.tables);
        exit(CLI_OK);
    }
    call->operand_count = 0;
    for (bool only_operands = false; p.next < p.end;) {
        char *argument = *p.next++;
        if (only_operands || !is_option(argument))
            call->operands[call->operand_count++] = argument;
        else if (strcmp(argument, "--") == 0)
            only_operands = true;
        else
            parse_option(&p, argument);
    }
    count_operands(call);
    int bits = call->context.kv_bits;
    if (has_kv_bits && bits != 16 && bits != 8 && bits != 4)
        cli_bad_usage(call, "--kv-bits is 16, 8 or 4, not %d", bits);
    if (split && strcmp(split, "tensors") != 0 && strcmp(split, "layers") != 0)
        cli_bad_usage(call, "--split is tensors or layers, not \"%s\"", split);
    if (split)
        call->split = strcmp(split, "layers") == 0 ? PLN_SPLIT_LAYERS : PLN_SPLIT_TENSORS;
    if (strcmp(precision, "exact") == 0)
        call->context.precision = PLN_EXACT;
    else if (strcmp(precision, "fast") != 0)
        cli_bad_usage(call, "--precision is fast or exact, not \"%s\"", precision);
}

int32_t *cli_parse_list(const cli_call *call, const char *option, const char *text, int32_t min,
                        int32_t max, size_t *count) {
    int32_t *values = malloc((strlen(text) / 2 + 1) * sizeof *values);
    if (!values)
        exit(cli_error("out of memory"));
    *count = 0;
    for (const char *at = text;;) {
        char *end;
        long long value = strtoll(at, &end, 10);
        if (end == at || (*end && *end != ',') || value < min || value > max) {
            free(values);
            cli_bad_usage(call,
                          "%s takes integers from %d to %d with commas between, not \"%.20s\"",
                          option, (int)min, (int)max, at);
        }
        values[(*count)++] = (int32_t)value;
        if (!*end)
            return values;
        at = end + 1;
    }
}
