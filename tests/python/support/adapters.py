"""Writing LoRA adapters with PEFT and mlx-lm, and comparing with their logits."""

import json

import numpy as np
from command import mean_kl, worst_row_error
from model_library import EXACT, logits_on, steady_logits
from tiny_models import TOKENS, judge_logits

PROMPT, MIXED = TOKENS[:44], dict(prefill=40, chunk=37)


def write_peft(folder, judge, **settings):
    """Returns PEFT's logits."""
    import peft
    import torch

    torch.manual_seed(0)
    usual = dict(r=5, lora_alpha=7, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(judge, peft.LoraConfig(**usual | settings)).eval()
    adapted.save_pretrained(folder)
    with torch.no_grad():
        return judge_logits(adapted, PROMPT)


def check(base, adapter, device, expected):
    exact = logits_on(device, base, PROMPT, adapter=adapter, precision=EXACT, **MIXED)
    assert worst_row_error(exact, expected) <= 2e-4
    assert mean_kl(steady_logits(device, base, PROMPT, adapter=adapter, **MIXED), expected) <= 5e-3
    assert worst_row_error(np.load(base / "reference.npy")[: len(PROMPT)], expected) > 0.01


def write_mlx_lm(folder, base):
    """Adapts all of the last layer, and returns mlx-lm's logits."""
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm.tuner.utils import linear_to_lora_layers
    from mlx_lm.utils import load_model

    judge, _ = load_model(base)
    judge.set_dtype(mx.float32)
    judge.freeze()
    parameters = dict(rank=4, scale=3.0, dropout=0.0)
    linear_to_lora_layers(judge, 1, parameters)
    mx.random.seed(0)
    pairs = {
        k: mx.random.normal(x.shape) / 16 for k, x in tree_flatten(judge.trainable_parameters())
    }
    judge.load_weights(list(pairs.items()), strict=False)
    mx.save_safetensors(str(folder / "adapters.safetensors"), pairs)
    config = dict(fine_tune_type="lora", num_layers=1, lora_parameters=parameters)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return np.array(judge(mx.array([PROMPT]))[0])
