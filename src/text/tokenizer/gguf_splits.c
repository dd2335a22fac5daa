#include "text/tokenizer/gguf_splits.h"

#include "text/tokenizer/split.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS_AND(digits) CONTRACTIONS "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" BLANKS
#define CASED_WORDS(upper, lower)                                                                  \
    LEAD upper "*" lower "+" CONTRACTIONS "?|" LEAD upper "+" lower "*" CONTRACTIONS "?"

#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define HAN_OR_NO_LETTER "\\p{Han}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}"

#define DEEPSEEK_CJK "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+"
#define DEEPSEEK_CASED                                                                             \
    "[^\\P{L}\\p{Lm}\\p{Lo}\\x{560}-\\x{588}\\x{10c7}-\\x{10ff}\\x{1c80}-\\x{1c8a}"                \
    "\\x{2d00}-\\x{2d2d}\\x{a790}-\\x{ab69}\\x{10570}-\\x{105bc}\\x{16e40}-\\x{1df2a}]"
#define DEEPSEEK_MARKS                                                                             \
    "[!-/:-~\\x{ff01}-\\x{ff0f}\\x{ff1a}-\\x{ff5e}\\x{2018}-\\x{201f}\\x{3000}-\\x{3002}]"
#define YOUTU_SCRIPTS                                                                              \
    "[\\x{ac00}-\\x{d7a3}\\x{3131}-\\x{318e}]+|[\\x{ff01}\\x{2026}\\x{201c}\\x{201d}\\x{2018}"     \
    "\\x{2019}\\x{2014}\\x{ff1a}\\x{ff1b}\\x{ff0c}\\x{3001}-\\x{303f}\\x{fe30}-\\x{fe4f}]+|"       \
    "[\\x{3105}-\\x{312f}]+|[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+"
/* Digits in threes, counted from the right. */
#define THOUSANDS "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}"
#define BLOOM_WORDS " ?[^(\\s|.,!?\\x{2026}\\x{3002}\\x{ff0c}\\x{3001}\\x{964}\\x{6d4}\\x{60c})]+"

static const pln_gguf_split splits[] = {
    {"gpt-2 phi-2 roberta-bpe gigachat a.x-4.0 mellum trillion granite-docling",
     .patterns = {PLN_GPT2_PATTERN}},
    {"olmo mpt", {PLN_GPT2_PATTERN}, .nfc = true},
    {"smollm starcoder refact minerva-7b", .patterns = {"\\p{N}", PLN_GPT2_PATTERN}},
    {"default", .patterns = {"[\\p{P}$+<=>^~|]+", PLN_GPT2_PATTERN, "\\p{N}+", "[0-9]{3}"}},
    {"poro-chat", .patterns = {BLOOM_WORDS}},
    {"viking", .patterns = {BLOOM_WORDS, "\\p{N}"}},

    {"llama-bpe llama3 llama-v3 falcon3 lfm2 midm-2.0",
     {WORDS_AND("\\p{N}{1,3}")},
     .ignore_merges = true,
     .adds_bos = true},
    {"glm4 glm5", {WORDS_AND("\\p{N}{1,3}")}, .ignore_merges = true},
    {"smaug-bpe dbrx chatglm-bpe", .patterns = {WORDS_AND("\\p{N}{1,3}")}},
    {"minicpm5", {"\\p{N}{1,3}", WORDS_AND("\\p{N}+")}, .ignore_merges = true},
    {"qwen2 deepseek-r1-qwen f2llmv2", {WORDS_AND("\\p{N}")}, .nfc = true},
    {"megrez kormo", .patterns = {WORDS_AND("\\p{N}")}},
    {"ufakzeka", .patterns = {LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" BLANKS}},
    {"qwen35",
     {CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS},
     .nfc = true},
    {"seed-coder",
     .patterns = {CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}\\r\\n]+|" BLANKS}},

    {"tekken pixtral", {PLN_TEKKEN_PATTERN}, .ignore_merges = true, .adds_bos = true},
    {"tekken-num3",
     {LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|" THOUSANDS "|" SYMBOLS
                 "[\\r\\n/]*|" BLANKS},
     .ignore_merges = true,
     .adds_bos = true},
    {"youtu",
     {YOUTU_SCRIPTS, CASED_WORDS(UPPER, LOWER) "|\\p{N}|" SYMBOLS "[\\r\\n/]*|" BLANKS},
     .ignore_merges = true},
    {"gpt-4o llama4 kanana2",
     {CASED_WORDS(UPPER, LOWER) "|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" BLANKS},
     .ignore_merges = true},
    {"kimi-k2",
     {"\\p{Han}+|" CASED_WORDS("[^\\p{Ll}" HAN_OR_NO_LETTER "]",
                               "[^\\p{Lu}\\p{Lt}" HAN_OR_NO_LETTER "]") "|\\p{N}{1,3}|" SYMBOLS
                                                                        "[\\r\\n]*|" BLANKS},
     .ignore_merges = true},

    {"deepseek-v3 joyai-llm",
     .patterns = {"\\p{N}{1,3}", "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+",
                  "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
                  "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS}},
    {"deepseek-coder",
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, "\\p{N}"}},
    {"deepseek-llm", .patterns = {"[\\r\\n]", "\\s?" DEEPSEEK_CASED "+", "\\s?" DEEPSEEK_MARKS "+",
                                  "\\s+$", DEEPSEEK_CJK, "\\p{N}+"}},
};

static bool is_among(const char *names, const char *name) {
    while (*names) {
        size_t length = strcspn(names, " ");
        if (strlen(name) == length && memcmp(names, name, length) == 0)
            return true;
        names += length + (names[length] == ' ');
    }
    return false;
}

const pln_gguf_split *pln_gguf_find_split(const char *name) {
    for (size_t i = 0; i < sizeof splits / sizeof *splits; i++)
        if (is_among(splits[i].names, name))
            return &splits[i];
    return NULL;
}
