"""A closed pipe, a full disk and a signal, for each command. test_hub.py has those of downloads."""

import fcntl
import io
import os
import signal
import subprocess

import numpy as np
import pytest
from command import BUILD, ENDING_SIGNALS, file_limit, planish, refusal, usual_signals
from embedding_models import write_encoder, write_reranker

PRINTING = [
    "--help",
    "--version",
    "run --help",
    "run MODEL hi",
    "run MODEL hi --ids",
    "chat MODEL",
    "embed ENCODER",
    "rerank RERANKER a b",
    "tokenize MODEL",
    "logits MODEL --tokens 1 -o -",
    "perplexity MODEL -",
    "bench MODEL -p 2 -n 0 -r 1",
    "bench ops --only sample_greedy --size 1 -r 1",
    "explain MODEL",
    "explain MODEL --trace -",
    "inspect MODEL --tensors",
    "download MODEL",
    "list",
    "devices --device cpu",
]
WRITING = ["logits MODEL --tokens 1,2,3 -o", "explain MODEL --trace"]


@pytest.fixture(autouse=True)
def cached_model(monkeypatch, parrot, tmp_path_factory):
    """Something to list."""
    cache = tmp_path_factory.mktemp("cache")
    for part in ["refs", "snapshots"]:
        (cache / "models--a--b" / part).mkdir(parents=True)
    (cache / "models--a--b/refs/main").write_text("c" * 40)
    (cache / "models--a--b/snapshots" / ("c" * 40)).symlink_to(parrot)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))


@pytest.fixture(scope="module")
def words(parrot, tmp_path_factory):
    """Splits a command line, and puts the models in."""
    models = dict(MODEL=parrot)
    for name, write in dict(ENCODER=write_encoder, RERANKER=write_reranker).items():
        models[name] = tmp_path_factory.mktemp(name.lower())
        write(models[name])
    return lambda line: [models.get(word, word) for word in line.split()]


def run_into(output, arguments, **options):
    return subprocess.run(
        [BUILD / "planish", *arguments],
        input=b"some text\n",
        stdout=output,
        stderr=subprocess.PIPE,
        timeout=60,
        **options,
    )


def test_no_command_is_left_out():
    lines = planish("--help").stdout.splitlines()
    commands = {line.split()[0] for line in lines if line.startswith("  ")}
    without_output = {"quantize", "serve"}
    assert commands - {line.split()[0] for line in PRINTING} == without_output


@pytest.mark.parametrize("line", PRINTING)
def test_a_closed_pipe_ends_it_quietly(words, line):
    """Even under a parent that ignores SIGPIPE, as Python does."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = run_into(pipe, words(line), restore_signals=False)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("line", PRINTING)
def test_output_to_a_full_disk_is_an_error(words, line):
    with open("/dev/full", "wb") as full:
        result = run_into(full, words(line))
    assert result.returncode == 1
    assert result.stderr == b"planish: standard output: No space left on device\n"


def test_closed_output_is_an_error(words):
    assert "standard output" in refusal(*words("run MODEL hi"), preexec_fn=lambda: os.close(1))


def contents(folder):
    return {path.name: path.exists() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["new", "old", "link", "loose-link"])
@pytest.mark.parametrize("line", WRITING)
def test_a_full_disk_leaves_files_as_they_were(words, tmp_path, line, name):
    (tmp_path / "old").write_text("precious")
    (tmp_path / "link").symlink_to("old")
    (tmp_path / "loose-link").symlink_to("absent")
    before = contents(tmp_path)
    message = refusal(*words(line), tmp_path / name, preexec_fn=file_limit(200))
    assert f"{name}: File too large" in message
    assert contents(tmp_path) == before


def test_a_file_keeps_its_mode_and_its_links(words, tmp_path):
    old, link, new = (tmp_path / name for name in ("old", "link", "new"))
    old.touch(mode=0o600)
    link.symlink_to("old")
    for path in (link, new):
        planish(*words(WRITING[0]), path, umask=0o027)
    assert link.is_symlink() and old.stat().st_mode & 0o777 == 0o600
    assert new.stat().st_mode & 0o777 == 0o640
    piped = run_into(subprocess.PIPE, [*words(WRITING[0]), "-"]).stdout
    assert old.read_bytes() == new.read_bytes() == piped and len(np.load(io.BytesIO(piped))) == 3


def signalled_on_creation(folder, number, arguments, ignored=False):
    """Has the kernel send the signal just as the command first makes something in the folder."""
    watch = os.open(folder, os.O_RDONLY)

    def arm():
        usual_signals()
        if ignored:
            signal.signal(number, signal.SIG_IGN)
        fcntl.fcntl(watch, fcntl.F_SETSIG, number)
        fcntl.fcntl(watch, fcntl.F_NOTIFY, fcntl.DN_CREATE)

    try:
        return planish(*arguments, status=None, preexec_fn=arm, pass_fds=[watch])
    finally:
        os.close(watch)


@pytest.mark.parametrize("number", [*ENDING_SIGNALS, signal.SIGQUIT], ids=lambda n: n.name)
@pytest.mark.parametrize("line", [*WRITING, "quantize MODEL -o"])
def test_a_signal_while_writing_leaves_nothing(words, tmp_path, line, number):
    result = signalled_on_creation(tmp_path, number, [*words(line), tmp_path / "out"])
    assert (result.returncode, result.stderr) == (-number, "")
    assert not list(tmp_path.iterdir())


def test_quantize_goes_on_under_nohup(words, tmp_path):
    arguments = [*words("quantize MODEL -o"), tmp_path / "out"]
    assert signalled_on_creation(tmp_path, signal.SIGHUP, arguments, ignored=True).returncode == 0
    assert "mlx" in planish("inspect", tmp_path / "out").stdout


def test_what_a_killed_quantize_leaves_is_no_model_and_no_obstacle(words, tmp_path):
    arguments = [*words("quantize MODEL -o"), tmp_path / "out"]
    assert signalled_on_creation(tmp_path, signal.SIGKILL, arguments).returncode == -signal.SIGKILL
    [left] = tmp_path.iterdir()
    assert left.name.startswith("out.partial-")
    planish(*arguments, umask=0o027)
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o750
