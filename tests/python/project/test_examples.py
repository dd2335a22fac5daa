"""The examples that need a model: GPT-2 against transformers, and the chat."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import gpt2_models
import numpy as np
import pytest
from command import BUILD, hub_model, mean_kl, planish, worst_row_error
from parrot_model import REFRAIN, spelled, write_json

REAL_GPT2 = "openai-community/gpt2"
REAL_PROMPT = (
    "A lock lets a boat climb a hill. The boat enters a chamber, the gates close behind it, and "
    "water from the upper canal flows in until the two levels match. No pump is needed, because"
)
TOLERANCE, FAST_KL = 2e-4, 5e-3
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.fixture(scope="module")
def random_gpt2(tmp_path_factory):
    named = os.environ.get("PLANISH_TEST_MODELS")
    return gpt2_models.find_or_make(Path(named) if named else tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def real_gpt2():
    pytest.importorskip("transformers")
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    if folder := hub_model(REAL_GPT2, files):
        return folder, gpt2_models.references(folder, [REAL_PROMPT])
    pytest.skip(f"{REAL_GPT2} is not cached and cannot be downloaded")


def run_gpt2(folder, prompt, tmp_path, *options):
    """The text, and a row of logits from the prefill followed by one from each decode step."""
    path = tmp_path / "logits"
    options = ("--tokens", str(gpt2_models.STEPS), "--logits", path, *options)
    text = subprocess.check_output([BUILD / "examples/gpt2", folder, prompt, *options])
    return text.decode().removesuffix("\n"), np.fromfile(path, np.float32)


@pytest.mark.parametrize("model", ["random_gpt2", "real_gpt2"])
def test_exact_gpt2_matches_transformers(model, device, request, tmp_path):
    folder, references = request.getfixturevalue(model)
    for prompt, (expected_text, expected) in references.items():
        text, logits = run_gpt2(
            folder, prompt, tmp_path, "--device", device, "--precision", "exact"
        )
        assert len(expected) == gpt2_models.STEPS
        assert worst_row_error(logits.reshape(expected.shape), expected) <= TOLERANCE
        assert text == CONTROLS.sub("", expected_text)


@pytest.mark.parametrize("model", ["random_gpt2", "real_gpt2"])
def test_fast_gpt2_stays_close(model, device, request, tmp_path):
    folder, references = request.getfixturevalue(model)
    for prompt, (_, expected) in references.items():
        logits = run_gpt2(folder, prompt, tmp_path, "--device", device)[1]
        logits = logits.reshape(-1, expected.shape[1])
        # After a near tie that falls the other way, the two are reading different texts.
        rows = 1
        while rows < len(logits) and logits[rows - 1].argmax() == expected[rows - 1].argmax():
            rows += 1
        assert mean_kl(logits[:rows], expected[:rows]) <= FAST_KL


def test_gpt2_says_what_is_wrong(random_gpt2, tiny_model):
    for arguments, status, message in [
        ([tiny_model("llama"), "A"], 1, "model_type is not gpt2"),
        ([random_gpt2[0], "A" * 151], 1, "the prompt needs from 1 to 150 tokens"),
        ([random_gpt2[0], "A", "--precision", "best"], 2, "usage"),
    ]:
        result = subprocess.run(
            [BUILD / "examples/gpt2", *arguments], capture_output=True, text=True
        )
        assert (result.returncode, result.stdout) == (status, "") and message in result.stderr


def test_control_characters_are_left_out(random_gpt2, parrot, tmp_path):
    assert subprocess.check_output([BUILD / "examples/chat", parrot, "A"]).decode() == (
        "é[2J" * 256 + "\n"
    )
    # With this tokenizer, whichever token GPT-2 chooses ends in the parrot's refrain.
    model = shutil.copytree(random_gpt2[0], tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    words = {"A": 0} | {f"{REFRAIN}{id}": id for id in range(1, 256)}
    tokenizer["model"]["vocab"] = {spelled(word): id for word, id in words.items()}
    write_json(model / "tokenizer.json", tokenizer)
    text = run_gpt2(model, "A", tmp_path)[0]
    assert "é[2J" in text and not CONTROLS.search(text)


def test_a_full_disk_is_an_error(random_gpt2, parrot):
    for example, model in [("chat", parrot), ("gpt2", random_gpt2[0])]:
        with open("/dev/full", "w") as full:
            command = [BUILD / "examples" / example, model, "A"]
            result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert result.returncode == 1 and "cannot write" in result.stderr


def test_the_chat_holds_the_conversation_that_the_command_does(real_model):
    turns = "Name one fruit, in one word.\nWhat colour is it?\n"
    example = subprocess.run(
        [BUILD / "examples/chat", real_model], input=turns, capture_output=True, text=True
    )
    assert example.returncode == 0, example.stderr
    command = planish("chat", real_model, "-n", 256, input=turns)
    assert example.stdout.split() == command.stdout.split() != []


def test_ctrl_c_stops_the_reply_and_not_the_chat(real_model):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen([BUILD / "examples/chat", real_model], bufsize=0, **pipes) as chat:
        chat.stdin.write(b"Tell me a very long story about a canal.\n")
        chat.stdout.read(1)
        chat.send_signal(signal.SIGINT)
        rest, prompts = chat.communicate(timeout=120)
    assert (chat.returncode, prompts) == (0, b"> > ")
    assert len(rest.split()) < 150
