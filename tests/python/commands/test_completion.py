"""The installed man page and completion, against what the command's own help lists."""

import functools
import re
import shlex

import pytest
from command import planish
from installed import attempt, need, run
from terminal import Terminal


@functools.cache
def commands():
    return re.findall(r"^  (\w+(?: \w+)?)  ", planish("--help").stdout, re.MULTILINE)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-[a-z]\b)", text))


@functools.cache
def flags(command):
    rows = re.findall(r"^ +(?:-\w, )?--\S+", planish(*command.split(), "--help").stdout, re.M)
    return flags_in(" ".join(rows)) | {"--help"}


def test_help_is_understood():
    assert {"run", "bench", "bench ops", "download"} <= set(commands())
    assert {"-n", "--max-tokens", "--device"} <= flags("run")


def test_the_man_page_has_every_command_and_flag(prefix):
    page = (prefix / "share/man/man1/planish.1").read_text()
    assert f'"Planish {planish("--version").stdout.split()[1]}"' in page
    page = re.sub(r"\\f[BIR]", "", page).replace(r"\-", "-")
    sections = dict(
        re.findall(r'^\.S[SH] "?(OPTIONS|[a-z ]*[a-z]).*\n((?:(?!\.S[SH]).*\n)*)', page, re.M)
    )
    listed = {
        name: flags_in(" ".join(re.findall(r"^\.TP\n(.*)", text, re.M)))
        for name, text in sections.items()
    }
    listed["chat"] = listed["run"] - flags_in(sections["chat"])
    common = listed.pop("OPTIONS") - {"-h"}
    assert {name: own | common for name, own in listed.items()} == {c: flags(c) for c in commands()}


def test_the_man_page_is_well_formed(prefix):
    need("mandoc")
    result = attempt("mandoc", "-T", "lint", "-W", "warning", prefix / "share/man/man1/planish.1")
    assert (result.returncode, result.stdout) == (0, "")


class TypedShell:
    """bash or zsh, at a terminal."""

    def __init__(self, terminal, setup, list_key):
        self.terminal, self.list_key = terminal, list_key
        terminal.press(f"stty cols 200 rows 200; {setup}; PS1=$'\\x3e '\n")

    def shown_by(self, keys):
        self.terminal.type(f"{keys} echo $((6 * 7))nd\n")
        return self.terminal.until("42nd")

    def offers(self, line):
        rows = self.shown_by(f"{line}{self.list_key}\x15").split("\n")[1:-2]
        return {word for row in rows for word in row.split(" -- ")[0].split()}

    def finish(self, line):
        shown = self.shown_by(f"{line}\t\x01printf '<<%s>>' \x05;")
        return re.findall("<<(.*?)>>", shown)[-1]


class Fish:
    def __init__(self, setup, settings):
        self.setup, self.settings = setup, settings

    def offers(self, line):
        script = f"{self.setup}; complete -C {shlex.quote(line)}"
        rows = run("fish", "--no-config", "-c", script, **self.settings).splitlines()
        return {row.split("\t")[0] for row in rows}

    def finish(self, line):
        offers = self.offers(line)
        return offers.pop() if len(offers) == 1 else line.split()[-1]


@pytest.fixture(scope="module", params=["bash", "zsh", "fish"])
def shell(request, prefix, tmp_path_factory):
    need(request.param)
    home = tmp_path_factory.mktemp("home")
    for name in ("models--Owner--Cached-1.5B", "models--odd--$(name)", "datasets--Owner--Data"):
        (home / "cache" / name).mkdir(parents=True)
    (home / "work/folder").mkdir(parents=True)
    for name in ("forest.png", "my model.gguf"):
        (home / "work" / name).touch()
    settings = {"HOME": str(home), "HF_HUB_CACHE": str(home / "cache"), "INPUTRC": "/dev/null"}
    settings["PATH"] = f"{prefix}/bin:/usr/local/bin:/usr/bin:/bin"
    share, enter = prefix / "share", f"cd {home}/work"
    if request.param == "fish":
        yield Fish(f"{enter}; set fish_complete_path {share}/fish/vendor_completions.d", settings)
        return
    options, setup, list_key = {
        "bash": ("--norc", f"source {share}/bash-completion/completions/planish", "\x1b?"),
        "zsh": (
            "--no-rcs",
            f"fpath+={share}/zsh/site-functions; autoload compinit; compinit -u -D; bindkey -e; "
            "LISTMAX=1000",  # or it asks before a long list
            "\x04",
        ),
    }[request.param]
    with Terminal(options, program=request.param, **settings) as terminal:
        yield TypedShell(terminal, f"{enter}; {setup}", list_key)


def test_every_command_is_offered(shell):
    assert shell.offers("planish ") == {name.split()[0] for name in commands()} | {"help"}
    assert shell.offers("planish --") == {"--help", "--version"}


def test_every_flag_is_offered_to_its_own_command_alone(shell):
    for command in commands():
        assert shell.offers(f"planish {command} -") == flags(command), command


def test_values_are_offered(shell):
    assert shell.offers("planish run --precision ") == {"fast", "exact"}
    assert shell.offers("planish quantize m --bits ") == set("234568")
    assert shell.offers("planish run m --top-k ") == set()


@pytest.mark.parametrize(
    "line, word",
    [
        ("planish bench op", "ops"),
        ("planish help perp", "perplexity"),
        ("planish run Ow", "Owner/Cached-1.5B"),
        ("planish run odd", "odd"),
        ("planish run my", "my model.gguf"),
        ("planish run --device cuda:0 --system 'a b' -n 5 --top-k=3 --raw my", "my model.gguf"),
        ("planish run model my", "my"),
        ("planish perplexity model for", "forest.png"),
        ("planish run model --image for", "forest.png"),
        ("planish run model --image=for", "--image=forest.png"),
        ("planish run model --device=vu", "--device=vulkan"),
        ("planish run model -- --ra", "--ra"),
        ("planish quantize model -o fo", "folder"),
    ],
)
def test_a_word_is_finished(shell, line, word):
    assert shell.finish(line).rstrip("/") == word
