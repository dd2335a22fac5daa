"""Who may come in, what is refused, and what clients that misbehave cannot do to the others."""

import contextlib
import http.client
import json
import re
import secrets
import signal
import ssl
import subprocess
import time

import pytest
from actor_model import ANSWER
from command import planish, refusal
from serving import ENDLESS, HELLO, Server, events_of, eventually, raw_request

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
BODY = dict(messages=HELLO)


def answer(server, **headers):
    return server.json(CHAT, BODY, **headers)["choices"][0]["message"]["content"]


def response_to(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


def is_closed(client):
    with contextlib.suppress(ConnectionError):
        while client.recv(1 << 16):
            pass
    return True


# Sites and keys


def test_it_listens_on_loopback_alone(server, actor):
    assert "serving on http://127.0.0.1:" in server.log
    assert "(8080)" in planish("serve", "--help").stdout
    assert "needs an API key" in refusal("serve", actor, "--host", "0.0.0.0", "--port", 0, env={})
    assert "--port" in refusal("serve", "no-model", "--port", server.port, env={})


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8080", "[::1]:8080"])
def test_loopback_has_several_names(server, host):
    assert answer(server, Host=host, Origin=f"http://{host}") == ANSWER


@pytest.mark.parametrize("path", ["/", "/health", "/v1/models"])
@pytest.mark.parametrize("host", ["site.test", "localhost.site.test", "127.0.0.1.site.test:80"])
def test_a_rebound_name_is_refused(server, host, path):
    assert "--allow-host" in server.refusal(path, status=403, Host=host, Origin=f"http://{host}")


@pytest.mark.parametrize("origin", ["http://site.test", "null", "http://127.0.0.1:1", "file://"])
def test_another_site_is_refused(server, origin):
    server.refusal(CHAT, BODY, 403, Origin=origin)
    preflight = server.ask(CHAT, method="OPTIONS", Origin=origin)
    assert preflight.status == 403 and "access-control" not in str(preflight.headers).lower()


@pytest.mark.parametrize(
    "kind", [None, "text/plain", "application/x-www-form-urlencoded", "application/jsonx"]
)
def test_what_a_form_can_send_is_refused(server, kind):
    assert "application/json" in server.refusal(CHAT, BODY, 415, **{"Content-Type": kind})


def test_keys_guard_all_but_health_and_the_page(actor, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfann-key \r\n\r\n#team\r\nbob-key\r\n")
    with Server(actor, "--api-key-file", tmp_path / "keys", "--allow-host", "box.test") as server:
        for path in ["/v1/models", "/metrics", "/tokenize", "/v1/messages", "/nothing"]:
            server.refusal(path, status=401)
            server.refusal(path, BODY, 401, Authorization="Bearer ann-ke")
        server.refusal(CHAT, BODY, 401, Authorization="Bearer #team")
        assert server.json("/v1/messages", BODY, 401)["error"]["type"] == "authentication_error"
        assert [server.ask(path).status for path in ["/", "/page.js", "/health"]] == [200] * 3
        assert answer(server, Authorization="bearer ann-key", Host="box.test:1") == ANSWER
        assert server.anthropic("bob-key").models.list().data

        def cached(key, **more):
            body = dict(prompt="secret " * 50, max_tokens=1, **more)
            usage = server.json(TEXT, body, **{"x-api-key": key})["usage"]
            return usage["prompt_tokens_details"]["cached_tokens"] > 0

        assert [cached(f"{name}-key") for name in ["ann", "bob", "ann"]] == [False, False, True]
        assert not cached("ann-key", cache_salt="team")
        server.refusal(f"{TEXT}?key=ann-key", {"secret": 1}, **{"x-api-key": "ann-key"})
        server.refusal("/secret", status=401)
        eventually(lambda: f"{TEXT} 400" in server.log)
        assert "secret" not in server.log and "-key" not in server.log


def test_beyond_loopback_the_key_is_the_guard(actor):
    key = secrets.token_hex()
    with Server(actor, "--host", "0.0.0.0", env={"PLANISH_API_KEY": key}) as server:
        assert "unencrypted" in server.log
        server.refusal(CHAT, BODY, 401, Host="box.test")
        assert answer(server, Host="box.test", Authorization=f"Bearer {key}") == ANSWER
        server.refusal(CHAT, BODY, 403, Origin="http://site.test", Authorization=f"Bearer {key}")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "holds no key"), ("key".encode("utf-16"), "UTF-"), (b"a b", "spaces")],
)
def test_a_bad_key_file_never_leaves_the_server_open(actor, tmp_path, content, message):
    (tmp_path / "keys").write_bytes(content)
    assert message in refusal("serve", actor, "--port", 0, "--api-key-file", tmp_path / "keys")
    assert "holds no key" in refusal("serve", actor, "--port", 0, env={"PLANISH_API_KEY": ""})


