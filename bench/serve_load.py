"""Starts a server, streams many replies from it at once, and prints their rate as JSON.

    python3 bench/serve_load.py --streams 256 -n 512 -- build/planish serve MODEL

It needs only the standard library. `steady_tok_s` is the rate while every stream is decoding, to
set beside the scheduler's own; `tok_s` includes the prompts.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Load:
    """What the streams have seen so far."""

    streams: int
    first_chunks: list[float] = field(default_factory=list)  # seconds after each was sent
    chunks: int = 0
    all_running: tuple[float, int] | None = None  # the time, and the chunks by then
    first_ending: tuple[float, int] | None = None


class Stream(asyncio.Protocol):
    """Counts chunks without parsing them, or this client would be what is measured."""

    def __init__(self, request: bytes, load: Load) -> None:
        self.request, self.load = request, load
        self.parts: list[bytes] = []
        self.has_begun = False
        self.ended = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        transport.write(self.request)
        self.sent = time.perf_counter()

    def data_received(self, data: bytes) -> None:
        self.parts.append(data)
        chunks = data.count(b"\n\n")
        self.load.chunks += chunks
        if chunks and not self.has_begun:
            self.has_begun = True
            self.load.first_chunks.append(time.perf_counter() - self.sent)
            if len(self.load.first_chunks) == self.load.streams:
                self.load.all_running = time.perf_counter(), self.load.chunks

    def connection_lost(self, exc: Exception | None) -> None:
        self.load.first_ending = self.load.first_ending or (time.perf_counter(), self.load.chunks)
        self.ended.set()

    def tokens(self) -> int:
        reply = b"".join(self.parts)
        if found := re.search(rb'"completion_tokens":(\d+)', reply):
            return int(found[1])
        raise SystemExit(f"a stream failed: {reply[-500:]!r}")


def make_request(options: argparse.Namespace, rng: random.Random, tokens: int) -> bytes:
    """Prompts are random, so that the prefix cache does not help."""
    body: dict[str, object] = dict(max_tokens=tokens, ignore_eos=True, temperature=options.temp)
    body |= dict(stream=True, stream_options={"include_usage": True})
    if options.chat:
        text = "".join(rng.choices("0123456789", k=options.prompt))
        body["messages"] = [{"role": "user", "content": text}]
    else:
        body["prompt"] = [rng.randrange(256) for _ in range(options.prompt)]
    if options.schema:
        body["structured_outputs"] = {"json": json.loads(options.schema.read_text())}
    data = json.dumps(body)
    return (
        f"POST /v1/{'chat/' if options.chat else ''}completions HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n"
        f"Connection: close\r\n\r\n{data}"
    ).encode()


async def measure(port: int, requests: list[bytes]) -> dict[str, float | None]:
    load = Load(len(requests))
    streams = [Stream(request, load) for request in requests]

    async def follow(stream: Stream) -> None:
        await asyncio.get_running_loop().create_connection(lambda: stream, "127.0.0.1", port)
        await stream.ended.wait()

    started, processor = time.perf_counter(), time.process_time()
    await asyncio.gather(*map(follow, streams))
    seconds, processor = time.perf_counter() - started, time.process_time() - processor
    tokens = sum(stream.tokens() for stream in streams)
    steady = None
    if load.all_running and load.first_ending and load.first_ending > load.all_running:
        (begin, before), (end, after) = load.all_running, load.first_ending
        # A token that is part of a character has no chunk of its own.
        steady = (after - before) * tokens / load.chunks / (end - begin)
    return dict(
        streams=len(streams),
        tokens=tokens,
        tok_s=tokens / seconds,
        steady_tok_s=steady,
        median_first_token_s=statistics.median(load.first_chunks),
        client_busy_share=processor / seconds,
    )


def await_port(server: "subprocess.Popen[str]") -> int:
    said = ""
    for line in server.stderr or []:
        if found := re.match(r"serving on http://127\.0\.0\.1:(\d+)", line):
            return int(found[1])
        said += line
    raise SystemExit(said or "the server ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("-p", "--prompt", type=int, default=32, help="tokens in each prompt")
    parser.add_argument("-n", "--tokens", type=int, default=512, help="tokens in each reply")
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--chat", action="store_true", help="use /v1/chat/completions")
    parser.add_argument("--schema", type=Path, help="a JSON Schema that outlasts each reply")
    parser.add_argument("command", nargs="+", help="what starts the server, after --")
    options = parser.parse_args()
    rng = random.Random(0)

    started = time.perf_counter()
    command = [*options.command, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = await_port(server)
            asyncio.run(measure(port, [make_request(options, rng, 1)]))
            first_answer = time.perf_counter() - started
            requests = [make_request(options, rng, options.tokens) for _ in range(options.streams)]
            print(
                json.dumps(asyncio.run(measure(port, requests)) | {"first_answer_s": first_answer})
            )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
