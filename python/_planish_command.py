"""Starts the `planish` command that the package holds.

This stands outside the package so that the command starts without importing NumPy.
"""

import os
import signal
import sys

NATIVE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "planish", "_native")
COMMAND = os.path.join(NATIVE, "planish")


def main() -> None:
    """Replaces this process with the command."""
    # Python ignores these two, and an ignored signal would stay so in the command.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(COMMAND, ["planish", *sys.argv[1:]])
