/* Streams a model's reply to one question: chat MODEL QUESTION */
#include <planish/lm.h>

#include <stdio.h>
#include <stdlib.h>

static bool print_piece(void *out, const pln_piece *piece) {
    return fputs(piece->text, out) >= 0 && fflush(out) == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: chat MODEL QUESTION\n", stderr);
        return 2;
    }
    pln_device *device = NULL;
    pln_model *model = NULL;
    pln_context *context = NULL;
    pln_sequence *sequence = NULL;
    const pln_chat_template *chat;
    pln_message question = {.role = "user", .content = argv[2]};
    pln_generate_options reply = {.on_piece = print_piece, .user = stdout, .max_tokens = 256};
    int32_t *prompt = NULL;
    size_t length;

    bool failed = pln_device_open("auto", NULL, &device) ||
                  pln_model_load(device, argv[1], NULL, &model) ||
                  pln_model_chat_template(model, &chat) ||
                  pln_chat_encode(chat, &question, 1, NULL, &prompt, &length) ||
                  pln_context_new(model, NULL, &context) || pln_sequence_new(context, &sequence) ||
                  pln_sequence_set_prompt(sequence, prompt, length, NULL, NULL) ||
                  pln_generate(sequence, &reply, NULL);
    fprintf(failed ? stderr : stdout, "%s\n", failed ? pln_last_error() : "");

    pln_free(prompt);
    pln_sequence_free(sequence);
    pln_context_free(context);
    pln_model_free(model);
    pln_device_free(device);
    return failed;
}
