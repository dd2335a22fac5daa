"""Each kind of cache and layer under the scheduler: a reply is what it is alone."""

import pytest
from family_folders import model
from package import planish
from tiny_models import TOKENS

NAMES = ["gemma4-edge-mlx4", "gemma4-moe-gguf", "gpt-oss-mxfp4", "deepseek3-mlx4"]
NAMES += ["nemotron-h-moe-mlx4", "lfm2-moe-gguf", "ministral3-mlx4", "phi3-gguf"]
# Prompts that share one or two pages, and that repeat themselves, so that lookup has guesses.
PROMPTS = [TOKENS[:length] + [7, 8, 9] * i for i, length in enumerate([130, 139, 70, 5, 129, 64])]


def essence(reply):
    return reply.tokens, reply.logprobs


@pytest.mark.parametrize("name", NAMES)
def test_mixed_passes_shared_prefixes_and_drafts_change_no_reply(device, name):
    each = [
        dict(seed=i, temperature=i % 2, max_tokens=30, logprobs=True, ignore_eos=True)
        for i in range(6)
    ]
    plain = planish.load(model(name), device=device)
    alone = [plain.generate(p, draft_tokens=0, **x) for p, x in zip(PROMPTS, each, strict=True)]
    for draft in (None, plain):
        served = planish.load(model(name), device=plain.device, chunk=48, draft=draft)
        with served.engine(max_running=4) as engine:
            started = [
                engine.submit(p, draft_tokens=3, **x) for p, x in zip(PROMPTS, each, strict=True)
            ]
            replies = [generation.result() for generation in started]
        assert list(map(essence, replies)) == list(map(essence, alone))
        assert any(reply.reused_tokens for reply in replies)
    assert any(reply.accepted_tokens for reply in replies)
