"""Closing, threads, the GIL and Ctrl-C. No test here depends on how long anything takes."""

import contextlib
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mock_hub import REPO, MockHub
from package import compile_kernel, planish, run_python, use_hub, vision_folder

SAMPLED = dict(temperature=1.0, seed=5, ignore_eos=True)
# Raises the first flag, and then waits for Python to raise the second.
HANDSHAKE = """
#include <unistd.h>
int handshake(const pln_custom_call *call) {
    volatile int32_t *flags = call->inputs[0].data;
    flags[0] = 1;
    for (int i = 0; i < 60000 && !flags[1]; i++)
        usleep(1000);
    return !flags[1];
}
"""


@pytest.fixture
def model():
    with planish.load(vision_folder(), device="cpu") as model:
        yield model


@pytest.fixture
def no_collector():
    """Memory must come back at once, and not whenever cycles are next collected."""
    gc.disable()
    yield
    gc.enable()


@contextlib.contextmanager
def once(condition, action):
    """Another thread acts as soon as the condition holds."""
    over = threading.Event()

    def watch():
        while not over.wait(0.001):
            if condition():
                return action()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture
def ctrl_c():
    """An event that is set once Python has seen the signal."""
    seen = threading.Event()

    def handle(*_):
        seen.set()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, handle)
    yield seen
    signal.signal(signal.SIGINT, before)


def interrupt_when_running(device, call):
    """A call has begun once it has taken memory."""
    idle = device.info().used_bytes
    with (
        pytest.raises(KeyboardInterrupt),
        once(lambda: device.info().used_bytes > idle, press_ctrl_c),
    ):
        call()
    return device.info().used_bytes - idle


def test_python_runs_while_a_program_does(tmp_path):
    device, flags = planish.Device("cpu", threads=1), np.zeros(2, np.int32)
    device.register_kernel("handshake", function=compile_kernel(HANDSHAKE, tmp_path).handshake)
    g = planish.Graph(device)
    g.output(g.custom("handshake", [flags], shape=1))
    program = g.compile()
    g.close()

    def close_and_answer():
        program.close()
        flags[1] = 1

    with once(lambda: flags[0], close_and_answer):
        program.run()
    assert program.closed


def test_ctrl_c_stops_a_load(real_model, ctrl_c, no_collector):
    device, shares = planish.Device("cpu"), []

    def on_progress(done, total):
        shares.append(done / total)
        if not ctrl_c.is_set():
            press_ctrl_c()
            ctrl_c.wait(60)

    with pytest.raises(KeyboardInterrupt):
        planish.load(real_model, device=device, on_progress=on_progress)
    assert shares[-1] < 1 and device.info().used_bytes == 0


def test_ctrl_c_stops_a_prefill_and_a_reply(real_model, ctrl_c):
    model = planish.load(real_model, device="cpu", chunk=8)
    prompt, options = list(range(100, 8100)), dict(max_tokens=3, **SAMPLED)
    interrupt_when_running(model.device, lambda: model.generate(prompt))
    resumed = model.generate(prompt[:300], **options)
    assert resumed.reused_tokens < 299
    fresh = planish.load(real_model, device="cpu")
    assert resumed.tokens == fresh.generate(prompt[:300], **options).tokens

    chat = fresh.conversation(**SAMPLED)
    taken = interrupt_when_running(fresh.device, lambda: chat.send("Go on for ever."))
    full_cache = 8192 * 30 * 2 * 3 * 64 * 2
    assert taken < full_cache / 2 and chat.messages == []
    assert chat.send("Hi", max_tokens=3) == fresh.chat("Hi", **options)


def test_ctrl_c_in_a_stream_closes_it(real_model, ctrl_c):
    model = planish.load(real_model, device="cpu", chunk=8)
    stream = model.stream_generate(range(100, 8100))
    interrupt_when_running(model.device, lambda: next(stream))
    assert (stream.reply, stream.reply.finish_reason, list(stream)) == ("", "cancelled", [])
    assert model.generate("1, 2, 3,", max_tokens=2, temperature=0) == " 4"


