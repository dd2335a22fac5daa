"""Small random models of the families with experts, recurrent layers or a multimodal layout.

transformers writes each one, and mlx-lm or llama.cpp's converter may then quantise it. Its weights
lie on the grid that the converter will choose, so nothing is lost, and reference.npy stays
transformers' logits on the original. They are kept as tiny_models.py keeps its own:

    python tests/python/support/family_models.py FOLDER
"""

import hashlib
import json
import math
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import converters
import family_recipes
import numpy as np
from family_recipes import CHAT_TOKENS, GEMMA4_TOWER, PUBLISHED, QWEN_TOWER, SIGLIP
from tiny_models import SIZES, TOKENS, judge_logits

RECIPES = family_recipes.RECIPES | PUBLISHED
# The lowest and highest code of each format's blocks.
GRIDS = {"Q8_0": (-127, 127), "mlx8": (-128, 127), "mlx4": (-8, 7)}
ROUTERS = ("mlp.gate.weight", "shared_expert_gate.weight", "router.weight", "router.proj.weight")
ROUTERS += ("feed_forward.gate.weight",)


def version():
    sources = Path(__file__).read_bytes() + repr(RECIPES).encode()
    return hashlib.sha256(sources).hexdigest()[:8]


def put_on_grid(matrix, spread, lowest, highest):
    """Makes each element a code times a power of two, with both extreme codes in each block."""
    step = 2.0 ** round(math.log2(3 * spread / highest))
    blocks = matrix.div_(step).round_().clamp_(lowest, highest).view(-1, 32)
    blocks[:, 3], blocks[:, 20] = lowest, highest
    matrix.mul_(step)


def put_on_grid_both_ways(matrix, spread, lowest, highest):
    """The same, for a matrix that a converter transposes."""
    put_on_grid(matrix, spread, lowest, highest)
    ends = matrix[0, 3].item(), matrix[0, 20].item()
    for row in range(32):
        blocks = matrix.view(-1, 32, matrix.shape[1] // 32, 32)[:, row]
        blocks[..., (row + 3) % 32], blocks[..., (row + 20) % 32] = ends


def as_mxfp4(stack):
    """The blocks and scales of gpt-oss's [E, K, N] stack, by MLX, and what they decode to."""
    import mlx.core as mx
    import torch

    rows = mx.array(stack.float().transpose(1, 2).contiguous().numpy())
    codes, scales = mx.quantize(rows, mode="mxfp4")
    decoded = np.array(mx.dequantize(codes, scales, mode="mxfp4", dtype=mx.float32))
    blocks = np.array(codes).view(np.uint8).reshape(*scales.shape, 16)
    return [torch.from_numpy(x) for x in (blocks, np.array(scales), decoded.transpose(0, 2, 1))]


def randomise(name, values, recipe):
    offset_norms = recipe.model_type.startswith(("gemma3", "qwen3_5")) and "attn.norm" not in name
    is_gain = "norm" in name and not offset_norms or name.endswith(("scale", "layer_scalar"))
    is_vector = values.ndim == 1 or name.endswith("_bias")
    if is_vector or "conv1d" in name or "conv.conv" in name or "vis" in name:
        # Few enough bits that adding one is exact in bf16.
        mean = 1.0 if is_gain else -1.0 if "A_log" in name else 0.0
        values.normal_(mean, 0.3).mul_(64).round_().div_(64)
        if recipe.loudness != 1 and "feedforward_layernorm" in name:
            values.mul_(16 * recipe.loudness)
        if recipe.model_type.startswith("gemma4") and "k_norm" in name:
            values.div_(16)  # nothing else scales its scores
        if recipe.model_type == "gpt_oss" and name.endswith(("sinks", "gate_up_proj_bias")):
            values.mul_(16)  # so that sinks matter, and the gate's limit is passed
        if recipe.model_type == "gpt_oss" and "down_proj_bias" in name:
            values.div_(4)
        return
    spread = values.shape[-1] ** -0.5
    values.normal_(0, spread)
    if recipe.model_type == "gpt_oss" and "down_proj" in name:
        values.div_(32)  # for a gate that is so far open
    if recipe.mxfp4 and ".experts." in name:
        values.copy_(as_mxfp4(values)[2])
    elif recipe.target in GRIDS and "projector" not in name:
        grid = "mlx8" if name.endswith(ROUTERS) and recipe.target == "mlx4" else recipe.target
        (put_on_grid_both_ways if "kv_b_proj" in name else put_on_grid)(
            values, spread, *GRIDS[grid]
        )


def settings_of(recipe):
    if recipe.whole:
        return recipe.settings
    text = SIZES | recipe.settings
    if not recipe.multimodal:
        return text | dict(model_type=recipe.model_type)
    tower = SIGLIP | dict(image_size=28, patch_size=14) if recipe.model_type == "gemma3" else {}
    pixtral = SIGLIP | dict(image_size=28, patch_size=14) if recipe.text_type else {}
    return dict(
        model_type=recipe.model_type,
        text_config=text | dict(model_type=recipe.text_type or f"{recipe.model_type}_text"),
        vision_config=GEMMA4_TOWER
        if recipe.model_type == "gemma4"
        else tower or pixtral or QWEN_TOWER,
        tie_word_embeddings=text["tie_word_embeddings"],
        **(dict(mm_tokens_per_image=4, vocab_size=text["vocab_size"]) if tower else {}),
        **(dict(vocab_size=text["vocab_size"]) if recipe.model_type == "gemma4" else {}),
    )


def rearrange(folder, recipe):
    """What published checkpoints have, and transformers reads but does not write."""
    import torch
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    if recipe.old_config:
        config = settings_of(recipe) | dict(architectures=config["architectures"])
    elif recipe.model_type.startswith("qwen3_5"):
        config.get("text_config", config)["full_attention_interval"] = 2
    for name, values in list(tensors.items()):
        if recipe.experts == "transposed" and ".experts." in name:
            tensors[name] = values.transpose(1, 2).contiguous()
        if recipe.speculative and "language_model.layers.1." in name:
            tensors["mtp.layers.0." + name.split("layers.1.")[1]] = values.clone()
        if recipe.mxfp4 and name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            tensors[name + "_blocks"], tensors[name + "_scales"], decoded = as_mxfp4(values)
            assert decoded.equal(tensors.pop(name).float())
            config["quantization_config"] = dict(quant_method="mxfp4")
        if "num_kv_shared_layers" in recipe.settings and "layers.2.self_attn.k_" in name:
            tensors[name.replace("layers.2.", "layers.5.")] = values.clone()
        if recipe.speculative and name.startswith("model.layers.1."):
            extra = f"model.layers.{config['num_hidden_layers']}."
            tensors[name.replace("model.layers.1.", extra)] = values.clone()
            tensors[extra + "eh_proj.weight"] = torch.ones(128, 256, dtype=torch.bfloat16)
    if recipe.speculative and recipe.multimodal:
        tensors["mtp.fc.weight"] = torch.ones(128, 256, dtype=torch.bfloat16)
        for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            tensors[f"mtp.{norm}.weight"] = torch.zeros(128, dtype=torch.bfloat16)
        config["text_config"]["mtp_num_hidden_layers"] = 1
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))
    (folder / "config.json").write_text(json.dumps(config))


