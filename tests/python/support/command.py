"""Running the planish command, and reading what it writes."""

import fcntl
import os
import resource
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[3]
BUILD = Path(os.environ.get("PLANISH_BUILD", ROOT / "build")).resolve()
# How far a model's logits may be from transformers': by worst_row_error, and by mean_kl.
EXACT_TOLERANCE, FAST_KL = 2e-4, 5e-3
ENDING_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def models_root(maker):
    """Where the module `maker` keeps its random models, which it makes once for its version."""
    return Path(os.environ.get("PLANISH_TEST_MODELS") or BUILD / f"test-models-{maker.version()}")


def kept_model(maker, name):
    """Processes take turns to find or make a model. Converted ones are made together."""
    is_converted = "gguf" in name or maker.__name__ == "quantized_models"
    lock = BUILD / "model-locks" / f"{maker.__name__}-{'gguf' if is_converted else name}"
    lock.parent.mkdir(exist_ok=True)
    with open(lock, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return maker.find_or_make(models_root(maker), name)


def hub_model(name, patterns):
    """A real model's folder, from the cache if it is whole there; None if it cannot be had."""
    from huggingface_hub import snapshot_download

    for offline in (True, False):
        try:
            folder = snapshot_download(name, allow_patterns=patterns, local_files_only=offline)
        except OSError:
            continue
        if all(any(Path(folder).glob(pattern)) for pattern in patterns):
            return Path(folder)
    return None


def usual_signals():
    """For preexec_fn: tests that run in the background would pass on ignored signals."""
    for number in [*ENDING_SIGNALS, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTOU, signal.SIGTTIN]:
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def file_limit(size):
    """For preexec_fn: a disk that is full once a file has this many bytes."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def planish(*arguments, status=0, **options):
    """Runs the command and checks its exit status, unless that is None."""
    result = subprocess.run(
        [BUILD / "planish", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert status is None or result.returncode == status, result.stderr
    return result


def refusal(*arguments, status=1, **options):
    """The one line with which the command fails."""
    result = planish(*arguments, status=status, **options)
    assert result.stdout == ""
    assert result.stderr.startswith("planish: ") and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def logits(model, tokens, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logits.npy")
        planish("logits", model, "--tokens", ",".join(map(str, tokens)), "-o", path, *options)
        return np.load(path)


def worst_row_error(actual, expected):
    """The largest relative L2 error of any row."""
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def log_softmax(rows):
    rows = rows.astype(np.float64) - rows.max(axis=1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))


def mean_kl(actual, expected):
    p, q = log_softmax(expected), log_softmax(actual)
    return (np.exp(p) * (p - q)).sum(axis=1).mean()
