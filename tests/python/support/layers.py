"""Which file may use which: the rules of docs/architecture.md, checked on includes and on calls.

Run it after a build to list what breaks them.
"""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

# From the bottom up. A folder may use those on earlier lines of its own list.
KERNELS = [
    ["src/core"],
    ["src/groups"],
    ["src/ops"],
    ["src/compiler"],
    ["src/backends"],
    ["src/runtime"],
]
MODELS = [
    ["src/support"],
    ["src/formats"],
    ["src/text", "src/image"],
    ["src/models"],
    ["src/engine"],
]
PROGRAMS = [["cli", "server"]]
PLACES = {
    folder: (part, height)
    for part, lines in enumerate([KERNELS, MODELS, PROGRAMS])
    for height, line in enumerate(lines)
    for folder in line
}
# Beyond these, one part uses another through its public headers alone.
FOR_ALL, FOR_PROGRAMS = "src/common/", "src/support/"

# Files that follow a recursive grammar, and so may call each other in a circle.
RECURSIVE = [
    r"src/text/template/(access|evaluate|execute|filters|list_filters|loop|methods)\.c",
    r"src/text/grammar/(schema|choices|containers|scalars)\.c",
]


def layer_of(path):
    return next((folder for folder in PLACES if path.startswith(f"{folder}/")), None)


def includes(root):
    """Pairs of a source and a private header that it includes, as paths from the root."""
    for top in ("src", "cli", "server"):
        for path in sorted(filter(Path.is_file, (root / top).rglob("*"))):
            text = path.read_text(errors="replace")
            for name in re.findall(r'^\s*#\s*include ["<](.+?)[">]', text, re.MULTILINE):
                places = [path.parent, *(root / x for x in ("src", "cli", "server", ""))]
                if found := next((x / name for x in places if (x / name).is_file()), None):
                    yield str(path.relative_to(root)), os.path.relpath(found, root)


def calls(root, build):
    """Maps each pair of a source and another whose function it uses to such a function's name."""
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = os.path.relpath(entry["file"], root)
        if layer_of(source):
            sources[re.search(r" -o (\S+)", entry["command"])[1]] = source
    command = ["nm", "--extern-only", "--portability", "--print-file-name", *sources]
    listing = subprocess.check_output(command, cwd=build, text=True)
    symbols = [(sources[x], *rest) for x, *rest in re.findall(r"(?m)^(\S+): (\S+) (\w)", listing)]
    # The command compiles src/support too, so a name has one source but perhaps two objects.
    homes = {name: source for source, name, kind in symbols if kind == "T"}
    return {(x, homes[name]): name for x, name, kind in symbols if kind == "U" and name in homes}


def is_upward(user, used):
    """Whether one file lies in a layer that may not use the other's, even by a public call."""
    ours, theirs = layer_of(user), layer_of(used)
    if used.startswith(FOR_ALL):
        return False
    if not ours or not theirs:
        return True
    if ours == theirs == "src/backends":
        return user.split("/")[2] != used.split("/")[2]
    return ours != theirs and ours not in PROGRAMS[0] and PLACES[theirs] >= PLACES[ours]


def is_private(user, used):
    """Whether a header belongs to another library."""
    ours, theirs = layer_of(user), layer_of(used)
    if not ours or not theirs or (ours in PROGRAMS[0] and used.startswith(FOR_PROGRAMS)):
        return False
    return PLACES[ours][0] != PLACES[theirs][0]


def circles(edges):
    """The groups of nodes that each reach all the others."""
    after = defaultdict(set)
    for start, end in edges:
        after[start].add(end)

    def reached(node):
        found, waiting = set(), [node]
        while waiting:
            waiting += (new := after[waiting.pop()] - found)
            found |= new
        return found

    reach = {node: reached(node) for node in list(after)}
    groups = {frozenset(x for x in reach[node] if node in reach.get(x, ())) for node in reach}
    return sorted(sorted(group) for group in groups if len(group) > 1)


def as_siblings(*paths):
    """The two entries of one folder that hold these files. The server is part of the command."""
    user, used = (Path(re.sub("^server/", "cli/server/", path)).parts for path in paths)
    depth = 1 + len(os.path.commonprefix([user, used]))
    return "/".join(user[:depth]), "/".join(used[:depth])


def within(group, edges):
    return "".join(f"\n    {why}" for (x, y), why in edges.items() if x in group and y in group)


def include_faults(root):
    """Inside a layer no order is written down, but there must be one."""
    faults, siblings = [], {}
    for user, used in includes(root):
        if is_upward(user, used) or is_private(user, used):
            faults.append(f"{user} may not include {used}")
        else:
            siblings.setdefault(as_siblings(user, used), f"{user} includes {used}")
    return faults + [f"a circle of includes:{within(x, siblings)}" for x in circles(siblings)]


def call_faults(uses):
    edges = {(x, y): f"{x} calls {name} in {y}" for (x, y), name in uses.items()}
    faults = [f"{why}, which is not below it" for pair, why in edges.items() if is_upward(*pair)]
    for group in circles(edges):
        if not any(all(re.fullmatch(files, file) for file in group) for files in RECURSIVE):
            faults.append(f"a circle of calls:{within(group, edges)}")
    return faults


if __name__ == "__main__":
    from command import BUILD, ROOT

    raise SystemExit("\n".join(include_faults(ROOT) + call_faults(calls(ROOT, BUILD))) or 0)
