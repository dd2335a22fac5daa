"""A model on several devices, from Python."""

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


def test_a_group_follows_until_its_leader_closes(folder, expected):
    leader, other = planish.Group.of_threads([planish.Device("cpu", threads=1) for _ in range(2)])
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(lambda: planish.load(folder, device=other).follow())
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
