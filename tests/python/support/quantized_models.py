"""Small random models as PyTorch's quantisers store them: FP8, AWQ, GPTQ and compressed-tensors.

compressed-tensors writes and decodes its own. mlx-lm decodes AWQ, and llama.cpp's converter decodes
GPTQ and FP8. Each folder holds what they decode to in decoded.npz, and transformers' logits on that
in reference.npy. They are kept as tiny_models.py keeps its own.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import converters
import numpy as np
import tiny_models
from tiny_models import TOKENS, Recipe, judge_logits, load_judge

WIDE = dict(hidden_size=256, intermediate_size=384, head_dim=48, num_attention_heads=8)
EXPERTS = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=128, mlp_only_layers=[1])
MOE = Recipe("qwen3_moe", WIDE | EXPERTS)
MOE_F16 = Recipe("qwen3_moe", WIDE | EXPERTS, dtype="float16")
JOINED = Recipe("phi3", WIDE | dict(head_dim=32, num_hidden_layers=1), dtype="float16")
DENSE = Recipe("qwen2", WIDE | dict(head_dim=32), dtype="float16")
UNEVEN = Recipe("phi3", JOINED.settings | dict(intermediate_size=352), dtype="float16")


def words(*shape):
    import torch

    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def scales_near(size, *shape):
    import torch

    return size * (0.5 + torch.rand(shape))


def fp8(weight, block):
    """As transformers and DeepSeek have it. Without a block, as Ministral 3 is published."""
    import torch

    grid = (
        [-(-size // side) for size, side in zip(weight.shape, block, strict=True)] if block else []
    )
    scales = scales_near(weight.float().std() / 64, *grid)
    parts = dict(weight=(64 * torch.randn(weight.shape)).to(torch.float8_e4m3fn))
    parts["weight_scale_inv"] = scales if block else scales.bfloat16()
    if not block:
        parts["activation_scale"] = torch.tensor(0.5)
    return parts, None, dict(quant_method="fp8", weight_block_size=block)


def shuffled(columns):
    """Act-order follows a linear's input, so here linears of one width have the same."""
    import torch

    return torch.randperm(columns, generator=torch.Generator().manual_seed(columns))


