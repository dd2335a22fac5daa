"""The folders of family_models.py, as they are and with a changed config."""

import json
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
