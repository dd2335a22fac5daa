"""The command on a terminal: no file can drive it, and it is always given back as it was."""

import json
import os
import re
import shutil
import signal

import pytest
from command import BUILD, planish
from parrot_model import write_json, write_parrot, write_tokenizer
from raw_files import gguf_bytes
from terminal import BLANKED, HOSTILE, SPELLED, Terminal, is_harmless, wait_for

MARK_PASTES, STOP_MARKING = "\x1b[?2004h", "\x1b[?2004l"
CTRL_C, CTRL_D, CTRL_P, CTRL_Z = "\x03", "\x04", "\x10", "\x1a"


def shown_by(*arguments, status=0, keys=""):
    with Terminal(*arguments) as terminal:
        terminal.press(keys)
        shown = terminal.rest(status)
    assert is_harmless(shown), shown
    return shown


def test_a_reply_is_spelled_out(parrot):
    assert r"é\x1b[2J\x9b" * 2 in shown_by("run", parrot, "hi", "-n", 2)


def test_the_speed_line_counts_drafts(parrot):
    usual = ("run", parrot, "hi", "-n", 20)
    counts = re.search(r"; drafts: (\d+) of (\d+) held\]", shown_by(*usual, "--draft-tokens", 3))
    assert 0 < int(counts[1]) == int(counts[2]) < 20  # a parrot repeats itself
    assert "drafts" not in shown_by(*usual, "--draft", "none")


def test_every_control_is_spelled_out_though_split_over_tokens(tmp_path):
    """Each token is one byte, and the model picks among the first few at random."""
    model = write_parrot(tmp_path)
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    first = ["ě", "[", "Â", "Ľ", "ġ", "ć"]  # 1b 5b c2 9b 7f 07, in the byte-level alphabet
    order = first + [token for token in vocabulary if token not in first]
    tokenizer["model"]["vocab"] = {token: index for index, token in enumerate(order)}
    write_json(model / "tokenizer.json", tokenizer)
    arguments = ("run", model, "hi", "-n", 400, "--top-k", len(first), "--seed", 1)
    assert all(part in planish(*arguments).stdout for part in ["\x1b[", "\x9b", "\x7f", "\x07"])
    shown = shown_by(*arguments)
    assert all(part in shown for part in [r"\x1b[", r"\x9b", r"\x7f", r"\x07"])


def test_metadata_and_tensor_names_are_harmless(tmp_path):
    keys = {"general.architecture": "test", HOSTILE: "BYTES", "value": HOSTILE * 9}
    data = gguf_bytes(keys, [(f"t{HOSTILE}", [8], 0, 0)], bytes(32))
    path = tmp_path / f"{HOSTILE}.gguf"
    path.write_bytes(data.replace(b"BYTES", b"\x9b\xc0\x9b\xe2\x9b"))
    shown = shown_by("inspect", path, "--metadata", "--tensors")
    for part in [f"/{BLANKED}.gguf", f"value = {BLANKED}", f"t{BLANKED} [8]"]:
        assert part in shown
    assert rf"{BLANKED} = \x9b\xc0\x9b\xe2\x9b" in shown


@pytest.mark.parametrize(
    "command",
    ["run x", "chat", "embed x", "bench", "explain", "logits --tokens 1 -o x", "quantize -o x"],
)
def test_an_error_that_quotes_a_config_is_harmless(parrot, tmp_path, command):
    model = shutil.copytree(parrot, tmp_path / "model")
    write_json(model / "config.json", dict(model_type=HOSTILE))
    name, *rest = command.split()
    assert BLANKED in shown_by(name, model, *rest, status=1)


def test_file_names_and_arguments_are_harmless(parrot, tmp_path):
    name, harmless = f"{HOSTILE}\udc9b", rf"{BLANKED}\x9b"
    assert harmless in shown_by(name, status=2)
    assert harmless in shown_by("run", f"--{name}", status=2)
    assert harmless in shown_by("perplexity", parrot, name, status=1)
    assert harmless in shown_by("run", parrot, "hi", "--image", name, status=1)
    assert harmless in shown_by("quantize", parrot, "-o", tmp_path / name)
    assert SPELLED in shown_by("download", tmp_path / name)


