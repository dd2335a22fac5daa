"""The part of a graph that is not its ops: inputs, outputs, compiling, and recording a call."""

import contextlib
import ctypes
import math
import threading
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from . import _arrays, _c, _structs
from ._arrays import DTypeLike
from ._cache import Cache
from ._device import Device, DeviceLike, shared_device
from ._errors import ArgumentError, Error, OutOfMemoryError
from ._ffi import Function, choose
from ._handle import Handle, Resource, made_by
from ._indexing import Key, ranges_of
from ._program import Program
from ._tensor import SupportsDLPack, Tensor, from_dlpack, zeros

Precision = Literal["fast", "exact"]
Phase = Literal["prefill", "decode"]
PRECISIONS = {"fast": _c.FAST, "exact": _c.EXACT}
_PHASES = {"prefill": _c.PREFILL, "decode": _c.DECODE}
_NUMBERS = (int, float, np.number)


class Value:
    """What an op of one graph will compute.

    It takes `+`, `-`, `*`, `/`, `@` and comparisons, which give 1.0 and 0.0. It is indexed as in
    NumPy, by integers, slices, `...` and None.
    """

    _graph: "Recorder"
    _raw: _structs.pln_value
    _shape: tuple[int, ...]
    _dtype: str

    __array_ufunc__ = None  # so that NumPy leaves `array + value` to the value

    def __init__(self) -> None:
        raise made_by(Value, "the methods of a Graph")

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes, outermost first."""
        return self._shape

    @property
    def dtype(self) -> str:
        """As `Tensor.dtype`."""
        return self._dtype

    def __add__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.add, self, other)

    def __radd__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.add, other, self)

    def __sub__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.subtract, self, other)

    def __rsub__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.subtract, other, self)

    def __truediv__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.divide, self, other)

    def __rtruediv__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.divide, other, self)

    def __mul__(self, other: "Term") -> "Value":
        graph = self._graph
        if isinstance(other, _NUMBERS):
            return graph._op(_c.scale, self._raw, other)
        return graph._op(_c.mul, self._raw, graph._in(other))

    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        return self * -1

    def __lt__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.less, self, other)

    def __le__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.less_equal, self, other)

    def __gt__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.greater, self, other)

    def __ge__(self, other: "Term") -> "Value":
        return self._graph._elementwise(_c.greater_equal, self, other)

    def __eq__(self, other: Any) -> Any:
        return (
            self._graph._elementwise(_c.equal, self, other) if _is_term(other) else NotImplemented
        )

    def __ne__(self, other: Any) -> Any:
        return (
            self._graph._elementwise(_c.not_equal, self, other)
            if _is_term(other)
            else NotImplemented
        )

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth until a program has run: use Graph.where to choose")

    def __getitem__(self, key: Key) -> "Value":
        ranges, shape = ranges_of(key, self._shape)
        value = self
        for axis, wanted in enumerate(ranges):
            if wanted != range(self._shape[axis]):
                value = value._along(axis, wanted)
        return value._reshaped(*shape)

    def _reshaped(self, *shape: int) -> "Value":
        return self._graph._op(_c.reshape, self._raw, _arrays.c_shape(shape))

    def _sliced(self, axis: int, start: int, length: int) -> "Value":
        return self._graph._op(_c.slice, self._raw, axis, start, length)

    def _along(self, axis: int, wanted: range) -> "Value":
        """Some entries of one axis."""
        size, count, step = self._shape[axis], len(wanted), wanted.step
        if step == 1 or count == 1:
            return self._sliced(axis, wanted.start, count)
        before, after = self._shape[:axis], self._shape[axis + 1 :]
        if 0 < count * step <= size:
            # One column of whole steps. Unlike a gather, slices fuse with what follows.
            start = min(wanted.start, size - count * step)
            steps = self._sliced(axis, start, count * step)._reshaped(-1, step, math.prod(after))
            return steps._sliced(1, wanted.start - start, 1)._reshaped(*before, count, *after)
        entries = np.arange(math.prod(before))[:, None] * size + np.array(wanted)
        indices = self._graph.constant(entries.ravel(), dtype="int32")
        rows = self._graph._op(
            _c.gather_rows, self._reshaped(-1, math.prod(after))._raw, indices._raw
        )
        return rows._reshaped(*before, count, *after)

    def __matmul__(self, other: "Operand") -> "Value":
        return self._graph._op(_c.matmul, self._raw, self._graph._in(other))

    def __rmatmul__(self, other: "Operand") -> "Value":
        return self._graph._op(_c.matmul, self._graph._in(other), self._raw)

    def __repr__(self) -> str:
        return f"<planish.Value {self._dtype}{list(self._shape)}>"


Operand = Value | SupportsDLPack
Term = Operand | float


def _is_term(thing: object) -> bool:
    return isinstance(thing, (Value, *_NUMBERS)) or hasattr(thing, "__dlpack__")


def _compile_options(precision: Precision, phase: Phase, fusion: bool) -> Any:
    return _structs.pln_compile_options(
        precision=choose("precision", precision, PRECISIONS),
        phase=choose("phase", phase, _PHASES),
        no_fusion=not fusion,
    )


class Recorder(Resource):
    """The base of Graph."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self._device = shared_device(device)
        self._lock = threading.RLock()
        self._mistake: str | None = None
        handle = Handle(_c.graph_free, self._device._use())
        handle.value = _c.graph_new(self._device._use())
        if not handle.value:
            raise OutOfMemoryError("out of host memory for a graph")
        self._handle = handle

    @property
    def device(self) -> Device:
        """Where its programs run."""
        return self._device

    @contextlib.contextmanager
    def _recording(self) -> Iterator[Handle]:
        """A C graph keeps its first error. Here that is raised at the call which made it."""
        with self._lock:
            handle = self._use()
            if self._mistake:
                raise ArgumentError(f"the graph is spoilt by an earlier error: {self._mistake}")
            yield handle
            try:
                _c.graph_status(handle)
            except Error as error:
                self._mistake = str(error)
                raise

    def _value(self, raw: _structs.pln_value) -> Value:
        value = Value.__new__(Value)
        value._graph, value._raw = self, raw
        with self._lock:
            value._shape = _arrays.shape_of(_c.value_shape(self._use(), raw))
            value._dtype = _arrays.DTYPE_NAMES[_c.value_dtype(self._use(), raw)]
        return value

    def _op(self, function: Function, *arguments: Any) -> Value:
        with self._recording() as handle:
            raw = function(handle, *arguments)
        return self._value(raw)

    def _in(self, operand: Operand) -> _structs.pln_value:
        if not isinstance(operand, Value):
            return self.input(operand)._raw
        if operand._graph is not self:
            raise ArgumentError("the value belongs to another graph")
        return operand._raw

    def _elementwise(
        self, function: Function, a: Term, b: Term, condition: _structs.pln_value | None = None
    ) -> Value:
        """A number takes part as float32, and the result then has the other operand's dtype."""
        values = [
            self.constant([x], dtype="float32")
            if isinstance(x, _NUMBERS)
            else self._value(self._in(x))
            for x in (a, b)
        ]
        first = [] if condition is None else [condition]
        result = self._op(function, *first, values[0]._raw, values[1]._raw)
        if isinstance(a, _NUMBERS) == isinstance(b, _NUMBERS):
            return result
        dtype = values[isinstance(a, _NUMBERS)].dtype
        if dtype == result.dtype:
            return result
        return self._op(_c.cast, result._raw, _arrays.DTYPES[dtype])

    def _optional(self, operand: Operand | None) -> _structs.pln_value:
        return _structs.pln_value() if operand is None else self._in(operand)

    def _cache(self, cache: Cache) -> Handle:
        if not isinstance(cache, Cache):
            raise TypeError(f"expected a Cache, not {type(cache).__name__}")
        return cache._use()

    def input(self, array: SupportsDLPack, /) -> Value:
        """What a Tensor, a NumPy array or a PyTorch tensor holds when a run starts.

        Its memory is shared, as by `from_dlpack`. An op does this to an array that it is given.
        """
        tensor = from_dlpack(array, device=self._device)._use()
        self._use().needs.append(tensor)
        return self._op(_c.input, tensor)

    def constant(self, data: Any, /, *, dtype: DTypeLike = None) -> Value:
        """A copy of `data`, taken now, as by `planish.tensor`."""
        array, name = _arrays.elements(data, dtype)
        shape = _arrays.c_shape(array.shape)
        return self._op(_c.constant, _arrays.DTYPES[name], shape, array)

    def output(self, value: Operand, /, *, out: SupportsDLPack | None = None) -> Tensor:
        """Makes each run store `value` in `out`, or in a new tensor, and returns that.

        `out` has the value's dtype and at least its size. It may be an input too, provided that no
        op recorded after `value` reads that input.
        """
        stored = self._value(self._in(value))
        if out is None:
            out = zeros(stored.shape, dtype=stored.dtype, device=self._device)
        tensor = from_dlpack(out, device=self._device)
        with self._recording() as handle:
            handle.needs.append(tensor._use_writable())
            _c.output(handle, tensor._use(), stored._raw)
        return tensor

    def compile(
        self, *, precision: Precision = "fast", phase: Phase = "prefill", fusion: bool = True
    ) -> Program:
        """A program that computes the outputs. The graph may then be extended, or closed.

        Args:
            precision: "fast" lets linears and attention round their inputs. "exact" is all float32.
            phase: Picks kernels for many rows or, with "decode", for a few.
            fusion: False gives one kernel an op: slower, with the same bits.
        """
        options = _compile_options(precision, phase, fusion)
        with self._recording() as handle, self._device._lock:
            program = Handle(_c.program_free, *handle.needs)
            _c.compile(handle, options, ctypes.byref(program))
        return Program._around(program, self._device)

    def eval(
        self,
        value: Operand,
        /,
        *,
        precision: Precision = "fast",
        phase: Phase = "prefill",
        fusion: bool = True,
    ) -> Tensor:
        """Compiles and runs what `value` needs, and returns it as a new tensor.

        That includes earlier ops that change a cache which it uses, so they take effect again.
        """
        options, raw = _compile_options(precision, phase, fusion), self._in(value)
        result = Handle(_c.tensor_free, self._device._use())
        with self._recording() as handle, self._device._lock:
            self._device._follow_others()
            _c.eval(handle, raw, options, ctypes.byref(result))
        return Tensor._around(result, self._device)