def test_tls(actor, tmp_path):
    import openai

    certificate, key = tmp_path / "certificate", tmp_path / "key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    options = ["--tls-cert", certificate, "--tls-key"]
    assert "must be PEM" in refusal("serve", actor, "--port", 0, *options, certificate)
    with Server(actor, *options, key, env={"PLANISH_API_KEY": "k"}) as server:
        trust = ssl.create_default_context(cafile=certificate)
        client = server.openai(
            "k", http_client=openai.DefaultHttpxClient(verify=trust, trust_env=False)
        )
        chunks = client.chat.completions.create(model="any", messages=HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
        client.close()


# Bad requests


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(max_token=5), "max_token: this field is unknown"),
        (dict(best_of=2), "best_of: this is not supported"),
        (dict(modalities=["audio"]), "modalities: "),
        (dict(temperature="hot"), "temperature: must be a number"),
        (dict(max_tokens=0), "max_tokens: must be an integer"),
        (dict(n=257), "n: must be an integer from 1 to 256"),
        (dict(seed=2**64), "seed: "),
        (dict(stop=["a"] * 65), "stop: there may be at most 64"),
        (dict(stop=[1]), "stop: must hold strings"),
        (dict(logit_bias={"999999": 1}), "logit_bias: "),
        (dict(messages=[]), "no messages"),
        (dict(messages=None), "messages: this field is required"),
        (dict(messages=[{"role": "king", "content": ""}]), 'role: "king" is not supported'),
        (dict(messages=[{"role": "user", "content": [{"type": "input_audio"}]}]), "input_audio"),
        (dict(tools=[{"type": "funtcion", "function": {"name": "a"}}]), "the type function"),
        (dict(tool_choice="required"), "no tool is a function"),
        (dict(tools=[{"type": "function", "function": {"name": "a"}}] * 513), "at most 512"),
        (dict(response_format={"type": "yaml"}), '"yaml" is not supported'),
        (dict(structured_outputs={"json": {"contains": {}}}), '"contains" cannot'),
        (dict(structured_outputs={"json": {"title": "x" * (1 << 20)}}), "at most 1 MiB"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_field_is_honoured_or_refused(server, change, message, stream):
    assert message in server.refusal(CHAT, BODY | change | dict(stream=stream))


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b'{"n": NaN}', b'{"n": 1, "n": 2}', b'{"user": "\xff"}', b"[" * 10**6],
    ids=lambda body: repr(body[:20]),
)
def test_a_body_is_strict_json(server, body):
    assert "the body" in server.refusal(CHAT, body)


def test_paths_and_methods(server):
    assert "/v1" in server.refusal("/chat/completions", BODY, 404)
    assert server.ask(CHAT).getheader("Allow") == "POST"
    assert server.ask("/health", method="HEAD").status == 200
    assert "no token id" in server.refusal(TEXT, dict(prompt=[1, 10**6]))
    assert "no tokens" in server.refusal(TEXT, dict(prompt=""))
    scored = dict(prompt="x" * 100_000, n=200, echo=True, logprobs=20)
    assert "512 MiB" in server.refusal(TEXT, scored, 413)


def test_a_huge_prompt_is_refused_by_its_start(actor):
    text = "aé " * 100_000
    with Server(actor, "-c", 1000) as server:
        count = server.json("/tokenize", dict(prompt=text))["count"]
        for path, body in [
            (TEXT, dict(prompt=text)),
            (CHAT, dict(messages=[HELLO[0] | dict(content=text)])),
        ]:
            found = re.match(
                r"prompt is too long: (\d+) tokens > 999 .*by its start", server.refusal(path, body)
            )
            assert int(found[1]) == pytest.approx(count, rel=0.01)
        dropped = dict(role="assistant", content="Hi", name=text)  # which the template never shows
        server.json(CHAT, dict(messages=[*HELLO, dropped, *HELLO], max_tokens=1))


def test_each_choices_grammar_counts_against_the_requests_memory(server):
    choices = ["-" * 400 + str(n) for n in range(300)]
    body = BODY | dict(structured_outputs=dict(choice=choices), max_tokens=1)
    assert len(server.json(CHAT, body | dict(n=2))["choices"]) == 2
    assert "512 MiB" in server.refusal(CHAT, body | dict(n=256), 413)


