"""Groups of processes, under mpiexec on this machine. tests/groups/mpi has what each rank does."""

import os
import re
import subprocess

import pytest
from command import BUILD
from mpi_jobs import RANK, endings, launch

LOOPBACK = dict(
    MPIR_CVAR_NOLOCAL="1", MPIR_CVAR_CH4_NETMOD="ofi", FI_PROVIDER="tcp", FI_TCP_IFACE="lo"
)


@pytest.mark.parametrize("ranks, variables", [(2, {}), (4, LOOPBACK)], ids=["memory", "tcp"])
def test_collectives_are_right(tmp_path, ranks, variables):
    status, output = launch(tmp_path, "-n", str(ranks), RANK, "alike", "0", "cpu", **variables)
    assert (status, endings(output)) == (0, dict.fromkeys(range(ranks), "ok")), output


def test_ranks_may_end_at_different_times(tmp_path):
    status, output = launch(tmp_path, "-n", "2", RANK, "staggered", "0", "cpu")
    assert (status, sorted(output.splitlines())) == (0, ["0 of 2: ok", "1 of 2: ok"])


def test_a_rank_stays_until_the_others_know_that_it_leaves(tmp_path):
    status, output = launch(tmp_path, "-n", "2", RANK, "unheard", "0", "cpu", **LOOPBACK)
    assert (status, endings(output)) == (0, {0: "ok", 1: "ok"}), output


def test_a_follower_sleeps_past_the_timeout(tmp_path):
    status, output = launch(tmp_path, "-n", "2", RANK, "idle", "2", "cpu")
    assert (status, endings(output)) == (0, {0: "ok", 1: "ok"}), output
    assert max(map(float, re.findall(r"share of a core: (.*)", output))) < 0.2


@pytest.mark.parametrize(
    "scene, timeout, words",
    [
        ("leaves", 0, "rank 1 has left the group"),
        ("exits", 0, "rank 1 has left the group"),
        ("aborts", 0, "rank 1 gave up: no room"),
        ("differs", 0, "all_reduce of 48000 bytes"),
        ("stalls", 1, "rank 1 has stalled"),
        ("stops", 1, "rank 1 has died or is cut off"),
        ("never-joins", 1, "not every rank has joined within 1 s"),
    ],
)
def test_the_others_are_told_and_the_job_ends(tmp_path, scene, timeout, words):
    status, output = launch(tmp_path, "-n", "3", RANK, scene, str(timeout), "cpu", **LOOPBACK)
    assert status != 0 and all(words in endings(output).get(rank, "") for rank in (0, 2)), output


@pytest.mark.parametrize("scene", ["dies", "leader-dies"])
def test_a_death_is_noticed_where_the_launcher_does_not_end_the_job(tmp_path, scene):
    hiding_the_signal = ["sh", "-c", 'trap : USR1; "$@"; exit $?', "sh"]
    arguments = ["-disable-auto-cleanup", "-n", "3", *hiding_the_signal, RANK, scene, "1", "cpu"]
    status, output = launch(tmp_path, *arguments, **LOOPBACK)
    assert status != 0, output
    assert all("rank 1 has died" in endings(output).get(rank, "") for rank in (0, 2)), output


def test_another_version_is_named(tmp_path):
    ranks = [RANK, "alike", "0", "cpu", ":", BUILD / "tests/mpi_rank_later", "alike", "0", "cpu"]
    status, output = launch(tmp_path, *ranks)
    assert status != 0 and len(endings(output)) == 2, output
    assert "rank 1 has Planish 99.2.3, but rank 0 has" in endings(output)[0]


@pytest.mark.parametrize(
    "library, words", [("/nowhere/libmpi.so", "PLANISH_MPI_LIBRARY"), ("libm.so.6", "standard ABI")]
)
def test_a_wrong_library_is_named(library, words):
    variables = os.environ | dict(PLANISH_MPI_LIBRARY=library)
    result = subprocess.run([RANK, "alike", "0", "cpu"], env=variables, capture_output=True)
    assert result.returncode == 1 and words in result.stdout.decode()
