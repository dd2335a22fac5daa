"""Odd files open, and broken ones are refused with the file's name and the cause."""

import json
import os
import struct

import numpy as np
import pytest
from c_api import Error
from checkpoint_reader import Checkpoint
from command import planish
from raw_files import gguf_bytes, safetensors_bytes, zeros_safetensors

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
A, B = (zeros_safetensors({name: ("F32", [2, 4])}) for name in "ab")
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
HTML = b"\n<!DOCTYPE html><html><body>Not found</body></html>"
LLAMA = {"general.architecture": "llama"}


def folder(path, files):
    """A config and `files`, which holds bytes, JSON, or None for a file to leave out."""
    path.mkdir(exist_ok=True)
    for name, content in ({"config.json": {}} | files).items():
        if content is not None:
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            (path / name).write_bytes(data)
    return path


def index(**shards):
    return {"weight_map": shards}


def entry(**changes):
    fields = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes
    return {SINGLE: safetensors_bytes({"a": fields}, bytes(8))}


def packed(settings, **changes):
    parts = {"weight": ("U32", [2, 8]), "scales": ("F16", [2, 1]), "biases": ("F16", [2, 1])}
    tensors = {f"a.{part}": value for part, value in (parts | changes).items() if value}
    return {"config.json": {"quantization": settings}, SINGLE: zeros_safetensors(tensors)}


def method(name):
    return {"config.json": {"quantization_config": {"quant_method": name}}, SINGLE: A}


TWO_FLOATS = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
BROKEN_FOLDERS = [
    ({}, "no .safetensors or .gguf file"),
    ({"pytorch_model.bin": b"PK"}, "pickle files are not read"),
    ({"config.json": None, SINGLE: A}, "config.json: No such file"),
    ({"config.json": b"", SINGLE: A}, "config.json: invalid JSON"),
    ({"config.json": b'{"a": 1', SINGLE: A}, "config.json: invalid JSON"),
    ({"config.json": b"{} {}", SINGLE: A}, "config.json: invalid JSON at byte 3"),
    ({"config.json": b"[]", SINGLE: A}, "config.json: the JSON is not an object"),
    ({"config.json": b"[" * 10**5, SINGLE: A}, "config.json: the JSON nests more than 64"),
    ({"config.json": b"[" + b"{}," * 10**6, SINGLE: A}, "config.json: the JSON has more than"),
    ({"config.json": HTML, SINGLE: A}, "config.json: this is an HTML page"),
    ({"generation_config.json": b"{", SINGLE: A}, "generation_config.json: invalid JSON"),
    ({SINGLE: LFS}, f"{SINGLE}: this is a Git LFS pointer"),
    ({SINGLE: HTML}, f"{SINGLE}: this is an HTML page"),
    ({SINGLE: b"\xff" * 64}, f"{SINGLE}: not a safetensors file"),
    ({SINGLE: safetensors_bytes(b"{]")}, f"{SINGLE}: invalid JSON"),
    ({SINGLE: safetensors_bytes({"a": None})}, "a: dtype must be a string"),
    ({SINGLE: safetensors_bytes({"a" * 513: TWO_FLOATS})}, "longer than 512 bytes"),
    ({SINGLE: safetensors_bytes({"a": TWO_FLOATS, "b": TWO_FLOATS}, bytes(8))}, "overlap"),
    (entry(dtype="F7"), "a: dtype F7 is not supported"),
    (entry(shape=[-2]), "a: shape must be"),
    (entry(shape=[2.0]), "a: shape must be"),
    (entry(shape=[1] * 9), "at most 8 sizes"),
    (entry(shape=[2**32, 2**32]), "more than 2^40 elements"),
    (entry(shape=[0, 10**30]), "more than 2^40 elements"),
    (entry(shape=[3]), "span 8 bytes, but the shape needs 12"),
    (entry(data_offsets=[8, 0]), "span -8 bytes"),
    (entry(data_offsets=[0]), "two offsets"),
    (entry(data_offsets=[2**63 - 9, 2**63 - 1]), "cut short: tensor a"),
    ({FIRST: A}, f"shard {SECOND} is missing"),
    ({FIRST: A, INDEX: index(a=FIRST, b=SECOND)}, f"shard {SECOND} is missing"),
    ({FIRST: A, INDEX: index(a="old.safetensors")}, f"shard {SECOND} is missing"),
    ({FIRST: A, SECOND: A}, "tensor a appears twice"),
    ({"x.safetensors": A, "y.safetensors": B}, "several safetensors files"),
    ({"m-00001-of-99999.safetensors": A}, "more than 512 shards"),
    ({SINGLE: A, INDEX: index()}, "weight_map is missing or empty"),
    ({SINGLE: A, INDEX: index(a=1)}, "not a string"),
    ({SINGLE: A, INDEX: index(a=f"../{SINGLE}")}, "not the name of a safetensors file"),
    ({SINGLE: A, INDEX: index(a=f"sub/{SINGLE}")}, "not the name of a safetensors file"),
    (method("bitsandbytes"), "bitsandbytes quantisation is not supported"),
    ({SINGLE: zeros_safetensors({"a.qweight": ("U32", [1])})}, "quantization_config names neither"),
    (packed(None), "no quantization settings"),
    (packed({"bits": 7}), "affine at 7 bits in groups of 64"),
    (packed({"group_size": 0}), "group_size is 0"),
    (packed({"bits": "4"}), "bits must be an integer"),
    (packed({"mode": "int1"}), "mode int1 is not supported"),
    (packed({"bits": 8}), "do not fit the config's 8 bits"),
    (packed({"mode": "mxfp4"}), "scales of bytes, and no biases"),
    (packed({}, scales=None), "a.weight: the weight is packed, but has no scales"),
    (packed({}, biases=None), "scales and biases of one float dtype"),
    (packed({}, biases=("F16", [1, 1])), "do not fit"),
    ({"a.gguf": gguf_bytes(LLAMA), "b.gguf": gguf_bytes(LLAMA)}, "several GGUF models"),
    (
        {"m-00001-of-00002.gguf": gguf_bytes(LLAMA | {"split.no": 0, "split.count": 2})},
        "m-00002-of-00002.gguf: No such file",
    ),
    ({"m-00001-of-00002.gguf": gguf_bytes(LLAMA)}, "do not say that it is part 1 of 2"),
]


