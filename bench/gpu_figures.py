"""Measures the GPU figures of docs/performance.md, and draws their chart.

    python bench/gpu_figures.py FOLDER [--chart docs/performance.svg]

FOLDER holds the random-weight checkpoints, about 50 GB, and is filled in where it lacks one.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).parent
CUBLAS_FLOPS = 787e12  # bf16 at 2048 x 4096 x 12288, on an H100
# The 8B shape: the weights of its layers, and for each pair of a query and a key, attention's
# multiply-adds and the bytes that a cached position takes.
LAYER_WEIGHTS = 36 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 12288)
PAIR_PRODUCTS = 36 * 2 * 4096
POSITION_BYTES = 36 * 2 * 1024 * 2


@dataclass(frozen=True)
class Case:
    label: str
    shape: str
    format: str
    peer: int | None  # llama.cpp's tokens a second, from a separate run on an H100
    prompt: int = 0
    depth: int = 0

    def options(self) -> list[str]:
        words = ["-p", str(self.prompt)] + (["-n", "0"] if self.prompt else [])
        return words + (["-d", str(self.depth)] if self.depth else [])


CASES = [
    Case("8B MLX 4-bit, decode", "8b", "mlx4", 304),
    Case("8B Q4_K_M, decode", "8b", "q4_k_m", 243),
    Case("8B Q4_K_M, decode after 16,384 tokens", "8b", "q4_k_m", 184, depth=16384),
    Case("8B bf16, decode", "8b", "bf16", 160),
    Case("0.6B Q4_K_M, decode", "0.6b", "q4_k_m", 698),
    Case("30B-A3B Q4_K_M, decode", "30b-a3b", "q4_k_m", 284),
    Case("Qwen3.5 9B MLX 4-bit, decode", "9b", "mlx4", None),
    Case("8B MLX 4-bit, prefill of 2,048", "8b", "mlx4", 11260, prompt=2048),
    Case("8B Q4_K_M, prefill of 2,048", "8b", "q4_k_m", 10040, prompt=2048),
    Case("8B bf16, prefill of 2,048", "8b", "bf16", 21630, prompt=2048),
    Case("30B-A3B Q4_K_M, prefill of 512", "30b-a3b", "q4_k_m", 9840, prompt=512),
    Case("Qwen3.5 9B MLX 4-bit, prefill of 2,048", "9b", "mlx4", None, prompt=2048),
]


def find_checkpoint(folder: Path, shape: str, encoding: str) -> Path:
    path = folder / f"{shape}-{encoding}{'' if 'mlx' in encoding else '.gguf'}"
    if not path.exists():
        command = [sys.executable, str(BENCH / "synth_model.py"), shape, encoding]
        subprocess.run([*command, str(path)], check=True)
    return path


def measure(planish: Path, folder: Path, case: Case) -> tuple[float, str]:
    """Tokens a second, and their share of the limit."""
    command = [
        str(planish),
        "bench",
        str(find_checkpoint(folder, case.shape, case.format)),
        "--json",
        "--device",
        "cuda",
    ]
    command += case.options()
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    if case.prompt:
        rate = result["prefill_tok_s"]
        flops = 2 * rate * (LAYER_WEIGHTS + PAIR_PRODUCTS * case.prompt / 2)
        return rate, f"{flops / CUBLAS_FLOPS:.0%} of cuBLAS" if case.shape == "8b" else ""
    rate = result["decode_tok_s"]
    step_bytes = result["weight_bytes_per_token"] + case.depth * POSITION_BYTES
    return rate, f"{rate * step_bytes / result['read_bytes_s']:.0%} of bandwidth"


def find_card(planish: Path) -> str:
    """Such as H100, from a line that starts "cuda:0   NVIDIA H100 80GB HBM3, Hopper kernels"."""
    line = subprocess.check_output([planish, "devices", "--device", "cuda"], text=True)
    return line.split(",")[0].split("NVIDIA ")[-1].removesuffix(" 80GB HBM3")


def draw_chart(rates: dict[Case, float], card: str) -> str:
    """Two bars a case, on a scale where llama.cpp's is the same length throughout."""
    left, unit, pitch, top = 290, 110, 36, 58
    rows = [(case, case.peer, rate) for case, rate in rates.items() if case.peer]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{top + pitch * len(rows)}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-size="15" font-weight="bold">Tokens a second</text>',
        f'<text x="12" y="42"><tspan fill="#0b6bcb" font-weight="bold">Planish, {card}</tspan>; '
        '<tspan fill="#777" font-weight="bold">llama.cpp, H100</tspan>, from a separate run '
        "(its Q4_0 beside MLX 4-bit). Bars are relative to llama.cpp.</text>",
    ]
    for index, (case, peer, rate) in enumerate(rows):
        y = top + pitch * index
        parts.append(f'<text x="{left - 10}" y="{y + 18}" text-anchor="end">{case.label}</text>')
        for offset, value, colour in (0, rate, "#0b6bcb"), (14, peer, "#999"):
            width = round(unit * value / peer)
            parts += [
                f'<rect x="{left}" y="{y + offset}" width="{width}" height="13" fill="{colour}"/>',
                f'<text x="{left + width + 6}" y="{y + offset + 11}">{value:,.0f}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--planish", type=Path, default=BENCH.parent / "build" / "planish")
    parser.add_argument("--chart", type=Path, help="where to write the chart, as SVG")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    print("| case | options | Planish | share of the limit | llama.cpp, H100 |")
    print("|---|---|--:|---|--:|")
    rates = {}
    for case in CASES:
        rates[case], share = measure(options.planish, options.folder, case)
        peer = f"{case.peer:,}" if case.peer else ""
        words = " ".join(case.options())
        print(f"| {case.label} | `{words}` | {rates[case]:,.0f} | {share} | {peer} |", flush=True)
    if options.chart:
        options.chart.write_text(draw_chart(rates, find_card(options.planish)))


if __name__ == "__main__":
    main()
