"""Downloading, through the command line, from a mock hub."""

import fcntl
import json
import os
import random
import shutil
import signal
import ssl
import subprocess
import threading
from pathlib import Path

import huggingface_hub
import pytest
from command import ENDING_SIGNALS, file_limit, usual_signals
from hub_user import DOWNLOAD, WEIGHTS, User
from mock_hub import REPO, MockHub, blob_name
from raw_files import gguf_bytes
from terminal import BLANKED, HOSTILE, Terminal, is_harmless
from tokenizer_api import safetensors_bytes, write_gguf

TENSOR = safetensors_bytes(data=random.Random(0).randbytes(2 << 20))
NEEDED = {
    "config.json": b'{"model_type": "test"}',
    "tokenizer.json": b'{"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}',
    WEIGHTS: TENSOR,
}
EXTRA = ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/model.safetensors"]

# Preloaded, this shows the command a system that keeps its certificates where Fedora does.
OTHER_SYSTEM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
static const char *moved(const char *path) {
    if (strcmp(path, "/etc/pki/tls/certs/ca-bundle.crt") == 0)
        return getenv("BUNDLE");
    return strncmp(path, "/etc/ssl/", 9) == 0 ? "" : path;
}
#define REDIRECT(Result, name, Mode) Result name(const char *path, Mode mode) { \\
    return ((Result (*)(const char *, Mode))dlsym(RTLD_NEXT, #name))(moved(path), mode); }
REDIRECT(int, access, int)
REDIRECT(void *, fopen, const char *)
REDIRECT(void *, fopen64, const char *)
"""


@pytest.fixture
def hub():
    with MockHub(NEEDED | dict.fromkeys(EXTRA, b"not needed")) as server:
        yield server


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def test_downloads_what_is_needed_and_then_asks_nothing(hub, user):
    user.succeeds()
    assert hub.fetched() == set(NEEDED)
    assert user.has_weights()
    hub.requests.clear()
    user.succeeds()
    user.succeeds(HF_HUB_OFFLINE="1")
    assert not hub.requests


def test_download_prints_the_path_alone(hub, user):
    assert user.succeeds(command="download") == f"{user.snapshot}\n"
    assert user.has_weights()
    assert user.succeeds(user.snapshot, command="download") == f"{user.snapshot}\n"
    hub.files = {"m-Q8_0.gguf": b"data"}
    assert user.succeeds(f"{REPO}:q8_0", command="download") == f"{user.snapshot}/m-Q8_0.gguf\n"


def test_tokenize_needs_no_weights(hub, user):
    assert json.loads(user.succeeds(command="tokenize")) == [2, 0]
    assert WEIGHTS not in hub.fetched()
    user.succeeds()
    assert user.has_weights()


def split_gguf():
    """Its first header takes many reads, and holds a value of each size."""
    keys = {"general.architecture": "test", "split.count": 2, "flag": True, "scores": [0.5] * 99}
    keys["tokens"] = [f"token {number}" for number in range(20_000)]
    return {
        f"sub/m-0000{part + 1}-of-00002.gguf": gguf_bytes(
            keys | {"split.no": part}, [(f"w{part}", [3, 1 << 18], 1, 0)], bytes(6 << 18)
        )
        for part in range(2)
    }


@pytest.mark.parametrize("files", [lambda: NEEDED, split_gguf], ids=["safetensors", "gguf"])
def test_inspect_reads_headers_alone(hub, user, files):
    hub.files = files()
    for name, data in hub.files.items():
        if len(data) > 1 << 20:  # the first reply ends inside the header, the second after it
            stops = [20, len(data) // 2]
            hub.faults[name] = [lambda r, d=data, n=n: r.send_file(d, n) for n in stops]
    options = "--tensors --metadata"
    shown = user.succeeds(command=f"inspect {options}", TMPDIR=str(user.folder))
    assert not list(user.folder.iterdir())
    assert "tokenizer.json" not in hub.fetched()
    assert all(len(hub.headers_sent("Range", name)) == 2 for name in hub.faults)
    assert shown.startswith(f"checkpoint  {REPO}") and "planish-" not in shown
    whole = user.succeeds(command=f"{DOWNLOAD} {options}")
    assert shown.split("\n", 1)[1] == whole.split("\n", 1)[1].replace(str(user.snapshot), REPO)
    hub.requests.clear()
    assert user.succeeds(command=f"inspect {options}") == whole
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (WEIGHTS, b"\xff" * 99, "not a safetensors file"),
        (WEIGHTS, TENSOR[:-1], "the file is cut short"),
        ("m.gguf", b"\xff" * 99, "not a GGUF file"),
        ("m.gguf", gguf_bytes({"k": "v"})[:40], "k: the file is cut short"),
        ("m.gguf", gguf_bytes({"k": b"\x63\0\0\0"}), "k: value type 99 is unknown"),
    ],
    ids=range(5),
)
def test_inspect_names_a_broken_file_on_the_hub(hub, user, name, data, cause):
    hub.files = {"config.json": b"{}", name: data}
    assert f" {REPO}/{name}: {cause}" in user.fails(command="inspect", TMPDIR=str(user.folder))
    assert not list(user.folder.iterdir())


def test_huggingface_hub_reads_our_cache(user):
    user.succeeds()
    path = huggingface_hub.hf_hub_download(
        REPO, WEIGHTS, cache_dir=user.cache, endpoint=user.hub.url, local_files_only=True
    )
    assert Path(path).read_bytes() == TENSOR
    scan = huggingface_hub.scan_cache_dir(user.cache)
    assert not scan.warnings
    assert [repo.nb_files for repo in scan.repos] == [len(NEEDED)]


def test_we_complete_huggingface_hubs_cache(hub, user):
    for name in ["config.json", WEIGHTS]:
        huggingface_hub.hf_hub_download(
            REPO, name, cache_dir=user.cache, endpoint=hub.url, token=False
        )
    user.succeeds(HF_HUB_OFFLINE="1")
    hub.requests.clear()
    user.succeeds()
    assert hub.fetched() == {"tokenizer.json"}


@pytest.mark.parametrize(
    ("settings", "cache"),
    [
        ({"HF_HUB_CACHE": "chosen"}, "chosen"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "", "HOME": "home"}, "home/.cache/huggingface/hub"),
        ({"HF_HUB_CACHE": "$A/${A}$UNSET", "A": "a"}, "a/a$UNSET"),
        ({"HF_HOME": "~/models", "HOME": "home"}, "home/models/hub"),
    ],
)
def test_where_the_cache_is(user, settings, cache):
    user.succeeds(**settings)
    assert (user.folder / cache / user.repo.name / "refs/main").read_text() == user.hub.commit


def test_shards_follow_the_index(hub, user):
    shards = {"a": "first part.safetensors", "b": "zweite#ü.safetensors"}
    del hub.files[WEIGHTS]
    hub.files |= {file: safetensors_bytes(tensor) for tensor, file in shards.items()}
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    user.succeeds()
    assert {name for name in hub.fetched() if name.endswith("tensors")} == set(shards.values())
    (user.snapshot / shards["b"]).unlink()
    assert "HF_HUB_OFFLINE" in user.fails(HF_HUB_OFFLINE="1")
    user.succeeds()


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [("", "m-Q4_K_M"), (":q4_k", "m.Q4_K"), (":F16", "sub/m-f16"), (":m-BF16.gguf", "m-BF16")],
)
def test_choosing_a_gguf_file(hub, user, selector, chosen):
    data = write_gguf(user.folder / "m.gguf").read_bytes()
    names = ["mmproj-F16", "m-BF16", "sub/m-f16", "m-UD-Q4_K_M", "m-Q4_K_M", "m.Q4_K"]
    hub.files = {f"{name}.gguf": data for name in names}
    user.succeeds(REPO + selector)
    user.succeeds(REPO + selector, HF_HUB_OFFLINE="1")
    assert hub.fetched() == {f"{chosen}.gguf"}
    assert "m-Q4_K_M.gguf" in user.fails(REPO + ":Q2_K")


@pytest.mark.parametrize(
    "names",
    [
        ["m-Q8_0", "mtp-m-Q4_0", "eagle3-m-Q4_K_M", "DFlash-m-Q4_0", "sub/dspark-m-Q4_0"],
        ["m-MTP-Q4_K_M", "MTP/m-Q4_K_M"],
        ["m-F16", "mtp-m-F16", "imatrix"],
        ["m-Q4_K_M-imatrix", "m.imatrix"],
    ],
)
def test_a_draft_head_is_no_model(hub, user, names):
    hub.files = {f"{name}.gguf": name.encode() for name in names}
    assert user.succeeds(command="download") == f"{user.snapshot}/{names[0]}.gguf\n"
    user.succeeds(f"{REPO}:{names[1]}.gguf", command="download")  # unless it is asked for
    assert user.succeeds(command="download") == f"{user.snapshot}/{names[0]}.gguf\n"


def test_every_part_of_a_split_gguf_file_comes(hub, user):
    hub.files = {f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf": bytes([part]) for part in (1, 2)}
    user.fails(REPO + ":Q8_0")  # at opening them
    assert hub.fetched() == set(hub.files)


def cut_after(count):
    return lambda request: request.send_file(TENSOR, stop_after=count)


def test_retries_and_resumes(hub, user):
    hub.faults[WEIGHTS] = [lambda r: r.reply(503, b"busy"), cut_after(1000), cut_after(500)]
    user.succeeds()
    assert hub.headers_sent("Range", WEIGHTS) == [None, None, "bytes=1000-", "bytes=1500-"]
    assert user.has_weights()


@pytest.mark.parametrize(
    "answer",
    [
        lambda r: r.reply(200, TENSOR),
        lambda r: r.reply(416),
        lambda r: r.reply(206, TENSOR[7:], {"Content-Range": f"bytes 7-/{len(TENSOR)}"}),
    ],
    ids=["ignored", "refused", "misread"],
)
def test_a_server_that_cannot_resume(hub, user, answer):
    hub.faults[WEIGHTS] = [cut_after(1000), answer]
    user.succeeds()
    assert user.has_weights()


def stall(hub, name):
    """Leaves the file's next request unanswered, and gives an event for its coming."""
    asked = threading.Event()
    hub.faults.setdefault(name, []).append(lambda r: (asked.set(), r.rfile.read(1)))
    return asked


@pytest.mark.parametrize("number", [signal.SIGKILL, *ENDING_SIGNALS], ids=lambda n: n.name)
def test_a_killed_download_resumes(hub, user, number):
    hub.faults[WEIGHTS] = [cut_after(1000)]
    asked_again = stall(hub, WEIGHTS)
    process = user.start(command="download", before=usual_signals)
    assert asked_again.wait(60)
    process.send_signal(number)
    assert process.communicate(timeout=60)[0] == "" and process.returncode == -number
    assert not (user.snapshot / WEIGHTS).exists()
    assert "HF_HUB_OFFLINE" in user.fails(HF_HUB_OFFLINE="1")
    user.succeeds()
    assert hub.headers_sent("Range", WEIGHTS)[-1] == "bytes=1000-"
    assert user.has_weights()


def test_an_interrupted_inspect_leaves_nothing(hub, user):
    asked = stall(hub, WEIGHTS)
    process = user.start(command="inspect", before=usual_signals, TMPDIR=str(user.folder))
    assert asked.wait(60) and list(user.folder.glob("planish-*/config.json"))
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("", "") and process.returncode == -signal.SIGINT
    assert not list(user.folder.iterdir())


def test_damaged_content_is_not_kept(hub, user):
    hub.faults[WEIGHTS] = [lambda r: r.reply(200, TENSOR[:-1] + bytes([TENSOR[-1] ^ 1]))]
    message = user.fails()
    assert f"{WEIGHTS} came damaged" in message and blob_name(TENSOR) in message
    assert not list(user.repo.glob(f"blobs/{blob_name(TENSOR)}*"))
    user.succeeds()
    assert user.has_weights()


@pytest.mark.parametrize("size", [1000, len(TENSOR)])
def test_a_partial_file_that_a_power_cut_spoilt_is_fetched_afresh(user, size):
    (user.repo / "blobs").mkdir(parents=True)
    (user.repo / f"blobs/{blob_name(TENSOR)}.incomplete").write_bytes(bytes(size))
    user.succeeds()
    assert user.has_weights()


def test_closed_streams_put_no_message_in_a_file(user):
    user.start(command="download", before=lambda: os.closerange(0, 3)).communicate(timeout=60)
    assert user.has_weights()
    assert not any(path.read_bytes() for path in user.cache.rglob("*.lock"))


def test_a_full_disk_damages_nothing(user):
    assert f"cannot save {REPO}/{WEIGHTS}" in user.fails(before=file_limit(100_000))
    assert not (user.snapshot / WEIGHTS).exists()
    user.succeeds()
    assert user.has_weights()


@pytest.mark.parametrize(
    "answer",
    [
        lambda r: r.reply(200, b"<html>Sign in to this network</html>"),
        lambda r: r.reply(200, TENSOR + b"more", {"Content-Length": None}),
    ],
    ids=["short", "long"],
)
def test_the_size_is_checked(hub, user, answer):
    hub.faults[WEIGHTS] = [answer]
    assert f"should have {len(TENSOR)} bytes" in user.fails()
    assert not list(user.repo.glob(f"blobs/{blob_name(TENSOR)}*"))


def test_waits_for_another_download(hub, user):
    path = user.cache / ".locks" / user.repo.name / f"{blob_name(TENSOR)}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = user.start()
        assert "waiting for another download" in process.stderr.readline()
        (user.repo / "blobs" / blob_name(TENSOR)).write_bytes(TENSOR)
    process.communicate(timeout=60)
    assert process.returncode == 0
    assert WEIGHTS not in hub.fetched()


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, user, source):
    user.home.mkdir()
    (user.home / "token").write_text("from-file\n")
    with MockHub(hub.files) as storage:
        hub.faults[WEIGHTS] = [lambda r: r.reply(302, b"", {"Location": storage.url + r.path})]
        hub.faults["config.json"] = [lambda r: r.reply(307, b"moved", {"Location": r.path})]
        user.succeeds(HF_TOKEN="from-variable" if source == "variable" else "")
    assert set(hub.headers_sent("Authorization")) == {f"Bearer from-{source}"}
    assert storage.headers_sent("Authorization") == [None]
    assert user.has_weights()


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, "from-file"),
        ({"HF_TOKEN": " \n"}, "from-file"),
        ({"HUGGING_FACE_HUB_TOKEN": " old\r\n"}, "old"),
        ({"HUGGING_FACE_HUB_TOKEN": "old", "HF_TOKEN": "new"}, "new"),
        ({"HF_TOKEN_PATH": "~/$A${B}", "HOME": ".", "A": "ot", "B": "her"}, "from-other"),
        ({"HF_TOKEN_PATH": "utf16"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "True", "HF_TOKEN": "new"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}, "from-file"),
    ],
)
def test_which_token_is_sent(hub, user, settings, sent):
    user.home.mkdir()
    (user.home / "token").write_text("from-file\r\n", encoding="utf-8-sig")
    (user.folder / "other").write_text("from-other")
    (user.folder / "utf16").write_text("from-other", encoding="utf-16")
    user.succeeds(**settings)
    assert set(hub.headers_sent("Authorization")) == {sent and f"Bearer {sent}"}


