"""Servers that the tests share. A test that changes one's state starts its own."""

import pytest
import vision_models
from actor_model import write_actor
from command import kept_model
from serving import Server


@pytest.fixture(scope="session")
def actor(tmp_path_factory):
    return write_actor(tmp_path_factory.mktemp("models") / "actor")


@pytest.fixture(scope="session")
def server(actor):
    with Server(actor) as running:
        yield running


@pytest.fixture(scope="session")
def babbler():
    """Random weights, so that every token of a prompt tells on the reply. It takes images."""
    return kept_model(vision_models, "qwen3-vl")


@pytest.fixture(scope="session")
def babbling_server(babbler):
    with Server(babbler) as running:
        yield running
