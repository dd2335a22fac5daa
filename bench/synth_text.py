"""A made-up tokenizer and a chat template for synth_model.py, in Qwen's manner.

It is byte-level BPE over every byte, every pair of printable ASCII characters, and random words,
so that any text can be encoded and a constraint has a vocabulary of real size to search.
"""

import json
import random
import string
from pathlib import Path
from typing import Any

CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = CONTROL[-1]
LONGEST_WORD = 12
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_letters() -> list[str]:
    """The visible character that stands for each byte."""
    hidden = [b for b in range(256) if b <= 32 or 127 <= b <= 160 or b == 173]
    return [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)]


def vocabulary(size: int) -> tuple[list[str], list[str]]:
    """The tokens that are not control tokens, and the merges that make them."""
    letters = byte_letters()
    printable = letters[32:127]
    merges = {a + b: f"{a} {b}" for a in printable for b in printable}
    words = [a + b for a in letters[32] + string.ascii_lowercase for b in string.ascii_lowercase]
    draw = random.Random(0)
    while len(letters) + len(merges) + len(CONTROL) < size:
        stem, last = draw.choice(words), draw.choice(string.ascii_lowercase)
        if len(stem) < LONGEST_WORD and stem + last not in merges:
            merges[stem + last] = f"{stem} {last}"
            words.append(stem + last)
    return letters + list(merges), list(merges.values())


def write_files(size: int, folder: Path) -> None:
    tokens, merges = vocabulary(size)
    byte_level = dict(type="ByteLevel", add_prefix_space=False, trim_offsets=False, use_regex=False)
    split = dict(type="Split", pattern={"Regex": SPLIT}, behavior="Isolated", invert=False)
    flags = dict(single_word=False, lstrip=False, rstrip=False, normalized=False, special=True)
    added = [dict(id=len(tokens) + i, content=text, **flags) for i, text in enumerate(CONTROL)]
    files = {
        "tokenizer.json": dict(
            version="1.0",
            added_tokens=added,
            pre_tokenizer=dict(type="Sequence", pretokenizers=[split, byte_level]),
            decoder=byte_level,
            model=dict(type="BPE", vocab={t: i for i, t in enumerate(tokens)}, merges=merges),
        ),
        "tokenizer_config.json": dict(
            tokenizer_class="PreTrainedTokenizerFast", eos_token=END, chat_template=TEMPLATE
        ),
        "generation_config.json": dict(eos_token_id=size - 1),
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def gguf_keys(size: int) -> dict[str, Any]:
    tokens, merges = vocabulary(size)
    normal, control = 1, 3
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + CONTROL,
        "tokenizer.ggml.token_type": [normal] * len(tokens) + [control] * len(CONTROL),
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.eos_token_id": size - 1,
        "tokenizer.chat_template": TEMPLATE,
    }
