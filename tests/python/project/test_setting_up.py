"""What a build chooses for machines that this one is not: their NVIDIA cards, and Homebrew."""

import shutil
import subprocess

import pytest
from command import ROOT

EVERY_CODE = "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_110 sm_120 sm_121"
CHOOSE = f"""
cmake_minimum_required(VERSION 3.21)
include({ROOT}/cmake/cuda_targets.cmake)
planish_choose_cuda_targets()
message(STATUS "${{kernel_sets}} ${{portable_flags}}")
"""


def add_command(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


def run_within(folder, command, *arguments):
    """With no commands but the folder's."""
    words = [shutil.which(command), *map(str, arguments)]
    return subprocess.run(words, env={"PATH": str(folder)}, capture_output=True, text=True)


def choose(folder, targets, cards, codes=EVERY_CODE):
    add_command(folder, "nvcc", f"printf '%s\\n' {codes}")
    if cards:
        add_command(folder, "nvidia-smi", f"printf '%s\\n' {cards}")
    (folder / "choose.cmake").write_text(CHOOSE)
    settings = [f"-DPLANISH_NVCC={folder}/nvcc", f"-DPLANISH_CUDA_TARGETS={targets}"]
    return run_within(folder, "cmake", *settings, "-P", folder / "choose.cmake")


@pytest.mark.parametrize(
    "targets, cards, sets, codes",
    [
        ("all", "8.9", "hopper;portable", "sm_80,sm_100,sm_120,"),
        ("hopper;portable", "", "hopper;portable", "sm_80,"),
        ("hopper 120 portable-on-hopper", "", "hopper;portable", "sm_120,sm_90,"),
        ("present", "8.6 8.9", "portable", "sm_80,"),
        ("present", "9.0 9.0", "hopper", ""),
        ("present", "12.0 7.5", "portable", "sm_120,"),
        ("present", "13.0", "portable", ""),
        ("present", "7.5", "", ""),
        ("present", "", "", ""),
    ],
)
def test_kernels_are_built_for_the_cards_asked_for(tmp_path, targets, cards, sets, codes):
    chosen = choose(tmp_path, targets, cards).stdout.splitlines()[-1]
    assert chosen == f"-- {sets} -gencode=arch=compute_80,code=[{codes}compute_80]"


def test_cards_are_found_without_nvidia_smi(tmp_path):
    add_command(tmp_path, "__nvcc_device_query", "printf 87,110")
    assert choose(tmp_path, "present", "").stdout.endswith("[sm_80,sm_110,compute_80]\n")


def test_an_nvcc_from_before_blackwell_says_what_it_leaves_out(tmp_path):
    said = choose(tmp_path, "all", "", codes="sm_80 sm_90").stdout
    assert "cannot compile for sm_120" in said and said.endswith("[sm_80,compute_80]\n")


def test_an_unknown_target_is_refused(tmp_path):
    result = choose(tmp_path, "ampere", "")
    assert result.returncode and '"ampere"' in result.stderr


def test_the_demo_alone_builds_for_the_cards_present():
    for goal, targets in [("demo", "present"), ("all", "all")]:
        plan = run_within("/usr/bin:/bin", "make", "-C", ROOT, "--dry-run", goal).stdout
        assert f'-DPLANISH_CUDA_TARGETS="{targets}"' in plan


def test_homebrew_installs_what_is_missing(tmp_path):
    add_command(tmp_path, "brew", '[ "$1" != list ] && echo "brew $*"')
    add_command(tmp_path, "cmake", "")
    script = ROOT / "scripts/system-packages"
    checked = run_within(tmp_path, "bash", script, "--check", "build")
    assert checked.returncode == 1 and "brew install ninja" in checked.stderr
    assert not checked.stdout
    installed = run_within(tmp_path, "bash", script, "build", "vulkan")
    command = installed.stdout.splitlines()[-1].split()
    assert installed.returncode == 0 and command[:2] == ["brew", "install"]
    assert {"ninja", "pcre2", "shaderc", "vulkan-loader", "molten-vk"} <= set(command)
    assert not {"cmake", "-"} & set(command)
