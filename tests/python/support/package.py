"""The Python package from the build folder, and what its tests share."""

import ctypes
import os
import subprocess
import sys

import pytest
from command import BUILD, ROOT, kept_model

FOLDER = BUILD / "python"
if not FOLDER.exists():
    pytest.skip("the build has no -DPLANISH_PYTHON=ON", allow_module_level=True)
sys.path.insert(0, str(FOLDER))

import planish as planish  # noqa: E402


def run_python(code, *arguments, status=0, **settings):
    """Runs a script in another process that can import the package."""
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(FOLDER)} | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stderr
    return result


def vision_folder(name="qwen3-vl"):
    """A small random model with a tokenizer of bytes, a chat template and a vision tower."""
    import vision_models

    return kept_model(vision_models, name)


def use_hub(hub, home, monkeypatch):
    """Points downloads at a MockHub, with an empty cache."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(home))


def compile_kernel(source, folder):
    """A loaded library of custom kernels for the CPU."""
    include, library = ROOT / "include", folder / "kernel.so"
    command = ["cc", "-shared", "-fPIC", f"-I{include}", "-o", library, "-xc", "-"]
    subprocess.run(command, input=f"#include <planish/custom.h>\n{source}", text=True, check=True)
    return ctypes.CDLL(library)
