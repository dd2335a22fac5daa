"""Small random models that take images, written by transformers, and a prompt for them.

As with tiny_models.py, each folder holds transformers' f32 logits, and a finished one is used as it
is:

    python tests/python/support/vision_models.py FOLDER
    PLANISH_TEST_MODELS=FOLDER pytest
"""

import hashlib
import json
import shutil
import sys
import zlib
from pathlib import Path

import converters
import numpy as np
import pictures
from pictures import picture

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
END, VISION_START, VISION_END, IMAGE = range(257, 261)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>{% endfor %}"
    "<|im_start|>{{ 'assistant\\n' }}"
)
# The first is shrunk, and the second, whose 80 is two and a half tokens, is only rounded.
PICTURES = [(431, 250), (80, 170)]
PROCESSOR = dict(
    patch_size=16,
    merge_size=2,
    image_mean=[0.5, 0.4, 0.6],
    image_std=[0.5, 0.3, 0.4],
    size=dict(shortest_edge=64 * 64, longest_edge=256 * 256),
)
ROPE = dict(rope_type="default", rope_theta=300.0, mrope_interleaved=True)
TEXT = dict(
    vocab_size=267,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=32,
    max_position_embeddings=4096,
    rope_parameters=ROPE | dict(mrope_section=[6, 5, 5]),
)
EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
HYBRID = dict(
    layer_types=["linear_attention", "full_attention", "linear_attention"],
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=32,
    linear_value_head_dim=32,
    head_dim=64,
    rope_parameters=ROPE | dict(mrope_section=[3, 3, 2], partial_rotary_factor=0.25),
)
TOWER = dict(
    depth=3,
    hidden_size=64,
    intermediate_size=80,
    num_heads=2,
    out_hidden_size=64,
    num_position_embeddings=49,
)
DEEP = dict(deepstack_visual_indexes=[0, 1])
# The model type, and what differs in the text model and in the tower. Real heads have 72 values.
RECIPES = {
    "qwen3-vl": ("qwen3_vl", {}, DEEP | dict(hidden_size=144)),
    "qwen3-vl-moe": ("qwen3_vl_moe", EXPERTS, DEEP),
    "qwen3.5-vl": ("qwen3_5", HYBRID, {}),
    "qwen3.5-vl-moe": (
        "qwen3_5_moe",
        HYBRID | EXPERTS | dict(shared_expert_intermediate_size=32),
        {},
    ),
    "qwen3-vl-mlx4": ("qwen3_vl", {}, DEEP),
    "qwen3-vl-gguf": ("qwen3_vl", {}, dict(deepstack_visual_indexes=[1, 2])),
    "qwen3.5-vl-gguf": ("qwen3_5", HYBRID, {}),
}


def version():
    sources = Path(__file__).read_bytes() + Path(pictures.__file__).read_bytes()
    return hashlib.sha256(sources).hexdigest()[:8]


def make_processor(**changes):
    """The one that resizes with Pillow, whether or not torchvision is installed."""
    import transformers

    kind = getattr(transformers, "Qwen2VLImageProcessorPil", None)
    return (kind or transformers.Qwen2VLImageProcessor)(
        **json.loads(json.dumps(PROCESSOR | changes))
    )


