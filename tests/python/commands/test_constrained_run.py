"""planish run with --schema, --regex and --choice.

PLANISH_TEST_EXTRACTIONS  how many the real model makes (3)
"""

import datetime
import json
import os
import re
from random import Random
from typing import Literal

import pytest
import tokenizers
from command import planish, refusal
from parrot_model import PLAIN, write_parrot, write_tokenizer
from pydantic import BaseModel, ConfigDict, Field

RANDOMLY = ("--temp", 1, "--top-k", 0, "--seed", 1, "-n", 3000)


def test_each_kind_of_constraint(parrot, device, tmp_path):
    def answer(*options):
        return planish("run", parrot, "Hi", *RANDOMLY, "--device", device, *options).stdout

    (tmp_path / "schema.json").write_text(
        '\ufeff{"type": "integer",\r\n"minimum": 5, "maximum": 12}'
    )
    assert json.loads(answer("--schema", tmp_path / "schema.json")) in range(5, 13)
    assert re.fullmatch(r" [a-f]{3}é\n", answer("--regex", " [a-f]{3}é"))
    assert re.fullmatch(r" [a-f]{3}é\n", answer("--regex", " [a-f]{3}é", "--raw"))
    assert answer("--choice", "yes", "--choice", "no") in ("yes\n", "no\n")
    assert len(json.loads(answer("--choice", "yes", "--ids"))) == len("yes") + 1


def test_reasoning_is_free_and_stays_off_standard_output(tmp_path):
    model = write_parrot(tmp_path)
    write_tokenizer(model, chat_template=PLAIN + "<|im_start|><think>{# </think> #}")
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_tokens(["<think>", "</think>"])
    # The two take the places of bytes that no text here needs, so the model's size stays.
    saved = json.loads(tokenizer.to_str())
    for added, letter in zip(saved["added_tokens"][-2:], "QZ", strict=True):
        added["id"] = saved["model"]["vocab"][added["content"]] = saved["model"]["vocab"].pop(
            letter
        )
    (model / "tokenizer.json").write_text(json.dumps(saved))
    result = planish("run", model, "Hi", "--regex", "[0-9]{4}", *RANDOMLY)
    assert re.fullmatch(r"[0-9]{4}\n", result.stdout) and len(result.stderr) > 1
    assert "\x1b" not in result.stderr


def test_an_unfinished_answer_is_a_failure(parrot):
    result = planish("run", parrot, "Hi", "--regex", "a{9}", "-n", 4, status=1)
    assert result.stdout == "aaaa\n" and "unfinished after 4 tokens: -n allows no" in result.stderr


def test_a_bad_grammar_is_refused_before_the_model_loads(tmp_path):
    (tmp_path / "s.json").write_text('{"properties": {"a": {"contains": {}}}}')
    message = refusal("run", "./absent", "Hi", "--schema", tmp_path / "s.json")
    assert 's.json: the schema: property "a": the keyword "contains"' in message
    assert "not closed" in refusal("run", "./absent", "Hi", "--regex", "[a")
    result = planish("run", "./absent", "Hi", "--regex", "a", "--choice", "b", status=2)
    assert "only one of" in result.stderr


class Person(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(min_length=1, max_length=40)
    age: int = Field(ge=0, le=120)
    city: str = Field(max_length=30)
    started: datetime.date
    job: Literal["nurse", "pilot", "baker", "teacher"]
    pets: list[Literal["cat", "dog", "fish"]] = Field(max_length=3)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLANISH_TEST_EXTRACTIONS", 3))))
def test_a_real_model_extracts_valid_records(real_model, tmp_path, seed):
    pick = Random(seed).choice
    text = (
        f"{pick(['Ada', 'Zoë', 'Kenji', 'Omar'])} {pick(['Novak', 'Li', 'Okafor'])}, "
        f"{pick(range(20, 70))}, lives in {pick(['Oslo', 'São Paulo', 'Perth'])} with a "
        f"{pick(['cat', 'dog', 'fish'])}, and has been a {pick(['nurse', 'pilot', 'baker'])} since "
        f"{pick(range(1, 29))} May {pick(range(1990, 2024))}."
    )
    (tmp_path / "person.json").write_text(json.dumps(Person.model_json_schema()))
    options = ["--schema", tmp_path / "person.json", "--temp", 1, "--seed", seed, "-n", 400]
    answer = planish("run", real_model, f"Extract this as JSON: {text}", *options).stdout
    Person.model_validate_json(answer, strict=True)