def gptq(weight, bits, group, sym, version="gptq", order=None):
    import torch
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32

    rows, columns = weight.shape
    size = columns if group < 0 else group
    zeros = torch.randint(-3, 4, (-(-columns // size), rows), dtype=torch.int8) * (not sym)
    parts = dict(
        qweight=words(columns * bits // 32, rows),
        qzeros=pack_to_int32(zeros - int(version == "gptq"), bits).contiguous(),
        scales=scales_near(3 * weight.float().std() / 2**bits, *zeros.shape).to(weight.dtype),
        g_idx=(order or torch.arange)(columns).int() // size,
    )
    settings = dict(bits=bits, group_size=group, sym=sym, desc_act=group < 0 or bool(order))
    return parts, None, settings | dict(quant_method="gptq", checkpoint_format=version)


def awq(weight, group):
    import mlx.core as mx
    import torch
    from mlx_lm.utils import _transform_awq_weights

    rows, columns = weight.shape
    scales = scales_near(weight.float().std() / 6, columns // group, rows).half()
    parts = dict(qweight=words(columns, rows // 8), qzeros=words(len(scales), rows // 8))
    settings = dict(quant_method="awq", bits=4, group_size=group, version="gemm", zero_point=True)
    given = {
        f"a.{k}": mx.array(x.numpy()) for k, x in (parts | dict(scales=scales.float())).items()
    }
    converted, _ = _transform_awq_weights(given, settings)
    arrays = (converted[f"a.{name}"] for name in ("weight", "scales", "biases"))
    decoded = torch.from_numpy(np.array(mx.dequantize(*arrays, group_size=group, bits=4)))
    return parts | dict(scales=scales), decoded, settings


def compressed(weight, preset, format, **changes):
    import torch
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import dequantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = args = scheme.weights.model_copy(update=changes)
    rows, columns = weight.shape
    block = dict(tensor=[rows, columns], channel=[1, columns], block=args.block_structure)
    height, width = block.get(args.strategy, [1, args.group_size])
    padded = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
    blocks = padded.view(len(padded) // height, height, -1, width)
    state = dict(weight=weight)
    if args.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    bounds = (
        bound.squeeze() if args.strategy == "tensor" else bound
        for bound in (blocks.amin((1, 3)), blocks.amax((1, 3)))
    )
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        *bounds, args, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(format)
    parts = compressor.compress(state, scheme)
    if "fp4" in format:  # the library's own decoding of these rounds to bf16
        scales = compressor._decompress_scale(parts["weight_scale"], torch.float32)
        codes = unpack_fp4_from_uint8(parts["weight_packed"], rows, columns, torch.float32)
        decoded = dequantize(
            codes, scales, args=args, global_scale=parts.get("weight_global_scale")
        )
    elif parts["weight_scale"].is_floating_point():
        wide = parts | dict(weight_scale=parts["weight_scale"].float())
        decoded = compressor.decompress(wide, scheme)["weight"]
    else:
        decoded = compressor.decompress(parts, scheme)["weight"]
    groups = dict(group_0=json.loads(scheme.model_dump_json()))
    settings = dict(quant_method="compressed-tensors", format=format, config_groups=groups)
    return parts, decoded.float(), settings


def actorder(weight, preset):
    """compressed-tensors has dropped g_idx, so it gets the columns as they are once sorted."""
    import torch
    from compressed_tensors.compressors.pack_quantized import helpers

    parts, decoded, settings = compressed(weight, preset, "pack-quantized")
    scheme = settings["config_groups"]["group_0"]["weights"]
    scheme["actorder"], bits = "group", scheme["num_bits"]
    places = shuffled(weight.shape[1])
    codes = helpers.unpack_from_int32(parts["weight_packed"], bits, weight.shape)
    parts["weight_packed"] = helpers.pack_to_int32(codes[:, places], bits)
    parts["weight_g_idx"] = (places // scheme["group_size"]).to(torch.int32)
    return parts, decoded[:, places], settings


def modelopt(weight):
    """NVFP4 under NVIDIA's names, with nothing about it in config.json."""
    parts, decoded, _ = compressed(weight, "NVFP4A16", "nvfp4-pack-quantized")
    scale = 1 / parts["weight_global_scale"][0]
    renamed = dict(weight=parts["weight_packed"], weight_scale=parts["weight_scale"])
    return renamed | dict(weight_scale_2=scale, input_scale=scale.clone()), decoded, None


def scheme(preset, format, **changes):
    return partial(compressed, preset=preset, format=format, **changes)


RECIPES = {
    "fp8-block": (MOE, partial(fp8, block=[128, 128])),
    "fp8-tensor": (JOINED, partial(fp8, block=None)),
    "awq": (MOE_F16, partial(awq, group=128)),
    "awq-joined": (JOINED, partial(awq, group=64)),
    "gptq4": (MOE_F16, partial(gptq, bits=4, group=128, sym=True)),
    "gptq4-g32": (JOINED, partial(gptq, bits=4, group=32, sym=True)),
    "gptq4-zeros": (JOINED, partial(gptq, bits=4, group=128, sym=False)),
    "gptq8": (JOINED, partial(gptq, bits=8, group=128, sym=True)),
    "gptq8-v2-channel": (MOE, partial(gptq, bits=8, group=-1, sym=False, version="gptq_v2")),
    "gptq4-act": (DENSE, partial(gptq, bits=4, group=128, sym=True, order=shuffled)),
    "gptq8-act-zeros": (UNEVEN, partial(gptq, bits=8, group=64, sym=False, order=shuffled)),
    "ct-w4-act": (JOINED, partial(actorder, preset="W4A16_ASYM")),
    "ct-w4": (MOE, scheme("W4A16", "pack-quantized")),
    "ct-w4-zeros": (JOINED, scheme("W4A16_ASYM", "pack-quantized")),
    "ct-w8-channel": (MOE, scheme("W8A16", "pack-quantized", strategy="channel", group_size=None)),
    "ct-int8": (JOINED, scheme("W8A8", "int-quantized")),
    "ct-int8-zeros": (JOINED, scheme("W8A8", "int-quantized", symmetric=False)),
    "ct-fp8-tensor": (MOE, scheme("FP8", "float-quantized")),
    "ct-fp8-channel": (JOINED, scheme("FP8_DYNAMIC", "float-quantized")),
    "ct-fp8-block": (JOINED, scheme("FP8_BLOCK", "float-quantized")),
    "ct-mxfp8": (JOINED, scheme("MXFP8A16", "mxfp8-quantized")),
    "ct-mxfp4": (MOE, scheme("MXFP4A16", "mxfp4-pack-quantized")),
    "ct-nvfp4": (MOE, scheme("NVFP4A16", "nvfp4-pack-quantized")),
    "modelopt-nvfp4": (JOINED, modelopt),
}


def version():
    return hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


def write_quantized(folder, recipe, quantise):
    """Returns what the weights decode to, or None if that is for llama.cpp's converter to say."""
    from safetensors.torch import load_file, save_file

    tiny_models.write_model(folder, recipe)
    stored, decoded = {}, {}
    for name, weight in load_file(folder / "model.safetensors").items():
        # The head's rows are odd in number, and AWQ and GPTQ need whole words of them.
        takes_head = getattr(quantise, "func", None) not in (awq, gptq)
        if name.endswith("_proj.weight") or (name == "lm_head.weight" and takes_head):
            parts, decoded[name], settings = quantise(weight)
            stored |= {
                name.removesuffix("weight") + part: x.contiguous() for part, x in parts.items()
            }
        else:
            stored[name], decoded[name] = weight, weight.float()
    save_file(stored, folder / "model.safetensors", dict(format="pt"))
    config = json.loads((folder / "config.json").read_text())
    extra = dict(quantization_config=settings) if settings else {}
    (folder / "config.json").write_text(json.dumps(config | extra))
    return None if any(x is None for x in decoded.values()) else decoded


def write_reference(folder):
    from safetensors.numpy import save_file

    config = json.loads((folder / "config.json").read_text())
    config.pop("quantization_config", None)
    with tempfile.TemporaryDirectory() as plain:
        Path(plain, "config.json").write_text(json.dumps(config))
        decoded = {k: np.ascontiguousarray(x) for k, x in np.load(folder / "decoded.npz").items()}
        save_file(decoded, Path(plain, "model.safetensors"), dict(format="pt"))
        np.save(folder / "reference.npy", judge_logits(load_judge(plain), TOKENS))


def find_or_make(root, name):
    """Starting llama.cpp's converter is slow, so this makes every missing model at once."""
    missing = [root / each for each in RECIPES if not (root / each / "reference.npy").exists()]
    left = []
    for folder in missing:
        shutil.rmtree(folder, ignore_errors=True)
        if decoded := write_quantized(folder, *RECIPES[folder.name]):
            np.savez(folder / "decoded.npz", **{k: x.numpy() for k, x in decoded.items()})
        else:
            left.append((folder, folder / "decoded.npz", "ALL_F32", {}))
    if left:
        converters.convert_to_gguf(left)
    for folder in missing:
        write_reference(folder)
    return root / name


if __name__ == "__main__":
    for recipe_name in RECIPES:
        print(find_or_make(Path(sys.argv[1]), recipe_name))
