"""Tiny models that stand in for the manual's hub models, and the files that its samples name."""

import json
import shutil
from itertools import pairwise

import gguf
import numpy as np
import vision_models
from command import kept_model
from embedding_models import write_encoder, write_reranker
from gguf_files import write_gguf
from pictures import picture
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOOL_MODEL = "Qwen/Qwen3-0.6B"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
VISION_MODEL = "Qwen/Qwen3-VL-2B-Instruct"

CONTROLS = ["<|im_start|>", "<|im_end|>"]
REPLY = ["Yeast", "Ġmakes", "Ġgas", "Ġ.", "<|im_end|>"]
TOKENS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *REPLY[:-1], *CONTROLS]
END = TOKENS.index(REPLY[-1])
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}{% for call in m.tool_calls %}"
    "{{ '\n<tool_call>\n' + call.function | tojson + '\n</tool_call>' }}"
    "{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined %}<think>\n"
    "{{ '' if enable_thinking else '\n</think>\n\n' }}{% endif %}{% endif %}"
)
WIDTH, CONTEXT = 64, 8192


def chat_weights():
    """Its layer adds nothing, and its head gives the word of REPLY that follows the last token."""
    embedding, head = np.zeros((2, len(TOKENS), WIDTH), np.float32)
    embedding[:, 0] = head[TOKENS.index(REPLY[0]), 0] = 1
    for place, (word, following) in enumerate(pairwise(REPLY), 1):
        embedding[TOKENS.index(word)] = head[TOKENS.index(following)] = np.eye(WIDTH)[place]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    matrices = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    weights = {"model.embed_tokens": embedding, "lm_head": head}
    weights |= {f"model.{name}": np.ones(WIDTH) for name in norms}
    weights |= {f"model.layers.0.{name}_proj": np.zeros((WIDTH, WIDTH)) for name in matrices}
    return {f"{name}.weight": values.astype(np.float32) for name, values in weights.items()}


def write_chat_model(folder):
    save_file(chat_weights(), folder / "model.safetensors")
    config = dict(model_type="llama", vocab_size=len(TOKENS), eos_token_id=END)
    config |= dict(hidden_size=WIDTH, intermediate_size=WIDTH, max_position_embeddings=CONTEXT)
    config |= dict(num_hidden_layers=1, num_attention_heads=1, tie_word_embeddings=False)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(TOKENS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(dict(chat_template=TEMPLATE)))


def write_tool_model(folder):
    """The chat model, with Qwen3's ways to mark reasoning and calls."""
    write_chat_model(folder)
    weights, config = chat_weights(), json.loads((folder / "config.json").read_text())
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        weights[name] = np.pad(weights[name], [(0, len(MARKERS)), (0, 0)])
    save_file(weights, folder / "model.safetensors")
    config["vocab_size"] += len(MARKERS)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    return folder


def write_chat_gguf(path):
    def describe(writer):
        writer.add_block_count(1)
        writer.add_head_count(1)
        writer.add_context_length(CONTEXT)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(WIDTH)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(TOKENS)
        writer.add_token_merges(["Ġ ."])
        kinds = {token: gguf.TokenType.CONTROL for token in CONTROLS}
        writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in TOKENS])
        writer.add_eos_token_id(END)
        writer.add_chat_template(TEMPLATE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    tensors = {
        names.get_name(name, try_suffixes=[".weight"]): (values, gguf.GGMLQuantizationType.F32)
        for name, values in chat_weights().items()
    }
    write_gguf(path, "llama", tensors, describe)


def write_vision_model(folder):
    shutil.copytree(kept_model(vision_models, "qwen3-vl"), folder, dirs_exist_ok=True)


def cached_name(name):
    return "models--" + name.replace("/", "--")


def write_all(files, cache):
    """Fills a Hugging Face cache, and a folder that also links to each of its models."""
    commit = "0" * 40
    for name, link, write in [
        (CHAT_MODEL, "chat-model", write_chat_model),
        (ENCODER, "encoder", write_encoder),
        (TOOL_MODEL, "tool-model", write_tool_model),
        (RERANKER, "reranker", write_reranker),
        (VISION_MODEL, "vision-model", write_vision_model),
    ]:
        repository = cache / cached_name(name)
        snapshot = repository / "snapshots" / commit
        snapshot.mkdir(parents=True)
        write(snapshot)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        (files / link).symlink_to(snapshot)
    write_chat_gguf(files / "model.gguf")
    Image.fromarray(picture(96, 64)).save(files / "scan.jpg")
    (files / "prompt.txt").write_text("Why does bread rise?\n")
    (files / "lines.txt").write_text("Why does bread rise?\nYeast makes gas.\n")
