"""CUDA's plans for cards that are not here, on the stand-in driver of tests/cuda."""

import json
import os
import re
import subprocess

import pytest
from command import BUILD, planish, refusal
from published_shapes import SHAPES, write_hollow

PLAN_MODELS = BUILD / "tests/plan_models"
pytestmark = pytest.mark.skipif(not PLAN_MODELS.exists(), reason="the build has no CUDA back end")

# Compute capability, SMs, and the most shared memory of a block.
CARDS = {
    "RTX 3060": "86 28 101376",
    "RTX 3090": "86 82 101376",
    "RTX 4090": "89 128 101376",
    "RTX 5090": "120 170 101376",
    "A100": "80 108 166912",
    "H100": "90 132 232448",
}
DECODERS = [name for name in SHAPES if not name.startswith("encoder")]
IN_F32 = r"launched (attention_\d+|\w+_tiles|exact_experts)"


def on(card):
    libraries = [str(BUILD / "tests/stand-in"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    kept = {name: value for name, value in os.environ.items() if "PLANISH_CUDA" not in name}
    return kept | dict(STAND_IN_CARD=card, LD_LIBRARY_PATH=":".join(libraries))


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hollow")
    for name in SHAPES:
        write_hollow(folder, name)
    return folder


def plan(folder, card, names):
    return subprocess.run(
        [PLAN_MODELS, *names], cwd=folder, env=on(card), capture_output=True, text=True, timeout=600
    )


@pytest.mark.parametrize("card", CARDS)
def test_published_shapes_fit_the_card_and_take_no_slow_path(hollow, card):
    result = plan(hollow, CARDS[card], DECODERS)
    assert result.returncode == 0, result.stderr
    assert "launched f16_256" in result.stdout and "launched sort_choices" in result.stdout
    assert not sorted(set(re.findall(r"(?m)^slow .*", result.stdout)))
    assert not re.findall(IN_F32, result.stdout)  # an image's programs are not explained
    result = plan(hollow, CARDS[card], [name for name in SHAPES if name not in DECODERS])
    assert result.returncode == 0, result.stderr


def test_every_family_has_a_published_shape(hollow, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    (tmp_path / "model.safetensors").symlink_to(hollow / DECODERS[0] / "model.safetensors")
    families = re.search(r"these are: (.*)\)", refusal("explain", tmp_path))[1]
    planned = {model_type.removesuffix("_text") for model_type, _ in SHAPES.values()}
    assert not set(families.split(", ")) - planned


def test_a_card_with_too_little_shared_memory_is_caught(hollow):
    result = plan(hollow, "86 28 65536", ["Qwen3.5-9B"])
    assert result.returncode and "shared memory" in result.stderr


def test_without_virtual_memory_programs_follow_their_cache(hollow):
    result = plan(hollow, CARDS["RTX 4090"] + " unmapped", ["Qwen3.5-9B", "Gemma-3-1B"])
    assert result.returncode == 0, result.stderr


def test_unified_memory_is_as_free_as_the_hosts():
    def memory(device):
        listing = planish(
            "devices", "--device", device, "--json", env=on("121 48 101376 integrated")
        )
        described = json.loads(listing.stdout)
        return described["total_bytes"], described["free_bytes"]

    (total, free), (host_total, host_free) = memory("cuda"), memory("cpu")
    assert total == host_total and host_free / 4 < free <= total


def test_explain_names_slow_paths(hollow):
    def slow_paths(*options):
        model = hollow / "SmolLM2-135M"
        report = planish("explain", model, "--device", "cuda", *options, env=on(CARDS["RTX 4090"]))
        return set(re.findall(r"\(slow path: (.*)\)", report.stdout))

    assert not slow_paths() and not slow_paths("-p", 64)
    assert slow_paths("--precision", "exact") == {
        "attention in f32, without the tensor cores",
        "a product in f32, without the tensor cores",
    }


def test_explain_names_an_encoding_with_no_tuned_code(tiny_model, tmp_path):
    options = ["--bits", 3, "--group-size", 32, "--no-report", "--device", "cpu"]
    planish("quantize", tiny_model("qwen2"), "-o", tmp_path / "3-bit", *options)
    report = planish("explain", tmp_path / "3-bit", "--device", "cuda", env=on(CARDS["RTX 4090"]))
    assert "(slow path: the weight's encoding has no tuned code)" in report.stdout
