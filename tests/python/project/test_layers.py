"""No folder uses one above it, and no files call each other in a circle."""

import re

import layers
import pytest
from command import BUILD, ROOT


def test_no_folder_includes_one_above_it():
    assert not (faults := layers.include_faults(ROOT)), "\n".join(faults)


def test_no_files_call_upward_or_in_a_circle():
    uses = layers.calls(ROOT, BUILD)
    assert len(uses) > 300
    assert not (faults := layers.call_faults(uses)), "\n".join(faults)


def test_no_test_file_imports_another():
    texts = {path: path.read_text() for path in (ROOT / "tests/python").rglob("*.py")}
    assert [x for x in texts if re.search(r"(?m)^\s*(from|import) test_", texts[x])] == []


def faults_with(tmp_path, *includes):
    for user, used in map(str.split, includes):
        for path in (tmp_path / user, tmp_path / used):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        with open(tmp_path / user, "a") as file:
            file.write(f'#include "{used.removeprefix("src/")}"\n')
    return layers.include_faults(tmp_path)


@pytest.mark.parametrize(
    "include",
    [
        "src/core/a.c src/ops/b.h",
        "src/text/a.c src/image/b.h",
        "src/backends/cpu/a.c src/backends/cuda/b.h",
        "src/engine/a.c src/core/b.h",
        "src/runtime/a.c src/support/b.h",
        "src/common/a.h src/core/b.h",
        "src/unlisted/a.c src/core/b.h",
        "server/a.c src/engine/b.h",
        "src/engine/a.c cli/b.h",
    ],
)
def test_a_planted_include_is_caught(tmp_path, include):
    assert faults_with(tmp_path, include) == [include.replace(" ", " may not include ")]


def test_subfolders_need_an_order(tmp_path):
    fine = [
        "src/engine/run/a.c src/engine/cache/b.h",
        "src/engine/c.h src/engine/run/a.h",
        "cli/commands/a.c src/support/b.h",
    ]
    assert faults_with(tmp_path, *fine) == []
    [fault] = faults_with(tmp_path, "src/engine/cache/b.c src/engine/c.h")
    assert fault.startswith("a circle of includes") and fault.count("\n") == 3


def test_planted_calls_are_caught():
    a, b, c = (f"src/text/{name}.c" for name in "abc")
    assert layers.call_faults({(a, b): "f", (b, c): "g", (a, c): "h"}) == []
    [fault] = layers.call_faults({(a, b): "f", (b, c): "g", (c, a): "h"})
    assert fault.startswith("a circle of calls") and f"{c} calls h in {a}" in fault
    [fault] = layers.call_faults({(a, "src/engine/model.c"): "pln_model_load"})
    assert "not below it" in fault