def write_tokenizer(folder, special=SPECIAL):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_model(folder, name):
    """Returns the model in f32, with the weights that the folder holds in bf16."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    model_type, text, tower = RECIPES[name]
    ids = dict(image_token_id=IMAGE, video_token_id=IMAGE + 1, vision_start_token_id=VISION_START)
    settings = json.dumps(dict(text_config=TEXT | text, vision_config=TOWER | tower) | ids)
    torch.manual_seed(zlib.crc32(name.encode()))
    model = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(model_type, **json.loads(settings))
    )
    for weight, values in model.named_parameters():
        inputs = values.shape[-1] if "experts" in weight else values[0].numel()
        spread = inputs**-0.5 if values.ndim > 1 and "pos_embed" not in weight else 0.3
        # Qwen3.5 adds the one itself. A router that is unsure would turn on mere rounding.
        adds_one = "3_5" in model_type and "language" in weight and "linear_attn" not in weight
        is_scale = "norm" in weight and "weight" in weight and not adds_one
        values.data.normal_(float(is_scale), spread * (4 if ".gate." in weight else 1))
    model.bfloat16().save_pretrained(folder)
    make_processor().save_pretrained(folder)
    write_tokenizer(folder)
    return load_judge(folder)


def load_judge(folder):
    import torch
    from transformers import AutoModelForImageTextToText

    return AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    ).requires_grad_(False)


def convert_to_mlx(folder, judge):
    """Writes mlx-vlm's layout at 4 bits, and gives the judge what that decodes to."""
    import mlx.core as mx
    import torch

    stored = {}
    saved = judge.state_dict()
    buffers = [(name, values) for name, values in judge.named_buffers() if name in saved]
    for name, values in [*judge.named_parameters(), *buffers]:
        name = name.removeprefix("model.").replace("visual", "vision_tower")
        name = name.replace("language_model", "language_model.model")
        name = name.replace("lm_head", "language_model.lm_head")
        stored[name] = mx.array((values.movedim(1, -1) if values.ndim == 5 else values).numpy())
        if values.ndim == 2 and values.shape[1] % 64 == 0:
            parts = mx.quantize(stored[name], group_size=64, bits=4)
            names = [name.replace("weight", part) for part in ("weight", "scales", "biases")]
            stored |= zip(names, parts, strict=True)
            values.data = torch.tensor(np.array(mx.dequantize(*parts, group_size=64, bits=4)))
    mx.save_safetensors(str(folder / "model.safetensors"), stored, {"format": "mlx"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization"] = dict(bits=4, group_size=64)
    (folder / "config.json").write_text(json.dumps(config))


def convert_to_gguf(folder):
    """Replaces what is in the folder by the model and its mmproj file."""
    tokens = {"tokenizer.ggml.tokens": [*map(str, range(256)), *SPECIAL]}
    areas = dict(zip(("min", "max"), PROCESSOR["size"].values(), strict=True))
    limits = {f"clip.vision.image_{bound}_pixels": area for bound, area in areas.items()}
    files = {"model.gguf": tokens, "mmproj-F32.gguf": limits}
    originals = list(folder.iterdir())
    converters.convert_to_gguf(
        [(folder, folder / name, "ALL_F32", dict(keys=keys)) for name, keys in files.items()]
    )
    for path in originals:
        path.unlink()


def judge_inputs(tokens, paths, **processing):
    """What transformers' processor gives for tokens that have one IMAGE for each file."""
    import torch
    from transformers.image_utils import load_image

    inputs = make_processor(**processing)([load_image(str(p)) for p in paths], return_tensors="pt")
    counts = iter((inputs["image_grid_thw"].prod(1) // 4).tolist())
    ids = torch.tensor([[t for t in tokens for _ in range(next(counts) if t == IMAGE else 1)]])
    return dict(inputs, input_ids=ids, mm_token_type_ids=(ids == IMAGE).int())


def pictures_of(folder):
    return [folder / "wide.jpg", folder / "tall.png"]


def make(folder, name):
    from PIL import Image

    judge = write_model(folder, name)
    if "mlx" in name:
        convert_to_mlx(folder, judge)
    if "gguf" in name:
        convert_to_gguf(folder)
    for path, size in zip(pictures_of(folder), PICTURES, strict=True):
        Image.fromarray(picture(*size)).save(path)
    text, image = (
        [zlib.crc32(bytes([i])) % 256 for i in range(40)],
        [VISION_START, IMAGE, VISION_END],
    )
    inputs = judge_inputs(text[:5] + image + text[5:12] + image + text[12:], pictures_of(folder))
    np.save(folder / "tokens.npy", inputs["input_ids"][0].numpy())
    np.save(folder / "reference.npy", judge(**inputs).logits[0].numpy())


def find_or_make(root, name):
    folder = root / f"images-{name}"
    if not (folder / "reference.npy").exists():
        shutil.rmtree(folder, ignore_errors=True)
        make(folder, name)
    return folder


if __name__ == "__main__":
    for recipe_name in RECIPES:
        print(find_or_make(Path(sys.argv[1]), recipe_name))
