"""Ops, weights, caches and programs from Python, against PyTorch, on each device."""

import json
import operator

import numpy as np
import pytest
import torch
from op_cases import CASES, MATRIX, OTHERS, K, Q, V, W, X, Y, attention, ints, normal
from package import compile_kernel, planish
from torch.nn import functional as F

KERNEL = """
int add_task(const pln_custom_call *call) {
    const float *x = call->inputs[0].data;
    ((float *)call->output->data)[call->task] = x[call->task] + (float)call->task;
    return 0;
}
"""


def placed(thing, device):
    """PyTorch's own tensors wherever their memory can be shared, and otherwise copies."""
    if isinstance(thing, list):
        return [placed(item, device) for item in thing]
    if not isinstance(thing, torch.Tensor):
        return thing
    if device == "cpu" or (device.startswith("cuda") and torch.cuda.is_available()):
        return thing.to(device).contiguous()
    return planish.tensor(thing, device=device)


def record(g, op, *arguments, **options):
    options = {name: placed(value, g.device.name) for name, value in options.items()}
    return getattr(g, op)(*(placed(value, g.device.name) for value in arguments), **options)


def check(g, value, expected):
    actual = g.eval(value, precision="exact")
    assert actual.shape == value.shape == expected.shape
    assert actual.dtype == str(expected.dtype).removeprefix("torch.").replace("int64", "int32")
    np.testing.assert_allclose(actual.numpy(), expected.float(), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("op, arguments, options, judge", CASES, ids=[case[0] for case in CASES])
def test_op_matches_pytorch(device, op, arguments, options, judge):
    g = planish.Graph(device)
    values, expected = record(g, op, *arguments, **options), judge(*arguments, **options)
    pairs = (
        zip(values, expected, strict=True) if isinstance(values, tuple) else [(values, expected)]
    )
    for value, wanted in pairs:
        check(g, value, wanted)


def test_no_op_is_missed():
    ops = {name for name in vars(planish.Graph) if not name.startswith("_")}
    assert ops == {case[0] for case in CASES} | OTHERS


def test_values_take_operators():
    g = planish.Graph()
    x, columns = g.input(X), MATRIX.T.contiguous()
    check(g, (2 * x * W + Y.numpy() + 1.5) @ columns, (2 * X * W + Y + 1.5) @ columns)
    check(g, Y.numpy() * x, Y * X)
    check(g, g.input(X.bfloat16()) * np.float32(3), X.bfloat16() * 3)
    check(g, 0.1 + g.input(X.bfloat16()), (0.1 + X.bfloat16().float()).bfloat16())
    check(g, MATRIX.numpy() @ g.constant(columns), MATRIX @ columns)


@pytest.mark.parametrize("name", ["sub", "truediv", "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators_take_values_arrays_and_numbers_on_either_side(name):
    g, apply = planish.Graph(), getattr(operator, name)
    a, b = X.round() + 0.5, W.round() + 0.5
    for other in [g.input(b), b.numpy()]:
        check(g, apply(g.input(a), other), apply(a, b).float())
        check(g, apply(other, g.input(a)), apply(b, a).float())
    check(g, apply(-g.input(a.half()), 1.5), apply(-a, 1.5).half())
    check(g, apply(1.5, g.input(a)), apply(1.5, a).float())


def test_a_value_is_a_key_but_no_truth():
    x = planish.Graph().input(X)
    assert {x: 1}[x] == 1 and x not in [None, "x"]
    with pytest.raises(TypeError, match=r"Graph\.where"):
        bool(x > 0)


def test_values_are_indexed_as_arrays_are():
    array, random = normal(5, 7, 8).numpy(), np.random.default_rng(0)
    g, at = planish.Graph(), np.s_
    x = g.input(array)
    keys = [at[1], at[-1, ..., 2], at[..., 1::2], at[None, :, None, 3], at[::-1], at[...], at[()]]
    for _ in range(60):
        bounds = [sorted(random.choice(size + 1, 2, replace=False)) for size in array.shape]
        steps = random.choice([1, 2, 3, 9, -1, -2], 3)
        keys.append(
            tuple(
                slice(low, high, step) if step > 0 else slice(high - 1, None, step)
                for (low, high), step in zip(bounds, steps, strict=True)
            )
        )
    for key in keys:
        check(g, x[key], torch.from_numpy(array[key].copy()))
    check(g, x[1, 2, 3], torch.from_numpy(array[1, 2, 3:4]))
    for key, error in [
        (5, IndexError),
        (at[0, 0, 0, 0], IndexError),
        (at[..., 0, ...], IndexError),
        (at[3:3], planish.ArgumentError),
        ([0, 1], TypeError),
        (np.array([0]), TypeError),
        (True, TypeError),
    ]:
        with pytest.raises(error):
            x[key]
    check(g, x[4], torch.from_numpy(array[4]))


def test_a_paged_cache_grows_and_forks_under_one_program(device):
    cache = planish.Cache(layers=2, heads=2, head_size=32, dtype="float32", device=device)
    q, k, v = (planish.zeros((1, *x.shape[1:]), device=device) for x in (Q, K, V))
    position, table = (planish.zeros(x, dtype="int32", device=device) for x in (1, (1, 1)))
    g = planish.Graph(device)
    rows = dict(layer=1, sequences=g.constant([0]), positions=position, page_tables=table)
    g.cache_write(cache, k, v, **rows)
    out = g.output(g.cache_attention(cache, q, scale=0.3, window=4, **rows))
    step = g.compile(precision="exact", phase="decode")

    queries, results = normal(9, 4, 32), []
    cache.reserve(1)
    for i in range(9):
        if i == 5:
            cache.reserve(3)
            cache.copy_page(source=0, target=2)
            table.write([[2]])
        for tensor, rows in [(q, queries), (k, K), (v, V), (position, torch.arange(9))]:
            tensor.write(rows[i : i + 1])
        step.run()
        results.append(out.numpy()[0])
    assert (cache.pages, cache.page_bytes) == (3, 2 * 2 * planish.PAGE_TOKENS * 2 * 32 * 4)
    np.testing.assert_allclose(results, attention(queries, K, V, scale=0.3, window=4), atol=2e-5)


@pytest.mark.parametrize("tiled", [False, True])
def test_recurrent_ops_match_pytorch(device, tiled):
    sizes = dict(channels=64, taps=4, heads=4, key_size=32, value_size=32)
    cache = planish.Cache.recurrent(layers=1, pages=2, device=device, **sizes)
    rows = dict(layer=0, slots=ints(*[1] * 5), positions=ints(*range(5)))
    g, taps = planish.Graph(device), normal(64, 4)
    expected = F.conv1d(F.pad(X.T, (3, 0)), taps[:, None], groups=64).T
    check(g, record(g, "causal_conv", cache, X, taps, **rows), expected)

    q, k, v = K[:5], F.normalize(V[:5], dim=-1), Q[:5]
    decay, beta = -normal(5, 4).abs(), normal(5, 4).sigmoid()
    value = record(g, "gated_delta", cache, q, k, v, decay, beta, tiled_heads=tiled, **rows)
    heads, state, expected = [0, 1, 0, 1] if tiled else [0, 0, 1, 1], torch.zeros(4, 32, 32), []
    for i in range(5):
        state = state * decay[i].exp()[:, None, None]
        error = v[i] - torch.einsum("hkv,hk->hv", state, k[i, heads])
        state = state + torch.einsum("h,hk,hv->hkv", beta[i], k[i, heads], error)
        expected.append(torch.einsum("hkv,hk->hv", state, q[i, heads]))
    check(g, value, torch.stack(expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_packed_weights_and_stacks_match_pytorch(device, dtype):
    g, matrix, stack = planish.Graph(device), MATRIX.to(dtype), normal(4, 16, 64).to(dtype)
    weight = planish.pack_weight(matrix, device=device)
    assert (weight.dtype, weight.shape, weight.readonly) == ("packed", (32, 64), True)
    check(g, record(g, "linear", X, weight), F.linear(X, matrix.float()))
    experts = ints(*[[i % 4, 3 - i % 4] for i in range(5)])
    value = record(g, "expert_linear", X, planish.pack_weight(stack, device=device), experts)
    check(g, value, torch.einsum("rk,renk->ren", X, stack.float()[experts]))


def test_the_options_of_attention_match_pytorch(device):
    g = planish.Graph(device)
    sizes = dict(layers=1, heads=1, head_size=16, value_size=32)
    cache = planish.Cache(**sizes, dtype="float32", pages=1, device=device)
    rows = dict(layer=0, sequences=ints(0, 0, 0), positions=ints(0, 1, 2), page_tables=ints([0]))
    q, k, v = normal(3, 2, 16), normal(3, 1, 16), normal(3, 1, 32)
    more = dict(value_queries=normal(3, 2, 32), sinks=normal(2), bias=normal(3, 64))
    record(g, "cache_write", cache, k, v, **rows)
    value = record(g, "cache_attention", cache, q, **rows, **more, horizons=ints(2, 2, 2))
    scores = (q @ k[:, 0].T + more["value_queries"] @ v[:, 0].T) / 48**0.5
    scores = torch.cat(
        [scores + more["bias"][:, None, :3], more["sinks"].expand(3, 2)[..., None]], 2
    )
    check(g, value, scores.softmax(-1)[..., :3] @ v[:, 0])


def test_the_options_of_experts_match_pytorch(device):
    g, stack, bias = planish.Graph(device), normal(64, 16, 64), normal(64, 16)
    choice_bias = 2.0 * (torch.arange(64) == 40)
    routing = dict(sigmoid=True, bias=choice_bias, groups=2, groups_used=1)
    shares, experts = record(g, "route", X, 1, **routing)
    check(g, shares, X[:, 40:41].sigmoid())
    weight = planish.pack_weight(stack, device=device)
    value = record(g, "expert_linear_with", X, weight, experts, bias=bias)
    check(g, value, F.linear(X, stack[40], bias[40])[:, None])


def decoded(weight):
    g = planish.Graph(weight.device)
    return g.eval(g.embed(weight, g.constant(range(weight.shape[0])))).numpy()


@pytest.mark.parametrize("mode, bits", [("affine", 3), ("affine", 4), ("affine", 8), ("mxfp4", 4)])
def test_quantised_weights_decode_as_mlx_does(device, mode, bits):
    mx = pytest.importorskip("mlx.core")
    layout = dict(bits=bits, group_size=32)
    parts = mx.quantize(mx.array(MATRIX.numpy()), mode=mode, **layout)
    expected = mx.dequantize(*parts, mode=mode, **layout).astype(mx.float32)
    if mode == "mxfp4":
        doubled = [0, 1, 2, 3, 4, 6, 8, 12]
        layout |= dict(code=doubled + [-x for x in doubled], scale_type="e8m0", multiplier=0.5)
    weight = planish.pack_quantized(*parts, device=device, **layout)
    np.testing.assert_allclose(decoded(weight), np.array(expected), atol=1e-6)


def test_two_level_scales_and_wrong_layouts():
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (16, 512), np.uint8)
    scales = random.integers(-100, 100, (16, 16), np.int8)
    blocks = random.random((16, 2)).astype(np.float16)
    layout = dict(bits=8, group_size=32, zero_point=128, block_scales=blocks)
    expected = blocks.repeat(256, 1).astype("f") * scales.repeat(32, 1) * (codes - 128.0)
    np.testing.assert_allclose(decoded(planish.pack_quantized(codes, scales, **layout)), expected)
    for change, message in [
        (dict(bits=4), r"codes has shape \(16, 512\), expected \(16, 256\)"),
        (dict(block_scales=blocks[:8]), "block_scales has shape"),
        (dict(block_biases=blocks), "block_biases with biases"),
        (dict(block_scales=None), "dtype of scales"),
        (dict(code=[1, 2]), "16 values"),
        (dict(zero_point=200), "zero_point"),
        (dict(zero_points=scales), "has_zero_points"),
        (dict(row_scales=blocks[:, 0]), "scale_type must be"),
        (dict(scale_type="odd", block_scales=None), "scale_type must be"),
    ]:
        with pytest.raises(planish.ArgumentError, match=message):
            planish.pack_quantized(codes, scales, **layout | change)


def test_zero_points_and_scales_by_row(device):
    random = np.random.default_rng(0)
    codes, zeros = (random.integers(0, 256, (16, n), np.uint8) for n in (64, 2))
    scales, rows = random.random((16, 2), "f"), random.random(16, "f")
    layout = dict(bits=8, group_size=32, device=device)
    weight = planish.pack_quantized(codes, scales, zero_points=zeros, **layout)
    expected = scales.repeat(32, 1) * (codes.astype("f") - zeros.repeat(32, 1))
    np.testing.assert_allclose(decoded(weight), expected, atol=1e-4)
    small = torch.from_numpy(scales).to(torch.float8_e4m3fn)
    layout |= dict(scale_type="e4m3", row_scales=rows)
    weight = planish.pack_quantized(codes, small.view(torch.uint8), **layout)
    expected = (small.float().numpy() * rows[:, None]).repeat(32, 1) * codes
    np.testing.assert_allclose(decoded(weight), expected, rtol=1e-6)


def test_a_codebook_decodes_as_gguf_does(device):
    gguf = pytest.importorskip("gguf")
    blocks = np.random.default_rng(0).integers(0, 256, (16, 82), np.uint8)
    blocks[:, 1] &= 0x3F  # a finite scale
    factors, low, signs, high, nibbles = np.split(blocks, [2, 34, 66, 74], axis=1)
    high = (high[..., None] >> np.arange(0, 8, 2) & 3).reshape(16, 32)
    codes = (low | high << 8 | signs.astype(np.int64) << 24).astype(np.uint32)
    scales = np.stack([nibbles & 15, nibbles >> 4], -1).reshape(16, 16)
    layout = dict(bits=4, group_size=16, code="iq2_s", scale_type="odd", multiplier=0.125)
    layout |= dict(block_scales=factors.copy().view(np.float16), device=device)
    expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType.IQ2_S)
    np.testing.assert_allclose(decoded(planish.pack_quantized(codes, scales, **layout)), expected)


def test_a_checkpoint_gives_what_safetensors_does(device, tiny_model):
    from safetensors.torch import load_file

    folder, name = tiny_model("llama"), "model.layers.0.mlp.up_proj.weight"
    stored = load_file(folder / "model.safetensors")
    with planish.Checkpoint(folder) as checkpoint:
        assert (checkpoint.format, checkpoint.metadata["format"]) == ("safetensors", "pt")
        assert checkpoint.config == json.loads((folder / "config.json").read_text())
        shapes = {name: info.shape for name, info in checkpoint.tensors.items()}
        assert shapes == {name: values.shape for name, values in stored.items()}
        plain = checkpoint.load_tensor(name, dtype="bfloat16", device=device)
        part = checkpoint.load_weight(name, transposed=True, rows=range(16, 48), device=device)
    np.testing.assert_array_equal(plain.numpy(), stored[name].bfloat16().float())
    np.testing.assert_array_equal(decoded(part), stored[name].T[16:48])


def test_a_program_explains_itself_and_fusion_keeps_the_bits(device):
    g = planish.Graph(device)
    out = g.output(g.silu(record(g, "rms_norm", X, W, eps=1e-6)) * 2)
    fused, apart = g.compile(), g.compile(fusion=False)
    g.close()
    fused.run()
    expected = out.numpy()
    out.write(np.zeros(X.shape))
    apart.submit()
    apart.wait()
    np.testing.assert_array_equal(out.numpy(), expected)
    assert [kernel.ops for kernel in apart.kernels] == ["rms_norm", "silu", "scale"]
    assert len(fused.kernels) < 3 and apart.arena_bytes >= X.nbytes
    assert "rms_norm" in fused.explain() and fused.explain(format="dot").startswith("digraph")
    assert all(kernel.seconds > 0 for kernel in apart.profile(runs=2))
    assert json.loads(apart.explain(format="perfetto"))


def test_bad_data_fails_one_run(device):
    g, ids = planish.Graph(device), planish.tensor([99], device=device)
    out = g.output(record(g, "embed", MATRIX, ids))
    program = g.compile()
    with pytest.raises(planish.ArgumentError, match="embed: id 99 is out of range"):
        program.run()
    ids.write([7])
    program.run()
    np.testing.assert_array_equal(out.numpy()[0], MATRIX[7])


def test_a_mistake_is_raised_by_the_op_that_makes_it():
    g, other = planish.Graph(), planish.Graph()
    x = g.input(X)
    with pytest.raises(planish.ArgumentError, match="another graph"):
        other.silu(x)
    with pytest.raises(planish.ArgumentError, match="out of range"):
        g.top_k(x, 2**32 + 1)
    with pytest.raises(planish.ArgumentError, match="window is 0"):
        g.attention(Q, K, V, window=0)
    with pytest.raises(planish.ArgumentError, match="'fast' or 'exact'"):
        g.eval(x, precision="quick")
    with pytest.raises(TypeError, match="expected an array or a tensor, not list"):
        g.silu([1.0])
    check(g, x, X)
    with pytest.raises(planish.ArgumentError, match=r"^silu_mul: up has shape \[64\]"):
        g.silu_mul(x, W)
    with pytest.raises(planish.ArgumentError, match="earlier error: silu_mul"):
        g.compile()


def test_a_kernel_of_ones_own_runs_on_the_cpu(tmp_path):
    device = planish.Device("cpu", threads=2)
    device.register_kernel("add_task", function=compile_kernel(KERNEL, tmp_path).add_task)
    g = planish.Graph(device)
    check(g, g.custom("add_task", [W], shape=64, tasks=64), W + torch.arange(64))
    with pytest.raises(TypeError, match="C function"):
        device.register_kernel("other", function=print)
    with pytest.raises(planish.UnsupportedError):
        device.register_kernel("other", ptx="none")
