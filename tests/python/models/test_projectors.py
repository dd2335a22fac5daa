"""Which mmproj file a GGUF model takes. test_vision.py compares their logits with transformers'."""

import shutil

import gguf
import numpy as np
import pytest
import vision_models
from command import kept_model, logits, refusal, worst_row_error
from vision_models import pictures_of

MODEL, PROJECTOR = "model.gguf", "mmproj-F32.gguf"


@pytest.fixture(scope="module")
def original():
    return kept_model(vision_models, "qwen3-vl-gguf")


def rewrite(source, target, keys=None, change=lambda tensors: tensors):
    reader = gguf.GGUFReader(source)
    fields = {
        k: field.contents() for k, field in reader.fields.items() if not k.startswith("GGUF.")
    }
    writer = gguf.GGUFWriter(target, fields.pop("general.architecture"))
    for key, value in (fields | (keys or {})).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in change({t.name: np.array(t.data) for t in reader.tensors}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def negated(tensors):
    return {name: -values for name, values in tensors.items()}


@pytest.fixture
def folder(original, tmp_path):
    shutil.copyfile(original / MODEL, tmp_path / MODEL)
    return tmp_path


def images(original):
    return [part for path in pictures_of(original) for part in ("--image", path)]


def error(original, folder):
    tokens = np.load(original / "tokens.npy")
    actual = logits(folder / MODEL, tokens, *images(original), "--precision", "exact")
    return worst_row_error(actual, np.load(original / "reference.npy"))


def refused(original, folder):
    return refusal("logits", folder / MODEL, "--tokens", 1, "-o", "-", *images(original))


def test_the_projector_with_the_models_name_wins(original, folder):
    shutil.copyfile(original / PROJECTOR, folder / PROJECTOR)
    rewrite(original / PROJECTOR, folder / "a-mmproj.gguf", {"general.name": "Other"}, negated)
    (folder / "b-mmproj.gguf").write_bytes(b"cut")
    assert error(original, folder) <= 5e-4


def test_another_name_will_do_only_while_no_other_model_is_there(original, folder):
    rewrite(original / PROJECTOR, folder / PROJECTOR, {"general.name": "Other"})
    shutil.copyfile(original / MODEL, folder / "model-Q8_0.gguf")
    assert error(original, folder) <= 5e-4
    rewrite(original / MODEL, folder / "other.gguf", {"general.name": "Other"})
    assert "a folder of their own" in refused(original, folder)


def test_a_model_without_its_projector_runs_on_text(original, folder):
    assert "no mmproj file lies beside it" in refused(original, folder)
    actual = logits(folder / MODEL, np.load(original / "tokens.npy")[:5], "--precision", "exact")
    assert worst_row_error(actual, np.load(original / "reference.npy")[:5]) <= 5e-4


@pytest.mark.parametrize(
    "keys, tensors, cause",
    [
        ({"clip.projector_type": "gemma3"}, {}, 'projector type "gemma3" is not supported'),
        ({"clip.vision.projection_dim": 128}, {}, "made for a model of another size"),
        ({"clip.vision.is_deepstack_layers": [False] * 3}, {}, "a model of another size"),
        ({"clip.use_gelu": False}, {}, "quick_gelu"),
        ({}, {"v.pre_ln.weight": np.ones(64, np.float32)}, "v.pre_ln.weight is not supported"),
    ],
)
def test_a_projector_is_refused_by_its_cause(original, folder, keys, tensors, cause):
    rewrite(original / PROJECTOR, folder / PROJECTOR, keys, lambda stored: stored | tensors)
    assert cause in refused(original, folder)
