"""Writes fuzz_model's seeds from the small test models: model_seeds.py FOLDER"""

import json
import struct
import sys
import tempfile
from pathlib import Path

import embedding_models
from family_folders import model
from raw_files import safetensors_header

WEIGHTS = "model.safetensors"
# In the fuzzer's order.
NAMES = ["config.json", WEIGHTS, "adapter_config.json", "adapter_model.safetensors"]
NAMES += ["adapters.safetensors", "tokenizer.json", "modules.json", "1_Pooling/config.json"]
DECODERS = ["gemma4-edge", "gemma4-moe", "gpt-oss", "gpt-oss-mxfp4", "deepseek3", "glm-flash"]
DECODERS += [
    "ministral3",
    "nemotron-h-moe",
    "lfm2-moe",
    "phi-long",
    "phi4-mini-mlx4",
    "qwen3.5-text",
]
DECODERS += ["lfm2"]


def files_of(folder):
    files = {name: (folder / name).read_bytes() for name in NAMES if (folder / name).exists()}
    [length] = struct.unpack_from("<Q", files[WEIGHTS])
    return files | {WEIGHTS: files[WEIGHTS][8 : 8 + length]}


def adapters_for(files):
    """One as PEFT writes it and one as mlx-lm does, for each weight of the first layer's MLP."""
    tensors = json.loads(files[WEIGHTS])
    shapes = {name[:-7]: x["shape"] for name, x in tensors.items() if "layers.0.mlp" in name}
    peft, mlx = {}, {}
    for module, (rows, columns) in shapes.items():
        peft[f"base_model.model.{module}.lora_A.weight"] = "F16", [2, columns]
        peft[f"base_model.model.{module}.lora_B.weight"] = "F16", [rows, 2]
        mlx |= {f"{module}.lora_a": ("F32", [columns, 2]), f"{module}.lora_b": ("F32", [2, rows])}
    rows, columns = tensors["lm_head.weight"]["shape"]
    head = dict(lora_A=[2, columns], lora_B=[rows, 2], base_layer=[rows, columns])
    peft |= {f"base_model.model.lm_head.{k}.weight": ("F16", x) for k, x in head.items()}
    return with_adapters(files, peft, mlx)


def adapters_for_stacks(files):
    """For DeepSeek's experts, together and one at a time, and its latent attention."""
    pairs = {"1.mlp.experts.base_layer": (24, 128, 128), "1.mlp.experts": (24, 64, 128)}
    pairs |= {"2.mlp.experts.3.down_proj": (2, 64, 128), "0.self_attn.kv_b_proj": (2, 128, 448)}
    peft = {}
    for module, (ranks, columns, rows) in pairs.items():
        peft[f"model.layers.{module}.lora_A.weight"] = "F16", [ranks, columns]
        peft[f"model.layers.{module}.lora_B.weight"] = "F16", [rows, ranks]
    module = "model.layers.1.mlp.switch_mlp.down_proj"
    mlx = {f"{module}.lora_a": ("F32", [12, 2, 64]), f"{module}.lora_b": ("F32", [12, 128, 2])}
    return with_adapters(files, peft, mlx)


def with_adapters(files, peft, mlx):
    settings = dict(peft_type="LORA", lora_alpha=4, use_rslora=True, alpha_pattern={"down_proj": 3})
    settings |= dict(fine_tune_type="lora", lora_parameters=dict(scale=2.0))
    for name, pairs in [("adapter_model.safetensors", peft), ("adapters.safetensors", mlx)]:
        texts = {"adapter_config.json": settings, name: safetensors_header(pairs)[0]}
        yield files | {name: json.dumps(value).encode() for name, value in texts.items()}


def with_act_order(files):
    """The first layer's down_proj, as GPTQ stores it."""
    tensors = json.loads(files[WEIGHTS])
    tensors = {k: (x["dtype"], x["shape"]) for k, x in tensors.items() if k != "__metadata__"}
    module = "model.layers.0.mlp.down_proj"
    rows, columns = tensors.pop(f"{module}.weight")[1]
    parts = dict(qweight=("I32", [columns // 8, rows]), g_idx=("I32", [columns]))
    parts |= dict(qzeros=("I32", [columns // 32, rows // 8]), scales=("F16", [columns // 32, rows]))
    header = safetensors_header(tensors | {f"{module}.{k}": x for k, x in parts.items()})[0]
    config = json.loads(files["config.json"])
    config["quantization_config"] = dict(quant_method="gptq", desc_act=True)
    return files | {
        "config.json": json.dumps(config).encode(),
        WEIGHTS: json.dumps(header).encode(),
    }


def seeds():
    yield with_act_order(files_of(model("phi3")))
    yield from (files_of(model(name)) for name in DECODERS)
    yield from adapters_for(files_of(model("phi3")))
    yield from adapters_for_stacks(files_of(model("deepseek3-unusual")))
    for model_type in ("bert", "xlm-roberta", "mpnet"):
        for write in (embedding_models.write_encoder, embedding_models.write_reranker):
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), model_type)
                yield files_of(Path(folder))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for number, files in enumerate(seeds()):
        seed = b"\0".join(files.get(name, b"") for name in NAMES)
        (Path(sys.argv[1]) / f"seed-{number}").write_bytes(seed)
