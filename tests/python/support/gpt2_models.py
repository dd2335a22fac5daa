"""A random GPT-2, and what transformers makes of prompts, for the GPT-2 example.

A finished folder is used as it is, so the test can run where transformers is not installed:

    python tests/python/support/gpt2_models.py FOLDER
    PLANISH_TEST_MODELS=FOLDER pytest tests/python/project/test_examples.py
"""

import json
import sys
from pathlib import Path

import numpy as np
from tiny_models import judge_logits, load_judge

STEPS = 12
# A token is a byte. The prompts fill a row, a whole chunk, and parts of a second and a fourth.
# The third one's steps cross into another cache page.
PROMPTS = ["A", "The lock keeper opened the gate.", "0123456789" * 6, "Water runs downhill. " * 5]


def continue_greedily(judge, tokenizer, prompt):
    """The text that follows, and the logits that each of its tokens was chosen from."""
    import torch

    ids = torch.tensor([tokenizer.encode(prompt).ids])
    whole = judge.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=STEPS, do_sample=False
    )[0].tolist()
    start = ids.shape[1]
    return tokenizer.decode(whole[start:]), judge_logits(judge, whole[:-1])[start - 1 :]


def references(folder, prompts):
    from tokenizers import Tokenizer

    judge, tokenizer = load_judge(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    return {prompt: continue_greedily(judge, tokenizer, prompt) for prompt in prompts}


def write_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def write_model(folder):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(2)
    sizes = dict(vocab_size=257, n_embd=192, n_head=3, n_layer=2, n_positions=150)
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=256, eos_token_id=256))
    for name, values in model.named_parameters():
        is_gain = "ln_" in name and name.endswith("weight")
        values.data.normal_(float(is_gain), len(values) ** -0.5 if values.ndim == 2 else 0.1)
    model.save_pretrained(folder)


def find_or_make(root):
    """The random model's folder, and the references for PROMPTS."""
    folder = root / "gpt2"
    saved = folder / "references.json"
    if not saved.exists():
        write_model(folder)
        write_tokenizer(folder)
        saved.write_text(json.dumps(references(folder, PROMPTS), default=np.ndarray.tolist))
    found = json.loads(saved.read_text())
    return folder, {prompt: (text, np.array(rows)) for prompt, (text, rows) in found.items()}


if __name__ == "__main__":
    print(find_or_make(Path(sys.argv[1]))[0])
