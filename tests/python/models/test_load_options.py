"""Weights loaded transposed or in part, against PyTorch's indexing."""

import ctypes

import pytest
import torch
from c_api import c, made, structs
from kernel_library import Graph
from safetensors.torch import save_file


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(80, 48), (3, 48, 80)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("first, count", [(0, 0), (16, 0), (5, 32)])
def test_a_weight_holds_the_part_asked_for(tmp_path, dtype, shape, transposed, first, count):
    stored = torch.randn(shape).to(dtype)
    save_file({"w": stored}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    expected = (stored.mT if transposed else stored)[
        ..., first : first + count if count else None, :
    ]

    g, weight = Graph(), ctypes.c_void_p()
    checkpoint = made("checkpoint", "open", bytes(tmp_path), None)
    options = structs.pln_load_options(transposed, first, count)
    c.checkpoint_load_weight(checkpoint, b"w", g.device, options, weight)
    identity = torch.eye(expected.shape[-1])
    if len(shape) == 2:
        found = g.evaluate(g.linear(identity, g.input(weight)))
    else:
        experts = torch.arange(shape[0], dtype=torch.int32).expand(len(identity), -1)
        found = g.evaluate(g.expert_linear(identity, g.input(weight), experts))
    c.tensor_free(weight)
    g.close()
    assert torch.equal(found.movedim(0, -1), expected.float())
