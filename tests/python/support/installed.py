"""Installing the build that is under test, and running programs as a user of it would."""

import os
import shutil
import subprocess

import pytest
from command import BUILD, ROOT


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def attempt(*command, cwd=None, **settings):
    """Nothing inherited may lead the command to a library, or to an outer make."""
    inherited = ("LD_LIBRARY_PATH", "MAKEFLAGS", "MAKELEVEL", "DESTDIR")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | {name: str(value) for name, value in settings.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make(target, **variables):
    """Takes the build as finished: other tests are running it."""
    need("cmake")
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return run("make", "-C", ROOT, "--assume-old=all", target, f"BUILD={BUILD}", *assignments)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
