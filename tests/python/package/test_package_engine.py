"""Many requests from Python: engines, batches, scores and sequences. No test depends on timing."""

import asyncio
import gc
import math
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_models
import vision_models
from command import EXACT_TOLERANCE, log_softmax, worst_row_error
from package import planish, run_python, vision_folder

SAMPLED = dict(temperature=1.0, seed=5, ignore_eos=True, logprobs=True)
SHARED = "A system prompt that many share. " * 5


@pytest.fixture
def model():
    with planish.load(vision_folder(), device="cpu", context_length=512) as model:
        yield model


@pytest.fixture
def llama(tiny_model, device):
    with planish.load(tiny_model("llama"), device=device, precision="exact") as model:
        yield model


@pytest.fixture
def reference(tiny_model):
    return np.load(tiny_model("llama") / "reference.npy")


def essence(reply):
    return str(reply), reply.tokens, reply.logprobs, reply.finish_reason, reply.prompt_tokens


def case(number):
    return f"{SHARED * (number % 2)}{number}", SAMPLED | dict(seed=number, max_tokens=3 + number)


class Gate:
    """A mask that holds the engine's thread, once the reply has some tokens, until it is opened."""

    def __init__(self, tokens=0):
        self.tokens, self.reached, self.opened = tokens, threading.Event(), threading.Event()

    def __call__(self, reply):
        if len(reply) >= self.tokens:
            self.reached.set()
            assert self.opened.wait(60)


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3.5-vl"])
def test_threads_and_tasks_get_the_replies_that_they_would_alone(device, name):
    model = planish.load(vision_folder(name), device=device)
    cases = list(map(case, range(12)))
    alone = [essence(model.chat(text, **options)) for text, options in cases]

    def from_thread(text, options):
        generation = engine.submit_chat(text, **options)
        assert "".join(generation) == generation.result()
        return generation.result()

    async def from_task(text, options):
        generation = engine.submit_chat(text, **options)
        tokens = [piece.token async for piece in generation if piece.token is not None]
        assert tokens == (await generation).tokens
        return await engine.submit_chat(text, **options)

    async def from_tasks():
        return await asyncio.gather(*(from_task(*x) for x in cases))

    with model.engine(max_running=5) as engine, ThreadPoolExecutor(6) as pool:
        threads = [pool.submit(from_thread, *x) for x in cases]
        assert list(map(essence, asyncio.run(from_tasks()))) == alone
        assert [essence(thread.result()) for thread in threads] == alone
        stats = engine.stats()
    assert (stats.finished, stats.running, stats.waiting) == (36, 0, 0)
    assert stats.reply_tokens == 3 * sum(len(tokens) for _, tokens, *_ in alone)


def test_requests_share_passes_and_prefixes_but_not_across_salts(model):
    with model.engine() as engine:
        first = engine.submit("a", mask=(gate := Gate()), max_tokens=1)
        assert gate.reached.wait(60)
        together = [engine.submit(f"{SHARED}{i}", max_tokens=20, **SAMPLED) for i in range(8)]
        gate.opened.set()
        assert sorted(x.result().reused_tokens for x in together) == [0] + [128] * 7
        assert first.done() and engine.stats().passes < 40
        salted = [engine.submit(SHARED, salt="b", max_tokens=1).result() for _ in range(2)]
        assert [reply.reused_tokens for reply in salted] == [0, 128]
    with model.engine(prefix_cache=False, warm_up=True, max_running=2) as engine:
        assert [engine.submit(SHARED, max_tokens=1).result().reused_tokens for _ in "ab"] == [0, 0]


def test_a_failure_is_its_own_requests_alone(model):
    expected = essence(model.generate("abc", max_tokens=30, **SAMPLED))
    with model.engine() as engine:
        sound = engine.submit("abc", max_tokens=30, **SAMPLED)
        raising = engine.submit("abc", mask=lambda ids: 1 / (3 - len(ids)) and None, **SAMPLED)
        for generation, kind in [
            (raising, ZeroDivisionError),
            (engine.submit([-1]), planish.ArgumentError),
            (engine.submit("a" * model.context_length), planish.LimitError),
            (engine.submit("a" * 9999), planish.LimitError),
        ]:
            for read in (generation.result, lambda generation=generation: list(generation)):
                with pytest.raises(kind):
                    read()
        assert essence(sound.result()) == expected


def test_each_way_to_cancel(model):
    async def abandon(generation):
        task = asyncio.ensure_future(generation)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    whole = model.generate("abc", max_tokens=30, **SAMPLED)
    with model.engine() as engine:
        asked = engine.submit("abc", mask=(gate := Gate(9)), **SAMPLED)
        left, awaited, dropped = (engine.submit("abc", **SAMPLED) for _ in range(3))
        assert gate.reached.wait(60)
        with pytest.raises(TimeoutError):
            asked.result(timeout=0.01)
        asked.cancel()
        with left:
            pass
        asyncio.run(abandon(awaited))
        del dropped
        gate.opened.set()
        for reply in (asked.result(), left.result(), awaited.result()):
            assert reply.finish_reason == "cancelled"
            assert reply.tokens == whole.tokens[: len(reply.tokens)]
        assert len(asked.result().tokens) >= 8
        engine.submit("a", max_tokens=1).result()
        assert engine.stats().cancelled == 4


