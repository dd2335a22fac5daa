"""The folders of family_models.py, as they are, with a changed config, and with an adapter."""

import json
import re
import shutil

import family_models
import numpy as np
import pytest
import tiny_models
from command import kept_model


def model(name):
    return kept_model(family_models, name)


def reference(name):
    return np.load(model(name) / "reference.npy")


def altered(name, tmp_path, **changes):
    folder = shutil.copytree(model(name), tmp_path / "model", copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(changes)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def one_of_each_family(*preferred):
    """Parameters of a test: a module of recipes, and the name of its first for some family."""
    found = {}
    for maker in (*preferred, family_models, tiny_models):
        for name, recipe in maker.RECIPES.items():
            family = (getattr(recipe, "text_type", "") or recipe.model_type).removesuffix("_text")
            found.setdefault(family, pytest.param(maker, name, id=name))
    return list(found.values())


def write_adapter(folder, base, rank, seed=0):
    """Of every linear, expert and the head, as PEFT names them."""
    from safetensors import safe_open
    from safetensors.numpy import save_file

    draw, pairs = np.random.default_rng(rank + seed), {}
    with safe_open(base / "model.safetensors", "numpy") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    for name, shape in shapes.items():
        if len(shape) == 2 and re.search("proj|lm_head", name) and "layers.3." not in name:
            module = f"base_model.model.{name.removesuffix('.weight')}"
            pairs[f"{module}.lora_A.weight"] = draw.normal(0, 0.1, (rank, shape[1])).astype("f")
            pairs[f"{module}.lora_B.weight"] = draw.normal(0, 0.1, (shape[0], rank)).astype("f")
    folder.mkdir()
    save_file(pairs, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(dict(peft_type="LORA", lora_alpha=4)))
    return folder
