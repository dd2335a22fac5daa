"""Times token masks over replies that follow some schemas, beside llguidance's.

Usage: python bench/masks.py CHECKPOINT

Only the checkpoint's tokenizer is read, so a GGUF file that holds just a vocabulary will do. Each
reply gets a new constraint, as a request does, and a time is the thread's processor time for
accepting a token and filling the next mask, with the call from Python.
"""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llguidance
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python/support"))
from c_api import c, made, structs
from tokenizer_api import Tokenizer

PROSE = (
    'The ferry left at dawn, and by noon the café\'s "open" sign was far behind. 渡轮清晨出发。\n'
)
PERSON = {"name": "Ada Okafor", "age": 36, "email": "ada@example.org", "born": "1990-02-28"}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


PERSON_SCHEMA = record(
    name={"type": "string"},
    age={"type": "integer", "minimum": 0, "maximum": 150},
    email={"type": "string", "format": "email"},
    born={"type": "string", "format": "date"},
)
CASES = {
    "records": ({"type": "array", "items": PERSON_SCHEMA}, [PERSON] * 5),
    "prose": (record(text={"type": "string"}), {"text": PROSE * 8}),
    "bounded prose": (record(text={"type": "string", "maxLength": 1000}), {"text": PROSE * 8}),
    "pattern": (record(id={"pattern": "^[a-z0-9_ -]{1,64}$"}), {"id": "the ferry left at dawn-7"}),
    "set": ({"items": {"type": "string"}, "uniqueItems": True}, sorted(set(PROSE.split()))),
    "any object": ({"type": "object"}, {"people": [PERSON] * 3, "note": PROSE}),
}


class Vocabulary:
    """Our tokenizer as llguidance wants one."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.encode, self.tokens = tokenizer.encode, []
        data, length = ctypes.c_void_p(), ctypes.c_size_t()
        for token in range(tokenizer.size):
            c.tokenizer_bytes(tokenizer.handle, token, data, length)
            self.tokens.append(ctypes.string_at(data, length.value))
        controls = (t for t in range(tokenizer.size) if c.tokenizer_is_control(tokenizer.handle, t))
        self.special_token_ids = list(controls)
        self.eos_token_id = self.special_token_ids[0]

    def __call__(self, text: str) -> list[int]:
        return list(self.encode(text, bare=True))


def microseconds(step: Callable[[int], None], tokens: list[int]) -> list[float]:
    times = []
    for token in tokens:
        start = time.thread_time_ns()
        step(token)
        times.append((time.thread_time_ns() - start) / 1e3)
    return times


def ours(tokenizer: Tokenizer, schema: bytes, mask: Any) -> Callable[[int], None]:
    grammar = made("grammar", "from_schema", schema, len(schema))
    constraint = made(
        "constraint", "new", grammar, tokenizer.handle, structs.pln_constraint_options()
    )

    def step(token: int) -> None:
        c.constraint_accept(constraint, token)
        c.constraint_mask(constraint, mask, len(mask))

    return step


def theirs(judge: llguidance.LLTokenizer, schema: bytes, mask: Any) -> Callable[[int], None]:
    # It has no sets, so there it does less than we do.
    text = schema.decode().replace(', "uniqueItems": true', "")
    grammar = llguidance.LLMatcher.grammar_from_json_schema(text)
    matcher = llguidance.LLMatcher(judge, grammar)

    def step(token: int) -> None:
        assert matcher.consume_token(token)
        matcher.unsafe_compute_mask_ptr(ctypes.addressof(mask), ctypes.sizeof(mask))

    return step


def main() -> None:
    tokenizer = Tokenizer(sys.argv[1])
    judge = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Vocabulary(tokenizer)))
    mask = (ctypes.c_uint32 * ((tokenizer.size + 31) // 32))()
    rows: dict[str, list[list[float]]] = {}
    for name, (schema, value) in CASES.items():
        text = json.dumps(schema).encode()
        tokens = tokenizer.encode(json.dumps(value, ensure_ascii=False), bare=True)
        steps = ours(tokenizer, text, mask), theirs(judge, text, mask)
        rows[name] = [microseconds(step, tokens) for step in steps]
    rows["all"] = [[t for row in rows.values() for t in row[side]] for side in (0, 1)]
    print(f"{tokenizer.size} tokens; microseconds as median, mean and worst")
    print(f"{'':14}{'masks':>6}{'Planish':>24}{'llguidance':>24}")
    for name, row in rows.items():
        figures = (f"{figure(times):8.0f}" for times in row for figure in (np.median, np.mean, max))
        print(f"{name:14}{len(row[0]):6}{''.join(figures)}")


if __name__ == "__main__":
    main()