@pytest.mark.parametrize("closed", ["engine", "model"])
def test_closing_ends_what_is_unfinished_and_frees_the_cache(device, closed):
    opened = planish.Device(device)
    model = planish.load(vision_folder(), device=opened)
    gc.disable()
    try:
        idle, engine = opened.info().used_bytes, model.engine(max_running=1)
        finished = engine.submit("a", max_tokens=2)
        expected = finished.result()
        running, *_, waiting = (engine.submit("abc", **SAMPLED) for _ in range(9))
        next(running)
        (engine if closed == "engine" else model).close()
        assert opened.info().used_bytes == (idle if closed == "engine" else 0)
    finally:
        gc.enable()
    assert finished.result() == expected
    for call in (waiting.result, lambda: list(waiting), lambda: engine.submit([1])):
        with pytest.raises(planish.ArgumentError, match="the engine is closed"):
            call()


def test_an_engine_lasts_as_long_as_its_requests(model):
    idle = model.device.info().used_bytes
    generation = model.engine().submit("abc", max_tokens=9, **SAMPLED)
    assert len(generation.result().tokens) == 9
    del generation
    assert model.device.info().used_bytes == idle


def test_exit_fork_and_ctrl_c_with_a_busy_engine():
    script = """import os, planish, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
engine = planish.load(sys.argv[1], device="cpu").engine()
main, seen = threading.get_ident(), threading.Event()
def interrupt(ids):
    if not ids:
        while sys._current_frames()[main].f_code.co_name != "wait":
            pass
        os.kill(os.getpid(), signal.SIGINT)
        seen.wait(60)
generation = engine.submit("a", mask=interrupt, ignore_eos=True)
try:
    generation.result()
except KeyboardInterrupt:
    seen.set()
assert generation.result().finish_reason == "cancelled"
if not os.fork():
    try:
        engine.submit("a")
    except RuntimeError:
        sys.exit(0)
    os._exit(1)
assert os.wait()[1] == 0
busy = [engine.submit("b", ignore_eos=True) for _ in range(40)]
threading.Thread(target=busy[-1].result, daemon=True).start()
next(busy[0])"""
    assert run_python(script, vision_folder(), PYTHONWARNINGS="ignore").stderr == ""


def test_a_batch_of_chats_has_settings_for_each(model):
    chats, each = zip(*map(case, range(20)), strict=True)
    each[3]["images"] = vision_models.pictures_of(vision_folder())[:1]
    each[4]["logit_bias"] = {model.tokenizer.token_to_id("o"): 99}
    alone = [model.chat(text, top_k=9, **own) for text, own in zip(chats, each, strict=True)]
    together = model.chat_batch(iter(chats), each=each, top_k=9, max_tokens=1)
    assert list(map(essence, together)) == list(map(essence, alone))
    assert together[4] == "o" * 7 and together[-1].reused_tokens >= 128
    assert model.chat_batch([]) == []
    with pytest.raises(planish.ArgumentError, match="2 prompts, and `each` has 1"):
        model.chat_batch(["a", "b"], each=[{}])


def test_a_large_batch_gives_its_cache_back():
    model = planish.load(vision_folder(), device="cpu", memory_limit=8 << 20, chunk=64)
    idle = model.device.info().used_bytes
    model.generate_batch([[number] * 130 for number in range(40)], max_tokens=1)
    assert model.device.info().used_bytes <= idle
    model.generate_batch(["a"], max_tokens=1)
    assert model.device.info().used_bytes > idle  # a small one's programs serve the next call


def test_a_batch_may_return_its_failures(model):
    prompts, each = ["a", "", [-1], "a"], [{}, {}, {}, dict(mask=lambda ids: 1 / 0)]
    options = SAMPLED | dict(max_tokens=4)
    found = model.generate_batch(prompts, each=each, return_exceptions=True, **options)
    assert found[0] == model.generate("a", **options)
    assert list(map(type, found[1:])) == [planish.ArgumentError] * 2 + [ZeroDivisionError]
    for prompt, own in zip(prompts[1:], each[1:], strict=True):
        with pytest.raises((planish.ArgumentError, ZeroDivisionError)):
            model.generate_batch(["a", prompt], each=[{}, own], **options)


def test_a_draft_model_changes_only_how_soon_a_reply_comes(model, real_model):
    options = SAMPLED | dict(max_tokens=20)
    plain = model.generate("abc", draft_tokens=0, **options)
    helped = planish.load(vision_folder(), device="cpu", draft=model)
    model.close()
    options["draft_tokens"] = 3
    for reply in [
        helped.generate("abc", **options),
        helped.generate_batch(["abc", "d"], **options)[0],
        helped.engine().submit("abc", **options).result(),
    ]:
        assert essence(reply) == essence(plain)
        assert plain.drafted_tokens == 0 and 10 <= reply.accepted_tokens <= reply.drafted_tokens
    with pytest.raises(planish.Error, match="another vocabulary"):
        planish.load(real_model, device="cpu", draft=helped)


