"""Each op's reference against PyTorch, which computes in double on the same inputs."""

import ctypes as c
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kernel_library import (
    DTYPES,
    NONE,
    AttentionOptions,
    Graph,
    NormOptions,
    ResizeOptions,
    RopeOptions,
    Rows,
    Value,
)
from PIL import Image
from transformers.generation import logits_process

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
every_float = pytest.mark.parametrize("dtype", FLOATS)


@pytest.fixture
def g():
    torch.manual_seed(0)
    graph = Graph()
    yield graph
    graph.close()


def randn(*shape, dtype=torch.float32, spread=1.0):
    return (torch.randn(shape) * spread).to(dtype)


def integers(values):
    return torch.as_tensor(values, dtype=torch.int32)


def assert_rounds_to(got, exact, dtype, atol=1e-12):
    """A reference works in double, so little more than its last rounding parts it from `exact`."""
    assert got.dtype == dtype
    limits = torch.finfo(dtype)
    steps = 2 if dtype == torch.float32 else 0.501
    atol += limits.smallest_normal * limits.eps
    torch.testing.assert_close(got.double(), exact, rtol=steps * limits.eps, atol=atol)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


ACTIVATIONS = {
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


@every_float
def test_activations(g, dtype):
    x = torch.cat([randn(500, spread=4), torch.tensor([0, 11, -11, 100, -100, 6e4, -6e4])])
    x, up = x.to(dtype), torch.rand(507).to(dtype)
    for name, function in ACTIVATIONS.items():
        expected = function(x.double())
        assert_rounds_to(g.evaluate(getattr(g, name)(x)), expected, dtype)
        assert_rounds_to(g.evaluate(getattr(g, f"{name}_mul")(x, up)), expected * up, dtype)
    assert_rounds_to(g.evaluate(g.softplus(x)), F.softplus(x.double(), threshold=50), dtype)
    assert_rounds_to(g.evaluate(g.soft_cap(x, 30.0)), 30 * torch.tanh(x.double() / 30), dtype)
    assert_rounds_to(g.evaluate(g.exp(up)), up.double().exp(), dtype)
    assert_rounds_to(g.evaluate(g.log(up)), up.double().log(), dtype)


@every_float
@pytest.mark.parametrize("other", FLOATS)
def test_arithmetic_broadcasts_and_promotes(g, dtype, other):
    a, b = randn(3, 1, 5, 1, dtype=dtype), randn(4, 1, 7, dtype=other)
    assert_same(g.evaluate(g.add(a, b)), a + b)
    assert_same(g.evaluate(g.mul(a, b)), a * b)
    assert_same(g.evaluate(g.scale(a, 0.088)), (a.float() * 0.088).to(dtype))


@every_float
@pytest.mark.parametrize("target", FLOATS)
def test_casts_keep_every_kind_of_value(g, dtype, target):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int32)
    if dtype == torch.float32:
        lows = integers([0, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000])
        x = (halves[:, None] * 2**16 + lows).view(dtype)
    else:
        x = halves.to(torch.int16).view(dtype)
    got, expected = g.evaluate(g.cast(x, DTYPES[target])), x.to(target)
    assert_same(got, expected)
    assert_same(got[got == 0].signbit(), expected[got == 0].signbit())


@every_float
def test_norms(g, dtype):
    x, gate = randn(2, 3, 67, dtype=dtype, spread=0.01), randn(2, 3, 67)
    weight, bias, eps = randn(67), randn(67, dtype=torch.bfloat16), 2.0**-14
    wide, w = x.double(), weight.double()
    rms = F.rms_norm(wide, [67], None, eps)
    for value, expected in [
        (g.l2_norm(x, eps), wide / (wide.square().sum(-1, keepdim=True) + eps).sqrt()),
        (g.rms_norm(x, NONE, eps, None), rms),
        (g.rms_norm(x, weight, eps, None), rms * w),
        (g.rms_norm(x, weight, eps, NormOptions(one_plus_weight=True)), rms * (1 + w)),
        (g.gated_rms_norm(x, gate, weight, eps), rms * w * F.silu(gate.double())),
        (g.layer_norm(x, NONE, NONE, eps), F.layer_norm(wide, [67], None, None, eps)),
        (g.layer_norm(x, weight, bias, eps), F.layer_norm(wide, [67], w, bias.double(), eps)),
    ]:
        assert_rounds_to(g.evaluate(value), expected, dtype)


def test_l2_norm_is_of_a_sum(g):
    got = g.evaluate(g.l2_norm(torch.full([128], 1e-4), 1e-6))
    assert got[0].item() == pytest.approx(0.066227, abs=1e-6)


@every_float
def test_softmax(g, dtype):
    x, mask = randn(3, 5, 33, dtype=dtype, spread=40), randn(5, 33)
    mask[mask < -0.5] = mask[2] = -math.inf
    expected = torch.softmax(x.double() * 0.25 + mask, -1).nan_to_num(0)
    assert_rounds_to(g.evaluate(g.softmax(x, mask, 0.25)), expected, dtype)
    assert_rounds_to(g.evaluate(g.softmax(x, NONE, 1.0)), torch.softmax(x.double(), -1), dtype)