def test_ctrl_c_stops_a_download(tmp_path, monkeypatch, ctrl_c):
    def stall(handler):
        press_ctrl_c()
        handler.rfile.read()  # until the command has gone
        gone.set()

    gone = threading.Event()
    with MockHub({x.name: x.read_bytes() for x in vision_folder().iterdir()}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        hub.faults["model.safetensors"] = [stall]
        with pytest.raises(KeyboardInterrupt):
            planish.load(REPO)
        assert gone.wait(60)
        assert planish.load(REPO).family == planish.load(vision_folder()).family


def test_a_stream_that_is_left_stops(model, no_collector):
    expected = model.generate("abc", max_tokens=30, **SAMPLED)
    held = model.device.info().used_bytes
    for _ in model.stream_generate("abc", **SAMPLED):
        break
    paused = model.stream_generate("abc", max_tokens=30, **SAMPLED)
    first = next(paused)
    assert model.device.info().used_bytes < held + (
        1 << 20
    )  # a full context takes three times that
    assert model.generate("abc", max_tokens=30, **SAMPLED) == expected
    assert first + "".join(paused) == paused.reply == expected
    assert paused.reply.reused_tokens == 3  # so the first stream had given its context back


def test_a_turn_that_is_cut_short_keeps_what_was_read(model):
    chat = model.conversation(**SAMPLED)
    chat.stream("Never read")
    stream = chat.stream("One")
    read = "".join(next(stream) for _ in range(9))
    chat.send("Two", max_tokens=2)
    assert read and (stream.reply, stream.reply.finish_reason) == (read, "cancelled")
    assert [message["content"] for message in chat.messages[:3]] == ["One", read, "Two"]


def test_another_thread_may_close_a_stream(real_model):
    model = planish.load(real_model, device="cpu", chunk=8)
    stream, device = model.stream_generate(range(100, 8100)), model.device
    with once(lambda: device.info().used_bytes > model.weight_bytes + (1 << 20), stream.close):
        assert list(stream) == []


def test_threads_share_a_model_and_get_the_same_bits(device):
    model = planish.load(vision_folder(), device=device)

    def use(number):
        prompt, options = f"prompt number {number % 3}", dict(max_tokens=12, **SAMPLED)
        replies = [
            model.generate(prompt, **options),
            model.stream_chat(prompt, **options).reply,
            model.conversation(**options).send(prompt),
        ]
        return [reply.tokens for reply in replies], model.logits(prompt).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(18))) == [use(number) for number in range(3)] * 6


def test_threads_share_a_graph_and_a_program():
    g, total = planish.Graph(), np.zeros(4, np.float32)
    g.output(g.input(total) + 1, out=total)
    program = g.compile()

    def use(number):
        program.run()
        return g.eval(g.constant([1.0]) * number).numpy()[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(100))) == list(range(100))
    assert total.tolist() == [100] * 4


def test_closing_under_other_threads_is_an_error_for_them(model):
    started = threading.Semaphore(0)

    def use(call):
        with pytest.raises(planish.ArgumentError, match="closed"):
            while True:
                call()
                started.release()

    chat = model.conversation(max_tokens=1)
    calls = [
        lambda: model.generate("abc", max_tokens=9),
        lambda: list(model.stream_chat("abc", max_tokens=9)),
        lambda: (chat.send("abc"), chat.messages.clear()),
        lambda: model.tokenizer.encode("abc " * 1000),
    ]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(use, calls)
        for _ in range(40):
            started.acquire()
        model.close()
        assert len(list(results)) == 4


def test_closing_frees_everything_and_later_use_is_an_error(device, no_collector):
    opened = planish.Device(device)
    model = planish.load(vision_folder(), device=opened)
    tokenizer, chat, stream = (
        model.tokenizer,
        model.conversation(),
        model.stream_chat("a", **SAMPLED),
    )
    chat.send("Hi", images=[np.zeros((64, 64), np.uint8)], max_tokens=2)
    model.generate_batch(["a", "b"], max_tokens=2)
    next(stream)
    with pytest.raises(planish.ArgumentError):
        model.generate([-1])
    g, tensor = planish.Graph(opened), planish.zeros(4, device=opened)
    cache = planish.Cache(layers=1, heads=1, head_size=32, pages=1, device=opened)
    value, checkpoint = g.silu(tensor), planish.Checkpoint(vision_folder())
    g.output(value)
    program = g.compile()
    for thing in (model, tensor, g, program, cache, checkpoint) * 2:
        thing.close()
    assert opened.info().used_bytes == 0
    for call in [
        lambda: model.generate([1]),
        lambda: model.generate_batch([]),
        lambda: model.logits([1]),
        lambda: model.tokenizer,
        model.conversation,
        model.__enter__,
        lambda: tokenizer.encode("a"),
        lambda: tokenizer.render_chat("a"),
        lambda: chat.send("a"),
        lambda: next(stream),
        tensor.numpy,
        tensor.__dlpack__,
        lambda: planish.Graph(opened).silu(tensor),
        lambda: value * 2,
        g.compile,
        program.run,
        program.explain,
        lambda: cache.reserve(2),
        lambda: checkpoint.tensors,
    ]:
        with pytest.raises(planish.ArgumentError, match="is closed"):
            call()


def test_python_exits_cleanly_with_work_in_progress_and_after_fork():
    script = """import os, planish, sys, threading
model = planish.load(sys.argv[1], device="cpu")
expected = model.generate("a", max_tokens=9).tokens
paused = model.stream_generate("b", ignore_eos=True)
if not os.fork():
    sys.exit(model.generate("a", max_tokens=9).tokens != expected)
assert os.wait()[1] == 0
next(paused)
def forever():
    while True:
        model.generate("c", ignore_eos=True)
        running.set()
running = threading.Event()
threading.Thread(target=forever, daemon=True).start()
running.wait()"""
    assert run_python(script, vision_folder(), PYTHONWARNINGS="ignore").stderr == ""
