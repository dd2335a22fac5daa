#include "text/tokenizer/word.h"

/* The longest token that starts at byte `begin`, or -1. */
static int32_t longest_piece(const pln_wordpiece *wordpiece, const pln_word_run *run,
                             pln_substring word, size_t begin, size_t *end) {
    pln_substring prefix = pln_substring_of(begin > 0 ? wordpiece->prefix.text : "");
    for (*end = word.length; *end > begin; pln_substring_previous(word, end)) {
        int32_t id = pln_vocabulary_find_joined(run->vocabulary, prefix,
                                                pln_substring_cut(word, begin, *end));
        if (pln_word_allows(run, id))
            return id;
    }
    return -1;
}

pln_status pln_wordpiece_encode(const pln_wordpiece *wordpiece, pln_word_run *run,
                                pln_substring word) {
    size_t characters = 0;
    for (size_t at = 0; at < word.length; pln_substring_next(word, &at))
        if (++characters > wordpiece->max_characters)
            return pln_append_id(&run->ids, wordpiece->unknown);

    size_t length_before = run->ids.size;
    for (size_t at = 0; at < word.length;) {
        int32_t id = longest_piece(wordpiece, run, word, at, &at);
        if (id < 0) {
            run->ids.size = length_before;
            return pln_append_id(&run->ids, wordpiece->unknown);
        }
        PLN_TRY(pln_append_id(&run->ids, id));
    }
    return PLN_OK;
}
