"""Sharing host memory with NumPy and PyTorch, in both directions."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from package import planish, run_python

DTYPES = ["float32", "float16", "int32"]


class OldProducer:
    """Speaks DLPack as it was before version 1."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("protocol", [lambda x: x, OldProducer])
def test_numpy_memory_is_shared_both_ways(dtype, protocol):
    array = np.arange(24).astype(dtype).reshape(4, 6)[1:]
    tensor = planish.from_dlpack(protocol(array))
    assert (tensor.shape, tensor.dtype, tensor.nbytes) == ((3, 6), dtype, array.nbytes)
    back = np.from_dlpack(protocol(tensor))
    assert back.ctypes.data == np.asarray(tensor).ctypes.data == array.ctypes.data
    array[0, 0] = 99
    assert tensor.numpy()[0, 0] == back[0, 0] == 99
    tensor.view(2, offset=7).write([5, 4])
    assert array[1, 1:3].tolist() == [5, 4]


@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_pytorch_memory_is_shared_both_ways(dtype):
    theirs = torch.arange(24).to(getattr(torch, dtype)).reshape(4, 6)[1:]
    back = torch.from_dlpack(planish.from_dlpack(theirs))
    assert (back.data_ptr(), back.dtype, back.shape) == (theirs.data_ptr(), theirs.dtype, (3, 6))
    ours = planish.zeros((2, 3), dtype=theirs.dtype)
    torch.from_dlpack(ours)[1, 2] = 7
    assert ours.numpy().tolist() == [[0, 0, 0], [0, 0, 7]]


def test_a_program_reads_and_writes_the_callers_arrays():
    x, y = np.ones(8, np.float32), torch.zeros(8, dtype=torch.bfloat16)
    g = planish.Graph()
    doubled = g.scale(x, 2)
    g.output(g.cast(doubled, torch.bfloat16), out=y)
    g.output(doubled, out=x)
    program = g.compile()
    program.run()
    x[0] = 10
    program.run()
    assert x.tolist() == y.tolist() == [20] + [4] * 7


def test_a_producer_lives_exactly_as_long_as_something_uses_it():
    array = np.arange(4, dtype=np.float32)
    alive = weakref.ref(array)
    with planish.from_dlpack(array) as tensor, planish.Graph() as g:
        out = g.output(g.scale(tensor.view(2, offset=2), 2))
        program, lent, unused = g.compile(), torch.from_dlpack(tensor), tensor.__dlpack__()
    del array
    program.run()
    assert out.numpy().tolist() == [4, 6]
    program.close()
    assert alive() is not None
    del lent
    assert alive() is not None
    del unused
    assert alive() is None


def test_lent_memory_outlives_its_tensor_and_is_then_freed():
    device = planish.Device("cpu", threads=1)
    with planish.tensor(np.ones(1 << 16), device=device) as tensor:
        lent = np.from_dlpack(tensor)
    planish.zeros(1 << 16, device=device)
    assert lent.sum() == 1 << 16 and device.info().used_bytes >= lent.nbytes
    del lent
    assert device.info().used_bytes == 0


def test_a_read_only_array_is_read_and_never_written():
    array = np.frombuffer(np.arange(4, dtype=np.float32).tobytes(), np.float32)
    tensor, g = planish.from_dlpack(array), planish.Graph()
    assert g.eval(g.scale(array, 2)).numpy().tolist() == [0, 2, 4, 6]
    assert tensor.readonly and not np.from_dlpack(tensor).flags.writeable
    for write in (
        lambda: tensor.write(array),
        lambda: tensor.view(1).write([1]),
        lambda: g.output(g.silu(array), out=array),
    ):
        with pytest.raises(planish.ArgumentError, match="read-only"):
            write()
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "array, message, dtype",
    [
        (np.arange(6, dtype=np.float32).reshape(2, 3).T, "not contiguous", "float32"),
        (np.arange(6, dtype=np.float16)[::-1], "not contiguous", "float16"),
        (torch.arange(3.0).bfloat16().expand(2, 3), "not contiguous", "bfloat16"),
        (np.arange(6.0), "is float64, expected float32", "float32"),
        (torch.arange(6), "is int64, expected", "int32"),
        (np.array([True, False]), "is bool8", "int32"),
    ],
)
def test_what_cannot_be_shared_says_how_to_copy_it(array, message, dtype):
    with pytest.raises(planish.ArgumentError, match=f"{message}.*planish.tensor makes a copy"):
        planish.from_dlpack(array)
    copied = planish.tensor(array)
    assert (copied.dtype, copied.numpy().tolist()) == (dtype, array.tolist())