@every_float
def test_products(g, dtype):
    x, weight = randn(2, 5, 43, dtype=dtype), randn(37, 43, dtype=torch.bfloat16)
    batch, ids = randn(2, 43, 9), integers([[36, 0], [5, 5]])
    expected = F.linear(x.double(), weight.double())
    assert_rounds_to(g.evaluate(g.linear(x, weight)), expected, dtype)
    assert_rounds_to(g.evaluate(g.matmul(x, weight.T)), expected, dtype)
    assert_rounds_to(g.evaluate(g.matmul(x, batch)), x.double() @ batch.double(), dtype)
    assert_same(g.evaluate(g.embed(weight.to(dtype), ids)), weight.to(dtype)[ids].float())


@every_float
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("axes", [0, 3])
def test_rope_is_a_complex_product(g, dtype, interleaved, axes):
    x, pairs = randn(5, 2, 20, dtype=dtype), 8
    positions = torch.randint(100_000, [3, 5], dtype=torch.int32)
    frequencies = 1e4 ** -(torch.arange(pairs) / pairs)
    axis = torch.randint(max(axes, 1), [pairs], dtype=torch.int32)
    angles = (positions[axis].T.float() * frequencies).double()[:, None]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    expected = x.double()
    turned = torch.complex(expected[..., first], expected[..., second]) * (1j * angles).exp() * 1.25
    expected[..., first], expected[..., second] = turned.real, turned.imag

    options = RopeOptions(interleaved, 1.25, g.argument(axis) if axes else NONE)
    got = g.evaluate(g.rope(x, positions if axes else positions[0], frequencies, options))
    assert_rounds_to(got, expected, dtype)


