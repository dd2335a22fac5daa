"""Serves a model from two network namespaces, signals one rank, and prints what happened as JSON.

Run it under UNSHARE, with the arguments MODEL RANK SIGNAL FOLDER MPIEXEC... Only a virtual cable
joins the namespaces, and neither reaches anything else.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from serving import Server, eventually

REQUEST = dict(prompt="Bread rises", max_tokens=12, temperature=0, logprobs=2)
TIMEOUT = 5
# Each rank notes its process and its exit status, and the second moves to the other namespace. The
# shell outlives the rank, or else mpiexec would end the other before it could say anything.
RANK = """
folder=$1 other=$2; shift 2
[ "$PMI_RANK" = 0 ] || set -- nsenter --net="$other" "$@"
sh -c 'echo $$ > "$0"; exec "$@"' "$folder/pid$PMI_RANK" "$@"
echo $? > "$folder/status$PMI_RANK"
exec sleep infinity
"""
OVER_TCP = dict(
    MPIR_CVAR_NOLOCAL="1", MPIR_CVAR_CH4_NETMOD="ofi", FI_PROVIDER="tcp", FI_TCP_IFACE="cable"
)
# With processes of its own too, all of which end when it does.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def join(holder):
    """Returns the path of the holder's namespace."""
    other = f"/proc/{holder.pid}/ns/net"
    eventually(lambda: os.readlink(other) != os.readlink("/proc/self/ns/net"))
    cable = f"ip link add name cable type veth peer name cable netns {holder.pid}"
    subprocess.run(cable.split(), check=True)
    for number, where in enumerate([[], ["nsenter", f"--net={other}"]], 1):
        setup = f"link set lo up\naddr add 192.0.2.{number}/24 dev cable\nlink set cable up\n"
        subprocess.run([*where, "ip", "-batch", "-"], input=setup, text=True, check=True)
    for where in ([], ["nsenter", f"--net={other}"]):
        show = [*where, "ip", "link", "show", "cable"]
        eventually(lambda show=show: b"state UP" in subprocess.check_output(show))
    return other


def bytes_on_cable():
    return int(Path("/proc/net/dev").read_text().split("cable:")[1].split()[0])


def observe(server, folder, rank, number):
    before = bytes_on_cable()
    reply = server.json("/v1/completions", REQUEST)["choices"]
    seen = dict(reply=reply, bytes=bytes_on_cable() - before)
    os.kill(int((folder / f"pid{rank}").read_text()), number)
    start, survivor = time.monotonic(), folder / f"status{1 - rank}"
    if rank:
        with contextlib.suppress(ConnectionError):  # it may have noticed already, and gone
            seen["next_status"] = server.ask("/v1/completions", REQUEST).status
    status = eventually(lambda: survivor.exists() and survivor.read_text())
    return seen | dict(status=int(status), seconds=time.monotonic() - start, log=server.log)


def main(model, rank, number, folder, *mpiexec):
    holder = subprocess.Popen(["unshare", "-n", "sleep", "infinity"])
    launcher = [*mpiexec, "sh", "-c", RANK, "rank", folder, join(holder)]
    options = ["--device", "cpu", "--rank-timeout", TIMEOUT, "--no-warm-up"]
    server = Server(model, *options, env=OVER_TCP, launcher=launcher)
    print(json.dumps(observe(server, Path(folder), int(rank), int(number))))


if __name__ == "__main__":
    main(*sys.argv[1:])