def test_other_refusals():
    unaligned = np.zeros(9, np.uint8)[1:].view(np.float32)
    weight = planish.pack_weight(np.eye(32))
    for call, kind, message in [
        (lambda: planish.from_dlpack(unaligned), planish.ArgumentError, "aligned"),
        (lambda: planish.from_dlpack(torch.zeros(0, 3)), planish.ArgumentError, "0"),
        (lambda: planish.from_dlpack(torch.ones(1, requires_grad=True)), BufferError, "detach"),
        (lambda: planish.tensor(1.0), planish.ArgumentError, "rank|axes"),
        (lambda: planish.tensor([2**31]), planish.ArgumentError, "does not fit"),
        (lambda: planish.tensor([0.5], dtype=np.int32), planish.ArgumentError, "integers"),
        (lambda: planish.tensor(["a"]), TypeError, "real numbers"),
        (lambda: planish.zeros(2, dtype="float64"), planish.ArgumentError, "float64"),
        (lambda: planish.zeros([1] * 9), planish.ArgumentError, "9 axes"),
        (lambda: planish.zeros(2**47), MemoryError, "memory"),
        (lambda: planish.zeros(2).write([1, 2, 3]), planish.ArgumentError, "shape"),
        (lambda: planish.zeros(2).view(2, offset=1), planish.ArgumentError, "too few"),
        (lambda: planish.zeros(2).view(1, offset=-1), planish.ArgumentError, "out of range"),
        (lambda: planish.zeros(2, device="tpu"), planish.ArgumentError, "unknown device"),
        (lambda: planish.zeros(2, device="cuda:999"), planish.DeviceError, "(?i)cuda"),
        (lambda: weight.numpy(), planish.ArgumentError, "packed"),
        (lambda: np.from_dlpack(weight), BufferError, "packed"),
        (lambda: pickle.dumps(weight), TypeError, "cannot be pickled"),
        (lambda: copy.copy(weight), TypeError, "cannot be pickled"),
        (planish.Tensor, TypeError, "planish.zeros"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_copies_are_copies(device):
    parameter = torch.nn.Parameter(torch.randn(3, 5))
    tensor = planish.tensor(parameter, dtype="bf16", device=device)
    expected = parameter.detach().bfloat16().float().numpy()
    np.testing.assert_array_equal(np.asarray(tensor), expected)
    again = planish.tensor(tensor, dtype=np.float32, device=device)
    for made in (again.numpy(), np.array(again), np.from_dlpack(again, device="cpu", copy=True)):
        np.testing.assert_array_equal(made, expected)
        made[:] = 0
    assert planish.tensor(tensor).dtype == "bfloat16"


def test_odd_strides_of_single_rows_and_other_devices_tensors_are_shared():
    row = np.ones((4, 6), np.float32)[::2][:1]
    other = planish.from_dlpack(planish.from_dlpack(row), device=planish.Device("cpu"))
    assert np.from_dlpack(other).ctypes.data == row.ctypes.data


def test_a_capsule_may_die_during_an_exception_or_at_exit():
    def fail():
        return [planish.zeros(4).__dlpack__(max_version=(1, 0)), 1 / 0]

    with pytest.raises(ZeroDivisionError):
        fail()
    gc.collect()
    script = """import numpy, planish, sys
sys.kept = [numpy.from_dlpack(planish.zeros(4)), planish.from_dlpack(numpy.ones(4, "f"))]
sys.kept += [sys.kept, planish.zeros(4).__dlpack__()]"""
    assert run_python(script).stderr == ""
