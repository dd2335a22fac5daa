"""Runs the samples of the README and the manual against an installed copy, and follows their links.

docs/testing.md says how to write a sample.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import stand_ins
from command import BUILD, ROOT, planish
from huggingface_hub.constants import HF_HUB_CACHE
from manual import PAGES, README, anchors_of, is_excerpt, links_of, samples_of

DATA_LANGUAGES = {"text", "json"}
MOST_NOT_RUN = 5
ALWAYS_REAL = ["openai-community/gpt2"]
SAMPLES = [s for page in PAGES for s in samples_of(page) if s.language not in DATA_LANGUAGES]
FUNCTION = re.compile(r"^static [^;=]*?\) \{$.*?^\}$", re.MULTILINE | re.DOTALL)
COMPILE = "cc -std=c11 -Wall -Wextra -Werror sample.c -o sample -lm"
LINK = "$(pkg-config --cflags --libs planish-lm) -Wl,-rpath,$(pkg-config --variable=libdir planish)"


class Reader:
    """Someone who has installed Planish, and tries one page's samples in order in one folder."""

    def __init__(self, folder, settings):
        self.folder, self.settings, self.python = folder, settings, None

    def run_sh(self, setup, code):
        script = re.sub(r"\bMODEL\b", "chat-model", f"{setup}\n{code}")
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.settings,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
        )
        assert result.returncode == 0, result.stderr

    def run_c(self, setup, code):
        source, flags = f"{setup}\n{code}", ""
        if "int main(" not in code:
            source, flags = (ROOT / "tests/python/support/fragment.c.in").read_text(), "-Wno-unused"
            parts = dict(SETUP=FUNCTION.sub("", setup), CODE=FUNCTION.sub("", code))
            parts["FUNCTIONS"] = "\n".join(FUNCTION.findall(f"{setup}\n{code}"))
            source = re.sub(r"@(\w+)@", lambda name: parts[name[1]], source)
        (self.folder / "sample.c").write_text(source)
        self.run_sh(f"{COMPILE} {flags} {LINK}", "./sample MODEL")

    def run_glsl(self, setup, code):
        """It is only compiled: tests/vulkan runs a caller's shader."""
        if not shutil.which("glslc"):
            pytest.skip("there is no glslc")
        (self.folder / "sample.comp").write_text(setup + code)
        self.run_sh("", "glslc --target-env=vulkan1.2 -Werror sample.comp")

    def run_python(self, setup, code):
        """One interpreter lasts the page, and answers each block with a line."""
        self.python = self.python or subprocess.Popen(
            [sys.executable, ROOT / "tests/python/support/run_blocks.py"],
            cwd=self.folder,
            env=self.settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(repr(f"{setup}\n{code}"), file=self.python.stdin, flush=True)
        assert self.python.stdout.readline() == "ran\n", "see the captured stderr"

    def leave(self):
        if self.python:
            self.python.communicate(timeout=60)
            assert self.python.returncode == 0


def installed_settings(prefix):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, stdout=sys.stderr)
    [pkg_config] = prefix.rglob("pkgconfig")
    paths = dict(
        PATH=[prefix / "bin", Path(sys.executable).parent],
        PKG_CONFIG_PATH=[pkg_config],
        PYTHONPATH=[BUILD / "python"],
    )
    return os.environ | {
        name: os.pathsep.join(filter(None, [*map(str, first), os.environ.get(name)]))
        for name, first in paths.items()
    }


@pytest.fixture(scope="module")
def reader_of(tmp_path_factory):
    """The README's samples get the real models, and the other pages' get stand-ins."""
    prefix, files, cache = map(tmp_path_factory.mktemp, ["prefix", "files", "cache"])
    settings, readers = installed_settings(prefix), []
    stand_ins.write_all(files, cache)
    for name in map(stand_ins.cached_name, ALWAYS_REAL):
        (cache / name).symlink_to(Path(HF_HUB_CACHE, name))
    links = {name: ROOT / name for name in ["examples", "bench", "include"]}
    for name, folder in (links | {"build": BUILD, ".local": prefix}).items():
        (files / name).symlink_to(folder)

    @functools.cache
    def reader(page):
        folder = shutil.copytree(files, tmp_path_factory.mktemp("page") / "home", symlinks=True)
        own = dict(HOME=str(folder), HF_HUB_OFFLINE="1")
        own["HF_HUB_CACHE"] = HF_HUB_CACHE if page == README else str(cache)
        readers.append(Reader(folder, settings | own))
        return readers[-1]

    yield reader
    for each in readers:
        each.leave()


def skip_unless(*arguments):
    result = planish(*arguments, status=None)
    if result.returncode:
        pytest.skip(result.stderr.strip())


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_a_sample_runs(sample, reader_of):
    marks = sample.marks
    if "excerpt" in marks:
        assert is_excerpt(sample.code, (ROOT / marks["excerpt"]).read_text())
        return
    if "tested by" in marks:
        assert (ROOT / marks["tested by"]).is_file()
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert set(re.findall(r"\bmake ([a-z][\w-]*)", sample.code)) <= set(targets)
        pytest.skip(f"{sample} is left to {marks['tested by']}")
    if "not run" in marks:
        pytest.skip(f"{sample} is not run: {marks['not run']}")
    if "needs" in marks:
        skip_unless("devices", "--device", marks["needs"])
        if "torch" in sample.code and not pytest.importorskip("torch").cuda.is_available():
            pytest.skip(f"{sample} needs a PyTorch with CUDA")
    real = [stand_ins.CHAT_MODEL, stand_ins.ENCODER] if sample.page == README else []
    for name in real + ALWAYS_REAL:
        if name in sample.code:
            skip_unless("download", name)
    run = getattr(reader_of(sample.page), f"run_{sample.language}", None)
    assert run, "name the block's language, and mark it if that cannot be run"
    run(marks.get("setup", ""), sample.code)


def test_few_samples_are_excused():
    assert len([sample for sample in SAMPLES if "not run" in sample.marks]) <= MOST_NOT_RUN
    assert {sample.marks.get("needs", "cuda") for sample in SAMPLES} <= {"cuda", "vulkan"}


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("sh", "planish run MODEL hi --no-such-option | cat\ntrue"),
        ("c", "pln_sequence_rewind(sequence, 99);"),
        ("c", "pln_silu(g, PLN_NONE);"),
        ("c", "pln_no_such_call(device);"),
        ("python", "assert False"),
    ],
)
def test_a_wrong_sample_fails(reader_of, language, code):
    with pytest.raises(AssertionError):
        getattr(reader_of(None), f"run_{language}")("", code)


def test_an_excerpt_may_leave_out_only_what_it_says():
    assert is_excerpt("a\n...\n  c\nd\n", "a\nb\nc\nd")
    assert not any(is_excerpt(code, "a\nb\ncd") for code in ["a\ncd", "b\n...\na", "c"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert "://" in link or target.exists(), link
        assert "://" in link or not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    assert not {f"docs/{page.name}" for page in PAGES[1:]} - set(links_of(README))


def test_the_manual_has_every_option():
    manual = "".join(page.read_text() for page in PAGES)
    for name in re.findall(r"^  (\w+(?: ops)?)  ", planish("--help").stdout, re.MULTILINE):
        assert f"`{name}" in (ROOT / "docs/cli.md").read_text()
        for option in re.findall(r"--[\w-]+", planish(*name.split(), "--help").stdout):
            assert re.search(rf"{option}(?![\w-])", manual), f"{name} {option}"
