#!/usr/bin/env python3
"""Time and memory at a usual size and at ten times that, as the table of docs/scaling.md.

usage: scaling.py BUILD TOKENIZER [WORD]
  BUILD      a build folder made with PLANISH_TESTS, which holds tests/scaling_jobs
  TOKENIZER  a checkpoint's folder with a tokenizer and a chat template
  WORD       only the rows whose title holds this

Needs numpy and Linux. The models are random and narrow, so that their arithmetic hides nothing.
"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import synth_model

RUNS = 5
NARROW = synth_model.QWEN3 | dict(vocab=256, head=32, dim=64, heads=2, kv=1, ffn=64, layers=2)
PROSE = "Yeast turns 2.5 g of sugar into gas, and the dough's gluten holds it.\n"
# As Qwen's and DeepSeek's do, it looks back over the messages and gathers text in a variable.
GATHERING = (
    "{% set ns = namespace(last=0, text='') %}{% for m in messages[::-1] %}"
    "{% if not ns.last and m.role == 'user' %}{% set ns.last = loop.revindex0 %}{% endif %}"
    "{% endfor %}{% for m in messages %}{% set ns.text = ns.text + m.role + ': ' + m.content "
    "+ ('!' if messages[loop.index0 - 1].role == m.role or loop.last else '') %}{% endfor %}"
    "{{ ns.text }}"
)


class Case(NamedTuple):
    title: str
    job: str
    size: int
    variant: str = ""
    make: Callable[[Path, int], Path] | None = None  # writes the checkpoint; else the tokenizer's


def edit_config(folder: Path, **changes: Any) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def layered(form: str, **changes: int) -> Callable[[Path, int], Path]:
    def make(path: Path, layers: int) -> Path:
        write = synth_model.write_gguf if form == "q4_0" else synth_model.write_folder
        write(NARROW | changes | dict(layers=layers), form, path)
        return path

    return make


def write_shard(path: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + synth_model.nbytes("bf16", shape)
        header[name] = dict(dtype="BF16", shape=shape, data_offsets=[start, end])
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(end))


def sharded_experts(folder: Path, layers: int) -> Path:
    """Each expert's matrices apart, as transformers saves them, dealt round a shard a layer."""
    model = NARROW | dict(layers=layers, experts=64, dim=16, ffn=16)
    synth_model.write_folder(model | dict(layers=1, dim=64, ffn=64), "mlx4", folder)
    (folder / "model.safetensors").unlink()
    edit_config(
        folder,
        quantization=None,
        num_hidden_layers=layers,
        hidden_size=16,
        moe_intermediate_size=16,
    )
    shapes = {}
    for tensor in synth_model.tensors(model):
        if "switch_mlp" not in tensor.hf:
            shapes[f"{tensor.hf}.weight"] = tensor.shape
            continue
        for expert in range(model["experts"]):
            name = tensor.hf.replace("switch_mlp", f"experts.{expert}")
            shapes[f"{name}.weight"] = tensor.shape[1:]
    names = list(shapes)
    index: dict[str, str] = {}
    for shard in range(layers):
        file = f"model-{shard + 1:05}-of-{layers:05}.safetensors"
        write_shard(folder / file, {name: shapes[name] for name in names[shard::layers]})
        index |= dict.fromkeys(names[shard::layers], file)
    listed = dict(weight_map=dict(sorted(index.items())))
    (folder / "model.safetensors.index.json").write_text(json.dumps(listed))
    return folder


def attending(window: int | None, tokenizer: Path | None = None) -> Callable[[Path, int], Path]:
    def make(folder: Path, _: int) -> Path:
        synth_model.write_folder(NARROW, "hf", folder)
        if window:
            edit_config(folder, use_sliding_window=True, sliding_window=window, max_window_layers=0)
        if tokenizer:
            shutil.copy(tokenizer / "tokenizer.json", folder)
        return folder

    return make


def cases(tokenizer: Path) -> Iterator[Case]:
    yield Case("prose, 100,000 bytes", "text", 100_000, PROSE)
    yield Case("one word, 100,000 bytes", "text", 100_000, "breadrises")
    yield Case("spaces, 100,000 bytes", "text", 100_000, " ")
    yield Case("chat, 200 messages", "chat", 200)
    yield Case("chat gathered in a variable, 200 messages", "chat", 200, GATHERING)
    yield Case("full attention, 2,000 tokens", "prefill", 2000, make=attending(None))
    yield Case("sliding window, 2,000 tokens", "prefill", 2000, make=attending(256))
    yield Case("samplers and stops, 500 tokens", "reply", 500, make=attending(256, tokenizer))
    yield Case("256 requests at once", "requests", 256, "0", attending(None))
    yield Case("10,000 requests, 64 at a time", "requests", 10_000, "64", attending(None))
    yield Case("safetensors, 1,103 tensors", "load", 100, make=layered("hf"))
    yield Case("MLX, 2,507 tensors", "load", 100, make=layered("mlx4"))
    yield Case("GGUF, 1,103 tensors", "load", 100, make=layered("q4_0"))
    yield Case("40 shards, 8,043 tensors", "load", 40, make=sharded_experts)
    yield Case("1,000 layers", "graph", 1000, "deep")
    yield Case("1,000 outputs in place", "graph", 1000, "outputs")
    yield Case("2,000 values alive at once", "graph", 2000, "wide")
    yield Case("1,000 pairs of linears far apart", "graph", 1000, "apart")
    yield Case("1,000 kinds of kernel", "graph", 1000, "varied")


def measure(build: Path, case: Case, size: int, tokenizer: Path) -> dict[str, tuple[float, float]]:
    """Each part's least milliseconds and megabytes, over runs in fresh processes."""
    least: dict[str, tuple[float, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = case.make(Path(folder, "model"), size) if case.make else tokenizer
        command = [str(build / "tests/scaling_jobs"), case.job, case.variant, str(size), str(path)]
        for _ in range(RUNS):
            for line in subprocess.check_output(command, text=True).splitlines():
                part, seconds, peak = line.split()
                now = float(seconds) * 1e3, int(peak) / 1e6
                before = least.get(part, now)
                least[part] = min(before[0], now[0]), min(before[1], now[1])
    return least


def main(arguments: list[str]) -> None:
    if len(arguments) not in (2, 3):
        sys.exit(__doc__)
    build, tokenizer, word = Path(arguments[0]), Path(arguments[1]), "".join(arguments[2:])
    synth_model.POOL_BYTES = 1 << 20
    print("| job | part | ms | at ten times | ratio | MB | at ten times |")
    print("|---|---|---|---|---|---|---|")
    for case in (case for case in cases(tokenizer) if word in case.title):
        usual = measure(build, case, case.size, tokenizer)
        large = measure(build, case, 10 * case.size, tokenizer)
        for index, (part, (time, memory)) in enumerate(usual.items()):
            long_time, more_memory = large[part]
            times = f"{time:.1f} | {long_time:.1f} | {long_time / time:.1f}"
            title = "" if index else case.title
            print(f"| {title} | {part} | {times} | {memory:.1f} | {more_memory:.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