def test_log_probabilities_biases_and_penalties(llama):
    prompt, biases = tiny_models.TOKENS[:9], {7: 3.0, 8: -math.inf}
    options = dict(logit_bias=biases, presence_penalty=0.5, frequency_penalty=-2.0, top_logprobs=3)
    options |= dict(max_tokens=12, temperature=0, ignore_eos=True, draft_tokens=0)
    [reply] = llama.generate_batch([prompt], **options)
    assert vars(reply) | {"reused_tokens": 0} == vars(llama.generate(prompt, **options))
    rows = log_softmax(llama.logits(prompt + reply.tokens)[8:-1])
    for place, (row, token) in enumerate(zip(rows, reply.tokens, strict=True)):
        best = np.argsort(-row)[:3]
        assert reply.logprobs[place] == pytest.approx(row[token], abs=1e-4)
        np.testing.assert_allclose(reply.top_logprobs[place], np.c_[best, row[best]], atol=1e-4)
        counts = np.bincount(reply.tokens[:place] or [0], minlength=len(row)) * (place > 0)
        row[list(biases)] += list(biases.values())
        assert (row - 0.5 * (counts > 0) + 2.0 * counts).argmax() == token


def test_scores_are_transformers_log_probabilities(llama, reference):
    tokens, rows = tiny_models.TOKENS, log_softmax(reference)
    best = int(rows[69].argmax())
    long, greedy, empty = llama.score(tokens[:70], [tokens[70:130], [best], []])
    expected = rows[range(69, 129), tokens[70:130]]
    np.testing.assert_allclose(long.logprobs, expected, atol=1e-3)
    assert long.logprob == pytest.approx(expected.sum(), abs=1e-2)
    assert (long.tokens, long.is_greedy) == (tokens[70:130], False)
    assert (greedy.tokens, greedy.is_greedy, empty.logprob, empty.tokens) == ([best], True, 0, [])
    assert pickle.loads(pickle.dumps(long)) == long
    with pytest.raises(planish.ArgumentError, match="the prompt is empty"):
        llama.score([], [[1, 2]])


def test_scoring_texts_chats_and_images(real_model, model):
    real = planish.load(real_model, device="cpu")
    paris, rome = real.score("The capital of France is", [" Paris", " Rome"])
    assert paris.logprob > rome.logprob
    assert real.score("The capital of France is ", ["Paris"]) == [paris]

    asked, images = "What is it?", vision_models.pictures_of(vision_folder())[:1]
    reply = model.chat(asked, images=images, max_tokens=4, **SAMPLED)
    [score] = model.score([{"role": "user", "content": asked}], [reply.tokens], images=images)
    np.testing.assert_allclose(score.logprobs, reply.logprobs, atol=0.05)


def test_sequences_feed_step_fork_and_rewind(llama, reference):
    def check(rows, *places):
        assert worst_row_error(np.atleast_2d(rows), reference[list(places)]) <= EXACT_TOLERANCE

    tokens, first, second = tiny_models.TOKENS, llama.sequence(), llama.sequence()
    assert (len(first), first.tokens) == (0, [])
    check(first.feed(tokens[:70]), 69)
    check(second.feed(np.array(tokens[:3]), all_logits=True), 0, 1, 2)
    fork = first.fork()
    check(first.step(tokens[70]), 70)
    fork.rewind(20)
    batch = llama.step([first, second, fork], [tokens[71], tokens[3], tokens[20]])
    check(batch, 71, 3, 20)
    first.close()
    fork.rewind(20)
    assert fork.step(tokens[20]).tobytes() == batch[2].tobytes() and fork.tokens == tokens[:21]
    for call, kind, message in [
        (lambda: first.step(1), planish.ArgumentError, "closed"),
        (lambda: llama.step([fork, first], [1, 1]), planish.ArgumentError, "closed"),
        (lambda: llama.step([fork], [1, 1]), planish.ArgumentError, "1 sequences and 2"),
        (lambda: llama.step([fork, fork], [1, 1]), planish.ArgumentError, "."),
        (lambda: fork.feed([]), planish.ArgumentError, "empty"),
        (lambda: fork.feed([1] * 240), planish.LimitError, "261 tokens"),
        (lambda: fork.rewind(99), planish.ArgumentError, "99"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert fork.tokens == tokens[:21]


def test_threads_share_and_drop_sequences(model):
    root, device = model.sequence(), model.device
    root.feed("A start. ")

    def branch(number):
        fork = root.fork()
        fork.feed(str(number % 3))
        return fork.step(9).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(branch, range(60))) == list(map(branch, range(3))) * 20
    with pytest.raises(planish.ArgumentError, match="another model"):
        planish.load(vision_folder(), device="cpu").step([root], [1])
    model.close()
    assert root.closed and device.info().used_bytes == 0
