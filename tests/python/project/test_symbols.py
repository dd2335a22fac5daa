"""What the built libraries export, and that they cannot abort, exit or print."""

import os
import re
import subprocess
import sys
from pathlib import Path

from command import BUILD, ROOT


def check_symbols(build):
    return subprocess.run([ROOT / "scripts/symbols", build], capture_output=True, text=True)


def complaints_with(tmp_path, code, *flags, name="planted.c"):
    """What the check says of libplanish once one more file is compiled into it."""
    headers = ("assert", "signal", "stdio", "stdlib", "string", "unistd")
    (tmp_path / name).write_text("".join(f"#include <{h}.h>\n" for h in headers) + code)
    subprocess.run(
        f"""cp {BUILD}/libplanish*.a {BUILD}/libplanish-lm.so .
        cc -O2 -fPIC -fvisibility=hidden -w {" ".join(flags)} -c {name} -o {name}.o
        ar q libplanish.a {name}.o
        ar q libplanish_internal.a {name}.o
        cc -shared -o libplanish.so -Wl,--whole-archive libplanish.a -Wl,--no-whole-archive""",
        shell=True,
        check=True,
        cwd=tmp_path,
    )
    result = check_symbols(tmp_path)
    assert result.returncode == 1
    found = re.findall(r"^\S*/(\S+) (\w+).*:\n((?:  .*\n)+)", result.stderr, re.MULTILINE)
    return {(file, verb): set(map(str.strip, names.splitlines())) for file, verb, names in found}


def test_exports_are_those_declared_and_imports_are_allowed():
    result = check_symbols(BUILD)
    assert result.returncode == 0, result.stderr


def test_loading_again_and_again_uses_up_no_thread_keys():
    code = """import _ctypes, ctypes, sys
for _ in range(600):
    library = ctypes.CDLL(sys.argv[1])
    library.pln_fail(1, b"kept")
    library.pln_last_error.restype = ctypes.c_char_p
    assert library.pln_last_error() == b"kept"
    _ctypes.dlclose(library._handle)
"""
    subprocess.run([sys.executable, "-c", code, BUILD / "libplanish.so"], check=True)


def test_the_check_catches_each_way_to_stop_or_print(tmp_path):
    code = """void planted(int n, const char *text, char *copy) {
        char small[8];
        assert(n);
        if (n == 1) abort();
        if (n == 2) exit(1);
        if (n == 3) _exit(1);
        if (n == 4) raise(SIGKILL);
        printf("%d", n), puts(text), perror(text), fputs(text, stderr);
        memcpy(small, text, n), snprintf(copy, n, "%s!", small); /* hardened, and allowed */
    }"""
    found = complaints_with(tmp_path, code, "-D_FORTIFY_SOURCE=2", "-fstack-protector-all")
    stops = {"__assert_fail", "abort", "exit", "_exit", "raise"}
    prints = {"__printf_chk", "puts", "perror", "fputs", "stderr"}
    assert found["libplanish.so", "imports"] == found["libplanish.a", "imports"] == stops | prints


def test_the_check_catches_a_write_outside_the_shader_cache(tmp_path):
    found = complaints_with(tmp_path, 'void planted(void) { write(2, "!", 1); }')
    assert found["libplanish_internal.a", "imports"] == {"write in planted.c"}


def test_the_check_catches_a_new_export_and_a_leaked_name(tmp_path):
    code = '__attribute__((visibility("default"))) int pln_planted; int leaked;'
    found = complaints_with(tmp_path, code)
    assert found["libplanish.so", "exports"] == {"pln_planted"}
    assert "leaked" in found["libplanish.a", "exports"]


def test_no_source_traps_or_prints_without_an_import():
    """Builtins and device code leave no symbol to find."""
    calls = re.compile(
        r"\b(__builtin_(debug)?trap|__trap|__brkpt|assert|printf|debugPrintfEXT) ?\("
    )
    sources = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    assert len(sources) > 100
    assert [path for path in sources if calls.search(path.read_text())] == []


DAMAGE_IMAGES = """
import random
from c_api import Error
from image_library import decode
from pictures import encode, picture
from PIL import Image

image, dice, refused = Image.fromarray(picture(24, 16, 3)), random.Random(0), 0
for kind, options in [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {})]:
    whole = encode(image, kind, **options)
    cases = [whole[:at] + dice.randbytes(1) + whole[at + 1 :] for at in range(len(whole))]
    # These draw warnings alone: bytes between markers, and a side chunk with a wrong checksum.
    cases += [whole[:20] + b"junk" + whole[20:], whole[:33] + b"\\0\\0\\0\\0tIME0000" + whole[33:]]
    for data in cases:
        try:
            decode(data)
        except Error:
            refused += 1
print(refused, end="")
"""


def test_the_image_libraries_neither_stop_nor_print():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    result = subprocess.run(
        [sys.executable, "-c", DAMAGE_IMAGES], capture_output=True, text=True, env=environment
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout) > 500
