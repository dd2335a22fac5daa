"""Each op's reference against PyTorch, which computes in double on the same inputs."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from c_api import structs
from kernel_library import DTYPES, NONE, Graph
from op_cases import COMPARISONS
from PIL import Image
from transformers.generation import logits_process
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe as qwen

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
    assert_rounds_to(g.evaluate(g.tanh(x)), x.double().tanh(), dtype)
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
def test_special_values_in_arithmetic(g, dtype):
    a = torch.tensor([0, -0.0, 1, -1, 0.3, 7.5, -6e4, math.inf, -math.inf, math.nan]).to(dtype)
    b = a[:, None]
    for name in ["subtract", "divide", "minimum", "maximum", *COMPARISONS]:
        expected = getattr(torch, "eq" if name == "equal" else name)(a, b).to(dtype)
        assert_same(g.evaluate(getattr(g, name)(a, b)), expected)
    assert_same(g.evaluate(g.sqrt(a)), a.sqrt())
    assert_same(g.evaluate(g.relu(a)), a.relu())
    for bounds in [(-0.7, 0.31), (0.1, math.inf), (-math.inf, 0.1), (-math.inf, math.inf)]:
        assert_same(g.evaluate(g.clamp(a, *bounds)), a.clamp(*bounds))
    condition = a.float()[:, None, None]
    got, expected = g.evaluate(g.where(condition, a, b)), torch.where(condition != 0, a, b)
    assert_same(got, expected)
    assert_same(got[got == 0].signbit(), expected[got == 0].signbit())
    pairs = torch.stack(torch.broadcast_tensors(a, b))
    assert_same(g.evaluate(g.amax(pairs, 0)), pairs.amax(0, keepdim=True))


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
        (g.rms_norm(x, weight, eps, structs.pln_norm_options(one_plus_weight=True)), rms * (1 + w)),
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
    logarithm = torch.log_softmax(x.double() * 0.25 + mask, -1)
    logarithm[:, 2] = -math.inf
    assert_rounds_to(g.evaluate(g.log_softmax(x, mask, 0.25)), logarithm, dtype)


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

    options = structs.pln_rope_options(interleaved, 1.25, g.argument(axis) if axes else NONE)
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
    options = structs.pln_attention_options(0.5 if cap else 0, cap, window, full)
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
    rows = structs.pln_rows(*map(g.argument, (sequences, positions, tables)))
    g.cache_write(cache, 1, rows, k, v)
    g.cache_write(cache, 0, rows, v, k)
    got = g.evaluate(
        g.cache_attention(cache, 1, rows, q, structs.pln_attention_options(window=window))
    )

    distance = positions[:215, None] - positions[:215]
    visible = (sequences[:215, None] == sequences[:215]) & (distance >= 0)
    visible &= distance < (window or 999)
    expected = attend(q[:215], k[:215].to(dtype), v[:215].to(dtype), visible)
    assert_rounds_to(got, F.pad(expected, [0, 0, 0, 0, 0, 2]), torch.float32)


def as_cached(heads, bits):
    """What heads decode to, by the definition in cache.h."""
    size = heads.shape[-1]
    block = torch.ones(1, 1, dtype=torch.double)
    while size % (2 * len(block)) == 0:
        block = torch.kron(block.new_tensor([[1, 1], [1, -1]]) / math.sqrt(2), block)
    rotation = torch.block_diag(*[block] * (size // len(block)))
    rotated = heads.double() @ rotation
    scale = rotated.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
    return (rotated / scale).nan_to_num().round() * scale @ rotation


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("size", [16, 80, 96, 128])
def test_quantized_cache(g, bits, size):
    q, k, v = randn(9, 4, size), randn(9, 2, size), randn(9, 2, size)
    k[3, 0] = v[4, 1] = 0
    cache = g.new_cache(1, layers=1, heads=2, head_size=size, bits=bits)
    rows = structs.pln_rows(*map(g.argument, map(integers, ([0] * 9, range(9), [[0]]))))
    g.cache_write(cache, 0, rows, k, v)
    got = g.evaluate(g.cache_attention(cache, 0, rows, q, None))
    expected = attend(q, as_cached(k, bits), as_cached(v, bits), torch.ones(9, 9).tril().bool())
    assert_rounds_to(got, expected, torch.float32, atol=2e-6)


@pytest.mark.parametrize("shape", [(6, 11, 19), (11, 19), (6, 1, 19), (19,)])
def test_attention_bias(g, shape):
    q, k, v, bias = randn(11, 6, 512), randn(19, 2, 512), randn(19, 2, 512), randn(*shape)
    bias[torch.rand(shape) < 0.3] = -math.inf
    options = structs.pln_attention_options(full=True, bias=g.argument(bias))
    expected = attend(q, k, v, bias.double().expand(6, 11, 19))
    assert_rounds_to(g.evaluate(g.attention(q, k, v, options)), expected, torch.float32, atol=1e-7)


def test_sinks_are_those_of_gpt_oss(g):
    q, k, v, sinks = randn(9, 6, 16), randn(9, 2, 16), randn(9, 2, 16), randn(6, spread=3)
    module = SimpleNamespace(sinks=sinks.double(), num_key_value_groups=3, training=False)
    heads = (x.double().transpose(0, 1)[None] for x in (q, k, v))
    mask = torch.full([1, 1, 9, 9], -math.inf).triu(1)
    expected, _ = gpt_oss.eager_attention_forward(module, *heads, mask, scaling=0.25)
    got = g.attention(q, k, v, structs.pln_attention_options(sinks=g.argument(sinks)))
    assert_rounds_to(g.evaluate(got), expected[0], torch.float32)


@pytest.mark.parametrize("bits", [0, 8])
def test_latent_attention_with_horizons(g, bits):
    q, value_queries, k, v = randn(9, 5, 64), randn(9, 5, 512), randn(9, 1, 64), randn(9, 1, 512)
    width = dict(bits=bits) if bits else dict(dtype=DTYPES[torch.float32])
    cache = g.new_cache(1, layers=1, heads=1, head_size=64, value_size=512, **width)
    horizons = [-1, 6, 6, 6, 6, 6, 6, 0, 8]
    rows = structs.pln_rows(*map(g.argument, map(integers, ([0] * 9, range(9), [[0]], horizons))))
    g.cache_write(cache, 0, rows, k, v)
    options = structs.pln_attention_options(window=3, value_queries=g.argument(value_queries))
    got = g.evaluate(g.cache_attention(cache, 0, rows, q, options))

    k, v = (as_cached(x, bits) if bits else x for x in (k, v))
    keys, positions = torch.arange(9), torch.arange(9)[:, None]
    visible = (keys > positions - 3) & (keys <= positions.maximum(integers(horizons)[:, None]))
    expected = attend(torch.cat([value_queries, q], -1), torch.cat([v, k], -1), v, visible)
    assert_rounds_to(got, expected, torch.float32, atol=2e-6)


def in_two_calls(g, call, *operands):
    """One sequence in slot 1, as two rows and then the rest, with a padding row before each."""
    results = []
    for span in (slice(0, 2), slice(2, None)):
        positions = list(range(len(operands[0]))[span])
        rows = structs.pln_slot_rows(
            *map(g.argument, (integers([1] + [1] * len(positions)), integers([-1, *positions])))
        )
        padded = [torch.cat([x[:1] * math.nan, x[span]]) for x in operands]
        results.append(call(rows, *padded))
    got = g.evaluate(g.concat(*results, 0))
    assert not got[[0, 3]].any()
    return torch.cat([got[1:3], got[4:]])


@every_float
@pytest.mark.parametrize("taps", [2, 4, 8])
def test_causal_conv(g, dtype, taps):
    x, weight = randn(20, 7, dtype=dtype), randn(7, taps)
    cache = g.new_recurrent_cache(2, layers=2, channels=7, taps=taps)
    got = in_two_calls(g, lambda rows, x: g.causal_conv(cache, 1, rows, x, weight), x)
    assert_rounds_to(got, qwen.causal_conv1d_fn(x.T[None].double(), weight.double())[0].T, dtype)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    "rule", [qwen.torch_recurrent_gated_delta_rule, qwen.torch_chunk_gated_delta_rule]
)
def test_gated_delta(g, tiled, rule):
    q, k, v = randn(70, 2, 16), randn(70, 2, 16), randn(70, 6, 9)
    log_decay, beta = -F.softplus(randn(70, 6) - 2), randn(70, 6).sigmoid()
    cache = g.new_recurrent_cache(2, layers=2, heads=6, key_size=16, value_size=9)

    def record(rows, q, k, *rest):
        q, k = g.scale(g.l2_norm(q, 1e-6), 0.25), g.l2_norm(k, 1e-6)
        return g.gated_delta(
            cache, 1, rows, q, k, *rest, structs.pln_delta_options(tiled_heads=tiled)
        )

    got = in_two_calls(g, record, q, k, v, log_decay, beta)
    q, k = (x.repeat(1, 3, 1) if tiled else x.repeat_interleave(3, 1) for x in (q, k))
    batched = (x[None] for x in (q, k, v, log_decay, beta))
    expected, _ = rule(*batched, use_qk_l2norm_in_kernel=True)
    torch.testing.assert_close(got, expected[0], rtol=0, atol=2e-6)  # transformers works in f32


@pytest.mark.parametrize("renormalize", [False, True])
def test_route(g, renormalize):
    logits, experts = randn(5, 60, spread=3), structs.pln_value()
    logits[0, [50, 7, 31]] = 20
    shares = g.route(logits, 4, experts, structs.pln_route_options(renormalize=renormalize))
    expected, order = logits.double().softmax(-1).sort(descending=True, stable=True)
    expected = expected[:, :4] / (expected[:, :4].sum(-1, keepdim=True) if renormalize else 1)
    assert_same(g.evaluate(experts), order[:, :4].int())
    assert_rounds_to(g.evaluate(shares), expected, torch.float32)


@pytest.mark.parametrize(("groups", "used", "renormalize"), [(1, 1, True), (8, 3, False)])
def test_routing_is_that_of_deepseek(g, groups, used, renormalize):
    config = deepseek.DeepseekV3Config(
        hidden_size=16,
        n_routed_experts=64,
        num_experts_per_tok=6,
        n_group=groups,
        topk_group=used,
        norm_topk_prob=renormalize,
        routed_scaling_factor=2.5,
    )
    router, experts = deepseek.DeepseekV3TopkRouter(config), structs.pln_value()
    router.weight.requires_grad_(False).normal_(std=0.3)
    bias = router.e_score_correction_bias.normal_(std=0.3)
    logits, expected_shares, expected_experts = router(randn(50, 16))
    options = structs.pln_route_options(renormalize, 2.5, g.argument(bias), True, groups, used)
    shares = g.evaluate(g.route(logits, 6, experts, options))
    got = torch.zeros(50, 64).scatter(1, g.evaluate(experts).long(), shares)
    torch.testing.assert_close(got, got.mul(0).scatter(1, expected_experts, expected_shares))


def test_experts_are_those_of_gpt_oss(g):
    config = gpt_oss.GptOssConfig(hidden_size=32, intermediate_size=48, num_local_experts=6)
    judge = gpt_oss.GptOssExperts(config)
    for parameter in judge.parameters():
        parameter.requires_grad_(False).normal_()
    x, shares, experts = randn(9, 32), torch.rand(9, 3), torch.rand(9, 6).topk(3).indices

    def project(x, weight, bias):
        options = structs.pln_expert_options(bias=g.argument(bias.data))
        return g.expert_linear_with(x, g.packed(weight.mT), experts.int(), options)

    gate, up = (
        project(x, judge.gate_up_proj[..., i::2], judge.gate_up_proj_bias[:, i::2]) for i in (0, 1)
    )
    down = project(g.clamped_swiglu(gate, up, 7), judge.down_proj, judge.down_proj_bias)
    got = g.evaluate(g.expert_combine(down, shares))
    expected = judge.double()(x.double(), experts, shares.double())
    assert_rounds_to(got, expected, torch.float32, atol=1e-4)  # sums reach 300


def test_experts(g):
    config = qwen.Qwen3_5MoeTextConfig(
        hidden_size=32, moe_intermediate_size=48, num_experts=6, num_experts_per_tok=3
    )
    router, judge = qwen.Qwen3_5MoeTopKRouter(config), qwen.Qwen3_5MoeExperts(config)
    for parameter in (*router.parameters(), *judge.parameters()):
        parameter.requires_grad_(False).normal_(std=0.2)
    x, experts = randn(9, 32), structs.pln_value()

    logits = g.linear(x, router.weight.data)
    shares = g.route(logits, 3, experts, structs.pln_route_options(renormalize=True))
    gate, up = (g.expert_linear(x, g.packed(w), experts) for w in judge.gate_up_proj.chunk(2, 1))
    down = g.expert_linear(g.silu_mul(gate, up), g.packed(judge.down_proj), experts)
    got = g.evaluate(g.expert_combine(down, shares))

    _, expected_shares, expected_experts = router.double()(x.double())
    expected = judge.double()(x.double(), expected_experts, expected_shares)
    assert_rounds_to(got, expected, torch.float32, atol=2e-6)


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
    indices = structs.pln_value()
    assert_same(g.evaluate(g.top_k(x, 200, indices)), values[..., :200])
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


def test_adjustments_are_those_of_transformers(g):
    rows, size = 200, 40
    logits, history = randn(rows, size), torch.randint(size, [rows, 30])
    allowed, biased, biases = torch.rand(rows, 64) < 0.7, [3, 17, 38], [0.5, -1.0, 2.0]
    scores = logits_process.RepetitionPenaltyLogitsProcessor(1.3)(history, logits)
    counts = F.one_hot(history[:, 10:], size).sum(1)
    scores = scores - 0.2 * counts - 0.4 * (counts > 0)  # as the OpenAI API defines them
    bias = {(token,): value for token, value in zip(biased, biases, strict=True)}
    scores = logits_process.SequenceBiasLogitsProcessor(bias)(history, scores)
    scores[~allowed[:, :size]] = -math.inf
    scores[7], allowed[7] = 0, False

    # Each row's last token is given apart from its history.
    ranges = [[[29 * r, 29], [29 * r + 10, 19], [0, 3], [2 * r, 2]] for r in range(rows)]
    masks = torch.from_numpy(np.packbits(allowed, axis=1, bitorder="little").view("<i4"))
    lists = [integers(ranges), history[:, :-1].int().flatten(), history[:, -1:].int()]
    lists += [integers(biased), torch.tensor(biases), masks.flatten()]
    options, failed = structs.pln_sample_options(*map(g.argument, lists)), structs.pln_value()
    settings = torch.tensor([0, 0, 0, 0, 0, 1.3, 0.4, 0.2]).repeat(rows, 1)
    tokens = g.sample_with(logits, settings, failed, options)
    assert_same(g.evaluate(tokens), scores.argmax(-1).int())
    assert g.evaluate(failed).nonzero().tolist() == [[7]]


@every_float
def test_log_probabilities(g, dtype):
    logits, tokens = randn(4, 300, dtype=dtype, spread=5), integers([7, 299, 0, 5])
    scores, top = logits.double().log_softmax(-1), structs.pln_value()
    largest, order = scores.sort(descending=True, stable=True)
    expected = torch.cat([scores.gather(1, tokens[:, None].long()), largest[:, :20]], 1)
    counts = integers([21, 1, 0, 6])
    wanted = torch.arange(21) < counts[:, None]
    got = g.evaluate(g.log_probabilities(logits, tokens, counts, 20, top))
    assert_rounds_to(got, expected * wanted, torch.float32)
    assert_same(g.evaluate(top), order[:, :20].int().where(wanted[:, 1:], -1))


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
    got = g.evaluate(g.resize_bilinear(x, *sizes[2:], structs.pln_resize_options(aligned)))
    assert_rounds_to(got, expected[0].permute(1, 2, 0), dtype)


@pytest.mark.parametrize("height", [1, 4, 30])
def test_resize_to_width_one_matches_pillow(g, height):
    """PyTorch departs from the formula here. Pillow rounds to f32 between its two passes."""
    x = torch.rand(13, 9) - 0.5
    image = Image.fromarray(x.numpy()).resize((1, height), Image.Resampling.BILINEAR)
    got = g.evaluate(g.resize_bilinear(x[..., None], height, 1, None))
    assert_rounds_to(got[..., 0], torch.tensor(np.array(image)).double(), torch.float32, atol=1e-7)
