#include "hub/companions.h"

const cli_companion cli_companions[] = {
    {"generation_config.json", CLI_FOR_REPLIES},
    {"tokenizer.json", CLI_FOR_ALL},
    {"tokenizer_config.json", CLI_FOR_ALL},
    {"special_tokens_map.json", CLI_FOR_ALL},
    {"chat_template.jinja", CLI_FOR_REPLIES},
    {"chat_template.json", CLI_FOR_REPLIES},
    {"additional_chat_templates/tool_use.jinja", CLI_FOR_REPLIES},
    {"preprocessor_config.json", CLI_FOR_IMAGES},
    {"processor_config.json", CLI_FOR_IMAGES},
    {"modules.json", CLI_FOR_EMBEDDING},
    {"sentence_bert_config.json", CLI_FOR_EMBEDDING},
    {"config_sentence_transformers.json", CLI_FOR_EMBEDDING},
    {"1_Pooling/config.json", CLI_FOR_EMBEDDING},
    {"tokenizer.model", CLI_ONLY_COPIED},
    {"added_tokens.json", CLI_FOR_ALL},
    {"vocab.json", CLI_ONLY_COPIED},
    {"merges.txt", CLI_ONLY_COPIED},
    {"LICENSE", CLI_ONLY_COPIED},
    {"NOTICE", CLI_ONLY_COPIED},
    {0},
};
