"""A model that does not fit keeps its experts in host memory, and its bits."""

import ctypes
import json
import re

import family_models
import head_models
import numpy as np
import pytest
import tiny_models
import vision_models
from c_api import c, handles, made, structs
from command import kept_model, logits, planish, refusal
from embedding_models import write_encoder, write_reranker
from family_folders import write_adapter
from model_library import EXACT, FAST, Context, logits_on
from package import planish as package
from serving import Server

TOKENS, MIXED = tiny_models.TOKENS[:12], dict(prefill=8, chunk=5)
# With biases, a shared expert, no gate, and encodings that differ from stack to stack.
FAMILIES = ["gpt-oss-mxfp4", "deepseek3-mlx4", "nemotron-h-moe-mlx4", "gemma4-moe-gguf"]
FAMILIES += ["lfm2-moe-gguf", "qwen3.5-moe-gguf"]
LIMIT = 1 << 28


@pytest.fixture
def gpu(device):
    """The CPU's memory is the host's, so the reference device stands in for a GPU."""
    return "reference" if device == "cpu" else device


def estimate(handle, folder):
    found = structs.pln_memory_estimate()
    c.model_estimate(handle, made("checkpoint", "open", bytes(folder), None), None, found)
    return found


def crowded(gpu, free):
    """A device, and a tensor that leaves it only so many bytes until it is freed."""
    handle = made("device", "open", gpu, structs.pln_device_options(memory_limit=LIMIT))
    shape = structs.pln_shape(1, (ctypes.c_int64 * c.MAX_RANK)((LIMIT - free) // 4))
    return handle, made("tensor", "new", handle, c.I32, shape, None)


def offloaded_logits(gpu, folder, ranks=1, **options):
    whole = estimate(made("device", "open", gpu, None), folder).weight_bytes
    devices, fillers = zip(*(crowded(gpu, whole) for _ in range(ranks)), strict=True)
    place = structs.pln_ranks(devices=handles(devices), device_count=ranks)
    with Context(folder, gpu, ranks=place, chunk=MIXED["chunk"], **options) as context:
        for filler in fillers:
            filler.free()
        sequence, info, fetched = context.sequence(), structs.pln_model_info(), ctypes.c_uint64()
        prompt = sequence.feed(TOKENS[: MIXED["prefill"]])
        steps = sequence.feed(TOKENS[MIXED["prefill"] :], c.DECODE)
        c.model_describe(context.model, info)
        c.model_fetched_bytes(context.model, fetched)
    assert info.host_bytes and fetched.value
    return np.concatenate([prompt, steps])


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_keeps_its_bits(gpu, name):
    folder = kept_model(family_models, name)
    assert (
        offloaded_logits(gpu, folder).tobytes() == logits_on(gpu, folder, TOKENS, **MIXED).tobytes()
    )


@pytest.mark.parametrize("options", [dict(precision=EXACT), dict(precision=FAST, no_fusion=True)])
def test_other_modes_keep_their_bits(gpu, options):
    folder = kept_model(family_models, "qwen3-moe-mlx4")
    expected = logits_on(gpu, folder, TOKENS, **MIXED | options)
    assert offloaded_logits(gpu, folder, **options).tobytes() == expected.tobytes()


def test_ranks_keep_their_own_experts_there(gpu):
    if gpu.startswith("vulkan"):
        pytest.skip("Vulkan has no collectives")
    folder = kept_model(family_models, "qwen3-moe-mlx4")
    expected = logits_on(gpu, folder, TOKENS, **MIXED)
    assert offloaded_logits(gpu, folder, ranks=2).tobytes() == expected.tobytes()


def crowded_model(gpu, folder, **options):
    """Loaded with less room than it takes, which is then given back."""
    with package.load(folder, device=gpu, **options) as whole:
        size = whole.weight_bytes
    device = package.Device(gpu, memory_limit=LIMIT)
    filler = package.zeros((LIMIT - size) // 4, device=device)
    model = package.load(folder, device=device, **options)
    del filler
    assert model.host_bytes
    return model


@pytest.mark.filterwarnings("ignore:.*stay in host memory")
def test_a_multi_token_head_keeps_its_bits(gpu):
    def guesses(model):
        with model, model.sequence() as sequence:
            sequence.feed(TOKENS[:-1])
            return np.array(sequence.guess(TOKENS[-1], 3)).tobytes()

    folder = kept_model(head_models, "head-moe")
    assert guesses(crowded_model(gpu, folder)) == guesses(package.load(folder, device=gpu))


@pytest.mark.filterwarnings("ignore:.*stay in host memory")
def test_adapted_experts_keep_their_bits(gpu, tmp_path):
    def answer(model):
        with model:
            return model.logits(TOKENS).tobytes()

    folder = kept_model(family_models, "deepseek3")
    adapter = write_adapter(tmp_path / "adapter", folder, 3)
    expected = answer(package.load(folder, device=gpu, adapter=adapter))
    assert expected != answer(package.load(folder, device=gpu))
    assert answer(crowded_model(gpu, folder, adapter=adapter)) == expected


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """Nearly all of it is experts: 24 MiB of them."""
    import torch
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    torch.manual_seed(0)
    sizes = dict(hidden_size=128, moe_intermediate_size=128, intermediate_size=128, vocab_size=512)
    heads = dict(num_attention_heads=2, num_key_value_heads=1, head_dim=32)
    config = Qwen3MoeConfig(
        num_hidden_layers=4,
        num_experts=64,
        num_experts_per_tok=2,
        max_position_embeddings=256,
        **sizes | heads,
    )
    folder = tmp_path_factory.mktemp("sparse")
    Qwen3MoeForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    vision_models.write_tokenizer(folder)
    return folder


def test_the_command_says_so_and_keeps_the_bits(gpu, sparse, tmp_path):
    options = ["--device", gpu, "--prefill", 8, "--tokens", ",".join(map(str, TOKENS))]
    result = planish("logits", sparse, *options, "--device-memory", "16M", "-o", tmp_path / "y.npy")
    share = re.search(r"24 MiB of experts stay in host memory.* caches (\d+)%", result.stderr)
    assert share and 40 <= int(share[1]) < 16 / 24 * 100
    assert np.load(tmp_path / "y.npy").tobytes() == logits(sparse, TOKENS, *options[:4]).tobytes()


def test_inspect_shows_the_placement(gpu, sparse):
    def memory(*options):
        return json.loads(planish("inspect", sparse, "--device", gpu, "--json", *options).stdout)

    assert memory()["memory"]["host_bytes"] == 0
    report = memory("--device-memory", "16MiB")
    assert report["memory"]["host_bytes"] == 24 << 20 and "too_large" not in report
    assert 8 << 20 < report["memory"]["expert_cache_bytes"] < report["memory"]["weight_bytes"]
    assert report["memory"]["total_bytes"] <= 16 << 20
    assert (
        "on the host" in planish("inspect", sparse, "--device", gpu, "--device-memory=16m").stdout
    )


def test_bench_tells_what_crosses_the_link(gpu, sparse):
    if gpu == "reference":
        pytest.skip("bench cannot measure the reference device")
    options = ["--device", gpu, "--device-memory", "8M", "-p", 0, "-n", 4, "-r", 1, "--batch", 16]
    report = json.loads(planish("bench", sparse, *options, "--json").stdout)
    assert 0 < report["fetched_bytes_per_step"] <= report["host_bytes"] == 24 << 20


def test_a_draft_model_gets_its_room_first(gpu, sparse):
    options = ["--device", gpu, "--device-memory", "40M", "--raw", "-n", 1, "--draft", sparse]
    result = planish("run", sparse, "hi", *options)
    assert result.stderr.count("stay in host memory") == 1


@pytest.mark.parametrize(
    "option, write", [("--embedder", write_encoder), ("--reranker", write_reranker)]
)
def test_a_servers_encoders_get_their_room_first(gpu, sparse, tmp_path, option, write):
    """This one takes 8 MiB, which is more than the caches of experts would leave."""
    write(tmp_path, vocab_size=1 << 15, hidden_size=64)
    with Server(sparse, option, tmp_path, "--device", gpu, "--device-memory", "24M") as server:
        assert "stay in host memory" in server.log


def test_the_leader_speaks_for_every_rank(gpu, sparse):
    if gpu.startswith("vulkan"):
        pytest.skip("Vulkan has no collectives")
    options = ["--device", f"{gpu},{gpu}", "--device-memory", "10M", "--tokens", 1]
    assert "24 MiB of experts" in planish("logits", sparse, *options, "-o", "/dev/null").stderr


def test_a_cpu_rank_keeps_the_hosts_memory(gpu, sparse):
    if gpu.startswith("vulkan"):
        pytest.skip("Vulkan has no collectives")
    options = ["--device", f"{gpu},cpu", "--device-memory", "10M", "--json"]
    ranks = json.loads(planish("inspect", sparse, *options).stdout)["ranks"]
    assert [rank["host_bytes"] for rank in ranks] == [0, 0]


def test_what_still_does_not_fit_is_refused(gpu, sparse):
    for name, size in [(gpu, "3M"), ("cpu", "16M")]:
        options = ["--device", name, "--device-memory", size, "--tokens", 1, "-o", "/dev/null"]
        message = refusal("logits", sparse, *options)
        assert f"has {size[:-1]} MiB free" in message
        assert ("they need 5 MiB" in message) == (name != "cpu")


@pytest.mark.parametrize("size", ["8", "0G", "-1G", "G", "8Gx", "1e30T", "nanG", ""])
def test_a_size_needs_a_number_and_a_unit(size):
    assert "such as 8G" in refusal("devices", f"--device-memory={size}", status=2)
