"""Puts PyTorch, eager and compiled, beside `planish bench ops`, on the same shapes.

    python bench/ops_vs_torch.py --device cuda [--only resize] [--no-compile]

Both sides queue runs back to back and keep their best trial.
"""

import argparse
import json
import math
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

TRIALS = 3
TRIAL_SECONDS = 0.01
KEY_HEADS = 8
QKV_WIDTH = 4096
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}

Twin = tuple[Callable[..., object], list[Tensor]]


def l2_norm_scale(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6) * 0.088


def cast(x: Tensor) -> Tensor:
    dtype = torch.bfloat16 if x.dtype == torch.float32 else torch.float32
    return x.to(dtype, memory_format=torch.contiguous_format)


def resize(x: Tensor) -> Tensor:
    image = x.permute(2, 0, 1)[None]
    resized: Tensor = functional.interpolate(image, (128, 128), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).contiguous()


def split_qkv(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    return [part.contiguous() for part in functional.linear(x, weight, bias).chunk(3, -1)]


def attention(*qkv: Tensor) -> Tensor:
    q, k, v = (x.transpose(0, 1)[None] for x in qkv)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def conv_silu(x: Tensor, weight: Tensor) -> Tensor:
    y = functional.conv1d(x.T[None], weight, padding=3, groups=len(weight))
    return functional.silu(y[0, :, : len(x)]).T.contiguous()


def find_twin(op: str, shape: list[int], dtype: torch.dtype, device: str) -> Twin | None:
    """The function and inputs that match one of Planish's cases, if PyTorch has a like."""

    def random(*sizes: int) -> Tensor:
        return torch.empty(sizes or shape, dtype=dtype, device=device).uniform_(-1, 1)

    rows, last = shape[0], shape[-1]
    twins: dict[str, Callable[[], Twin]] = {
        "l2_norm_scale": lambda: (l2_norm_scale, [random()]),
        "rms_norm": lambda: (
            lambda x, weight: functional.rms_norm(x, [last], weight, 1e-6),
            [random(), random(last)],
        ),
        "silu_mul": lambda: (lambda a, b: functional.silu(a) * b, [random(), random()]),
        "add": lambda: (lambda a, b: a + b, [random(), random()]),
        "mul": lambda: (lambda a, b: a * b, [random(), random()]),
        "scale": lambda: (lambda x: x * 0.088, [random()]),
        "cast": lambda: (cast, [random()]),
        "embed_scale": lambda: (
            lambda ids, table: functional.embedding(ids, table).float() * 64,
            [torch.randperm(rows, device=device), random()],
        ),
        "transpose": lambda: (lambda x: x.T.contiguous(), [random()]),
        "permute_102": lambda: (lambda x: x.permute(1, 0, 2).contiguous(), [random()]),
        "permute_021": lambda: (lambda x: x.permute(0, 2, 1).contiguous(), [random()]),
        "permute_102_cast": lambda: (lambda x: cast(x.permute(1, 0, 2)), [random()]),
        "permute_021_cast": lambda: (lambda x: cast(x.permute(0, 2, 1)), [random()]),
        "resize": lambda: (resize, [random()]),
        "split_qkv": lambda: (
            split_qkv,
            [random(), random(3 * QKV_WIDTH, last), random(3 * QKV_WIDTH)],
        ),
        "cache_attention": lambda: (
            attention,
            [random(), random(rows, KEY_HEADS, last), random(rows, KEY_HEADS, last)],
        ),
        "conv_silu": lambda: (conv_silu, [random(), random(last, 1, 4)]),
        "sample_greedy": lambda: (lambda x: x.argmax(-1), [random()]),
    }
    return twins[op]() if op in twins else None


def best_seconds(function: Callable[..., object], inputs: list[Tensor]) -> float:
    def time_runs(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            function(*inputs)
        if inputs[0].is_cuda:
            torch.cuda.synchronize(inputs[0].device)
        return (time.perf_counter() - start) / runs

    time_runs(1)
    runs = math.ceil(TRIAL_SECONDS / time_runs(1))
    return min(time_runs(runs) for _ in range(TRIALS))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `planish bench ops`."
    )
    parser.add_argument("--planish", default=Path(__file__).parent.parent / "build" / "planish")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options, rest = parser.parse_known_args()
    torch.set_num_threads(options.threads)
    torch.set_float32_matmul_precision("highest")

    command = [options.planish, "bench", "ops", "--json", "--device", options.device, *rest]
    command += ["--threads", str(options.threads)]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        raise SystemExit(finished.returncode)

    print(f"{'microseconds':44}{'planish':>10}{'of copy':>9}{'eager':>10}{'compiled':>18}")
    for case in map(json.loads, finished.stdout.splitlines()):
        seconds = case["seconds"]
        share = f"{case['bytes'] / seconds / case['copy_bytes_s']:.0%}" if case["bytes"] else ""
        line = (
            f"{case['op']:18}{case['dtype']:6}{case['shape']!s:20}{1e6 * seconds:10.1f}{share:>9}"
        )
        if twin := find_twin(case["op"], case["shape"], DTYPES[case["dtype"]], options.device):
            eager, inputs = twin
            functions = [eager]
            if not options.no_compile:
                torch.compiler.reset()
                functions.append(torch.compile(eager, dynamic=False))
            for function in functions:
                theirs = best_seconds(function, inputs)
                line += f"{1e6 * theirs:10.1f} {theirs / seconds:6.2f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
