"""A chat model of zeros, which says the same control characters for ever."""

import json

import tokenizers
from raw_files import zeros_safetensors
from tokenizers.pre_tokenizers import ByteLevel

CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>"]
PLAIN = "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
# A model of zeros finds every token as likely as the next, so greedily it repeats the first.
REFRAIN = "é\x1b[2J\x9b"


def spelled(text):
    return ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)[0][0]


VOCABULARY = [spelled(REFRAIN), *sorted(ByteLevel.alphabet()), *CONTROLS]
BOS = VOCABULARY.index("<s>")


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_tokenizer(folder, **settings):
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", dict(bos_token="<s>", eos_token="</s>") | settings)
    return folder


def write_parrot(folder, context_length=1 << 17):
    width, layer = 64, "model.layers.0"
    shapes = {"model.embed_tokens": [len(VOCABULARY), width], "model.norm": [width]}
    shapes |= {f"{layer}.{name}_layernorm": [width] for name in ("input", "post_attention")}
    shapes |= {f"{layer}.self_attn.{name}_proj": [width, width] for name in "qkvo"}
    shapes |= {f"{layer}.mlp.{name}_proj": [width, width] for name in ("gate", "up", "down")}
    tensors = {f"{name}.weight": ("F32", shape) for name, shape in shapes.items()}
    (folder / "model.safetensors").write_bytes(zeros_safetensors(tensors))
    config = dict(model_type="llama", vocab_size=len(VOCABULARY), tie_word_embeddings=True)
    config |= dict(hidden_size=width, intermediate_size=width, num_hidden_layers=1)
    config |= dict(num_attention_heads=1, max_position_embeddings=context_length)
    write_json(folder / "config.json", config)
    return write_tokenizer(folder, chat_template=PLAIN)
