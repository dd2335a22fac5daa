"""Small random Gemma 4 models that take images, kept as vision_models.py keeps its own.

python tests/python/support/gemma_vision_models.py FOLDER
"""

import hashlib
import json
import shutil
import sys
import zlib
from pathlib import Path

import converters
import numpy as np
import vision_models
from pictures import picture
from vision_models import load_judge, pictures_of

SPECIAL = ["<|turn>", "<turn|>", "<|image>", "<image|>", "<|image|>"]
OPEN, CLOSE, IMAGE = range(258, 261)
BUDGET, PATCH = 70, 4
# The second is too thin to be scaled to its budget.
PICTURES = [(431, 250), (2, 190)]
# An image is longer than the window.
TEXT = dict(vocab_size=261, hidden_size=64, intermediate_size=64, sliding_window=40, head_dim=32)
TEXT |= dict(num_attention_heads=4, num_key_value_heads=2, global_head_dim=64, num_hidden_layers=4)
TEXT |= dict(layer_types=["sliding_attention", "full_attention"] * 2, max_position_embeddings=4096)
EDGE = dict(hidden_size_per_layer_input=32, vocab_size_per_layer_input=261, num_kv_shared_layers=2)
LARGE = dict(hidden_size_per_layer_input=0, use_bidirectional_attention="vision")
TOWER = dict(hidden_size=64, intermediate_size=80, num_hidden_layers=2, patch_size=PATCH)
TOWER |= dict(num_attention_heads=2, num_key_value_heads=2, position_embedding_size=256)
DIRECT = dict(mm_embed_dim=48, output_proj_dims=48, mm_posemb_size=80, patch_size=PATCH)
# The model type, and what differs in the text model and in the tower. Real heads have 64 or 72.
KINDS = {
    "edge": ("gemma4", EDGE, TOWER | dict(head_dim=32, use_clipped_linears=True)),
    "large": ("gemma4", LARGE, TOWER | dict(head_dim=72, standardize=True)),
    "unified": ("gemma4_unified", {}, DIRECT),
}
NAMES = [*KINDS, *(f"{kind}-gguf" for kind in KINDS), "large-mlx4"]


def version():
    return hashlib.sha256(
        Path(__file__).read_bytes() + vision_models.version().encode()
    ).hexdigest()[:8]


def make_processor(patch_size=PATCH, **changes):
    from transformers import Gemma4ImageProcessorPil

    return Gemma4ImageProcessorPil(patch_size=patch_size, **dict(max_soft_tokens=BUDGET) | changes)


def randomise(name, values):
    if name.endswith(("_min", "_max")):
        values.uniform_(0.8, 1.6).mul_(-1 if name.endswith("_min") else 1)
    elif values.ndim == 2:
        values.normal_(0, values.shape[1] ** -0.5)
    else:
        is_gain = values.ndim == 1 and not name.endswith("bias")
        values.normal_(float(is_gain), 0.3).div_(4 if "k_norm" in name else 1)


def write_model(folder, kind):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    model_type, text, tower = KINDS[kind]
    settings = dict(text_config=TEXT | text, vision_config=tower, image_token_id=IMAGE)
    if kind == "unified":  # llama.cpp's converter needs one
        settings["audio_config"] = {}
    torch.manual_seed(zlib.crc32(kind.encode()))
    model = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
    )
    for name, values in model.state_dict().items():
        randomise(name, values)
    model.bfloat16().save_pretrained(folder)
    make_processor().save_pretrained(folder)
    vision_models.write_tokenizer(folder, SPECIAL)
    template = converters.llama_cpp() / "models/templates/google-gemma-4-31B-it.jinja"
    shutil.copy(template, folder / "chat_template.jinja")


def judge_logits(judge, tokens, paths):
    """Returns the tokens, with each IMAGE made a run, and their logits."""
    import torch
    from transformers.image_utils import load_image

    # The processor of the model without blocks needs torchvision. It joins each token's patches.
    is_unified = "unified" in judge.config.model_type
    processor = make_processor(3 * PATCH, pooling_kernel_size=1) if is_unified else make_processor()
    inputs = dict(processor([load_image(str(path)) for path in paths], return_tensors="pt"))
    counts = iter(inputs.pop("num_soft_tokens_per_image"))
    ids = torch.tensor([[t for t in tokens for _ in range(next(counts) if t == IMAGE else 1)]])
    # The masks that generating uses: that model's forward() would let full layers see ahead too.
    shape = torch.empty(*ids.shape, 1)
    masks = judge.create_masks_for_generate(
        judge.config, shape, None, None, None, (ids == IMAGE).int()
    )
    return ids[0].numpy(), judge(ids, attention_mask=masks, **inputs).logits[0].numpy()


def make(root, names):
    from PIL import Image

    text, shown = [zlib.crc32(bytes([i])) % 256 for i in range(40)], [OPEN, IMAGE, CLOSE]
    results, jobs, originals = {}, [], []
    for name in names:
        folder = root / f"images-gemma4-{name}"
        shutil.rmtree(folder, ignore_errors=True)
        write_model(folder, name.split("-")[0])
        judge = load_judge(folder)
        if "mlx" in name:
            vision_models.convert_to_mlx(folder, judge)
        if "gguf" in name:
            originals += folder.iterdir()
            tokens = {"tokenizer.ggml.tokens": [*map(str, range(256)), *SPECIAL]}
            jobs.append((folder, folder / "model.gguf", "ALL_F32", dict(keys=tokens)))
            jobs.append((folder, folder / "mmproj-F32.gguf", "ALL_F32", {}))
        for path, size in zip(pictures_of(folder), PICTURES, strict=True):
            Image.fromarray(picture(*size)).save(path)
        prompt = text[:5] + shown + text[5:12] + shown + text[12:]
        results[folder] = judge_logits(judge, prompt, pictures_of(folder))
    if jobs:
        converters.convert_to_gguf(jobs)
    for path in originals:
        path.unlink()
    for folder, (tokens, reference) in results.items():
        np.save(folder / "tokens.npy", tokens)
        np.save(folder / "reference.npy", reference)


def find_or_make(root, name):
    """Starting llama.cpp's converter is slow, so it makes every missing GGUF model at once."""
    wanted = [n for n in NAMES if n == name or ("gguf" in n and "gguf" in name)]
    make(root, [n for n in wanted if not (root / f"images-gemma4-{n}" / "reference.npy").exists()])
    return root / f"images-gemma4-{name}"


if __name__ == "__main__":
    for model_name in NAMES:
        print(find_or_make(Path(sys.argv[1]), model_name))
