"""Which mmproj file a GGUF model takes. test_vision.py compares their logits with transformers'."""

import shutil

import gguf
import numpy as np
import pytest
import vision_models
from command import kept_model, logits, refusal, worst_row_error
from hub_user import User
from mock_hub import REPO, MockHub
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


def test_one_in_the_folder_above_needs_the_models_name(original, tmp_path):
    (tmp_path / "Q8_0").mkdir()
    shutil.copyfile(original / MODEL, tmp_path / "Q8_0" / MODEL)
    rewrite(original / PROJECTOR, tmp_path / PROJECTOR, {"general.name": "Other"})
    assert "no mmproj file lies beside it" in refused(original, tmp_path / "Q8_0")
    shutil.copyfile(original / PROJECTOR, tmp_path / PROJECTOR)
    assert error(original, tmp_path / "Q8_0") <= 2e-4


@pytest.fixture
def user(original, tmp_path):
    files = {name: (original / name).read_bytes() for name in (MODEL, PROJECTOR)}
    with MockHub(files | {"mmproj-Q8_0.gguf": b"a second precision"}) as hub:
        yield User(hub, tmp_path)


def cached(user):
    return {path.name for path in user.repo.rglob("*.gguf")}


def with_images(original):
    tokens = ",".join(map(str, np.load(original / "tokens.npy")))
    return f"logits --device cpu --tokens {tokens} -o l.npy {' '.join(map(str, images(original)))}"


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("folder", ["", "Q8_0/"])
def test_the_hub_gives_the_projector_once_images_are_wanted(original, user, is_cached, folder):
    user.hub.files[folder + MODEL] = user.hub.files.pop(MODEL)
    if is_cached:
        user.succeeds(command="logits --device cpu --tokens 1 -o l.npy")
        assert cached(user) == {MODEL}
    user.succeeds(command=f"{with_images(original)} --precision exact")
    assert cached(user) == {MODEL, PROJECTOR}
    assert (
        worst_row_error(np.load(user.folder / "l.npy"), np.load(original / "reference.npy")) <= 2e-4
    )
    user.hub.requests.clear()
    user.succeeds(command=with_images(original))
    assert not user.hub.requests


def test_an_unsupported_projector_stays_on_the_hub(original, user):
    rewrite(original / PROJECTOR, user.folder / "other", {"clip.projector_type": "abacus"})
    user.hub.files[PROJECTOR] = (user.folder / "other").read_bytes()
    message = user.fails(command=with_images(original))
    assert '"abacus" is not supported' in message and REPO in message and not cached(user)
    user.succeeds(command="download --images")
    assert cached(user) == {MODEL}
    user.hub.requests.clear()
    user.succeeds(command="download --images")
    assert not user.hub.requests


def test_a_cached_model_needs_no_hub_until_an_image_comes(original, user):
    user.succeeds(command="download")
    user.hub.files = {}
    user.succeeds(command="download --images")
    assert "no mmproj" in user.fails(command=with_images(original), HF_HUB_OFFLINE="1")
