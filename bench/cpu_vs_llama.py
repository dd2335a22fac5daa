"""Times Planish and llama.cpp on the CPU, in turn, on the same files and threads.

    python bench/cpu_vs_llama.py PATH/TO/llama-bench [--models DIR] [--formats q4_k_m,mlx4]

Build llama.cpp for this processor (its default, GGML_NATIVE=ON): a generic build is no peer.
Missing models are written to DIR by synth_model.py. Each figure is the median of the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
PEER_FORMATS = {"q4_k_m": "q4_k_m", "q4_0": "q4_0", "mlx4": "q4_0", "q8_0": "q8_0", "bf16": "bf16"}
USUAL_FORMATS = ",".join(PEER_FORMATS)
I_QUANTS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_xs", "iq4_nl"]
PEER_FORMATS |= {form: form for form in I_QUANTS}


class Workload(NamedTuple):
    prompt: int
    tokens: int
    depth: int


class Speed(NamedTuple):
    prefill: float
    decode: float
    bandwidth_share: float = 0


def model_path(options: argparse.Namespace, form: str) -> Path:
    path: Path = options.models / f"{options.shape}-{form}{'' if form == 'mlx4' else '.gguf'}"
    if not path.exists():
        options.models.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, HERE / "synth_model.py", options.shape, form, path]
        subprocess.run([str(word) for word in command], check=True, stdout=sys.stderr)
    return path


def run_bench(command: list[object], options: argparse.Namespace, work: Workload) -> Any:
    command += ["-p", work.prompt, "-n", work.tokens, "-d", work.depth, "-r", options.runs]
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def time_planish(options: argparse.Namespace, form: str, work: Workload) -> Speed:
    command = [options.planish, "bench", model_path(options, form), "--device", "cpu", "--json"]
    found = run_bench([*command, "--threads", options.threads], options, work)
    return Speed(found["prefill_tok_s"] or 0, found["decode_tok_s"], found["bandwidth_share"])


def time_llama(options: argparse.Namespace, form: str, work: Workload) -> Speed:
    command = [options.llama_bench, "-m", model_path(options, form), "-ngl", 0, "-o", "json"]
    tests = run_bench([*command, "-t", options.threads, "-fa", options.flash], options, work)
    rates = {bool(test["n_gen"]): median(test["samples_ts"]) for test in tests}
    return Speed(rates.get(False, 0), rates[True])


def side_by_side(ours: float, theirs: float) -> str:
    return f"{ours:.1f} | {theirs:.1f} | {ours / theirs:.2f}" if theirs else " | | "


def compare(options: argparse.Namespace, forms: list[str], work: Workload, rounds: int) -> None:
    ours: dict[str, list[Speed]] = {form: [] for form in forms}
    theirs: dict[str, list[Speed]] = {PEER_FORMATS[form]: [] for form in forms}
    for finished in range(rounds):
        for form in forms:
            ours[form].append(time_planish(options, form, work))
            if len(theirs[PEER_FORMATS[form]]) == finished:
                theirs[PEER_FORMATS[form]].append(time_llama(options, PEER_FORMATS[form], work))
    for form in forms:
        a = Speed(*map(median, zip(*ours[form], strict=True)))
        b = Speed(*map(median, zip(*theirs[PEER_FORMATS[form]], strict=True)))
        name = f"{form} after {work.depth} tokens" if work.depth else form
        prefill, decode = side_by_side(a.prefill, b.prefill), side_by_side(a.decode, b.decode)
        print(f"| {name} | {prefill} | {decode} | {a.bandwidth_share:.0%} |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("--planish", type=Path, default=HERE.parent / "build/planish")
    parser.add_argument("--models", type=Path, default=HERE.parent / "build/models")
    parser.add_argument("--shape", default="0.6b", help="as synth_model.py names it")
    parser.add_argument("--formats", default=USUAL_FORMATS)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    parser.add_argument("--runs", type=int, default=2, help="timed runs in a turn")
    parser.add_argument("--depth", type=int, default=4096, help="for the first format's last row")
    parser.add_argument("--depth-rounds", type=int, default=3)
    parser.add_argument("--flash", default="auto", help="llama.cpp's flash attention: on or off")
    options = parser.parse_args()
    options.formats = options.formats.split(",")
    if not set(options.formats) <= set(PEER_FORMATS):
        parser.error(f"the formats are {', '.join(PEER_FORMATS)}")
    return options


def main() -> None:
    options = parse_options()
    print("| format | prefill | llama.cpp | ratio | decode | llama.cpp | ratio | of bandwidth |")
    print("|---" * 8 + "|")
    if options.rounds:
        work = Workload(options.prompt, options.tokens, 0)
        compare(options, options.formats, work, options.rounds)
    if options.depth_rounds:
        work = Workload(0, options.tokens, options.depth)
        compare(options, options.formats[:1], work, options.depth_rounds)


if __name__ == "__main__":
    main()
