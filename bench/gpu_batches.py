"""Measures decode against the number of sequences for docs/performance.md, and draws its chart.

    python bench/gpu_batches.py FOLDER [--chart docs/batches.svg]

FOLDER holds the random-weight checkpoints, as for gpu_figures.py.
"""

import argparse
import json
import math
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpu_figures import BENCH, POSITION_BYTES, find_card, find_checkpoint

SEQUENCES = (1, 8, 16, 32, 64, 128, 256)
DEPTH = 560
SUSTAINED_FLOPS = 700e12
MULTIPLIED_WEIGHTS = 7.57e9  # of the 8B shape: all but the embedding


@dataclass(frozen=True)
class Model:
    label: str
    shape: str
    format: str
    peer: tuple[int, ...] = ()  # vLLM 0.26.0's best for that weight size, from a run on an H100


@dataclass(frozen=True)
class Curve:
    name: str
    colour: str
    rates: tuple[float, ...]


MODELS = [
    Model("8B MLX 4-bit", "8b", "mlx4", (264, 1995, 3452, 6064, 8095, 12518, 16277)),
    Model("8B bf16", "8b", "bf16", (148, 1144, 2180, 4092, 7140, 11636, 15694)),
    Model("30B-A3B Q4_K_M", "30b-a3b", "q4_k_m", (238, 1166, 1965, 3208, 5587, 9650, 13658)),
    Model("8B Q4_K_M", "8b", "q4_k_m"),
    Model("Qwen3.5 9B MLX 4-bit", "9b", "mlx4"),
]


def find_ceiling(sequences: int, weight_bytes: float, bandwidth: float) -> float:
    """The longer of reading the weights and multiplying by them, plus reading the cache."""
    products = max(weight_bytes / bandwidth, 2 * MULTIPLIED_WEIGHTS * sequences / SUSTAINED_FLOPS)
    return sequences / (products + sequences * DEPTH * POSITION_BYTES / bandwidth)


def measure(planish: Path, folder: Path, model: Model) -> list[Curve]:
    command = [str(planish), "bench", str(find_checkpoint(folder, model.shape, model.format))]
    command += ["--json", "--device", "cuda", "-p", "0", "-d", str(DEPTH), "-r", "1", "--batch"]
    result = json.loads(subprocess.check_output([*command, ",".join(map(str, SEQUENCES))]))
    rates = tuple(row["tok_s"] for row in result["decode"])
    curves = [Curve(f"Planish, {find_card(planish)}", "#0b6bcb", rates)]
    if model.peer:
        curves.append(Curve("vLLM, H100, another run", "#777", model.peer))
    if model.peer and model.shape == "8b":
        weight_bytes, bandwidth = result["weight_bytes_per_token"], result["read_bytes_s"]
        ceilings = (round(find_ceiling(n, weight_bytes, bandwidth), -1) for n in SEQUENCES)
        curves.append(Curve("ceiling", "#e0b060", tuple(ceilings)))
    return curves


def draw_panel(left: int, label: str, curves: list[Curve]) -> list[str]:
    """Sequences on a logarithmic axis, and tokens a second on a linear one."""
    width, base, height, most = 200, 260, 220, 30000
    across = [left + round(width * math.log(n, SEQUENCES[-1])) for n in SEQUENCES]
    parts = [f'<text x="{left}" y="26" font-size="13" font-weight="bold">{label}</text>']
    for rate in range(0, most + 1, 5000):
        y = base - height * rate // most
        parts.append(f'<path d="M{left} {y}h{width}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{left - 5}" y="{y + 4}" text-anchor="end">{rate:,}</text>')
    for x, sequences in zip(across, SEQUENCES, strict=True):
        parts.append(f'<text x="{x}" y="{base + 16}" text-anchor="middle">{sequences}</text>')
    for index, curve in enumerate(curves):
        up = (round(base - height * rate / most) for rate in curve.rates)
        points = " ".join(f"{x},{y}" for x, y in zip(across, up, strict=True))
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{curve.colour}" stroke-width="2"/>',
            f'<text x="{left + 4}" y="{54 + 13 * index}" fill="{curve.colour}">{curve.name}</text>',
        ]
    return parts


def draw_chart(panels: dict[str, list[Curve]]) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="800" height="304" '
        'font-family="sans-serif" font-size="11" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="400" y="296" text-anchor="middle">Total tokens a second, by sequences</text>',
    ]
    for index, (label, curves) in enumerate(panels.items()):
        parts += draw_panel(52 + 262 * index, label, curves)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--planish", type=Path, default=BENCH.parent / "build" / "planish")
    parser.add_argument("--chart", type=Path, help="where to write the chart, as SVG")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    print("| sequences |", " | ".join(map(str, SEQUENCES)), "|\n|---|" + "--:|" * len(SEQUENCES))
    panels = {}
    for model in MODELS:
        curves = measure(options.planish, options.folder, model)
        for curve in curves:
            label = f"**{model.label}**" if curve is curves[0] else curve.name
            print(f"| {label} |", *(f"{rate:,.0f} |" for rate in curve.rates), flush=True)
        if model.peer:
            panels[model.label] = curves
    if options.chart:
        options.chart.write_text(draw_chart(panels))


if __name__ == "__main__":
    main()
