"""A model on several devices, from Python."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor

import head_models
import pytest
from command import kept_model
from package import planish

PROMPTS = ["Bread rises", "abc " * 30, "x"]


def replies(model):
    """From several threads at once, each of which has a context of its own on every rank."""
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        return list(
            pool.map(lambda x: list(model.generate(x, max_tokens=8, seed=1).tokens), PROMPTS)
        )


@pytest.fixture(scope="module")
def folder():
    return kept_model(head_models, "head-chat")


@pytest.fixture(scope="module")
def expected(folder):
    with planish.load(folder, device="cpu", threads=1) as model:
        return replies(model)


@pytest.mark.parametrize("split", ["tensors", "layers"])
def test_a_list_of_devices(folder, expected, split):
    with planish.load(folder, device="cpu,cpu", split=split) as model:
        assert replies(model) == expected
        with pytest.raises(planish.ArgumentError, match="other than 0"):
            model.follow()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_that_it_has_no_other_rank(folder):
    with planish.load(folder, device="cpu,cpu", rank_timeout=5) as model:
        if (child := os.fork()) == 0:
            try:
                model.generate("a", max_tokens=1)
            except planish.DeviceError as error:
                os._exit("fork" not in str(error))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def follow_twice(folder, group):
    with planish.load(folder, device=group) as model:
        model.follow()
        model.follow()  # which has nothing to wait for


def test_a_group_follows_until_its_leader_closes(folder, expected):
    leader, other = planish.Group.of_threads([planish.Device("cpu", threads=1) for _ in range(2)])
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow_twice, folder, other)
        with planish.load(folder, device=leader) as model:
            assert replies(model) == expected
        following.result(timeout=60)


def test_a_lost_rank_is_an_error(folder):
    leader, other = planish.Group.of_threads([planish.Device("cpu", threads=1) for _ in range(2)])
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(lambda: planish.load(folder, device=other).follow())
        with planish.load(folder, device=leader) as model:
            other.abort("a fan broke")
            with pytest.raises(planish.DeviceError, match="rank 1 gave up: a fan broke"):
                model.generate("a", max_tokens=1)
        assert isinstance(following.exception(timeout=60), planish.DeviceError)


def command(verb, first=0, size=0):
    """A pln_command of src/engine/ranks/link.h."""
    return struct.pack("8Q", verb, first, 0, 0, 0, 0, 1, size)


@pytest.mark.parametrize(
    "packet",
    [b"hello", command(0, size=8), command(0, 99), command(2, 3), command(4), command(99)],
    ids=["short", "no-data", "tensor", "kind", "no-key", "verb"],
)
def test_a_follower_refuses_what_is_not_a_command(folder, packet):
    leader, other = planish.Group.of_threads([planish.Device("cpu", threads=1) for _ in range(2)])
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(lambda: planish.load(folder, device=other).follow())
        with planish.load(folder, device=leader):
            leader.broadcast(packet)
            assert "other than this build's commands" in str(following.exception(timeout=60))
