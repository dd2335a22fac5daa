"""Sharing device memory with PyTorch, and the order of the two libraries' streams.

An ordering test first keeps one side busy, so that the other would overtake it if it could.
"""

import contextlib

import numpy as np
import pytest
import torch
from package import planish

if not torch.cuda.is_available():
    pytest.skip("PyTorch has no CUDA device", allow_module_level=True)

BUSY_CYCLES = 200_000_000
SIZE = 1 << 16
KERNEL = """extern "C" __global__ void shift(const float *x, float *out, long long amount) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = x[i] + amount;
}"""


@pytest.fixture(params=["default stream", "side stream"])
def stream(request):
    """Makes that stream PyTorch's current one. Loading a kernel would wait, so those come first."""
    side = torch.cuda.Stream()
    with torch.cuda.stream(side) if request.param == "side stream" else contextlib.nullcontext():
        torch.cuda._sleep(1)
        assert (torch.zeros(SIZE, device="cuda").fill_(1).clone() == 1).all()
        yield
    torch.cuda.synchronize()


def doubling(x, out=None):
    g = planish.Graph("cuda")
    out = g.output(g.scale(x, 2), out=out)
    program = g.compile()
    program.run()
    return program, out


def slow_program(x, out=None):
    """Copies x, after a long chain of products has made zeros to add to it."""
    g = planish.Graph("cuda")
    zeros = g.input(planish.zeros((4096, 4096), device="cuda"))
    chain = zeros
    for _ in range(12):
        chain = chain @ zeros
    out = g.output(g.slice(g.reshape(chain, -1), axis=0, start=0, length=SIZE) + x, out=out)
    program = g.compile()
    program.run()
    return program, out


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int32])
def test_device_memory_is_shared_both_ways(dtype):
    theirs = torch.arange(24, device="cuda").to(dtype).reshape(4, 6)[1:]
    tensor = planish.from_dlpack(theirs)
    back = torch.from_dlpack(tensor)
    assert tensor.device.name == str(theirs.device)
    assert (back.data_ptr(), back.dtype, back.device) == (theirs.data_ptr(), dtype, theirs.device)
    tensor.view(2).write([5, 4])
    assert theirs[0, :2].tolist() == [5, 4]
    ours = planish.zeros((3, 6), dtype=dtype, device=theirs.device)
    lent = torch.from_dlpack(ours)
    lent[2, 5] = 7
    assert ours.numpy()[2, 5] == 7
    ours.write(theirs.T.contiguous().T)
    assert torch.equal(lent, theirs)
    assert planish.tensor(theirs).numpy().tolist() == theirs.tolist()


def test_a_run_waits_for_pytorchs_writes(stream):
    x = torch.zeros(SIZE, device="cuda")
    program, out = doubling(x)
    torch.cuda._sleep(BUSY_CYCLES)
    x.fill_(3)
    assert not torch.cuda.current_stream().query()
    program.run()
    assert (out.numpy() == 6).all()


def test_an_import_waits_for_the_stream_that_made_it():
    x, side = torch.zeros(SIZE, device="cuda"), torch.cuda.Stream()
    doubling(x)
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(3)
        tensor = planish.from_dlpack(x)
    assert not side.query()
    assert (tensor.numpy() == 3).all()


def test_a_run_waits_for_pytorchs_reads_of_its_output(stream):
    x = planish.tensor(np.ones(SIZE), device="cuda")
    program, out = doubling(x)
    x.write(np.zeros(SIZE))
    lent = torch.from_dlpack(out)
    torch.cuda._sleep(BUSY_CYCLES)
    seen = lent.clone()
    program.run()
    assert (seen == 2).all() and (lent == 0).all()


def test_pytorch_waits_for_a_submitted_run(stream):
    x, y = torch.zeros(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    program, _ = slow_program(x, out=y)
    x.fill_(3)
    program.submit()
    assert not torch.cuda.current_stream().query()
    assert (y == 3).all()
    program.wait()


def test_an_export_waits_for_a_submitted_run():
    x, side = planish.zeros(SIZE, device="cuda"), torch.cuda.Stream()
    program, out = slow_program(x)
    x.write(np.full(SIZE, 3))
    program.submit()
    with torch.cuda.stream(side):
        lent = torch.from_dlpack(out)
        assert not side.query()
        assert (lent == 3).all()
    program.wait()


def test_lent_memory_is_not_reused_while_pytorch_reads_it(stream):
    device = planish.Device("cuda")
    lent = torch.from_dlpack(planish.tensor(np.ones(SIZE), device=device))
    torch.cuda._sleep(BUSY_CYCLES)
    seen, address = lent.clone(), lent.data_ptr()
    del lent
    assert torch.from_dlpack(planish.zeros(SIZE, device=device)).data_ptr() == address
    assert (seen == 1).all()


def test_a_producer_lives_as_long_as_its_program():
    before = torch.cuda.memory_allocated()
    program, out = doubling(torch.ones(SIZE, device="cuda"))
    assert torch.cuda.memory_allocated() == before + 4 * SIZE
    program.close()
    assert torch.cuda.memory_allocated() == before
    assert (out.numpy() == 2).all()


def test_an_array_on_the_wrong_side_is_refused_and_pinned_memory_is_the_hosts():
    with pytest.raises(planish.ArgumentError, match="on cpu, not cuda:0"):
        planish.Graph("cuda").silu(np.ones(4, np.float32))
    with pytest.raises(planish.ArgumentError, match="on cuda:0, not cpu"):
        planish.Graph("cpu").silu(torch.ones(4, device="cuda"))
    pinned = torch.ones(4).pin_memory()
    assert np.from_dlpack(planish.from_dlpack(pinned)).ctypes.data == pinned.data_ptr()


def test_a_kernel_of_ones_own_runs_on_cuda():
    device, x = planish.Device("cuda"), torch.randn(512, device="cuda")
    g = planish.Graph(device)
    try:
        device.register_kernel("shift", cuda_source=KERNEL)
        out = g.eval(g.custom("shift", [x], shape=512, blocks=4, threads=128, integers=[99]))
    except (planish.UnsupportedError, planish.DeviceError) as error:
        if "nvrtc" not in str(error).lower():
            raise
        pytest.skip(str(error))
    assert torch.equal(torch.from_dlpack(out), x + 99)
