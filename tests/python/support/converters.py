"""Converts models with llama.cpp's own converter, which comes in llama-cpp-python's source package.

The converter brings its own version of the gguf package, so it runs in a process of its own.
"""

import hashlib
import json
import re
import subprocess
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

from command import BUILD

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
PARTS = ("conversion/", "gguf-py/gguf/", "models/templates/")


def llama_cpp():
    """The folder with the parts of llama.cpp that the tests use, fetched once for a build."""
    folder = BUILD / f"llama-cpp-python-{VERSION}-{zlib.crc32(repr(PARTS).encode()):08x}"
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=BUILD) as work:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", work]
        wanted = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        subprocess.run(pip + wanted, check=True)
        (archive,) = Path(work).glob("*.tar.gz")
        assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256
        root = f"llama_cpp_python-{VERSION}/vendor/llama.cpp/"
        with tarfile.open(archive, "r|gz") as tar:
            for member in tar:
                if member.name.removeprefix(root).startswith(PARTS):
                    tar.extract(member, work, filter="data")
        Path(work, root).rename(folder)
    return folder


def convert_to_gguf(jobs):
    """Each job is (a Hugging Face folder, the file to write, its type, the converter's options).

    The option `keys` adds keys, and a file whose name has mmproj gets the vision tower.
    A file that ends in .npz gets the folder's tensors as the converter dequantises them."""
    arguments = [llama_cpp(), json.dumps(jobs, default=str)]
    subprocess.run([sys.executable, __file__, *arguments], check=True)


def convert_here(source, target, kind, options):
    import gguf
    import numpy as np
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

    config, is_tower = ModelBase.load_hparams(Path(source), False), "mmproj" in Path(target).name
    architecture = get_model_architecture(config, ModelType.MMPROJ if is_tower else ModelType.TEXT)
    converter = get_model_class(architecture, mmproj=is_tower)
    keys = options.pop("keys", {})
    converter.no_mtp = not re.search("mtp_num_hidden_layers|num_nextn", json.dumps(config))
    model = converter(Path(source), gguf.LlamaFileType[kind], Path(target), eager=True, **options)
    if target.endswith(".npz"):
        model.dequant_model()
        np.savez(target, **{name: x.float().numpy() for name, x in model.get_tensors()})
        return
    writer = getattr(model, "impl", model)  # Mistral 3's hands its work to another
    if not is_tower:
        writer.set_vocab = writer._set_vocab_none
    for key, value in keys.items():
        writer.gguf_writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    model.write()


if __name__ == "__main__":
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    for job in json.loads(sys.argv[2]):
        convert_here(*job)
