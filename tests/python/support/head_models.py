"""Small random Qwen3.5 models with a multi-token head, kept as tiny_models.py keeps its own.

transformers loads no such head, but has its parts. reference.npy holds their logits for GUESSES
tokens after each of the LENGTHS, each going on from the likeliest of the one before.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import converters
import family_models
import numpy as np
from family_recipes import HYBRID, HYBRID_MOE
from tiny_models import SIZES, TOKENS

GUESSES, LENGTHS = 3, [1, 2, 63, 64, 65, 130]
DENSE = replace(HYBRID, speculative=False)
CHAT = dict(vocab_size=260, eos_token_id=256, max_position_embeddings=4096)
RECIPES = {
    "head": DENSE,
    "head-moe": HYBRID_MOE,
    "head-chat": replace(DENSE, settings=DENSE.settings | CHAT, chat=True),
    "head-gguf": replace(DENSE, target="Q8_0", options=dict(fuse_qkv=True)),
    "head-moe-gguf": replace(HYBRID_MOE, target="Q8_0", options=dict(fuse_gate_up_exps=True)),
}
PUBLISHED_NAMES = {
    "eh_proj": "fc",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "post_norm": "norm",
    "mtp_block": "layers.0",
}


def version():
    return hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8] + family_models.version()


def new_head(text_model, recipe):
    from transformers.modeling_layers import MtpLayer

    config = text_model.config
    index = config.layer_types.index("full_attention")
    head = MtpLayer(config, type(text_model.layers[index]), type(text_model.norm), index)
    for name, values in head.requires_grad_(False).eval().named_parameters():
        family_models.randomise(name, values.data, recipe)
        values.data = values.data.bfloat16().float()
    return head


def guess_logits(model, head, length):
    import torch

    text, rows = model.model.language_model, []
    hidden = text(torch.tensor([TOKENS[:length]])).last_hidden_state
    following = TOKENS[1 : length + 1]
    for count in range(length, length + GUESSES):
        positions = torch.arange(count).expand(3, 1, count)
        mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
        embedded = text.embed_tokens(torch.tensor([following]))
        last = head(embedded, hidden, text.rotary_emb(hidden, positions), mask, None, None)[:, -1:]
        rows.append(model.lm_head(last)[0, 0].numpy())
        hidden, following = torch.cat([hidden, last], 1), [*following, int(rows[-1].argmax())]
    return rows


def add_head(folder, model, recipe):
    from safetensors.torch import load_file, save_file

    head = new_head(model.model.language_model, recipe)
    tensors = load_file(folder / "model.safetensors")
    for name, values in head.state_dict().items():
        part, rest = name.split(".", 1)
        tensors[f"mtp.{PUBLISHED_NAMES[part]}.{rest}"] = values.bfloat16()
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["mtp_num_hidden_layers"] = 1
    (folder / "config.json").write_text(json.dumps(config))
    return head


def write_original(folder, recipe):
    from vision_models import load_judge

    family_models.write_original(folder, recipe)
    model = load_judge(folder).requires_grad_(False)
    head = add_head(folder, model, recipe)
    return np.array([guess_logits(model, head, length) for length in LENGTHS])


def make(root, names):
    references, jobs = {}, []
    with tempfile.TemporaryDirectory() as originals:
        for name in names:
            recipe, folder = RECIPES[name], root / name
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            source = Path(originals, name) if recipe.target else folder
            references[name] = write_original(source, recipe)
            if recipe.target:
                vocabulary = dict(model=dict(vocab=[""] * SIZES["vocab_size"]), added_tokens=[])
                (source / "tokenizer.json").write_text(json.dumps(vocabulary))
                jobs.append((source, folder / "model.gguf", "MOSTLY_Q8_0", recipe.options))
            elif recipe.chat:
                family_models.write_chat_files(folder)
        if jobs:
            converters.convert_to_gguf(jobs)
    for name, reference in references.items():
        np.save(root / name / "reference.npy", reference)


def find_or_make(root, name):
    wanted = [n for n in RECIPES if n == name or ("gguf" in n and "gguf" in name)]
    make(root, [n for n in wanted if not (root / n / "reference.npy").exists()])
    return root / name


if __name__ == "__main__":
    for recipe_name in RECIPES:
        print(find_or_make(Path(sys.argv[1]), recipe_name))
