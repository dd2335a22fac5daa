"""The commands on several ranks, as threads and under mpiexec, against the same on one device."""

import json
import shutil
import signal
import subprocess
import sys

import family_models
import head_models
import numpy as np
import pytest
import tiny_models
import two_machines
import vision_models
from command import BUILD, kept_model, logits, planish, refusal
from family_folders import write_adapter
from mpi_jobs import ENVIRONMENT, MPIEXEC
from serving import Server

SPLITS = ["tensors", "layers"]
TOKENS = [(7 * i + 3) % 200 for i in range(20)]
ONE = ["--device", "cpu", "--threads", 1]
FAMILIES = [
    (tiny_models, "qwen2-odd"),
    (family_models, "qwen3-moe"),
    (family_models, "nemotron-h"),
    (family_models, "deepseek3"),
]


def launch(*commands, status=0, variables=(), **options):
    """One process for each command's arguments. The last alone is given the `variables`."""
    last = ["env", *(f"{name}={value}" for name, value in dict(variables).items())]
    words = []
    for number, each in enumerate(commands, 1):
        words += [
            ":",
            "-n",
            1,
            *(last if number == len(commands) else []),
            BUILD / "planish",
            *each,
        ]
    if "stdin" not in options:
        options.setdefault("input", "")
    result = subprocess.run(
        [MPIEXEC, *map(str, words[1:])],
        capture_output=True,
        text=True,
        timeout=60,
        env=ENVIRONMENT,
        **options,
    )
    assert bool(result.returncode) == bool(status), result.stdout + result.stderr
    return result


def logits_command(folder, path):
    tokens = ",".join(map(str, TOKENS))
    return ["logits", folder, "--tokens", tokens, "-o", path, "--prefill", 17, *ONE]


@pytest.fixture(scope="module")
def chatty():
    """It has recurrent layers and a multi-token head."""
    return kept_model(head_models, "head-chat")


@pytest.mark.parametrize("maker, name", FAMILIES, ids=[name for _, name in FAMILIES])
def test_threads_and_processes_give_one_devices_logits(maker, name, tmp_path):
    folder, path = kept_model(maker, name), tmp_path / "logits.npy"
    expected = logits(folder, TOKENS, "--prefill", 17, *ONE).tobytes()
    for split in SPLITS:
        threads = logits(folder, TOKENS, "--prefill", 17, "--device", "cpu,cpu", "--split", split)
        assert threads.tobytes() == expected, split
    for split in SPLITS:
        for count in (2, 4):
            result = launch(*[[*logits_command(folder, path), "--split", split]] * count)
            assert result.stdout + result.stderr == ""
            assert np.load(path).tobytes() == expected, (split, count)
            path.unlink()


@pytest.mark.parametrize("split", SPLITS)
def test_images_reach_every_rank(split):
    folder = kept_model(vision_models, "qwen3-vl")
    shown = [part for path in vision_models.pictures_of(folder) for part in ("--image", path)]
    asked = [folder, np.load(folder / "tokens.npy"), *shown, "--prefill", 90, "--chunk", 26]
    several = logits(*asked, "--device", "cpu,cpu", "--split", split)
    assert several.tobytes() == logits(*asked, *ONE).tobytes()


@pytest.mark.parametrize("devices", ["cpu,cpu,cpu", "reference,reference"])
def test_a_batch_with_shared_prefixes_drafts_and_penalties_gives_the_same_replies(chatty, devices):
    """The reference device is driven as a GPU is, with tokens that stay on the device."""
    lines = [dict(prompt="abcd " * 15 + "x" * i, repeat_penalty=1 + i % 2 / 4) for i in range(4)]
    asked = ["run", chatty, "--batch", "-", "-n", 8, "--temp", 0.8, "--seed", 1, "--ids"]
    text = "".join(json.dumps(line) + "\n" for line in lines)

    def replies(*options):
        return planish(*asked, "--draft-tokens", 2, "--device", *options, input=text).stdout

    expected = replies(devices.split(",")[0])
    assert expected.count("\n") == len(lines)
    for split in SPLITS:
        assert replies(devices, "--split", split) == expected, split


def test_only_the_leader_reads_and_prints(chatty):
    asked = ["chat", chatty, "-n", 6, "--temp", 0, *ONE]
    alone, both = planish(*asked, input="a\nb\n"), launch(asked, asked, input="a\nb\n")
    assert alone.stdout and (both.stdout, both.stderr) == (alone.stdout, alone.stderr)


def test_run_waits_for_input_that_comes_late(chatty):
    asked = ["run", chatty, "a", "-n", 8, "--temp", 0, "--ids", *ONE]
    with subprocess.Popen(["sh", "-c", "sleep 5; echo b c d"], stdout=subprocess.PIPE) as late:
        both = launch(asked, asked, stdin=late.stdout)
    assert (
        both.stdout == planish(*asked, input="b c d\n").stdout != planish(*asked, input="").stdout
    )


