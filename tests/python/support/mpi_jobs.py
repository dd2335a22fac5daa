"""Starting processes under mpiexec on this machine."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from command import BUILD

RANK = BUILD / "tests/mpi_rank"
# A packed build brings its own MPI.
PROGRAMS = BUILD / "mpi/bin" if (BUILD / "mpi").exists() else Path(sys.executable).parent
MPIEXEC = PROGRAMS / "mpiexec"
ENVIRONMENT = os.environ | dict(PATH=f"{PROGRAMS}:{os.environ['PATH']}")


def launch(folder, *arguments, **variables):
    """The exit status and the output. That goes to a file, which no stopped rank can hold open."""
    with (folder / "output").open("w+") as output:
        job = subprocess.Popen(
            [MPIEXEC, *arguments],
            env=ENVIRONMENT | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            return job.wait(120), (folder / "output").read_text()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def endings(output):
    return {int(rank): text for rank, text in re.findall(r"(?m)^(\d) of \d: (.*)", output)}
