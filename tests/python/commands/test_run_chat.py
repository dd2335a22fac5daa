"""What run and chat hand to the model: piped input, commands, and a history that has to fit."""

import json
import os
import re
import subprocess

import pytest
from command import BUILD, planish, refusal
from parrot_model import PLAIN, write_parrot, write_tokenizer
from terminal import Terminal


@pytest.fixture(scope="module")
def witness(tmp_path_factory):
    """A model that refuses a message ending in "?", and in so doing shows what the user said."""
    folder = write_parrot(tmp_path_factory.mktemp("witness"))
    said = "messages|rejectattr('role', 'eq', 'assistant')|map(attribute='content')|list|tojson"
    template = "{% if messages[-1].content.endswith('?') %}{{ raise_exception(" + said + ") }}"
    return write_tokenizer(folder, chat_template=template + "{% endif %}" + PLAIN)


def heard(*arguments, **options):
    *notes, error = planish(*arguments, status=1, **options).stderr.splitlines()
    return json.loads(re.search(r'\[".*"\]', error)[0]), notes


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_run_joins_its_prompt_and_its_input(witness, tmp_path, end):
    notes = f"\ufeffone{end}{end}two?{end}"
    (tmp_path / "notes").write_bytes(notes.encode())
    with (tmp_path / "notes").open() as file:
        for source in [dict(input=notes), dict(stdin=file)]:
            assert heard("run", witness, "Sum up:", "-n", 1, **source)[0] == [
                "Sum up:\n\none\n\ntwo?"
            ]
    assert heard("run", witness, "-n", 1, input=notes)[0] == ["one\n\ntwo?"]
    assert heard("run", witness, "", "-n", 1, input=notes)[0] == ["one\n\ntwo?"]


def test_run_adds_nothing_without_input(witness):
    closed = dict(preexec_fn=lambda: os.close(0))
    for source in [dict(input=""), dict(stdin=subprocess.DEVNULL), closed]:
        assert heard("run", witness, "Why?", **source)[0] == ["Why?"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_chat_takes_any_line_end(witness, end):
    script = end.join(["\ufeffone", "", "two\\", "three", "four?", ""])
    assert heard("chat", witness, "-n", 1, input=script)[0] == ["one", "two\nthree", "four?"]


def test_chat_answers_a_line_that_ends_with_cr_at_once(parrot):
    command = [BUILD / "planish", "chat", parrot, "-n", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as chat:
        os.write(chat.stdin.fileno(), b"hi\r")
        assert chat.stdout.readline()
        assert chat.communicate(b"\n")[0] == b""


def test_chat_names_utf16(parrot, tmp_path):
    (tmp_path / "script").write_text("hi\n", encoding="utf-16")
    with (tmp_path / "script").open() as script:
        assert "UTF-16" in refusal("chat", parrot, "-n", 1, stdin=script)


@pytest.mark.parametrize("command", ["/exit", "/quit", "/bye", "/bye \t"])
def test_chat_leaves(witness, command):
    assert planish("chat", witness, "-n", 1, input=f"{command}\nStill here?\n").stdout == ""


def test_only_commands_are_kept_from_the_model(witness):
    script = "/help\n/?\n/etc/hosts\n/quit smoking\nWell?\n"
    said, notes = heard("chat", witness, "-n", 1, input=script)
    assert said == ["/etc/hosts", "/quit smoking", "Well?"]
    assert sum("/bye" in note for note in notes) == 2
    assert "needs a FILE" in refusal("chat", witness, "-n", 1, input="/image\n")


def test_a_mistyped_command_is_not_sent_from_a_terminal(witness):
    with Terminal("chat", witness, "-n", 1) as terminal:
        terminal.type("/exti\n")
        terminal.until("/exti is no command")
        terminal.type(" /exti\n")
        terminal.until("cut short by -n 1")
        terminal.type("Well?\n")
        assert '[" /exti", "Well?"]' in terminal.rest(status=1)


def test_chat_notes_a_reply_that_was_cut(parrot):
    assert "cut short by -n 2" in planish("chat", parrot, "-n", 2, input="hi\n").stderr
    assert planish("chat", parrot, "-n", 2, "--stop", "é", input="hi\n").stderr == ""


def test_chat_drops_its_oldest_turns_and_keeps_the_system_message(witness):
    """Each reply stops by itself after one character, so only the history fills the context."""
    lines = [f"line {number:02}" for number in range(30)]
    options = ("-n", 1, "-c", 128, "--system", "S", "--stop", "\x1b")
    said, notes = heard("chat", witness, *options, input="\n".join([*lines, "Well?"]))
    dropped = sum(int(count) for count in re.findall(r"dropped the oldest (\d+)", str(notes)))
    assert said == ["S", *lines[dropped:], "Well?"]
    assert 20 < dropped < 28 and not any("cut short" in note for note in notes)


def test_a_message_too_long_by_itself_costs_no_turn(witness):
    with Terminal("chat", witness, "-n", 1, "-c", 64) as terminal:
        for line in ["first", "x" * 70]:
            terminal.type(f"{line}\n")
        assert "dropped" not in terminal.until("the message was left out")
        terminal.type("Well?\n")
        assert '["first", "Well?"]' in terminal.rest(status=1)
