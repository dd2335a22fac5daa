"""Small random encoders in each file format, and transformers' embeddings to judge them by."""

import json
import string

import numpy as np

SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = string.ascii_lowercase + string.digits
TOKENS = [*SPECIAL, *LETTERS, *(f"##{c}" for c in LETTERS), "the", "cafe", "##ing", ".", "?"]
POSITIONS = 100
# Each pooling by its name, its flag in older files, and what it makes of [tokens, hidden].
POOLINGS = {
    "mean": ("mean_tokens", lambda x: x.mean(0)),
    "cls": ("cls_token", lambda x: x[0]),
    "lasttoken": ("lasttoken", lambda x: x[-1]),
    "max": ("max_tokens", lambda x: x.max(0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x: x.sum(0) / len(x) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda x: np.average(x, 0, range(1, len(x) + 1))),
}


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def make_tokenizer(lowercase=True):
    from tokenizers.implementations import BertWordPieceTokenizer

    return BertWordPieceTokenizer({token: i for i, token in enumerate(TOKENS)}, lowercase=lowercase)


def write_modules(folder, pooling, kinds=("Pooling", "Normalize")):
    paths = {"Transformer": ""} | {kind: f"{i + 1}_{kind}" for i, kind in enumerate(kinds)}
    modules = [
        dict(idx=i, name=str(i), path=path, type=f"sentence_transformers.models.{kind}")
        for i, (kind, path) in enumerate(paths.items())
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", dict(word_embedding_dimension=64) | pooling)


def write_encoder(folder, model_type="bert", classifier=False, **settings):
    """Returns the model, whose weights are what the folder holds."""
    import torch
    from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

    sizes = dict(hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4)
    sizes |= dict(vocab_size=len(TOKENS), max_position_embeddings=POSITIONS, pad_token_id=1)
    torch.manual_seed(0)
    kind = AutoModelForSequenceClassification if classifier else AutoModel
    model = kind.from_config(AutoConfig.for_model(model_type, **sizes | settings))
    for name, values in model.named_parameters():
        spread = values.shape[1] ** -0.5 if values.ndim == 2 else 0.3
        values.data.normal_(1.0 if "LayerNorm.weight" in name else 0.0, spread)
    model.save_pretrained(folder)
    make_tokenizer().save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        dict(tokenizer_class="PreTrainedTokenizerFast", pad_token="[PAD]", model_max_length=10**30),
    )
    if not classifier:
        write_modules(folder, dict(pooling_mode_mean_tokens=True))
    return model.eval().requires_grad_(False)


def write_reranker(folder, model_type="bert", **settings):
    model = write_encoder(folder, model_type, True, **dict(num_labels=1) | settings)
    if model_type == "bert":
        write_json(folder / "tokenizer_config.json", dict(tokenizer_class="BertTokenizer"))
    return model


def judge(model, texts, pooling="mean", normalize=True, length=POSITIONS, tokenizer=None):
    import torch

    tokenizer = tokenizer or make_tokenizer()
    tokenizer.enable_truncation(length)
    states = [model(torch.tensor([tokenizer.encode(t).ids]))[0][0].numpy() for t in texts]
    vectors = np.array([POOLINGS[pooling][1](state) for state in states])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if normalize else vectors


def quantise_with_mlx(folder, model, bits, group):
    """Replaces the folder's matrices, and the model's by what those decode to."""
    import mlx.core as mx
    import torch

    stored = {}
    for name, values in model.named_parameters():
        stored[name] = mx.array(values.numpy())
        if values.ndim == 2:
            parts = mx.quantize(stored[name], group_size=group, bits=bits)
            names = [name.replace("weight", part) for part in ("weight", "scales", "biases")]
            stored |= zip(names, parts, strict=True)
            values.data = torch.tensor(np.array(mx.dequantize(*parts, group_size=group, bits=bits)))
    mx.save_safetensors(str(folder / "model.safetensors"), stored, {"format": "mlx"})
    config = model.config.to_dict() | dict(quantization=dict(bits=bits, group_size=group))
    write_json(folder / "config.json", config)


def convert_to_gguf(path, model, kind, pooling):
    """Writes what llama.cpp's converter does, and gives the model what that decodes to."""
    import gguf
    import torch
    from gguf_files import decode, write_gguf

    config, tensors = model.config, {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config.num_hidden_layers)
    for name, values in model.named_parameters():
        if not name.startswith("pooler"):
            own = kind if values.ndim == 2 else gguf.GGMLQuantizationType.F32
            blocks = gguf.quantize(values.numpy(), own)
            tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = (blocks, own)
            values.data = torch.from_numpy(decode(blocks, own))

    def describe(writer):
        writer.add_block_count(config.num_hidden_layers)
        writer.add_context_length(POSITIONS)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_layer_norm_eps(config.layer_norm_eps)
        writer.add_causal_attention(False)
        writer.add_pooling_type(pooling)
        writer.add_tokenizer_model("bert")
        words = [t[2:] if t.startswith("##") else f"\u2581{t}" for t in TOKENS[len(SPECIAL) :]]
        writer.add_token_list(SPECIAL + words)
        kinds = [gguf.TokenType.CONTROL] * len(SPECIAL) + [gguf.TokenType.NORMAL] * len(words)
        writer.add_token_types(kinds)

    return write_gguf(path, "bert", tensors, describe)
