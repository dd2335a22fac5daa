"""The ops, as the methods of a graph. planish/ops.h defines each in full."""

import ctypes
import math
from collections.abc import Sequence

from . import _arrays, _c, _structs
from ._arrays import DTypeLike, ShapeLike
from ._cache import Cache
from ._errors import ArgumentError
from ._ffi import encode, nonzero, positive
from ._group import Group
from ._recorder import Operand, Recorder, Term, Value

__all__ = ["Graph", "Value"]


class Graph(Recorder):
    """Records ops on one device, for `compile` or `eval`.

    An operand is a Value of this graph, or else a Tensor, a NumPy array or a PyTorch tensor, whose
    memory is then read at each run. Unless it says otherwise, an op takes any mix of floats,
    computes in float32 and rounds once, into its first operand's dtype. Ids, indices and positions
    are int32. An op that refuses its operands raises at once, and the graph is then of no more use.
    """

    # Elementwise. Two operands broadcast as in NumPy, and give float32 if their dtypes differ.
    # Either may be a number, which leaves the dtype to the other.

    def add(self, a: Term, b: Term, /) -> Value:
        """a + b."""
        return self._elementwise(_c.add, a, b)

    def subtract(self, a: Term, b: Term, /) -> Value:
        """a - b."""
        return self._elementwise(_c.subtract, a, b)

    def mul(self, a: Term, b: Term, /) -> Value:
        """a * b."""
        return self._elementwise(_c.mul, a, b)

    def divide(self, a: Term, b: Term, /) -> Value:
        """a / b."""
        return self._elementwise(_c.divide, a, b)

    def minimum(self, a: Term, b: Term, /) -> Value:
        """The smaller of a and b, or NaN if either is."""
        return self._elementwise(_c.minimum, a, b)

    def maximum(self, a: Term, b: Term, /) -> Value:
        """The larger of a and b, or NaN if either is."""
        return self._elementwise(_c.maximum, a, b)

    def less(self, a: Term, b: Term, /) -> Value:
        """1.0 where a < b, and 0.0 elsewhere."""
        return self._elementwise(_c.less, a, b)

    def less_equal(self, a: Term, b: Term, /) -> Value:
        """1.0 where a <= b, and 0.0 elsewhere."""
        return self._elementwise(_c.less_equal, a, b)

    def greater(self, a: Term, b: Term, /) -> Value:
        """1.0 where a > b, and 0.0 elsewhere."""
        return self._elementwise(_c.greater, a, b)

    def greater_equal(self, a: Term, b: Term, /) -> Value:
        """1.0 where a >= b, and 0.0 elsewhere."""
        return self._elementwise(_c.greater_equal, a, b)

    def equal(self, a: Term, b: Term, /) -> Value:
        """1.0 where a == b, and 0.0 elsewhere."""
        return self._elementwise(_c.equal, a, b)

    def not_equal(self, a: Term, b: Term, /) -> Value:
        """1.0 where a != b, and 0.0 elsewhere."""
        return self._elementwise(_c.not_equal, a, b)

    def where(self, condition: Operand, a: Term, b: Term, /) -> Value:
        """a where the float `condition` is not zero, and b elsewhere."""
        return self._elementwise(_c.where, a, b, condition=self._in(condition))

    def clamp(self, x: Operand, /, low: float = -math.inf, high: float = math.inf) -> Value:
        """x brought within the bounds. NaN stays."""
        return self._op(_c.clamp, self._in(x), low, high)

    def scale(self, x: Operand, factor: float, /) -> Value:
        """x * factor."""
        return self._op(_c.scale, self._in(x), factor)

    def cast(self, x: Operand, dtype: DTypeLike, /) -> Value:
        """x in another float dtype."""
        return self._op(_c.cast, self._in(x), _arrays.c_dtype(dtype))

    def relu(self, x: Operand, /) -> Value:
        """x where it is positive, and otherwise zero."""
        return self._op(_c.relu, self._in(x))

    def silu(self, x: Operand, /) -> Value:
        """x * sigmoid(x)."""
        return self._op(_c.silu, self._in(x))

    def sigmoid(self, x: Operand, /) -> Value:
        """1 / (1 + exp(-x))."""
        return self._op(_c.sigmoid, self._in(x))

    def tanh(self, x: Operand, /) -> Value:
        """The hyperbolic tangent."""
        return self._op(_c.tanh, self._in(x))

    def gelu(self, x: Operand, /) -> Value:
        """GELU, through erf."""
        return self._op(_c.gelu, self._in(x))

    def gelu_tanh(self, x: Operand, /) -> Value:
        """GELU, through its tanh approximation."""
        return self._op(_c.gelu_tanh, self._in(x))

    def softplus(self, x: Operand, /) -> Value:
        """log(1 + exp(x))."""
        return self._op(_c.softplus, self._in(x))

    def exp(self, x: Operand, /) -> Value:
        """e to the power x."""
        return self._op(_c.exp, self._in(x))

    def log(self, x: Operand, /) -> Value:
        """The natural logarithm."""
        return self._op(_c.log, self._in(x))

    def sqrt(self, x: Operand, /) -> Value:
        """The square root."""
        return self._op(_c.sqrt, self._in(x))

    def soft_cap(self, x: Operand, cap: float, /) -> Value:
        """cap * tanh(x / cap), for a positive cap."""
        return self._op(_c.soft_cap, self._in(x), cap)

    def silu_mul(self, gate: Operand, up: Operand, /) -> Value:
        """silu(gate) * up, for operands of one shape."""
        return self._op(_c.silu_mul, self._in(gate), self._in(up))

    def sigmoid_mul(self, gate: Operand, up: Operand, /) -> Value:
        """sigmoid(gate) * up, for operands of one shape."""
        return self._op(_c.sigmoid_mul, self._in(gate), self._in(up))

    def gelu_mul(self, gate: Operand, up: Operand, /) -> Value:
        """gelu(gate) * up, for operands of one shape."""
        return self._op(_c.gelu_mul, self._in(gate), self._in(up))

    def gelu_tanh_mul(self, gate: Operand, up: Operand, /) -> Value:
        """gelu_tanh(gate) * up, for operands of one shape."""
        return self._op(_c.gelu_tanh_mul, self._in(gate), self._in(up))

    def clamped_swiglu(self, gate: Operand, up: Operand, /, *, limit: float) -> Value:
        """g * sigmoid(1.702 g) * (u + 1), for gate held below `limit` and up within it."""
        return self._op(_c.clamped_swiglu, self._in(gate), self._in(up), limit)

    # Norms, over the last axis

    def l2_norm(self, x: Operand, /, *, eps: float) -> Value:
        """x / sqrt(sum(x^2) + eps)."""
        return self._op(_c.l2_norm, self._in(x), eps)

    def rms_norm(
        self,
        x: Operand,
        /,
        weight: Operand | None = None,
        *,
        eps: float,
        one_plus_weight: bool = False,
    ) -> Value:
        """x / sqrt(mean(x^2) + eps), times the weight or else one plus the weight."""
        options = _structs.pln_norm_options(one_plus_weight=one_plus_weight)
        return self._op(_c.rms_norm, self._in(x), self._optional(weight), eps, options)

    def gated_rms_norm(
        self, x: Operand, gate: Operand, /, weight: Operand | None = None, *, eps: float
    ) -> Value:
        """rms_norm(x, weight) * silu(gate)."""
        return self._op(_c.gated_rms_norm, self._in(x), self._in(gate), self._optional(weight), eps)

    def layer_norm(
        self,
        x: Operand,
        /,
        weight: Operand | None = None,
        bias: Operand | None = None,
        *,
        eps: float,
    ) -> Value:
        """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias."""
        return self._op(
            _c.layer_norm, self._in(x), self._optional(weight), self._optional(bias), eps
        )

    def softmax(self, x: Operand, /, *, mask: Operand | None = None, scale: float = 1.0) -> Value:
        """softmax(x * scale + mask). A row that is all minus infinity gives zeros."""
        return self._op(_c.softmax, self._in(x), self._optional(mask), scale)

    def log_softmax(
        self, x: Operand, /, *, mask: Operand | None = None, scale: float = 1.0
    ) -> Value:
        """The logarithm of `softmax`, accurate where that would be zero."""
        return self._op(_c.log_softmax, self._in(x), self._optional(mask), scale)

    # Products

    def embed(self, table: Operand, ids: Operand, /) -> Value:
        """float32 rows of a plain or packed table [N, K]: ids [...] give [..., K]."""
        return self._op(_c.embed, self._in(table), self._in(ids))

    def linear(self, x: Operand, weight: Operand, /) -> Value:
        """x [..., K] times the transpose of a plain or, faster, a packed weight [N, K]."""
        return self._op(_c.linear, self._in(x), self._in(weight))

    def matmul(self, a: Operand, b: Operand, /) -> Value:
        """a [..., M, K] times b [..., K, N], where b has a's leading axes or none."""
        return self._op(_c.matmul, self._in(a), self._in(b))

    # Positions and attention

    def rope(
        self,
        x: Operand,
        positions: Operand,
        frequencies: Operand,
        /,
        *,
        interleaved: bool = False,
        amplitude: float = 1.0,
        axes: Operand | None = None,
    ) -> Value:
        """Turns pair i of each head of x [rows, heads, size] by position * frequencies[i].

        Args:
            interleaved: Pair i is elements 2i and 2i + 1, rather than i and i + pairs.
            amplitude: A factor on the turned elements. Those past 2 * pairs pass through.
            axes: int32 [pairs]: which row of positions [axes, rows] turns each pair.
        """
        options = _structs.pln_rope_options(
            interleaved=interleaved,
            amplitude=nonzero("amplitude", amplitude),
            axes=self._optional(axes),
        )
        return self._op(_c.rope, *map(self._in, (x, positions, frequencies)), options)

    def attention(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        /,
        *,
        causal: bool = True,
        scale: float | None = None,
        soft_cap: float | None = None,
        window: int | None = None,
        segments: Operand | None = None,
        sinks: Operand | None = None,
        bias: Operand | None = None,
    ) -> Value:
        """Attention of q [rows, heads, size] over k and v [keys, key heads, size].

        The queries stand at the last `rows` of the key positions.

        Args:
            causal: False lets a query see later keys too.
            scale: On the scores; 1 / sqrt(size) by default.
            soft_cap: Scaled scores become soft_cap * tanh(score / soft_cap).
            window: A query sees only keys less than this far away.
            segments: int32 [keys]: a query sees only the keys of its own segment.
            sinks: float32 [heads]: one more score in each softmax, which has no value.
            bias: Broadcasts to [heads, rows, keys], and is added to the scores last. Minus
                infinity hides a key.
        """
        options = _attention_options(scale, soft_cap, window)
        options.sinks, options.bias = self._optional(sinks), self._optional(bias)
        options.full, options.segments = not causal, self._optional(segments)
        return self._op(_c.attention, *map(self._in, (q, k, v)), options)

    def _rows(self, sequences: Operand, positions: Operand, tables: Operand) -> _structs.pln_rows:
        return _structs.pln_rows(*map(self._in, (sequences, positions, tables)))

    def cache_write(
        self,
        cache: Cache,
        k: Operand,
        v: Operand,
        /,
        *,
        layer: int,
        sequences: Operand,
        positions: Operand,
        page_tables: Operand,
    ) -> None:
        """Stores k and v [rows, heads, size] in one layer of a cache.

        `sequences` and `positions` are [rows]. Position p of sequence s lives in the page
        `page_tables[s, p // PAGE_TOKENS]`. A row with a negative entry in either is padding. Ops on
        a cache run in recorded order.
        """
        rows = self._rows(sequences, positions, page_tables)
        with self._recording() as handle:
            _c.cache_write(handle, self._cache(cache), layer, rows, self._in(k), self._in(v))

    def cache_attention(
        self,
        cache: Cache,
        q: Operand,
        /,
        *,
        layer: int,
        sequences: Operand,
        positions: Operand,
        page_tables: Operand,
        scale: float | None = None,
        soft_cap: float | None = None,
        window: int | None = None,
        sinks: Operand | None = None,
        bias: Operand | None = None,
        value_queries: Operand | None = None,
        horizons: Operand | None = None,
    ) -> Value:
        """Attention of each row of q over its sequence, up to and including its position.

        The options are those of `cache_write` and `attention`, where a bias has a key for each
        position of a page table, and:

        Args:
            value_queries: [rows, heads, value size], whose products with the values join the
                scores, as in latent attention.
            horizons: int32 [rows]: a row also sees the later positions up to this one.
        """
        rows = self._rows(sequences, positions, page_tables)
        rows.horizons = self._optional(horizons)
        options = _attention_options(scale, soft_cap, window)
        options.sinks, options.bias = self._optional(sinks), self._optional(bias)
        options.value_queries = self._optional(value_queries)
        return self._op(_c.cache_attention, self._cache(cache), layer, rows, self._in(q), options)

    # Recurrent layers

    def causal_conv(
        self,
        cache: Cache,
        x: Operand,
        weight: Operand,
        /,
        *,
        layer: int,
        slots: Operand,
        positions: Operand,
    ) -> Value:
        """Depthwise convolution of x [rows, channels] with weight [channels, taps].

        `slots` and `positions` are [rows]. The rows of one slot must be adjacent, oldest first, and
        its state starts from zeros at position 0. A row with a negative entry is padding.
        """
        rows = _structs.pln_slot_rows(self._in(slots), self._in(positions))
        operands = map(self._in, (x, weight))
        return self._op(_c.causal_conv, self._cache(cache), layer, rows, *operands)

    def gated_delta(
        self,
        cache: Cache,
        q: Operand,
        k: Operand,
        v: Operand,
        log_decay: Operand,
        beta: Operand,
        /,
        *,
        layer: int,
        slots: Operand,
        positions: Operand,
        tiled_heads: bool = False,
    ) -> Value:
        """The gated delta rule, shaped as v [rows, heads, value size].

        q and k are [rows, key heads, key size], and log_decay and beta [rows, heads]. Rows are as
        in `causal_conv`. With `tiled_heads`, value head h uses key head h % key heads.
        """
        rows = _structs.pln_slot_rows(self._in(slots), self._in(positions))
        operands = map(self._in, (q, k, v, log_decay, beta))
        options = _structs.pln_delta_options(tiled_heads=tiled_heads)
        return self._op(_c.gated_delta, self._cache(cache), layer, rows, *operands, options)

    # Experts

    def route(
        self,
        logits: Operand,
        k: int,
        /,
        *,
        renormalize: bool = False,
        sigmoid: bool = False,
        bias: Operand | None = None,
        groups: int | None = None,
        groups_used: int | None = None,
        scale: float = 1.0,
    ) -> tuple[Value, Value]:
        """The softmax shares and the indices [rows, k] of the k largest of logits [rows, experts].

        Args:
            renormalize: A row's shares sum to one.
            sigmoid: An expert's score and share is the sigmoid of its logit.
            bias: float32 [experts], added to those scores only to pick by.
            groups: The experts form equal groups, ranked by their two best biased scores.
            groups_used: How many of the best groups they are picked from.
            scale: A last factor on the shares.
        """
        experts = _structs.pln_value()
        options = _structs.pln_route_options(
            renormalize=renormalize,
            sigmoid=sigmoid,
            bias=self._optional(bias),
            groups=positive("groups", groups),
            groups_used=positive("groups_used", groups_used),
            scale=nonzero("scale", scale),
        )
        return self._op(_c.route, self._in(logits), k, experts, options), self._value(experts)

    def expert_linear(self, x: Operand, weight: Operand, experts: Operand, /) -> Value:
        """x [rows, K] or [rows, k, K] through the chosen matrices of a packed stack [n, N, K].

        `experts` is [rows, k], and the result [rows, k, N]. A negative expert gives zeros.
        """
        return self._op(_c.expert_linear, *map(self._in, (x, weight, experts)))

    def expert_linear_with(
        self, x: Operand, weight: Operand, experts: Operand, /, *, bias: Operand | None = None
    ) -> Value:
        """`expert_linear`, plus the chosen rows of a float32 bias [n, N]."""
        options = _structs.pln_expert_options(bias=self._optional(bias))
        return self._op(_c.expert_linear_with, *map(self._in, (x, weight, experts)), options)

    def expert_combine(self, x: Operand, shares: Operand, /) -> Value:
        """The sum over k of x [rows, k, N] times shares [rows, k]."""
        return self._op(_c.expert_combine, self._in(x), self._in(shares))

    # Layout. These take int32 too, and keep every bit.

    def reshape(self, x: Operand, shape: ShapeLike, /) -> Value:
        """x in another shape. One size may be -1, for what the others leave."""
        return self._op(_c.reshape, self._in(x), _arrays.c_shape(shape))

    def permute(self, x: Operand, axes: Sequence[int], /) -> Value:
        """x with its axes in this order."""
        return self._op(_c.permute, self._in(x), _arrays.c_shape(axes))

    def slice(self, x: Operand, /, *, axis: int, start: int, length: int) -> Value:
        """A range of one axis."""
        return self._op(_c.slice, self._in(x), axis, start, length)

    def repeat(self, x: Operand, times: int, /, *, axis: int) -> Value:
        """Each entry of an axis `times` times in a row, as numpy.repeat."""
        return self._op(_c.repeat, self._in(x), axis, times)

    def concat(self, parts: Sequence[Operand], /, *, axis: int = 0) -> Value:
        """Operands of one dtype, joined along an axis."""
        if len(parts) == 0:
            raise ArgumentError("concat: there is nothing to join")
        if len(parts) == 1:
            return self._value(self._in(parts[0]))
        # By halves, so that many parts are not each copied many times.
        middle = len(parts) // 2
        halves = [self.concat(half, axis=axis) for half in (parts[:middle], parts[middle:])]
        return self._op(_c.concat, *map(self._in, halves), axis)

    def gather_rows(self, x: Operand, indices: Operand, /) -> Value:
        """Entries of x's first axis, by indices [n]. A negative index gives zeros."""
        return self._op(_c.gather_rows, self._in(x), self._in(indices))

    def scatter_rows(self, x: Operand, indices: Operand, rows: Operand, /) -> Value:
        """x, with entry indices[i] replaced by rows[i]. A negative index is skipped."""
        return self._op(_c.scatter_rows, *map(self._in, (x, indices, rows)))

    # Reductions and selection. Ties go to the lowest index.

    def sum(self, x: Operand, /, *, axis: int, keepdims: bool = False) -> Value:
        """The sum along an axis. A value's only axis is always kept."""
        return self._reduced(self._op(_c.sum, self._in(x), axis), axis, keepdims)

    def mean(self, x: Operand, /, *, axis: int, keepdims: bool = False) -> Value:
        """The mean along an axis. A value's only axis is always kept."""
        return self._reduced(self._op(_c.mean, self._in(x), axis), axis, keepdims)

    def amax(self, x: Operand, /, *, axis: int, keepdims: bool = False) -> Value:
        """The largest element along an axis, or NaN if any is. The only axis is always kept."""
        return self._reduced(self._op(_c.amax, self._in(x), axis), axis, keepdims)

    def _reduced(self, kept: Value, axis: int, keepdims: bool) -> Value:
        sizes = list(kept.shape)
        del sizes[axis]
        return self.reshape(kept, sizes) if sizes and not keepdims else kept

    def cumsum(self, x: Operand, /, *, axis: int) -> Value:
        """Running sums along an axis."""
        return self._op(_c.cumsum, self._in(x), axis)

    def argmax(self, x: Operand, /) -> Value:
        """The index of the largest element of the last axis, which it drops. [n] gives [1]."""
        return self._op(_c.argmax, self._in(x))

    def top_k(self, x: Operand, k: int, /) -> tuple[Value, Value]:
        """The k largest elements of the last axis, largest first, and their indices."""
        indices = _structs.pln_value()
        return self._op(_c.top_k, self._in(x), k, indices), self._value(indices)

    def penalize(self, logits: Operand, tokens: Operand, penalties: Operand, /) -> Value:
        """logits [rows, vocabulary] after repeat penalties [rows] on tokens [rows, n]."""
        return self._op(_c.penalize, *map(self._in, (logits, tokens, penalties)))

    def sample(self, logits: Operand, settings: Operand, /) -> Value:
        """One token a row of logits [rows, vocabulary], by float32 settings [rows, 8].

        The columns are the temperature, top-k, top-p, min-p, a random draw in [0, 1), and the
        three penalties of `sample_with`. Zero turns each off.
        """
        return self._op(_c.sample, self._in(logits), self._in(settings))

    def sample_with(
        self,
        logits: Operand,
        settings: Operand,
        /,
        *,
        ranges: Operand | None = None,
        history: Operand | None = None,
        latest: Operand | None = None,
        bias_tokens: Operand | None = None,
        biases: Operand | None = None,
        masks: Operand | None = None,
    ) -> tuple[Value, Value]:
        """`sample` after penalties, biases and a mask: the tokens, and 1 for each row that failed.

        The last three settings are the repeat, presence and frequency penalties.

        Args:
            ranges: [rows, 4, 2]: the start and length of each row's lists. They are of `history`
                for the repeat penalty, of it again for the other two, of `bias_tokens` and
                `biases`, and of `masks`.
            latest: [rows, n]: tokens that join both of a row's lists of history.
            masks: int32 words, with a bit set for each token that is allowed.
        """
        lists = map(self._optional, (ranges, history, latest, bias_tokens, biases, masks))
        options, failed = _structs.pln_sample_options(*lists), _structs.pln_value()
        tokens = self._op(_c.sample_with, self._in(logits), self._in(settings), failed, options)
        return tokens, self._value(failed)

    def log_probabilities(
        self, logits: Operand, tokens: Operand, counts: Operand, k: int, /
    ) -> tuple[Value, Value]:
        """The log-probabilities [rows, 1 + k] of each row's token and its k likeliest, and those.

        Only a row's first `counts[row]` are computed. The rest are 0, with tokens of -1.
        """
        operands, top = map(self._in, (logits, tokens, counts)), _structs.pln_value()
        return self._op(_c.log_probabilities, *operands, k, top), self._value(top)

    # Transforms

    def hadamard(self, x: Operand, /) -> Value:
        """The orthonormal Walsh-Hadamard transform of the last axis, a power of two up to 8192."""
        return self._op(_c.hadamard, self._in(x))

    def resize_bilinear(
        self, x: Operand, /, *, height: int, width: int, align_corners: bool = False
    ) -> Value:
        """x [H, W, C] as [height, width, C], antialiased unless the corners are aligned."""
        options = _structs.pln_resize_options(align_corners=align_corners)
        return self._op(_c.resize_bilinear, self._in(x), height, width, options)

    # Collectives. Every rank of the group runs the same ones, in the order recorded.

    def all_gather(
        self, x: Operand, group: Group, /, *, widths: Sequence[int] | None = None
    ) -> Value:
        """The ranks' x, joined along the last axis. `widths` has each rank's, if they differ."""
        if widths is not None and len(widths) != group.size:
            raise ArgumentError(f"there are {len(widths)} widths, expected {group.size}")
        array = None if widths is None else (ctypes.c_int64 * len(widths))(*widths)
        return self._op(_c.all_gather, group._use(), self._in(x), array)

    def all_reduce(self, x: Operand, group: Group, /) -> Value:
        """The ranks' x, added in rank order."""
        return self._op(_c.all_reduce, group._use(), self._in(x))

    def broadcast(self, x: Operand, group: Group, /, *, root: int = 0) -> Value:
        """The root's x. The others give one of its dtype and shape, which is not read."""
        return self._op(_c.broadcast, group._use(), self._in(x), root)

    def custom(
        self,
        name: str,
        inputs: Sequence[Operand],
        /,
        *,
        shape: ShapeLike,
        dtype: DTypeLike = "float32",
        tasks: int = 1,
        blocks: ShapeLike = 1,
        threads: ShapeLike = 1,
        shared_bytes: int = 0,
        integers: Sequence[int] = (),
    ) -> Value:
        """What a kernel from `Device.register_kernel` computes from up to 8 inputs.

        Args:
            shape: Of the result, as `dtype` is.
            tasks: How many independent pieces the CPU cuts the work into.
            blocks: A GPU's grid, in up to three sizes, as `threads` is its block.
            shared_bytes: Dynamic shared memory, on CUDA.
            integers: Up to 4 parameters that a GPU kernel takes after its output.
        """
        launch = _structs.pln_custom_launch(
            blocks=_integers("blocks", blocks, 3),
            threads=_integers("threads", threads, 3),
            shared_bytes=shared_bytes,
            integers=_integers("integers", integers, _c.MAX_CUSTOM_INTEGERS, bits=64),
        )
        values = (_structs.pln_value * len(inputs))(*map(self._in, inputs))
        result = _arrays.c_dtype(dtype), _arrays.c_shape(shape)
        options = _structs.pln_custom_options(tasks=tasks, launch=launch)
        return self._op(_c.custom, encode(name), values, len(values), *result, options)


def _attention_options(
    scale: float | None, soft_cap: float | None, window: int | None
) -> _structs.pln_attention_options:
    return _structs.pln_attention_options(
        scale=nonzero("scale", scale),
        soft_cap=positive("soft_cap", soft_cap),
        window=positive("window", window),
    )


def _integers(name: str, given: ShapeLike, most: int, bits: int = 32) -> tuple[int, ...]:
    values = _arrays.shape_of(_arrays.c_shape(given))
    if len(values) > most or any(abs(value) >= 2 ** (bits - 1) for value in values):
        raise ArgumentError(f"{name} is {values}, expected up to {most} integers of {bits} bits")
    return values