@pytest.mark.parametrize("split", SPLITS)
def test_a_server_that_is_short_of_memory_preempts_on_every_rank(split):
    folder = kept_model(vision_models, "qwen3-vl")
    prompts = [[i + 1] * 60 for i in range(12)]
    asked = dict(prompt=prompts, max_tokens=200, ignore_eos=True, temperature=0, logprobs=1)
    with Server(folder, *ONE) as server:
        expected = server.json("/v1/completions", asked)["choices"]
    with Server(folder, "--device", "cpu,cpu", "--split", split, "--cache-memory", 1) as server:
        assert server.json("/v1/completions", asked)["choices"] == expected
        assert server.metric("preemptions_total") > 0


def test_inspect_and_bench_show_the_placement(chatty):
    shown = json.loads(planish("inspect", chatty, "--json", "--device", "cpu,cpu").stdout)
    shares = [rank["weight_bytes"] for rank in shown["ranks"]]
    assert shown["split"] == "tensors" and len(shares) == 2
    assert max(shares) < shown["memory"]["weight_bytes"] <= sum(shares)
    assert "split by layers" in planish("inspect", chatty, "--device", "cpu,reference").stdout
    timed = planish("bench", chatty, "-p", 8, "-n", 0, "--device", "cpu,cpu")
    assert "2, split by tensors" in timed.stdout


def test_inspect_adds_up_the_ranks_that_share_a_memory(chatty):
    """Each half would fit alone."""
    whole = json.loads(planish("inspect", chatty, "--json", *ONE).stdout)["memory"]["weight_bytes"]
    options = ["--device", "cpu,cpu", "--device-memory", f"{0.9 * whole / 1024}K"]
    assert "the weights need" in refusal("run", chatty, "a", *options)
    assert "too_large" in json.loads(planish("inspect", chatty, "--json", *options).stdout)


def test_what_cannot_be_split_is_refused(chatty):
    asked = ["run", chatty, "a", "--device"]
    assert "of one kind" in refusal(*asked, "cpu,reference", "--split", "tensors")
    assert "tensors or layers" in refusal(*asked, "cpu,cpu", "--split", "rows", status=2)
    assert "at most 64" in refusal(*asked, ",".join(["cpu"] * 65))
    assert "one device" in refusal("embed", chatty, "a", "--device", "cpu,cpu")
    assert "split model" in refusal("explain", chatty, "--device", "cpu,cpu")


def test_ranks_that_disagree_fail_together_with_one_message(tmp_path):
    from safetensors.numpy import load_file, save_file

    folder, path = kept_model(tiny_models, "llama"), tmp_path / "logits.npy"
    tuned = shutil.copytree(folder, tmp_path / "tuned", copy_function=shutil.copyfile)
    weights = load_file(tuned / "model.safetensors")
    weights["model.norm.weight"] = weights["model.norm.weight"] + 1
    save_file(weights, tuned / "model.safetensors")
    usual = logits_command(folder, path)
    adapted = [
        [*usual, "--adapter", write_adapter(tmp_path / str(x), folder, 2, x)] for x in (0, 1)
    ]
    for first, second, message in [
        (usual, logits_command(tuned, path), "rank 1 has another model"),
        (usual, [*usual, "--split", "layers"], "rank 1 asks for another split"),
        (*adapted, "rank 1 has other adapters"),
        (usual, logits_command(tmp_path / "absent", path), "rank 1: "),
        (usual, [*usual, "--device", "abacus"], "rank 1: unknown device"),
        ([*usual, "--image", tmp_path / "absent.png"], usual, "absent.png"),
    ]:
        errors = launch(first, second, status=1).stderr
        assert message in errors and errors.count("planish: ") == 1, errors


def test_cpus_with_other_kernels_are_not_split_by_tensors():
    """They round differently, and so could pick different experts."""
    if "scalar" in planish("devices").stdout:
        pytest.skip("this CPU has only the scalar kernels")
    asked = ["bench", kept_model(family_models, "qwen3-moe"), "-p", 2, "-n", 0, *ONE]
    unlike = dict(variables=dict(PLANISH_CPU="scalar"))
    assert "2, split by layers" in launch(asked, asked, **unlike).stdout
    errors = launch(*[[*asked, "--split", "tensors"]] * 2, status=1, **unlike).stderr
    assert "rank 1 has other hardware or kernels" in errors


@pytest.mark.parametrize(
    "rank, number", [(1, signal.SIGKILL), (0, signal.SIGSTOP)], ids=["one-dies", "leader-stalls"]
)
def test_two_network_namespaces_serve_until_a_rank_is_lost(chatty, rank, number, tmp_path):
    probe = " ".join(two_machines.UNSHARE) + " ip link add name one type veth peer name two"
    if subprocess.run(probe, shell=True, capture_output=True).returncode:
        pytest.skip("network namespaces with a virtual cable cannot be made here")
    with Server(chatty, *ONE) as server:
        expected = server.json("/v1/completions", two_machines.REQUEST)["choices"]
    script = [sys.executable, two_machines.__file__, chatty, str(rank), str(int(number))]
    command = [
        *two_machines.UNSHARE,
        *script,
        tmp_path,
        MPIEXEC,
        "-disable-auto-cleanup",
        "-n",
        "2",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90, env=ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen["reply"] == expected and seen["bytes"] > 10_000
    assert seen["status"] == 1 and f"rank {rank}" in seen["log"].split("planish: ")[1], seen["log"]
    assert seen["seconds"] < 5 * two_machines.TIMEOUT and seen.get("next_status", 500) >= 500