def test_what_a_template_says_is_harmless(tmp_path):
    arguments = ("tokenize", tmp_path, "--chat", "--text")
    keys = '[{"role": "user", "content": "hi"}]\n' + CTRL_D
    write_tokenizer(tmp_path, chat_template=HOSTILE)
    assert SPELLED in shown_by(*arguments, keys=keys)
    write_tokenizer(tmp_path, chat_template="{{ raise_exception('" + HOSTILE + "') }}")
    assert BLANKED in shown_by(*arguments, keys=keys, status=1)


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/tty"])
def test_a_binary_file_is_kept_off_the_terminal(parrot, name):
    assert "is a terminal" in shown_by("logits", parrot, "--tokens", 1, "-o", name, status=1)


def test_chat_edits_lines_and_reuses_the_prefix(parrot):
    with Terminal("chat", parrot, "-n", 1) as terminal:
        terminal.type("éx\x7f\n")
        assert terminal.tokens_fed() == [4, 4]
        terminal.type("more\n")
        new, total = terminal.tokens_fed()
        assert total - new == 4
        terminal.type("/clear\n")
        terminal.type(CTRL_P * 2 + "\n")  # back through the history, to "more"
        assert terminal.tokens_fed() == [4, 6]
        terminal.type(CTRL_D)
        assert is_harmless(terminal.rest()) and terminal.is_as_it_was()


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n"])
def test_a_paste_is_one_message(tmp_path, line_break):
    write_parrot(tmp_path)
    write_tokenizer(tmp_path, chat_template="{{ raise_exception(messages[0].content|tojson) }}")
    text = "é\\\n\n\t/exit\n\x1b[2J" + "long " * 300
    with Terminal("chat", tmp_path, TERM="xterm") as terminal:
        paste = text.replace("\n", line_break)
        assert MARK_PASTES in terminal.type(f"<\x1b[200~{paste}\x1b[201~>\n")
        shown = terminal.rest(status=1)
    assert json.dumps(f"<{text}>", ensure_ascii=False)[:200] in shown
    assert STOP_MARKING in shown and "\x1b[2J" not in shown


def test_ctrl_c_stops_the_reply_or_the_line_only(parrot):
    with Terminal("chat", parrot) as terminal:
        for _ in range(2):
            terminal.type("hi\n")
            terminal.until("é")
            terminal.press(CTRL_C)
        terminal.type("forgotten")
        terminal.until("forgotten")
        wait_for(lambda: state_of(terminal.process.pid) == "S")
        terminal.press(CTRL_C)
        terminal.type("/exit\n")
        terminal.rest()
        assert terminal.is_as_it_was()


@pytest.mark.parametrize("replying", [False, True], ids=["editing", "replying"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGQUIT"])
def test_a_signal_ends_chat_with_the_terminal_as_it_was(parrot, name, replying):
    number = signal.Signals[name]
    with Terminal("chat", parrot, TERM="xterm") as terminal:
        shown = terminal.type("hi\n" if replying else "é") + terminal.until("é")
        terminal.process.send_signal(number)
        shown += terminal.rest(-number)
        assert terminal.is_as_it_was()
    assert shown.rindex(STOP_MARKING) > shown.rindex(MARK_PASTES)


def state_of(pid):
    """Linux's letter for it: S for waiting, T for stopped, Z for ended."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


@pytest.mark.skipif(not shutil.which("dash"), reason="other shells mend the terminal themselves")
def test_ctrl_z_hands_the_terminal_to_the_shell_and_back(parrot):
    def suspend():
        wait_for(lambda: state_of(chat) == "S")
        shell.press(CTRL_Z)
        assert STOP_MARKING in shell.until("shell:") and shell.is_as_it_was()

    with Terminal("-i", program="dash", PS1="shell:", ENV="", TERM="xterm") as shell:
        shell.until("shell:")
        shell.press(f"'{BUILD}/planish' chat '{parrot}' -n 1\n")
        shell.type("half")
        shell.until("half")
        chat = os.tcgetpgrp(shell.keyboard)
        suspend()
        shell.press("bg\n")
        shell.until("shell:")
        wait_for(lambda: state_of(chat) == "T")
        assert shell.is_as_it_was()

        shell.press("fg\n")
        assert MARK_PASTES in shell.until("> half")
        shell.press(" more\n")
        assert shell.tokens_fed() == [11, 11]

        shell.type("")
        suspend()
        shell.press("kill %1; kill -CONT %1\n")
        wait_for(lambda: state_of(chat) == "Z")
        assert shell.is_as_it_was()