def test_transformers_variable_also_means_offline(hub, user):
    assert "TRANSFORMERS_OFFLINE is set" in user.fails(TRANSFORMERS_OFFLINE="1")
    assert not hub.requests
    user.succeeds(TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="0")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"api";r=0;t=55', "Retry-After": 7}, 56),
        ({"ratelimit": '"api"; r = 0; t = 99999999999999999999'}, 301),
        ({"RateLimit": '"api";r=10;t=55', "Retry-After": 7}, 7),
    ],
)
def test_a_rate_limit_is_waited_out(hub, user, headers, seconds):
    hub.faults["config.json"] = [lambda r: r.reply(429, b"", headers)]
    with user.start() as process:
        note = process.stderr.readline()
        process.kill()
    assert note.endswith(f"HTTP 429; trying again in {seconds} s\n")


def test_redirects_lead_only_to_the_web(hub, user):
    (user.folder / "local").write_bytes(TENSOR)
    location = {"Location": (user.folder / "local").as_uri()}
    hub.faults[WEIGHTS] = [lambda r: r.reply(302, b"", location)]
    assert "not https" in user.fails()


def test_names_cannot_leave_their_folder(hub, user):
    names = ["../../out.gguf", "a/../../../out.gguf", f"{user.folder}/out.gguf"]
    hub.files = dict.fromkeys(names, b"data")
    for name in names:
        assert "has no GGUF file" in user.fails(f"{REPO}:{name}")
    hub.files, hub.blob_name = NEEDED, lambda data: "../out"
    assert "no hash" in user.fails()
    hub.commit = "../out"
    assert "no valid commit" in user.fails()
    assert WEIGHTS not in hub.fetched()
    assert not list(user.folder.rglob("out*"))


