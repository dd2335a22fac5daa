"""A pseudo-terminal to run the command on, as someone at a keyboard would."""

import fcntl
import os
import pty
import re
import select
import subprocess
import termios
import time

from command import BUILD, usual_signals

# A new window title, a cleared screen, a backspace, DEL, and C1's own way to start a sequence.
HOSTILE = "\x1b]0;x\x07\x1b[2J\x08\x7f\x9b2J"
SPELLED = r"\x1b]0;x\x07\x1b[2J\x08\x7f\x9b2J"
BLANKED = " ]0;x  [2J   2J"


def is_harmless(shown):
    return not re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", shown)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def take_terminal():
    usual_signals()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """Its locale knows no UTF-8. What it shows must be UTF-8 all the same."""

    def __init__(self, *arguments, program=BUILD / "planish", **settings):
        self.keyboard, self.device = pty.openpty()
        self.usual_modes = termios.tcgetattr(self.device)
        self.unread = b""
        # The developer's own hub settings would send a mock's files to their real cache.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        self.process = subprocess.Popen(
            [program, *map(str, arguments)],
            env=inherited | {"TERM": "dumb", "LC_ALL": "C"} | settings,
            start_new_session=True,
            preexec_fn=take_terminal,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)

    def is_as_it_was(self):
        return termios.tcgetattr(self.device) == self.usual_modes

    def until(self, pattern):
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.keyboard], [], [], 60)[0], self.unread[-500:]
            self.unread += os.read(self.keyboard, 1 << 16)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode()

    def rest(self, status=0):
        """All that is shown from here until the program has ended with this status."""

        def has_ended():
            while select.select([self.keyboard], [], [], 0)[0]:
                self.unread += os.read(self.keyboard, 1 << 16)
            return self.process.poll() is not None

        wait_for(has_ended)
        os.write(self.device, b"<end>")
        shown = self.until("<end>").removesuffix("<end>")
        assert self.process.returncode == status, shown
        return shown

    def press(self, keys):
        os.write(self.keyboard, keys.encode())

    def type(self, keys):
        """At the next prompt, once the editor has taken over the terminal."""
        shown = self.until("> ")
        wait_for(lambda: not termios.tcgetattr(self.device)[3] & termios.ICANON)
        self.press(keys)
        return shown

    def tokens_fed(self):
        """The new and the total tokens of the next prompt."""
        report = self.until(r"\d+ new tokens of \d+,")
        return [int(count) for count in re.findall(r"\d+", report)[-2:]]