def tensor(shape=(32,), kind=0, offset=0, name="a"):
    return gguf_bytes(LLAMA, [(name, shape, kind, offset)], bytes(256))


def value(layout, *fields):
    return gguf_bytes(LLAMA | {"key": struct.pack(layout, *fields)})


BROKEN_GGUFS = [
    (LFS, "Git LFS pointer"),
    (HTML, "HTML page"),
    (b"GGML" + bytes(60), "not a GGUF file"),
    (gguf_bytes(LLAMA, version=1), "version 1 is not supported"),
    (gguf_bytes(LLAMA, version=3 << 24), "big-endian"),
    (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "tensors, and the limit is 262144"),
    (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63), "keys, and the limit is 65536"),
    (gguf_bytes({}), "general.architecture is missing"),
    (gguf_bytes([*LLAMA.items()] * 2), "key general.architecture appears twice"),
    (gguf_bytes({"k" * 513: 1}), "longer than 512 bytes"),
    (gguf_bytes({"k\0": 1}), "zero byte"),
    (gguf_bytes(LLAMA | {"general.alignment": 0}), "general.alignment must be"),
    (gguf_bytes(LLAMA | {"general.alignment": 48}), "general.alignment must be"),
    (gguf_bytes(LLAMA | {"split.count": 3}), "one of 3 parts"),
    (gguf_bytes(LLAMA | {"llama.block_count": "2"}), "llama.block_count must be a number"),
    (gguf_bytes(LLAMA | {"llama.attention.head_count": 0}), "num_attention_heads is 0"),
    (value("<I", 13), "key: value type 13 is unknown"),
    (value("<IQ", 8, 2**64 - 1), "key: the header passes the limit"),
    (value("<IIQ", 9, 10, 2**61), "key: the header passes the limit"),
    (value("<IIQ", 9, 8, 2**62), "key: the file is cut short"),
    (value("<IIQ", 9, 9, 1), "arrays of arrays"),
    (tensor(shape=()), "a: it has 0 axes"),
    (tensor(shape=(1,) * 5), "a: it has 5 axes"),
    (tensor(shape=(2**63, 2)), "more than 2^40 elements"),
    (tensor(shape=(33,), kind=2), "rows of 33 are not whole Q4_0 blocks"),
    (tensor(kind=41), "a: GGUF type Q1_0 is not supported"),
    (tensor(kind=4), "type number 4 is not supported"),
    (tensor(offset=4), "not a multiple of the alignment"),
    (tensor(offset=2**64 - 32), "cut short: tensor a"),
    (tensor(name="blk.0.attn_q.weight"), "does not divide into heads"),
    (gguf_bytes(LLAMA, [("a", [8], 0, 0), ("b", [8], 0, 0)], bytes(32)), "overlap"),
    (gguf_bytes(LLAMA, [("a", [8], 0, 0), ("a", [8], 0, 32)], bytes(64)), "a appears twice"),
]


def assert_refused(path, cause):
    with pytest.raises(Error) as refusal:
        Checkpoint(path)
    assert str(refusal.value).startswith(str(path))
    assert cause in str(refusal.value).removeprefix(str(path))


@pytest.mark.parametrize("files, cause", BROKEN_FOLDERS, ids=[c for _, c in BROKEN_FOLDERS])
def test_broken_folder(tmp_path, files, cause):
    assert_refused(folder(tmp_path, files), cause)


@pytest.mark.parametrize("data, cause", BROKEN_GGUFS, ids=[c for _, c in BROKEN_GGUFS])
def test_broken_gguf(tmp_path, data, cause):
    (tmp_path / "m.gguf").write_bytes(data)
    assert_refused(tmp_path / "m.gguf", cause)


