/* Constrained output: which tokens may come next, if the text is to follow a JSON Schema, a regular
 * expression or a list of choices. docs/constraints.md lists what each may hold.
 *
 * A grammar never changes, so any number of threads may share one. A constraint follows one reply
 * through a grammar, for one thread at a time. The caller frees both, in either order. */
#ifndef PLANISH_GRAMMAR_H
#define PLANISH_GRAMMAR_H

#include <planish/tokenizer.h>

typedef struct pln_grammar pln_grammar;
typedef struct pln_constraint pln_constraint;

/* Grammars. Whatever cannot be enforced gives PLN_ERROR_UNSUPPORTED, and the message names it. One
 * that no text satisfies gives PLN_ERROR_ARGUMENT. */

/* JSON that is valid under a schema. {"type": "object"} allows any object. */
PLN_API pln_status pln_grammar_from_schema(const char *schema, size_t length,
                                           pln_grammar **grammar);

/* Text that a regular expression matches from its first character to its last. */
PLN_API pln_status pln_grammar_from_regex(const char *regex, size_t length, pln_grammar **grammar);

/* Exactly one of some texts. */
PLN_API pln_status pln_grammar_from_choices(const char *const *choices, size_t count,
                                            pln_grammar **grammar);

PLN_API void pln_grammar_free(pln_grammar *grammar);

/* Constraints. A call that fails leaves one as it was. */

typedef struct pln_constraint_options {
    /* The ids that end a reply, as pln_model_info has them; by default the tokenizer's own. They
     * are allowed only where the text is complete. */
    const int32_t *end_tokens;
    size_t end_token_count;
    uint64_t reserved[6];
} pln_constraint_options;

/* Constrains a text from its first token. For a chat, in which the model may reason first or call
 * tools, see pln_reply_constraint_new. The constraint keeps the tokenizer alive. */
PLN_API pln_status pln_constraint_new(const pln_grammar *grammar, const pln_tokenizer *tokenizer,
                                      const pln_constraint_options *options,
                                      pln_constraint **constraint);
PLN_API void pln_constraint_free(pln_constraint *constraint);

/* Another in the same state, as for a second reply to one prompt. Nothing is compiled again. */
PLN_API pln_status pln_constraint_copy(const pln_constraint *constraint, pln_constraint **copy);

/* About how much memory it takes now. */
PLN_API size_t pln_constraint_bytes(const pln_constraint *constraint);

/* Fills all `words` of a mask, in which bit `id % 32` of word `id / 32` says that token `id` may
 * come next. At least one may: after an end token, the end tokens again. Ids beyond the
 * tokenizer's never may, so give the words that the model's logits need. */
PLN_API pln_status pln_constraint_mask(pln_constraint *constraint, uint32_t *mask, size_t words);

/* A pln_mask_callback whose `user` is a constraint: brings it to `reply`, and fills the mask. */
PLN_API pln_status pln_constraint_fill_mask(void *constraint, const int32_t *reply, size_t count,
                                            uint32_t *mask, size_t words);

/* Moves past a token. One that the mask would not allow gives PLN_ERROR_ARGUMENT. This needs no
 * mask first, and costs far less than one. */
PLN_API pln_status pln_constraint_accept(pln_constraint *constraint, int32_t id);

/* Takes back the last `count` tokens, such as drafts that the model turned down. */
PLN_API pln_status pln_constraint_rollback(pln_constraint *constraint, size_t count);

/* How many tokens it has accepted and not taken back. */
PLN_API size_t pln_constraint_length(const pln_constraint *constraint);

/* Whether the text so far satisfies the grammar, so that the reply may end here. */
PLN_API bool pln_constraint_is_complete(const pln_constraint *constraint);

#endif