def attend(q, k, v, visible, scale=None, cap=0.0):
    q, k, v = (each.double().transpose(0, 1) for each in (q, k, v))
    if not cap:
        result = F.scaled_dot_product_attention(q, k, v, visible, scale=scale, enable_gqa=True)
        return result.transpose(0, 1)
    k, v = (each.repeat_interleave(len(q) // len(each), 0) for each in (k, v))
    scores = cap * torch.tanh(q @ k.mT * scale / cap)
    return (scores.masked_fill(~visible, -math.inf).softmax(-1) @ v).transpose(0, 1)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("window", [0, 1, 5])
@pytest.mark.parametrize(("segmented", "cap"), [(False, 0.0), (True, 0.0), (False, 1.5)])
def test_attention(g, full, window, segmented, cap):
    q, k, v = randn(11, 6, 16), randn(19, 2, 16), randn(19, 2, 16)
    segments = torch.randint(3, [19], dtype=torch.int32)
    distance = torch.arange(8, 19)[:, None] - torch.arange(19)
    visible = ((distance >= 0) | full) & (distance.abs() < (window or 99))
    options = AttentionOptions(0.5 if cap else 0, cap, window, full)
    if segmented:
        visible &= segments[8:, None] == segments
        options.segments = g.argument(segments)
    expected = attend(q, k, v, visible, 0.5 if cap else None, cap)
    assert_rounds_to(g.evaluate(g.attention(q, k, v, options)), expected, torch.float32)


@every_float
@pytest.mark.parametrize("window", [0, 70])
def test_paged_cache(g, dtype, window):
    sequences = integers([0] * 150 + [1] * 65 + [-1, 1])
    positions = integers([*range(150), *range(65), 3, -1])
    tables = integers([[4, 0, 2], [1, 3, -1]])
    q, k, v = randn(217, 4, 16), randn(217, 2, 16), randn(217, 2, 16)
    cache = g.new_cache(5, layers=2, heads=2, head_size=16, dtype=DTYPES[dtype])
    rows = Rows(*map(g.argument, (sequences, positions, tables)))
    g.cache_write(cache, 1, rows, k, v)
    g.cache_write(cache, 0, rows, v, k)
    got = g.evaluate(g.cache_attention(cache, 1, rows, q, AttentionOptions(window=window)))

    distance = positions[:215, None] - positions[:215]
    visible = (sequences[:215, None] == sequences[:215]) & (distance >= 0)
    visible &= distance < (window or 999)
    expected = attend(q[:215], k[:215].to(dtype), v[:215].to(dtype), visible)
    assert_rounds_to(got, F.pad(expected, [0, 0, 0, 0, 0, 2]), torch.float32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_layout(g, dtype):
    x, rows = randn(4, 5, 6, dtype=dtype, spread=99), randn(4, 5, 6, dtype=dtype, spread=99)
    gathered = torch.stack([x[3], torch.zeros_like(x[0]), x[1], x[3]])
    for value, expected in [
        (g.reshape(x, (3, -1, 2)), x.reshape(3, -1, 2)),
        (g.permute(x, (2, 0, -2)), x.permute(2, 0, 1)),
        (g.slice(x, -2, 1, 3), x.narrow(-2, 1, 3)),
        (g.repeat(x, 1, 3), x.repeat_interleave(3, 1)),
        (g.concat(x, rows[:, :2], 1), torch.cat([x, rows[:, :2]], 1)),
        (g.gather_rows(x, integers([3, -1, 1, 3])), gathered),
        (
            g.scatter_rows(x, integers([3, -1, 1, 3]), rows),
            torch.stack([x[0], rows[2], x[2], rows[3]]),
        ),
    ]:
        assert_same(g.evaluate(value), expected)


@every_float
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_sums(g, dtype, axis):
    x = randn(4, 50, 6, dtype=dtype)
    assert_rounds_to(g.evaluate(g.sum(x, axis)), x.double().sum(axis, keepdim=True), dtype)
    assert_rounds_to(g.evaluate(g.mean(x, axis)), x.double().mean(axis, keepdim=True), dtype)
    assert_rounds_to(g.evaluate(g.cumsum(x, axis)), x.double().cumsum(axis), dtype)


@every_float
def test_ties_go_to_the_lowest_index(g, dtype):
    x = randn(2, 3, 300, spread=2).round().to(dtype)
    x[0, 1, [200, 7]] = math.nan
    values, order = x.sort(dim=-1, descending=True, stable=True)
    indices = Value()
    assert_same(g.evaluate(g.top_k(x, 200, c.byref(indices))), values[..., :200])
    assert_same(g.evaluate(indices), order[..., :200].int())
    assert_same(g.evaluate(g.argmax(x)), x.argmax(-1).int())


def test_penalty_is_that_of_transformers(g):
    logits, tokens = randn(3, 50), torch.randint(50, [3, 40])
    expected = logits_process.RepetitionPenaltyLogitsProcessor(1.3)(tokens, logits)
    padded = F.pad(F.pad(tokens, [1, 0], value=-1), [0, 1], value=50).int()
    assert_same(g.evaluate(g.penalize(logits, padded, torch.full([3], 1.3))), expected)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(0.8, 0, 0, 0), (1.5, 20, 0, 0), (1.0, 0, 0.9, 0), (1.0, 0, 0, 0.05), (2.0, 40, 0.8, 0.2)],
)
def test_sampling_filters_are_those_of_transformers(g, temperature, top_k, top_p, min_p):
    logits, draws = randn(400, 300, spread=2), torch.rand(400, 1)
    scores = logits.double() / temperature
    for setting, warper in [
        (top_k, logits_process.TopKLogitsWarper),
        (top_p, logits_process.TopPLogitsWarper),
        (min_p, logits_process.MinPLogitsWarper),
    ]:
        scores = warper(setting)(None, scores) if setting else scores
    shares, order = scores.softmax(-1).sort(dim=-1, descending=True, stable=True)
    expected = order.gather(1, (shares.cumsum(-1) <= draws).sum(-1, keepdim=True))

    settings = torch.tensor([temperature, top_k, top_p, min_p, 0, 0, 0, 0]).repeat(400, 1)
    settings[:, 4:5] = draws
    assert_same(g.evaluate(g.sample(logits, settings)), expected[:, 0].int())
    assert_same(g.evaluate(g.sample(logits, settings * 0)), logits.argmax(-1).int())


@every_float
def test_hadamard(g, dtype):
    matrix = torch.ones(1, 1).double()
    for _ in range(8):
        x = randn(3, len(matrix), dtype=dtype)
        assert_rounds_to(g.evaluate(g.hadamard(x)), x.double() @ matrix, dtype)
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]).double(), matrix) / math.sqrt(2)


@every_float
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(
    "sizes", [(8, 8, 16, 16), (16, 16, 8, 4), (48, 48, 13, 70), (1, 7, 5, 7), (9, 5, 1, 2)]
)
def test_resize(g, dtype, aligned, sizes):
    x = (torch.rand(*sizes[:2], 3) - 0.5).to(dtype)
    planes = x.double().permute(2, 0, 1)[None]
    expected = F.interpolate(
        planes, sizes[2:], mode="bilinear", antialias=not aligned, align_corners=aligned
    )
    got = g.evaluate(g.resize_bilinear(x, *sizes[2:], ResizeOptions(aligned)))
    assert_rounds_to(got, expected[0].permute(1, 2, 0), dtype)


@pytest.mark.parametrize("height", [1, 4, 30])
def test_resize_to_width_one_matches_pillow(g, height):
    """PyTorch departs from the formula here. Pillow rounds to f32 between its two passes."""
    x = torch.rand(13, 9) - 0.5
    image = Image.fromarray(x.numpy()).resize((1, height), Image.Resampling.BILINEAR)
    got = g.evaluate(g.resize_bilinear(x[..., None], height, 1, None))
    assert_rounds_to(got[..., 0], torch.tensor(np.array(image)).double(), torch.float32, atol=1e-7)
