"""Each op through the Python package, beside the same thing in PyTorch."""

import torch
from torch.nn import functional as F


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


X, Y, W, B = normal(5, 64), normal(5, 64).flip(0), normal(64), normal(64).flip(0)
MATRIX, CUBE = normal(32, 64), normal(3, 4, 8)
Q, K, V = normal(6, 4, 32), normal(9, 2, 32), normal(9, 2, 32).flip(0)
POSITIONS, FREQUENCIES = ints(0, 3, 4, 9, 20, 21), 0.7 ** torch.arange(16.0)
SEGMENTS = ints(0, 0, 0, 0, 1, 1, 1, 2, 2)


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def rope(x, angles, interleaved=False):
    pairs = x.unflatten(-1, (-1, 2)) if interleaved else torch.stack(x.chunk(2, -1), -1)
    turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.exp(1j * angles)[:, None])
    return turned.flatten(-2) if interleaved else turned.transpose(-1, -2).flatten(-2)


def attention(q, k, v, causal=True, scale=None, soft_cap=None, window=None, segments=None):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (scale or q.shape[-1] ** -0.5)
    scores = soft_cap * torch.tanh(scores / soft_cap) if soft_cap else scores
    distance = torch.arange(len(k))[-len(q) :, None] - torch.arange(len(k))
    seen = ((distance >= 0) | (not causal)) & (distance.abs() < (window or len(k)))
    if segments is not None:
        seen &= segments[-len(q) :, None] == segments
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~seen, -torch.inf).softmax(-1), v)


def hadamard(x):
    matrix = torch.ones(1, 1)
    while len(matrix) < x.shape[-1]:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    return x @ matrix / len(matrix) ** 0.5


def route(x, k, renormalize=False):
    shares, experts = x.softmax(-1).topk(k)
    return shares / shares.sum(-1, keepdim=True) if renormalize else shares, experts


def route_by_sigmoid(x, k, sigmoid, scale):
    shares, experts = x.sigmoid().topk(k)
    return shares * scale, experts


def clamped_swiglu(gate, up, limit):
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-limit, limit) + 1)


def penalize(x, tokens, penalties):
    seen = x.gather(1, tokens.long())
    changed = torch.where(seen > 0, seen / penalties[:, None], seen * penalties[:, None])
    return x.scatter(1, tokens.long(), changed)


def sample(x, settings):
    shares, order = (x / settings[:, :1]).softmax(-1).sort(descending=True)
    return order.gather(1, (shares.cumsum(-1) <= settings[:, 4:5]).sum(-1, keepdim=True))[:, 0]


def resize(x, height, width, align_corners=False):
    options = dict(mode="bilinear", align_corners=align_corners, antialias=not align_corners)
    return F.interpolate(x.permute(2, 0, 1)[None], (height, width), **options)[0].permute(1, 2, 0)


def gated(activation):
    return lambda gate, up: activation(gate) * up


COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]


def as_floats(comparison):
    return lambda a, b: getattr(torch, "eq" if comparison == "equal" else comparison)(a, b).float()


def sample_with(x, settings, latest):
    tokens = sample(penalize(x, latest, settings[:, 5]), settings)
    return tokens, torch.zeros_like(tokens)


def log_probabilities(x, tokens, counts, k):
    scores = x.log_softmax(-1)
    largest, top = scores.topk(k)
    return torch.cat([scores.gather(1, tokens[:, None].long()), largest], 1), top


