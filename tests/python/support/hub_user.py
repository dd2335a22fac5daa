"""Someone who runs the command against a mock hub."""

import subprocess

from command import BUILD
from mock_hub import REPO

DOWNLOAD = "inspect --download"
WEIGHTS = "model.safetensors"


class User:
    """Someone with an empty cache, whose hub is the mock."""

    def __init__(self, hub, folder):
        self.hub, self.folder, self.home = hub, folder, folder / "hf höme"
        self.cache = self.home / "hub"
        self.repo = self.cache / "models--owner--model"
        self.snapshot = self.repo / "snapshots" / hub.commit

    def start(self, model=REPO, command=DOWNLOAD, before=None, **settings):
        env = {"HF_ENDPOINT": self.hub.url, "HF_HOME": str(self.home)} | settings
        return subprocess.Popen(
            [BUILD / "planish", *command.split(), *([model] if model else [])],
            env=env,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=before,
            text=True,
        )

    def succeeds(self, *arguments, **settings):
        process = self.start(*arguments, **settings)
        output, errors = process.communicate("aba", timeout=60)
        assert process.returncode == 0, errors
        return output

    def fails(self, *arguments, **settings):
        process = self.start(*arguments, **settings)
        errors = process.communicate("aba", timeout=60)[1].splitlines()
        assert process.returncode == 1
        [message] = [line for line in errors if not line.startswith("downloading ")]
        return message

    def has_weights(self):
        path = self.snapshot / WEIGHTS
        return path.exists() and path.read_bytes() == self.hub.files[WEIGHTS]