@pytest.mark.parametrize(
    "name, data",
    [(SINGLE, A), ("m.gguf", gguf_bytes(LLAMA | {"k": ["a", "b"]}, [("a", [8], 0, 0)], bytes(32)))],
    ids=["safetensors", "gguf"],
)
def test_cut_at_every_byte(tmp_path, name, data):
    assert "a" in Checkpoint(folder(tmp_path, {name: data})).shapes
    for size in range(len(data)):
        assert_refused(folder(tmp_path, {name: data[:size]}), "cut short")


def test_file_cut_after_opening(tmp_path):
    checkpoint = Checkpoint(folder(tmp_path, {SINGLE: A}))
    os.truncate(tmp_path / SINGLE, len(A) - 1)
    with pytest.raises(Error, match=f"{SINGLE}: the file is cut short"):
        checkpoint["a"]


def test_what_is_no_file(tmp_path):
    assert_refused(tmp_path / "absent", "No such file")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")
    assert_refused(folder(tmp_path, {SINGLE: A}) / SINGLE, "name the folder")
    (tmp_path / "generation_config.json").symlink_to("gone")
    assert_refused(tmp_path, "generation_config.json: No such file")


def test_the_parts_of_a_model_share_one_header_limit(tmp_path):
    padded = safetensors_bytes(b"{}".ljust(7 << 20))
    shards = {f"m-0000{number}-of-00005.safetensors": padded for number in range(1, 6)}
    assert_refused(folder(tmp_path / "a", shards), "headers pass the limit")
    for number in range(2):
        keys = {"split.no": number, "split.count": 2, "bytes": struct.pack("<IIQ", 9, 0, 33 << 20)}
        path = tmp_path / f"m-0000{number + 1}-of-00002.gguf"
        path.write_bytes(gguf_bytes(LLAMA | keys))
        os.truncate(path, 34 << 20)
    assert_refused(tmp_path, "00002-of-00002.gguf: bytes: the header passes the limit")


def test_the_parts_of_a_model_share_one_key_limit(tmp_path):
    first = gguf_bytes(LLAMA | {"split.no": 0, "split.count": 2})
    second = b"GGUF" + struct.pack("<IQQ", 3, 0, 65_534)
    folder(tmp_path, {"m-00001-of-00002.gguf": first, "m-00002-of-00002.gguf": second})
    assert_refused(tmp_path, "00002-of-00002.gguf: there are 65534 keys, and the limit")


def test_there_is_room_for_the_tensors_of_many_quantised_experts(tmp_path):
    names = [f"m-0000{number}-of-00004.safetensors" for number in range(1, 5)]
    empty = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    files = {n: safetensors_bytes({f"{n[6]}.{i}": empty for i in range(35_000)}) for n in names}
    report = json.loads(planish("inspect", folder(tmp_path, files), "--json").stdout)
    assert report["tensors"] == 140_000


def test_oversized_config_is_not_read(tmp_path):
    os.truncate(folder(tmp_path, {SINGLE: A}) / "config.json", 2**33)
    assert_refused(tmp_path, "the limit is 4194304")


@pytest.mark.parametrize(
    "files, warns",
    [
        ({FIRST: A, SECOND: B}, False),
        ({FIRST: A, SECOND: B, "consolidated.safetensors": A}, False),
        ({FIRST: A, SECOND: B, SINGLE: A, INDEX: index(a=FIRST, b=SECOND)}, False),
        ({FIRST: A, SECOND: B, INDEX: index(a="model-00001-of-00009.safetensors")}, True),
    ],
)
def test_choice_of_shards(tmp_path, files, warns):
    checkpoint = Checkpoint(folder(tmp_path, files))
    assert list(checkpoint.shapes) == ["a", "b"]
    assert [INDEX in warning for warning in checkpoint.warnings] == [True] * warns


def test_snapshot_of_links_with_python_json(tmp_path):
    config = b'\xef\xbb\xbf{\r\n"a": Infinity, "b": -Infinity, "c": NaN, "d": null,\r\n'
    config += b'"e": 1000000000000000019884624838656, "f": "it\'s a \\"/\\""\r\n}'
    values = np.array([1.5, -2], np.float32)
    header = json.dumps({"a": TWO_FLOATS}).encode().ljust(101)  # the data's address is odd
    files = {"config.json": config, SINGLE: safetensors_bytes(header, values.tobytes())}
    blobs, snapshot = folder(tmp_path / "blobs", files), tmp_path / "mon modèle"
    snapshot.mkdir()
    for name in files:
        (snapshot / name).symlink_to(blobs / name)
    checkpoint = Checkpoint(f"{snapshot}/")
    assert checkpoint.config["e"] == 1000000000000000019884624838656
    np.testing.assert_array_equal(checkpoint["a"], values)


def test_integers_are_listed_but_not_loaded(tmp_path):
    checkpoint = Checkpoint(folder(tmp_path, {SINGLE: zeros_safetensors({"ids": ("I64", [4])})}))
    with pytest.raises(Error, match="tensor ids is i64, which cannot be loaded"):
        checkpoint["ids"]
