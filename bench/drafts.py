"""Measures speculative decoding on real weights for docs/engine.md, as `planish run` reports it.

    python bench/drafts.py [--device cuda] [--rounds 5]

The drafters take turns, each in a fresh process, so a figure includes the compiling that it causes.
It fails if a drafter changes a reply.
"""

import argparse
import os
import pty
import re
import statistics
import subprocess
from pathlib import Path

PASSAGE = (
    "The lighthouse at Karn Point was built in 1874, after three ships were lost on the reef in a "
    "single winter. Its tower is made of granite that was cut on the mainland and carried over in "
    "flat boats. For ninety years the lamp was tended by keepers, who lived at its foot with their "
    "families and kept goats on the thin grass. Supplies came every Tuesday, if the sea allowed. "
    "The light was made automatic in 1966, and the cottages now stand empty. Visitors may land in "
    "summer, but must leave before the tide turns, since the path to the jetty lies under water "
    "for most of the day."
)
PROMPTS = {
    "edit": f"{PASSAGE}\n\nWrite out the whole passage above again, "
    'replacing the word "goats" with "sheep". Change nothing else.',
    "prose": "Write a short story about a baker who finds a map.",
}


def run(command: list[str]) -> tuple[str, float, str]:
    """The reply, its tokens a second, and the drafts that held. Only a terminal is told those."""
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=theirs, text=True
        )
        os.write(theirs, b"\0")
        notes = b""
        while not notes.endswith(b"\0"):
            notes += terminal.read(4096)
        os.close(theirs)
    line = re.search(r"reply: \d+ tokens, ([\d.]+)/s(?:; drafts: (.*) held)?\]", notes.decode())
    if result.returncode or not line:
        raise SystemExit(notes.decode())
    return result.stdout, float(line[1]), line[2] or "none"


def measure(command: list[str], drafters: dict[str, str], rounds: int) -> list[str]:
    """A cell of the table for each drafter, of which the first is "none"."""
    runs = [[run([*command, "--draft", x]) for x in drafters.values()] for _ in range(rounds)]
    if len({reply for each in runs for reply, _, _ in each}) != 1:
        raise SystemExit("a drafter changed the reply")
    cells = [f"{statistics.median(each[0][1] for each in runs):.1f} tok/s"]
    for column in range(1, len(drafters)):
        ratio = statistics.median(each[column][1] / each[0][1] for each in runs)
        cells.append(f"{ratio:.2f} times ({runs[-1][column][2]} held)")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planish", type=Path, default=Path(__file__).parents[1] / "build/planish")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or ''")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=160)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=PROMPTS)
    args = parser.parse_args()
    drafters = {"none": "none", "lookup": "lookup"}
    drafters |= {"smaller model": args.draft} if args.draft else {}
    print("| reply |", " | ".join(drafters), "|\n|---|" + "--:|" * len(drafters))
    for name in [args.only] if args.only else PROMPTS:
        command = [str(args.planish), "run", args.model, PROMPTS[name], "--device", args.device]
        command += ["--temp", "0", "-n", str(args.tokens)]
        print(f"| {name} |", " | ".join(measure(command, drafters, args.rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
