"""In every family, a position has one set of logits however it is run.

Attention sums in segments, so the schedules go on past several. PLANISH_TEST_SEED draws others.
"""

import json
import os
import random
import re
import shutil

import family_models
import numpy as np
import pytest
from command import kept_model
from family_folders import one_of_each_family
from model_library import DECODE, EXACT, FAST, Context, phases_agree

LENGTH = 1100
# A precision, and the widths of cache that one is drawn from.
WAYS = dict(fast=(FAST, [16]), fast_codes=(FAST, [8, 4]), exact=(EXACT, [16, 8, 4]))
QUANTIZED = ["qwen3-moe-mlx4", "qwen3.5-gguf", "gemma4-moe-gguf", "gpt-oss-mxfp4"]
MODELS = one_of_each_family() + [pytest.param(family_models, x, id=x) for x in QUANTIZED]


def lengthened(original, tmp_path):
    """A copy whose context is long enough."""
    folder = shutil.copytree(original, tmp_path / "model", copy_function=shutil.copyfile)
    for path in folder.glob("config.json"):
        config = json.loads(path.read_text())
        config.get("text_config", config)["max_position_embeddings"] = LENGTH
        path.write_text(json.dumps(config))
    for path in folder.glob("*.gguf"):
        data = bytearray(path.read_bytes())
        value = re.search(rb"\.context_length\x04\0\0\0", data).end()  # 4 is the type uint32
        data[value : value + 4] = LENGTH.to_bytes(4, "little")
        path.write_bytes(data)
    return folder


def run_at_random(context, tokens, draw):
    """Yields runs of logits, each with its first position. Every prompt is followed by steps, some
    of which are shared with a second sequence that lags far behind."""
    long, short = context.sequence(), context.sequence()
    length = 0
    while length < LENGTH - 3:
        end = min(length + draw.randint(1, 300), LENGTH - 3)
        yield length, long.feed(tokens[length:end])
        yield end, long.feed(tokens[end : end + 2], DECODE)
        behind = len(short.tokens)
        both = context.step([long, short], [tokens[end + 2], tokens[behind]])
        yield from [(end + 2, both[:1]), (behind, both[1:])]
        length = end + 3


def check_schedule(device, folder, draw, **options):
    tokens = [draw.randrange(200) for _ in range(LENGTH)]  # none stands for an image
    options |= dict(threads=1, context_length=LENGTH)
    with Context(folder, device, **options) as context:
        expected = context.sequence().feed(tokens)
    assert np.isfinite(expected).all()
    with Context(folder, device, chunk=draw.randint(20, 200), **options) as context:
        for first, logits in run_at_random(context, tokens, draw):
            same = logits.tobytes() == expected[first : first + len(logits)].tobytes()
            assert same, f"the logits from position {first} differ, with {options}"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("maker, name", MODELS)
def test_a_position_has_one_set_of_logits(device, maker, name, way, tmp_path):
    if not phases_agree(device):
        pytest.skip("this device's phases do not agree")
    draw = random.Random(f"{name} {way} {os.environ.get('PLANISH_TEST_SEED', 1)}")
    folder = lengthened(kept_model(maker, name), tmp_path)
    precision, widths = WAYS[way]
    is_thorough = os.environ.get("PLANISH_TEST_THOROUGH", "0") != "0"
    for kv_bits in widths if is_thorough else [draw.choice(widths)]:
        check_schedule(device, folder, draw, precision=precision, kv_bits=kv_bits)
