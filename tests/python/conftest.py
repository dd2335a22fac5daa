"""Fixtures for running the planish command on each device, on random and real models.

PLANISH_BUILD        the build folder (build/)
PLANISH_TEST_DEVICE  devices to test, with commas between; one that is named here must be present
PLANISH_TEST_MODELS  a folder of random models, filled in where it lacks one (see tiny_models.py)
PLANISH_TEST_REAL    a folder to use as the real model, rather than downloading one
PLANISH_TEST_OPTIONAL  modules whose absence skips a test rather than fails it, with commas between
"""

import os
from pathlib import Path

import installed
import pytest
import tiny_models
from command import BUILD, hub_model, kept_model, planish

# On a busy or throttled machine, PyTorch spends far longer waiting for its threads than working.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
NAMED_DEVICES = os.environ.get("PLANISH_TEST_DEVICE")
OPTIONAL = os.environ.get("PLANISH_TEST_OPTIONAL", "").split(",")


def default_devices():
    """Vulkan joins them only with a real GPU: `planish devices` lists no software one."""
    has_vulkan = (BUILD / "planish").exists() and "vulkan:" in planish("devices").stdout
    return "cpu,cuda,vulkan" if has_vulkan else "cpu,cuda"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if str(error.name).split(".")[0] in OPTIONAL:
            pytest.skip(str(error))
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """The same, for a file that imports such a module at its top."""
    report = yield
    for reason in (f"No module named '{name}'" for name in OPTIONAL):
        if report.failed and reason in report.longreprtext:
            report.outcome, report.longrepr = "skipped", (str(collector.path), 0, reason)
    return report


@pytest.fixture(scope="session", params=(NAMED_DEVICES or default_devices()).split(","))
def device(request):
    """A device's name. It is kept open, since only the first to open a GPU waits for its driver."""
    from c_api import Error
    from model_library import open_device

    try:
        open_device(request.param)
    except Error as error:
        if request.param == "cpu" or NAMED_DEVICES:
            raise
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="session")
def tiny_model():
    """Gives the folder of a random model, by its name in tiny_models.RECIPES."""
    return lambda name: kept_model(tiny_models, name)


@pytest.fixture(scope="session")
def parrot(tmp_path_factory):
    from parrot_model import write_parrot

    return write_parrot(tmp_path_factory.mktemp("parrot"))


@pytest.fixture(scope="session")
def real_model():
    if named := os.environ.get("PLANISH_TEST_REAL"):
        return Path(named)
    files = ["*config.json", "model.safetensors", "tokenizer.json"]
    if folder := hub_model(REAL_MODEL, files):
        return folder
    pytest.skip(f"{REAL_MODEL} is not cached and cannot be downloaded")


@pytest.fixture(scope="session")
def real_encoder():
    if named := os.environ.get("PLANISH_TEST_REAL_ENCODER"):
        return Path(named)
    if folder := hub_model(REAL_ENCODER, ["*.json", "model.safetensors"]):
        return folder
    pytest.skip(f"{REAL_ENCODER} is not cached and cannot be downloaded")


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installed copy, which has since been moved."""
    folder = tmp_path_factory.mktemp("installed")
    installed.make("install", PREFIX=folder / "first")
    return (folder / "first").rename(folder / "moved")