# The op, its arguments and options, and what PyTorch makes of the same.
CASES = [
    ("add", (X, W), {}, torch.add),
    ("mul", (X, W), {}, torch.mul),
    ("subtract", (X, W), {}, torch.sub),
    ("divide", (X, W), {}, torch.div),
    ("divide", (1.5, W), {}, torch.div),
    ("minimum", (X, W), {}, torch.minimum),
    ("maximum", (X, W), {}, torch.maximum),
    ("maximum", (X, 0.2), {}, torch.clamp),
    *[(name, (X.round(), W.round()), {}, as_floats(name)) for name in COMPARISONS],
    ("where", (Y.relu(), X, W), {}, lambda c, a, b: torch.where(c != 0, a, b)),
    ("where", (W.relu(), -torch.inf, X.half()), {}, lambda c, a, b: torch.where(c != 0, a, b)),
    ("clamp", (X, -0.5, 0.25), {}, torch.clamp),
    ("clamp", (X,), dict(high=0.25), lambda x, high: x.clamp(max=high)),
    ("relu", (X,), {}, torch.relu),
    ("sqrt", (X.abs(),), {}, torch.sqrt),
    ("scale", (X, 0.3), {}, torch.mul),
    ("cast", (X, torch.bfloat16), {}, torch.Tensor.to),
    ("silu", (X,), {}, F.silu),
    ("sigmoid", (X,), {}, torch.sigmoid),
    ("tanh", (X,), {}, torch.tanh),
    ("gelu", (X,), {}, F.gelu),
    ("gelu_tanh", (X,), {}, tanh_gelu),
    ("softplus", (X,), {}, F.softplus),
    ("exp", (X,), {}, torch.exp),
    ("log", (X.abs(),), {}, torch.log),
    ("soft_cap", (X, 1.5), {}, lambda x, cap: cap * torch.tanh(x / cap)),
    ("clamped_swiglu", (X, Y), dict(limit=0.5), clamped_swiglu),
    ("silu_mul", (X, Y), {}, gated(F.silu)),
    ("sigmoid_mul", (X, Y), {}, gated(torch.sigmoid)),
    ("gelu_mul", (X, Y), {}, gated(F.gelu)),
    ("gelu_tanh_mul", (X, Y), {}, gated(tanh_gelu)),
    ("l2_norm", (X,), dict(eps=2.0), lambda x, eps: x / ((x * x).sum(-1, True) + eps).sqrt()),
    ("rms_norm", (X,), dict(eps=0.1), lambda x, eps: F.rms_norm(x, [64], None, eps)),
    (
        "rms_norm",
        (X, W),
        dict(eps=0.1, one_plus_weight=True),
        lambda x, w, eps, **_: F.rms_norm(x, [64], 1 + w, eps),
    ),
    (
        "gated_rms_norm",
        (X, Y, W),
        dict(eps=0.1),
        lambda x, gate, w, eps: F.rms_norm(x, [64], w, eps) * F.silu(gate),
    ),
    ("layer_norm", (X, W, B), dict(eps=0.1), lambda x, w, b, eps: F.layer_norm(x, [64], w, b, eps)),
    ("softmax", (X,), {}, lambda x: x.softmax(-1)),
    (
        "softmax",
        (X,),
        dict(mask=W, scale=0.5),
        lambda x, mask, scale: (x * scale + mask).softmax(1),
    ),
    ("log_softmax", (X,), dict(mask=W), lambda x, mask: (x + mask).log_softmax(-1)),
    ("embed", (MATRIX, POSITIONS), {}, lambda table, ids: F.embedding(ids, table)),
    ("linear", (X, MATRIX), {}, F.linear),
    ("matmul", (CUBE, normal(8, 5)), {}, torch.matmul),
    ("rope", (Q, POSITIONS, FREQUENCIES), {}, lambda x, p, f: rope(x, p[:, None] * f)),
    (
        "rope",
        (Q, torch.stack([POSITIONS, POSITIONS.flip(0)]), FREQUENCIES),
        dict(interleaved=True, amplitude=1.5, axes=ints(*[0, 1] * 8)),
        lambda x, p, f, axes, **_: 1.5 * rope(x, p[axes].T * f, interleaved=True),
    ),
    ("attention", (Q, K, V), {}, attention),
    ("attention", (Q, K, V), dict(scale=0.3, soft_cap=2.0, window=4), attention),
    ("attention", (Q, K, V), dict(causal=False, segments=SEGMENTS), attention),
    ("route", (X, 3), {}, route),
    ("route", (X, 3), dict(sigmoid=True, scale=2.5), route_by_sigmoid),
    ("route", (X, 3), dict(renormalize=True), route),
    ("expert_combine", (CUBE, normal(3, 4)), {}, lambda x, s: (x * s[..., None]).sum(1)),
    ("reshape", (CUBE, (-1, 6)), {}, torch.reshape),
    ("permute", (CUBE, (2, 0, 1)), {}, torch.permute),
    ("slice", (CUBE,), dict(axis=-1, start=2, length=5), lambda x, **_: x[..., 2:7]),
    ("repeat", (CUBE, 3), dict(axis=1), lambda x, n, axis: x.repeat_interleave(n, axis)),
    ("concat", ([X, Y, X * 2],), dict(axis=1), torch.cat),
    ("gather_rows", (X, ints(4, 0, 4)), {}, lambda x, indices: x[indices]),
    ("scatter_rows", (X, ints(3, 1), Y[:2]), {}, lambda x, i, y: x.index_copy(0, i.long(), y)),
    ("sum", (CUBE,), dict(axis=1), torch.sum),
    ("sum", (CUBE,), dict(axis=-1, keepdims=True), torch.sum),
    ("mean", (CUBE,), dict(axis=-3), torch.mean),
    ("amax", (CUBE,), dict(axis=1), torch.amax),
    ("cumsum", (CUBE,), dict(axis=1), torch.cumsum),
    ("argmax", (CUBE,), {}, lambda x: x.argmax(-1)),
    ("top_k", (X, 4), {}, torch.topk),
    ("penalize", (X[:2], ints([1, 5, 1], [0, 2, 63]), torch.tensor([1.5, 2.0])), {}, penalize),
    ("sample", (X, torch.tensor([[0.8, 0, 0, 0, 0.6, 0, 0, 0]] * 5)), {}, sample),
    (
        "sample_with",
        (X, torch.tensor([[0.8, 0, 0, 0, 0.1, 3, 0, 0]] * 5)),
        dict(latest=X.topk(3).indices.int()),
        sample_with,
    ),
    ("log_probabilities", (X, ints(5, 0, 63, 1, 9), ints(*[4] * 5), 3), {}, log_probabilities),
    ("hadamard", (X,), {}, hadamard),
    ("resize_bilinear", (normal(9, 7, 3),), dict(height=4, width=11), resize),
    ("resize_bilinear", (CUBE,), dict(height=5, width=3, align_corners=True), resize),
]
# These need a cache, a packed weight, a kernel or a group, and have tests of their own.
OTHERS = {"cache_write", "cache_attention", "causal_conv", "gated_delta", "custom"}
OTHERS |= {"expert_linear", "expert_linear_with", "all_gather", "all_reduce", "broadcast"}