def write_original(folder, recipe):
    """Returns the logits for TOKENS."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    settings = json.dumps(settings_of(recipe))
    torch.manual_seed(zlib.crc32(settings.encode()))
    kind = AutoModelForImageTextToText if recipe.multimodal else AutoModelForCausalLM
    config = AutoConfig.for_model(**json.loads(settings))
    model = kind.from_config(config, attn_implementation="eager").requires_grad_(False).eval()
    learned = [(n, x) for n, x in model.named_buffers() if n.endswith(("_bias", "layer_scalar"))]
    for name, values in [*model.named_parameters(), *learned]:
        randomise(name, values.data, recipe)
        values.data = values.data.bfloat16().float()
    reference = judge_logits(model, TOKENS)
    model.bfloat16().save_pretrained(folder, save_original_format=recipe.experts == "apart")
    rearrange(folder, recipe)
    return reference


def write_chat_files(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CHAT_TOKENS[:2])
    tokenizer.add_tokens(CHAT_TOKENS[2:])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = converters.llama_cpp() / "models/templates/Qwen3.5-4B.jinja"
    shutil.copy(template, folder / "chat_template.jinja")


def convert_to_mlx(folder, bits):
    from mlx_lm import utils

    model, config = utils.load_model(folder)
    model, config = utils.quantize_model(model, config, 64, bits)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")


def make(root, names):
    references, jobs = {}, []
    with tempfile.TemporaryDirectory() as originals:
        for name in names:
            recipe, folder = RECIPES[name], root / name
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            is_gguf = recipe.target in ("Q8_0", "F32")
            source = Path(originals, name) if is_gguf else folder
            references[name] = write_original(source, recipe)
            if is_gguf:
                # Gemma's converter cuts the embedding to the size of the tokenizer.
                vocabulary = dict(model=dict(vocab=[""] * SIZES["vocab_size"]), added_tokens=[])
                (source / "tokenizer.json").write_text(json.dumps(vocabulary))
                kind = "ALL_F32" if recipe.target == "F32" else "MOSTLY_Q8_0"
                jobs.append((source, folder / "model.gguf", kind, recipe.options))
            elif recipe.target:
                convert_to_mlx(folder, int(recipe.target[-1]))
            elif recipe.chat:
                write_chat_files(folder)
        if jobs:
            converters.convert_to_gguf(jobs)
    for name, reference in references.items():
        np.save(root / name / "reference.npy", reference)


def find_or_make(root, name):
    """Starting llama.cpp's converter is slow, so it makes every missing GGUF model at once."""
    wanted = [n for n in RECIPES if n == name or ("gguf" in n and "gguf" in name)]
    make(root, [n for n in wanted if not (root / n / "reference.npy").exists()])
    return root / name


if __name__ == "__main__":
    for recipe_name in RECIPES:
        print(find_or_make(Path(sys.argv[1]), recipe_name))
