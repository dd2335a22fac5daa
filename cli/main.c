#include "bench/bench.h"
#include "commands/commands.h"
#include "completion/complete.h"
#include "model/ranks.h"
#include "quantize/quantize.h"
#include "terminal/messages.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const cli_command commands[] = {
    {"run", "MODEL [PROMPT]", 1, 2, cli_run, "stream the reply to a prompt"},
    {"chat", "MODEL", 1, 1, cli_chat, "hold a conversation"},
    {"serve", "[MODEL]", 0, 1, cli_serve, "answer the OpenAI and Anthropic APIs, and a chat page"},
    {"embed", "MODEL [TEXT...]", 1, INT_MAX, cli_embed,
     "turn texts, or lines of input, into vectors"},
    {"rerank", "MODEL QUERY [TEXT...]", 2, INT_MAX, cli_rerank,
     "score texts, or lines of input, against a query"},
    {"tokenize", "MODEL", 1, 1, cli_tokenize, "turn standard input into token ids"},
    {"logits", "MODEL", 1, 1, cli_logits, "write the logits of given tokens to a .npy file"},
    {"perplexity", "MODEL FILE", 2, 2, cli_perplexity, "measure the perplexity of a text"},
    {"quantize", "MODEL", 1, 1, cli_quantize, "write a quantised copy, in MLX's format"},
    {"bench ops", "", 0, 0, cli_bench_ops, "measure each kernel against the device's limit"},
    {"bench", "MODEL", 1, 1, cli_bench, "measure prefill and decode speed"},
    {"explain", "MODEL", 1, 1, cli_explain, "show the kernels of a compiled step"},
    {"inspect", "MODEL", 1, 1, cli_inspect, "show what a checkpoint holds and the memory it needs"},
    {"download", "MODEL", 1, 1, cli_download, "fetch a model if need be, and print its path"},
    {"list", "", 0, 0, cli_list, "list the models in the cache"},
    {"devices", "", 0, 0, cli_devices, "list the devices that can run a model"},
};
enum { COMMAND_COUNT = sizeof commands / sizeof commands[0] };

static void print_help(FILE *out) {
    fputs("usage: planish COMMAND [ARGUMENTS]\n\n", out);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(out, "  %-12s%s\n", commands[i].name, commands[i].summary);
    fputs(
        "\nMODEL is a folder, a .gguf file, or a hub name (owner/name, owner/name:FILE-OR-QUANT).\n"
        "planish COMMAND --help lists a command's options.\n",
        out);
}

static int dispatch(int argc, char **argv) {
    const char *name = argv[1];
    if (strcmp(name, "help") == 0 && argc > 2) {
        memmove(argv + 1, argv + 2, (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = "--help";
        name = argv[1];
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return CLI_OK;
    }
    if (strcmp(name, "__complete") == 0)
        return cli_complete(commands, COMMAND_COUNT, argv + 2, argc - 2);
    if (strcmp(name, "--version") == 0) {
        printf("planish %s\n", pln_version());
        return CLI_OK;
    }
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        int words = cli_matching_words(&commands[i], argv + 1, argc - 1);
        if (words)
            return commands[i].run(&(cli_call){.command = &commands[i],
                                               .operands = argv + 1 + words,
                                               .operand_count = argc - 1 - words});
    }
    cli_error("unknown command \"%s\" (see planish --help)", name);
    return CLI_BAD_USAGE;
}

/* A file that took a closed stream's number would have messages written into it. Each stand-in is
 * opened the wrong way round, so that using it still fails. */
static void fill_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            (void)open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv) {
    fill_closed_streams();
    (void)signal(SIGPIPE, SIG_DFL); /* a closed pipe ends us quietly, whatever the parent chose */
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on file sizes is an error, as a full disk is */
    if (argc < 2) {
        print_help(stderr);
        return CLI_BAD_USAGE;
    }
    int exit_status = cli_finish_output(dispatch(argc, argv));
    cli_leave_processes();
    return exit_status;
}
