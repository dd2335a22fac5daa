/* Compiles an input as a JSON Schema or, if it is not an object, as a regular expression, and then
 * writes a reply under it. */
#include "constraint_harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bool is_schema = size > 0 && data[0] == '{';
    const pln_constraint_options options = {.end_tokens = &end_token, .end_token_count = 1};
    pln_grammar *grammar;
    pln_constraint *constraint;
    if ((is_schema ? pln_grammar_from_schema : pln_grammar_from_regex)((const char *)data, size,
                                                                       &grammar) != PLN_OK)
        return 0;
    if (pln_constraint_new(grammar, byte_tokenizer(), &options, &constraint) != PLN_OK)
        abort();
    pln_grammar_free(grammar);
    int32_t reply[MAX_WALK];
    char text[MAX_WALK];
    size_t count;
    const bool has_ended = walk(constraint, data, size, reply, &count);
    for (size_t i = 0; i < count; i++)
        text[i] = (char)reply[i];
    if (has_ended && is_schema)
        check_json(text, count);
    pln_constraint_free(constraint);
    return 0;
}
