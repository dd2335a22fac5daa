"""A model shared out among ranks has one device's logits, and each rank only its part of it."""

import ctypes
import re
from pathlib import Path

import encoded_models
import family_models
import pytest
import quantized_models
import tiny_models
from c_api import c, made, structs
from command import kept_model
from family_folders import model, one_of_each_family, write_adapter
from model_library import EXACT, FAST, Context, logits_on, open_device, ranks_on
from published_shapes import write_hollow

TENSORS, LAYERS = c.SPLIT_TENSORS, c.SPLIT_LAYERS
TOKENS, MIXED = tiny_models.TOKENS[:30], dict(prefill=27, chunk=19)

# Most have four heads on two key heads, which three ranks share unevenly and four outnumber.
# glm-flash has five heads, and gemma4-edge has layers that read an earlier one's cache.
FAMILIES = one_of_each_family()
KINDS = ["phi3", "qwen3-moe", "qwen3.5", "nemotron-h", "deepseek3"]

# Each has a rank's rows in its own way: tiled heads, joined, transposed or alternating tensors,
# codes that are stored by column, and scales that span rows or whole matrices.
FILES = [
    *(
        (family_models, name)
        for name in (
            *("qwen3.5-moe-gguf", "phi3-gguf", "nemotron-h-moe-gguf", "deepseek3-mlx4", "lfm2-old"),
            *("gpt-oss-mxfp4", "gemma4-moe-gguf", "qwen3-vl-moe-square"),
        )
    ),
    *((quantized_models, x) for x in ("awq", "awq-joined", "gptq4-zeros", "fp8-block", "ct-nvfp4")),
    (encoded_models, "gguf-mixed"),
]


@pytest.fixture
def device(device):
    if device.startswith("vulkan"):
        pytest.skip("a Vulkan device cannot be a rank")
    return device


def cases(pairs):
    return [pytest.param(maker, name, id=name) for maker, name in pairs]


def check(device, folder, splits, counts, precisions):
    for precision in precisions:
        options = MIXED | dict(precision=precision)
        expected = logits_on(device, folder, TOKENS, threads=1, **options).tobytes()
        for split in splits:
            for count in counts:
                ranks = ranks_on(device, count, split)
                actual = logits_on(device, folder, TOKENS, ranks=ranks, **options)
                assert actual.tobytes() == expected, (precision, split, count)


@pytest.mark.parametrize("maker, name", FAMILIES)
def test_every_family_keeps_its_bits(device, maker, name):
    check(device, kept_model(maker, name), [TENSORS, LAYERS], [3], [FAST])


@pytest.mark.parametrize("name", KINDS)
def test_two_to_four_ranks_in_both_precisions(device, name):
    check(device, model(name), [TENSORS, LAYERS], [2, 3, 4], [FAST, EXACT])


@pytest.mark.parametrize("maker, name", cases(FILES))
def test_every_kind_of_file_is_shared_without_loss(device, maker, name):
    check(device, kept_model(maker, name), [TENSORS], [2, 3], [FAST])


def test_what_does_not_go_round_is_repeated(device):
    """Nine ranks are more than it has heads, experts, layers or sixteens of hidden rows."""
    check(device, model("qwen3.5-moe"), [TENSORS, LAYERS], [9], [FAST])


def bytes_read_by(function, *arguments):
    def so_far():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    before = so_far()
    function(*arguments)
    return so_far() - before


@pytest.mark.parametrize("split", [TENSORS, LAYERS], ids=["tensors", "layers"])
@pytest.mark.parametrize(
    "maker, name",
    cases(
        [
            *((family_models, x) for x in ("qwen3-moe-stacked", "qwen3-vl-moe-square", "phi3")),
            *((quantized_models, x) for x in ("awq", "gptq8")),
            (encoded_models, "gguf-Q5_K"),
        ]
    ),
)
def test_two_ranks_read_the_files_once_between_them(maker, name, split):
    folder, ranks = kept_model(maker, name), ranks_on("cpu", 2, split)
    headers = bytes_read_by(made, "checkpoint", "open", bytes(folder), None)
    alone = bytes_read_by(made, "model", "load", open_device("cpu"), bytes(folder), None)
    both = bytes_read_by(made, "model", "load_split", ranks, bytes(folder), None)
    assert both - 2 * headers <= 1.3 * (alone - headers)  # with norms, and samples to compare


def weight_bytes(folder, count, split):
    checkpoint = made("checkpoint", "open", bytes(folder), None)
    estimates = (structs.pln_memory_estimate * count)()
    c.model_estimate_split(
        ranks_on("cpu", count, split), checkpoint, None, estimates, ctypes.c_int()
    )
    return [x.weight_bytes for x in estimates]


@pytest.mark.parametrize(
    "name, layers, changes",
    [
        ("SmolLM2-135M", 30, dict(tie_word_embeddings=True)),  # with three key heads
        ("Qwen3-30B-A3B", 48, {}),
        ("Qwen3.5-9B", 32, dict(layer_types=None)),
        ("GLM-4.7-Flash", 47, {}),
    ],
)
def test_each_of_two_ranks_holds_at_most_55_percent(tmp_path, name, layers, changes):
    write_hollow(tmp_path, name, num_hidden_layers=layers, **changes)
    [whole] = weight_bytes(tmp_path / name, 1, TENSORS)
    for split in (TENSORS, LAYERS):
        shares = weight_bytes(tmp_path / name, 2, split)
        assert max(shares) <= 0.55 * whole <= 0.55 * sum(shares), split


def test_threads_that_share_a_memory_must_fit_it_together(tmp_path):
    """Each half would fit alone. If it is not refused, the callback stops it being read."""
    info = structs.pln_device_info()
    c.device_describe(open_device("cpu"), info)
    layers = int(1.4 * info.free_bytes / 1.7e9)
    write_hollow(tmp_path, "Llama-3.3-70B", num_hidden_layers=layers, vocab_size=256)
    options = structs.pln_model_options(on_progress=structs.pln_progress_callback(lambda *_: False))
    with pytest.raises(MemoryError, match="the weights need"):
        made(
            "model",
            "load_split",
            ranks_on("cpu", 2, TENSORS),
            bytes(tmp_path / "Llama-3.3-70B"),
            options,
        )


@pytest.mark.parametrize(
    "name, rank", [("qwen3.5-text", 5), ("qwen3.5-text", 390), ("deepseek3", 5), ("phi3", 5)]
)
def test_adapters_keep_their_bits(tmp_path, device, name, rank):
    """The large rank puts the named adapters in stacks."""
    always, *named = (write_adapter(tmp_path / str(r), model(name), r) for r in (2, 3, rank))

    def answers(**options):
        with Context(model(name), device, adapter=always, named=named, **options) as context:
            sequences = [context.sequence() for _ in range(3)]
            for sequence, folder in zip(sequences, named, strict=False):
                c.sequence_set_adapter(sequence.handle, folder.name)
            prompts = [sequence.feed(TOKENS).tobytes() for sequence in sequences]
            return [*prompts, context.step(sequences, TOKENS[:3]).tobytes()]

    expected = answers()
    assert len(set(expected)) == 4
    for split in (TENSORS, LAYERS):
        assert answers(ranks=ranks_on(device, 3, split)) == expected, split
