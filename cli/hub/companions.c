#include "hub/companions.h"

const cli_companion cli_companions[] = {
    {"generation_config.json", true},
    {"tokenizer.json", true},
    {"tokenizer_config.json", true},
    {"special_tokens_map.json", true},
    {"chat_template.jinja", true},
    {"chat_template.json", true},
    {"additional_chat_templates/tool_use.jinja", true},
    {"preprocessor_config.json", true},
    {"processor_config.json", true},
    {"modules.json", true},
    {"sentence_bert_config.json", true},
    {"config_sentence_transformers.json", true},
    {"1_Pooling/config.json", true},
    {"tokenizer.model", false},
    {"added_tokens.json", false},
    {"vocab.json", false},
    {"merges.txt", false},
    {"LICENSE", false},
    {"NOTICE", false},
    {0},
};
