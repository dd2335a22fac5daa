"""Two processes on one CUDA card. NCCL allows that if each claims to be on a host of its own.

With PLANISH_TEST_FULL_SIZE, that model is split too.
"""

import importlib.metadata
import os
import re

import numpy as np
import pytest
from command import BUILD, logits
from family_folders import model
from mpi_jobs import RANK, endings, launch

TOKENS = list(range(5, 120, 3))
OVER_SOCKETS = dict(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_DEBUG="INFO")


@pytest.fixture
def device(device):
    if not device.startswith("cuda"):
        pytest.skip("NCCL is for CUDA")
    return device


def find_nccl():
    """PyTorch's wheel of it if there is one, and otherwise the system's."""
    for wheel in importlib.metadata.distributions():
        if wheel.name.replace("_", "-").startswith("nvidia-nccl"):
            return str(wheel.locate_file("nvidia/nccl/lib/libnccl.so.2"))
    return ""


def two_ranks(folder, *command, hosts="ab"):
    first, second = (["-n", "1", "-env", "NCCL_HOSTID", h, *map(str, command)] for h in hosts)
    variables = OVER_SOCKETS | dict(PLANISH_NCCL_LIBRARY=find_nccl())
    status, output = launch(folder, *first, ":", *second, **variables)
    assert ("Init COMPLETE" in output) == (len(set(hosts)) == 2), output
    return status, output


def check_logits(folder, path, device, split, hosts="ab"):
    options = ["--device", device, "--prefill", 35]
    command = [BUILD / "planish", "logits", path, "--tokens", ",".join(map(str, TOKENS)), *options]
    status, output = two_ranks(
        folder, *command, "--split", split, "-o", folder / "split.npy", hosts=hosts
    )
    assert status == 0, output
    assert np.load(folder / "split.npy").tobytes() == logits(path, TOKENS, *options).tobytes()


def test_collectives_are_right(tmp_path, device):
    status, output = two_ranks(tmp_path, RANK, "alike", 0, device)
    assert (status, endings(output)) == (0, {0: "ok", 1: "ok"}), output


@pytest.mark.parametrize("split", ["tensors", "layers"])
@pytest.mark.parametrize("name", ["phi3", "qwen3-moe", "qwen3.5", "deepseek3", "glm-flash"])
def test_logits_are_one_devices(tmp_path, device, name, split):
    check_logits(tmp_path, model(name), device, split)


def test_logits_at_full_size(tmp_path, device):
    if not (path := os.environ.get("PLANISH_TEST_FULL_SIZE")):
        pytest.skip("PLANISH_TEST_FULL_SIZE is not set")
    check_logits(tmp_path, path, device, "tensors")


def test_ranks_that_share_a_card_go_through_host_memory(tmp_path, device):
    check_logits(tmp_path, model("phi3"), device, "tensors", hosts="aa")


@pytest.mark.parametrize(
    "scene, timeout, words",
    [
        ("leaves", 0, "rank 1 has left"),
        ("differs", 0, "is in a program"),
        ("stalls", 8, "rank 1 has stalled"),
        ("stops-running", 8, "rank 1 has died or is cut off|a GPU has stalled"),
    ],
)
def test_the_other_is_told_and_the_job_ends(tmp_path, device, scene, timeout, words):
    status, output = two_ranks(tmp_path, RANK, scene, timeout, device)
    assert status != 0 and re.search(words, endings(output).get(0, "")), output
