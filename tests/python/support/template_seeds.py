"""Writes the template fuzzer's seeds: template_seeds.py FOLDER"""

import json
import sys
from pathlib import Path

from conversations import CONVERSATIONS

TEMPLATES = Path(__file__).parent / "templates"
KITCHEN = (TEMPLATES / "kitchen.jinja").read_text("utf-8")

# One template a line, with ⏎ for its newlines.
SNIPPETS = (TEMPLATES / "snippets.txt").read_text("utf-8").removesuffix("\n").split("\n")

if __name__ == "__main__":
    seeds = [snippet.replace("⏎", "\n") for snippet in SNIPPETS]
    seeds += [f"{KITCHEN}\0{json.dumps(messages)}" for messages in CONVERSATIONS.values()]
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed.encode())