def shown_by(user, *arguments, status=0):
    settings = dict(HF_ENDPOINT=user.hub.url, HF_HOME=str(user.home))
    with Terminal(*arguments, **settings) as terminal:
        return terminal.rest(status)


def test_a_terminal_gets_a_progress_bar(user):
    assert "\r100% [####################]" in shown_by(user, "download", REPO)


def test_the_hub_cannot_drive_a_terminal(hub, user):
    names = ["a\x1b[2J", "b\x9b2J", "c\x7f", "d\udc9b", "plain-1", "plain-2"]
    entries = [dict(type="file", path=f"{name}.gguf", size=1) for name in names]
    listing = json.dumps(entries, ensure_ascii=False).encode(errors="surrogateescape")
    tree = f"/api/models/{REPO}/tree/{hub.commit}?recursive=true"
    hub.faults[tree] = [lambda r: r.reply(200, listing)]
    shown = shown_by(user, "download", REPO, status=1)
    assert shown.endswith(": plain-1.gguf, plain-2.gguf\r\n") and is_harmless(shown)

    index = dict(weight_map=dict(a=WEIGHTS, b=HOSTILE))
    hub.files = NEEDED | {"model.safetensors.index.json": json.dumps(index).encode()}
    shown = shown_by(user, "download", REPO, status=1)
    assert f"lacks {BLANKED}" in shown and is_harmless(shown)


