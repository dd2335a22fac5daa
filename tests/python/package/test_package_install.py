"""Each way of installing the package, into a fresh environment outside the checkout.

They leave out CUDA, all but one leave out Vulkan, and they build as build/ does so that ccache has
the objects already.
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from command import BUILD, ROOT

pytest.importorskip("auditwheel")

SETTINGS = {
    "CC": os.environ.get("CC", "cc"),
    "SKBUILD_BUILD_DIR": "build",
    "CMAKE_ARGS": "-DPLANISH_CUDA=OFF -DPLANISH_VULKAN=OFF -DPLANISH_WERROR=ON",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
PROGRAM = """import planish, sys
assert planish.__file__.startswith(sys.prefix)
with planish.load(sys.argv[1]) as model:
    print(model.chat("What is the capital of France?", temperature=0, max_tokens=12))
"""
TYPED_USE = """import numpy, planish
reply: planish.Reply = planish.load("m").chat("Hi", temperature=0.5, thinking=False)
text: str = "".join(planish.load("m").stream_generate([1, 2], stop="x"))
g = planish.Graph()
numpy.from_dlpack(g.eval(g.silu(numpy.ones(4, "f")) * 2 + planish.zeros(4)))
planish.load("m").generate("Hi", temperature="hot")
"""
# What every glibc system has.
SYSTEM_LIBRARY = re.compile(r"(ld-linux|lib(c|m|dl|pthread|resolv|rt|z|gcc_s)\.so)")


class Machine:
    """A copy of the sources as they are now, and an empty Python environment."""

    def __init__(self, folder):
        self.folder, self.source, self.bin = folder, folder / "source", folder / "env/bin"
        self.env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | SETTINGS
        self.env |= {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder)}
        self.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        if shutil.which("ccache"):
            self.env["CMAKE_C_COMPILER_LAUNCHER"] = "ccache"
        listed = self.run("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
        for name in listed.split("\0"):
            if (ROOT / name).is_file():
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.source / name)
        self.run(sys.executable, "-m", "venv", "--without-pip", "env")

    def run(self, *command, cwd=None, status=0):
        options = dict(cwd=cwd or self.folder, env=self.env, capture_output=True, text=True)
        result = subprocess.run(list(map(str, command)), timeout=900, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    def install(self, what):
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        self.run(*pip, "install", "--no-compile", what, cwd=self.source)
        shutil.rmtree(self.source)

    def check(self, model):
        assert "Paris" in self.run(self.bin / "python", "-c", PROGRAM, model)
        arguments = ["run", model, "--raw", "1, 2, 3,", "-n", 2, "--temp", 0]
        assert self.run(self.bin / "planish", *arguments) == " 4\n"
        assert "cpu" in self.run(self.bin / "python", "-m", "planish", "devices")
        self.run(self.bin / "planish", "no-such-command", status=2)


@pytest.fixture
def machine(tmp_path):
    yield Machine(tmp_path)
    shutil.rmtree(tmp_path / "env")


def test_from_a_checkout(machine, real_model):
    names = {source.stem for source in ROOT.glob("src/backends/vulkan/**/*.comp")}
    shaders = [shader for shader in BUILD.glob("vulkan/*.spv") if shader.stem in names]
    if shaders:
        machine.env["CMAKE_ARGS"] = SETTINGS["CMAKE_ARGS"].replace("-DPLANISH_VULKAN=OFF", "")
    machine.install(".")
    machine.check(real_model)
    library = next(machine.folder.glob("env/lib/*/site-packages/planish/**/libplanish.so*"))
    installed = library.read_bytes()
    assert not [shader.name for shader in shaders if shader.read_bytes() not in installed]
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", machine.bin / "python"]
    found = machine.run(*mypy, "-c", TYPED_USE, status=1)
    assert re.findall(r":(\d+): error: .*\[(.*)\]", found) == [("6", "arg-type")], found


def test_from_a_git_url(machine, real_model):
    git = ["git", "-C", machine.source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        machine.run(*git, *step)
    machine.install(f"git+{machine.source.as_uri()}")
    machine.check(real_model)


def test_from_a_self_contained_wheel_made_from_the_sdist(machine, real_model):
    machine.run(sys.executable, "-m", "build", "--outdir", "dist", machine.source)
    [plain] = machine.folder.glob("dist/*.whl")
    machine.run(sys.executable, "-m", "auditwheel", "repair", plain)
    [wheel] = machine.folder.glob("wheelhouse/planish-*-cp310-abi3-manylinux*.whl")
    assert "planish/py.typed" in zipfile.ZipFile(wheel).namelist()
    machine.install(wheel)
    machine.check(real_model)
    [command] = machine.folder.glob("env/lib/*/site-packages/planish/_native/planish")
    needed = map(Path, re.findall(r"=> (\S+)", machine.run("ldd", command)))
    outside = [x.name for x in needed if not x.is_relative_to(machine.folder)]
    assert outside and all(map(SYSTEM_LIBRARY.match, outside)), outside