def test_settings_for_bodies(actor):
    with Server(actor, "--max-body", 1, "--ignore-field", "mood", "--no-think", "-c", 64) as server:
        assert server.json(CHAT, BODY | dict(mood=1))["usage"]["completion_tokens"] == 8
        full = server.json("/v1/messages", BODY | dict(ignore_eos=True, max_tokens=10**6))
        assert full["stop_reason"] == "model_context_window_exceeded"
        assert "1 MiB" in server.refusal(CHAT, b" " * (20 << 20), 413)
        assert "1 MiB" in server.refusal(CHAT, iter([b" " * 4096] * 300), 413)  # in chunks
        with server.connect(
            raw_request("/v1/messages", b"", **{"Content-Length": 1 << 40})
        ) as client:
            assert json.load(response_to(client))["error"]["type"] == "request_too_large"


# Clients that leave, stall or crowd


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_work(actor, stream):
    with Server(actor, "--max-running", 1, "--max-queue", 2) as server:
        clients = [
            server.connect(raw_request(TEXT, ENDLESS | dict(stream=stream))) for _ in range(2)
        ]
        eventually(
            lambda: server.metric("replies_running") == 1 == server.metric("replies_waiting")
        )
        response = server.ask(CHAT, BODY)
        assert (response.status, response.getheader("Retry-After")) == (429, "1")
        for client in clients:
            client.close()
        eventually(lambda: server.metric("replies_cancelled_total") == 2)
        assert answer(server) == ANSWER and server.metric("cache_held_bytes") == 0


def test_a_client_that_stalls_delays_nobody_and_is_dropped(actor):
    with Server(actor, "--timeout", 1) as server:
        deaf = server.connect(raw_request(TEXT, ENDLESS | dict(stream=True, logprobs=20, n=8)))
        request = raw_request(CHAT, BODY)
        mute = [server.connect(request[:size]) for size in (0, 30, -5)]
        assert answer(server) == ANSWER
        dribbler = server.connect(raw_request(CHAT, b"", **{"Content-Length": 10**4}))
        with dribbler, pytest.raises(ConnectionError):
            for _ in range(600):
                dribbler.sendall(b" ")
                time.sleep(0.05)
        eventually(lambda: server.metric("replies_cancelled_total") == 8)
        assert all(map(is_closed, [deaf, *mute]))


def test_a_long_wait_is_not_the_clients_fault(actor):
    with Server(actor, "--timeout", 1, "--max-running", 1) as server:
        with server.connect(raw_request(TEXT, ENDLESS)):
            eventually(lambda: server.metric("replies_running"))
            waiting = [
                server.connect(raw_request(CHAT, BODY | dict(stream=x))) for x in (False, True)
            ]
            time.sleep(1.5)
        assert all(b"Bern" in response_to(client).read() for client in waiting)


def test_a_pause_of_the_server_is_not_the_clients_fault(actor):
    request = raw_request("/tokenize", dict(prompt="Hello"))
    with Server(actor, "--timeout", 2, "--quiet") as server, server.connect() as client:
        assert server.ask("/health").status == 200  # so the client has been accepted
        server.process.send_signal(signal.SIGSTOP)
        client.sendall(request[:30])
        time.sleep(2.1)
        server.process.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        client.sendall(request[30:])
        assert response_to(client).status == 200


def test_connections_beyond_the_limit(actor):
    with Server(actor, "--max-connections", 2) as server:
        busy, idle = server.connect(raw_request(TEXT, ENDLESS)), server.connect()
        assert "2 connections" in server.refusal(CHAT, BODY, 503)
        eventually(lambda: server.ask("/health").status == 200)
        assert is_closed(idle)  # which gave way
        busy.close()


def test_sigterm_lets_replies_finish(actor):
    with Server(actor, "--max-running", 1) as server:
        with server.connect(raw_request(TEXT, ENDLESS)):
            eventually(lambda: server.metric("replies_running"))
            waiting = response_to(server.connect(raw_request(CHAT, BODY | dict(stream=True))))
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.ask("/health").status == 503)
            assert "shutting down" in server.refusal(CHAT, BODY, 503)
        assert events_of(waiting.read().decode())[-1]["choices"][0]["finish_reason"] == "stop"
        assert server.process.wait(timeout=60) == 0


def test_a_second_signal_fails_each_stream_in_its_own_form(actor):
    bodies = {TEXT: ENDLESS, "/v1/messages": BODY, "/v1/responses": dict(input="Hello")}
    with Server(actor, "--max-running", 1) as server, server.connect(raw_request(TEXT, ENDLESS)):
        eventually(lambda: server.metric("replies_running"))
        requests = [raw_request(path, body | dict(stream=True)) for path, body in bodies.items()]
        streams = [response_to(server.connect(request)) for request in requests]
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: "second signal" in server.log)
        server.process.send_signal(signal.SIGINT)
        text, messages, responses = (events_of(x.read().decode())[-1] for x in streams)
        assert "shutting down" in text["error"]["message"]
        assert messages["error"]["type"] == "overloaded_error"
        assert responses["type"] == "response.failed"
        assert server.process.wait(timeout=60) == 1
