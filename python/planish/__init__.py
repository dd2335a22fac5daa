"""Transformer inference on CUDA, Vulkan and the CPU.

    model = planish.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    for piece in model.stream_chat("Why does bread rise?"):
        print(piece, end="", flush=True)

`load`, `load_embedder`, `load_reranker` and `load_tokenizer` open checkpoints. `Graph` records ops
on NumPy arrays, PyTorch tensors and `Tensor`s, and compiles them into a `Program`.
"""

from . import _c
from ._cache import PAGE_TOKENS, Cache
from ._checkpoint import Checkpoint, TensorInfo
from ._conversation import Conversation
from ._device import Device, DeviceInfo, devices
from ._embedder import Embedder, load_embedder
from ._engine import Engine, EngineStats, Generation
from ._errors import (
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    LimitError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._graph import Graph, Value
from ._group import Group
from ._hub import download
from ._image import Image
from ._model import Model, load
from ._options import ChatOptions, GenerateOptions
from ._program import KernelInfo, Program
from ._reply import Piece, Reply, ToolCall
from ._reranker import Reranker, load_reranker
from ._scoring import Score
from ._sequence import Sequence
from ._stream import Stream
from ._tensor import Tensor, from_dlpack, tensor, zeros
from ._tokenizer import Tokenizer, load_tokenizer
from ._weight import pack_quantized, pack_weight

__version__: str = _c.version().decode()

__all__ = [
    "PAGE_TOKENS",
    "ArgumentError",
    "Cache",
    "ChatOptions",
    "Checkpoint",
    "Conversation",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Embedder",
    "Engine",
    "EngineStats",
    "Error",
    "FileError",
    "FormatError",
    "GenerateOptions",
    "Generation",
    "Graph",
    "Group",
    "Image",
    "KernelInfo",
    "LimitError",
    "Model",
    "OutOfMemoryError",
    "Piece",
    "Program",
    "Reply",
    "Reranker",
    "Score",
    "Sequence",
    "Stream",
    "Tensor",
    "TensorInfo",
    "Tokenizer",
    "ToolCall",
    "UnsupportedError",
    "Value",
    "devices",
    "download",
    "from_dlpack",
    "load",
    "load_embedder",
    "load_reranker",
    "load_tokenizer",
    "pack_quantized",
    "pack_weight",
    "tensor",
    "zeros",
]

# Tracebacks and pickles then hold the public names, and not those of private modules.
for _name in __all__:
    if _name.endswith("Error") or _name in ("Image", "Piece", "Reply", "Score", "ToolCall"):
        globals()[_name].__module__ = __name__
