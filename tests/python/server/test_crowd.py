"""500 clients, of whom some vanish, stall or send rubbish, for PLANISH_TEST_LOAD_SECONDS."""

import asyncio
import collections
import contextlib
import http.client
import io
import json
import os
import random
import re
import time
from pathlib import Path
from types import SimpleNamespace

from serving import Server, events_of, eventually, raw_request

SECONDS = float(os.environ.get("PLANISH_TEST_LOAD_SECONDS", "3"))
CLIENTS, TIMEOUT = 500, 10


def make_requests():
    """Their prompts share prefixes, and do not all fit the cache."""
    rng = random.Random(0)
    stems = [rng.randbytes(40).hex() for _ in range(6)]
    for seed in range(48):
        text = rng.choice(stems) + rng.randbytes(rng.randrange(20)).hex()
        messages = [{"role": "user", "content": text}]
        length = rng.randrange(1, 16)
        path, body = [
            ("/v1/chat/completions", dict(messages=messages, max_tokens=length, logprobs=True)),
            ("/v1/completions", dict(prompt=text, max_tokens=length, logprobs=2, stop="e")),
            ("/v1/responses", dict(input=text, max_output_tokens=length)),
            ("/v1/messages", dict(messages=messages, max_tokens=length)),
        ][seed % 4]
        yield path, body | dict(seed=seed, temperature=1, stream=seed % 8 < 4)


def substance(value):
    """A reply without what differs by right: ids, times, and what the cache supplied."""
    if isinstance(value, list):
        return list(map(substance, value))
    if isinstance(value, dict):
        varies = re.compile(r"id|item_id|created.*|.*cache.*|input_tokens").fullmatch
        return {key: substance(item) for key, item in value.items() if not varies(key)}
    return value


def read_reply(data):
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda mode: io.BytesIO(data)))
    response.begin()
    text = response.read().decode()
    assert response.status == 200, text
    return substance(json.loads(text) if text.startswith("{") else events_of(text))


class Crowd:
    def __init__(self, server, alone):
        self.server, self.alone = server, alone
        self.end = time.monotonic() + SECONDS
        self.done, self.late = collections.Counter(), 0

    async def behave(self, rng, reader, writer, began):
        request, expected = rng.choice(self.alone)
        habit = rng.choice(["finish"] * 3 + ["vanish", "leave", "stall", "rubbish", "damage"])
        if habit == "finish":
            writer.write(request)
            sent = time.monotonic()
            reply = b""
            with contextlib.suppress(ConnectionError):
                reply = await reader.read()
            if not reply and sent - began > TIMEOUT - 1:  # a busy machine made this client stall
                self.late += 1
                return "stall"
            assert reply, f"sent after {sent - began} s, closed after {time.monotonic() - began} s"
            assert read_reply(reply) == expected
            return habit
        if habit == "rubbish":
            request = rng.randbytes(rng.randrange(1, 3000))
        elif habit == "damage":
            place = rng.randrange(len(request))
            request = request[:place] + rng.randbytes(1) + request[place + 1 :]
        elif habit == "stall":
            request = request[: rng.randrange(len(request) + 1)]
        writer.write(request)
        with contextlib.suppress(ConnectionError, TimeoutError):
            if habit == "leave":
                await reader.read(300)
            elif habit == "damage":
                await asyncio.wait_for(reader.read(), 1)
            else:
                await asyncio.sleep(rng.random() * (min(SECONDS, 12) if habit == "stall" else 0.3))
        return habit

    async def client(self, seed):
        rng = random.Random(seed)
        while time.monotonic() < self.end:
            began = time.monotonic()
            reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
            try:
                habit = await self.behave(rng, reader, writer, began)
                self.done[habit] += 1
            finally:
                writer.transport.abort()

    async def watch_memory(self):
        sizes = []
        while time.monotonic() < self.end:
            sizes.append(status_of(self.server, "VmRSS"))
            await asyncio.sleep(SECONDS / 40)
        return sizes

    async def run(self):
        return (await asyncio.gather(self.watch_memory(), *map(self.client, range(CLIENTS))))[0]


def status_of(server, name):
    return int(
        re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    )


def held_by(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd")), status_of(server, "Threads")


def test_every_reply_is_the_one_that_its_request_gets_alone(babbler):
    alone = []
    with Server(babbler, "--no-prefix-cache", "--max-running", 1) as server:
        for path, body in make_requests():
            request = raw_request(path, body, Connection="close")
            with server.connect(request) as client, client.makefile("rb") as file:
                alone.append((request, read_reply(file.read())))

    with Server(babbler, "--quiet", "--timeout", TIMEOUT, "--cache-memory", 16) as server:
        at_rest = held_by(server)
        crowd = Crowd(server, alone)
        sizes = asyncio.run(crowd.run())
        print(dict(crowd.done), "dropped as late:", crowd.late, "resident KiB:", sizes)
        assert len(crowd.done) == 6 and crowd.done["finish"] >= max(100, 10 * crowd.late)
        eventually(lambda: held_by(server) == at_rest)
        for gauge in [
            "replies_running",
            "replies_waiting",
            "cache_held_bytes",
            "replies_failed_total",
        ]:
            assert server.metric(gauge) == 0
        assert server.metric("cached_tokens_total") > 0
        if SECONDS >= 60:  # or else it is still warming up
            quarter = len(sizes) // 4
            assert max(sizes[-quarter:]) < 1.1 * max(sizes[: 2 * quarter])
