"""A `planish serve` of the test's own, on a free port of loopback, and plain ways to talk to it."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from command import BUILD, usual_signals

PROGRAM = os.environ.get("PLANISH_TEST_SERVER") or BUILD / "planish"
HELLO = [{"role": "user", "content": "Hello"}]
# The actor's context lasts for minutes.
ENDLESS = dict(prompt="\n", ignore_eos=True, max_tokens=10**6)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def raw_request(path, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    usual = {"Host": "localhost", "Content-Type": "application/json", "Content-Length": len(data)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | headers).items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + data


def events_of(stream):
    lines = stream.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


class Server:
    def __init__(self, *arguments, env=None, launcher=()):
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        usual = {name: x for name, x in os.environ.items() if name != "PLANISH_API_KEY"}
        device = os.environ.get("PLANISH_TEST_DEVICE", "cpu").split(",")[0]
        options = ["--port", "0", "--threads", "1", "--device", device]
        self.process = subprocess.Popen(
            [*launcher, PROGRAM, "serve", *options, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stderr=self.log_file,
            env=usual | (env or {}),
            preexec_fn=usual_signals,
        )
        eventually(lambda: "serving on" in self.log or self.process.poll() is not None)
        found = re.search(r"serving on (\w+)://\S+:(\d+)", self.log)
        assert found, self.log
        self.port = int(found[2])
        self.url = f"{found[1]}://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        """The status is 0 only after a clean end, and under a sanitizer only with no leak."""
        try:
            if not failure and self.process.returncode is None:
                self.process.send_signal(signal.SIGTERM)
                assert self.process.wait(timeout=90) == 0, self.log[-4000:]
        finally:
            self.process.kill()
            self.process.wait()
            self.log_file.close()

    @property
    def log(self):
        return Path(self.log_file.name).read_text()

    def ask(self, path, body=None, method=None, **headers):
        """Gives the response, with its `text`. A header that is None is left out."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json"} | headers
        headers = {name: value for name, value in headers.items() if value is not None}
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def json(self, path, body=None, status=200, **headers):
        response = self.ask(path, body, **headers)
        assert response.status == status, response.text
        return json.loads(response.text)

    def refusal(self, path, body=None, status=400, **headers):
        return self.json(path, body, status, **headers)["error"]["message"]

    def metric(self, name, **headers):
        found = re.search(
            rf"(?m)^planish_{re.escape(name)} (\S+)", self.ask("/metrics", **headers).text
        )
        return float(found[1]) if found else 0

    def connect(self, data=b""):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        client.sendall(data)
        return client

    def openai(self, key="none", **options):
        import openai

        options |= dict(max_retries=0, _strict_response_validation=True)
        options.setdefault("http_client", openai.DefaultHttpxClient(trust_env=False))
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, **options)

    def anthropic(self, key="none"):
        import anthropic

        options = dict(max_retries=0, _strict_response_validation=True)
        options["http_client"] = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(base_url=self.url, api_key=key, **options)