@pytest.mark.parametrize("model", ["./a/b", "a", "a/b/c", "a/b.gguf", "../b", "a b/c"])
def test_a_missing_path_is_not_looked_up(hub, user, model):
    assert f"{model}: No such file or directory" in user.fails(model)
    assert not hub.requests


def test_clear_failures(hub, user):
    assert "owner/other is not on the hub" in user.fails("owner/other")
    hub.faults["config.json"] = [lambda r: r.reply(401)]
    assert "HF_TOKEN" in user.fails()
    hub.files = {"pytorch_model.bin": b"", "config.json": b"{}"}
    assert "neither safetensors" in user.fails()
    hub.requests.clear()
    assert "HF_HUB_OFFLINE" in user.fails(HF_HUB_OFFLINE="true")
    assert not hub.requests


def test_a_hub_is_trusted_through_a_named_bundle_or_another_systems(tmp_path):
    bundle, key, shim = tmp_path / "bundle.pem", tmp_path / "key.pem", tmp_path / "shim.so"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", bundle]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    compiler = ["cc", "-shared", "-fPIC", "-o", shim, "-xc", "-", "-ldl"]
    subprocess.run(compiler, input=OTHER_SYSTEM, text=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(bundle, key)
    hub = MockHub(NEEDED)
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    hub.url = hub.url.replace("http:", "https:")
    with hub:
        user = User(hub, tmp_path)
        assert "certificate" in user.fails()
        for settings in [dict(SSL_CERT_FILE=bundle), dict(LD_PRELOAD=shim, BUNDLE=bundle)]:
            user.succeeds(**settings)
            assert user.has_weights()
            shutil.rmtree(user.home)
