"""The chat page, in headless Chromium. PLANISH_TEST_SCREENSHOT names a file for a picture of it."""

import os
import shutil

import pytest
from actor_model import ANSWER, MARKUP, REASONING
from pictures import encode, picture
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from serving import ENDLESS, Server, eventually, raw_request

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=path, args=[only_loopback, "--no-proxy-server"]
        )


@pytest.fixture
def page(browser):
    with browser.new_page(viewport=dict(width=900, height=640)) as opened:
        failures = []
        opened.on("pageerror", lambda error: failures.append(error))
        yield opened
        assert not failures


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_a_conversation(page, server):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(server.url)
    expect(page.locator("#model")).to_have_text("actor")
    for turn, text in enumerate(["How is the weather?", f"And {MARKUP}?"]):
        say(page, text)
        reply = page.locator(".assistant").nth(turn)
        expect(reply.locator(".speed")).to_contain_text("12 tokens")
        expect(page.locator("#send")).to_be_visible()
    expect(reply.locator(".text")).to_have_text(ANSWER.replace("`", ""))
    expect(reply.locator("code")).to_have_text("Bern")
    reply.get_by_text("Reasoning").click()
    expect(reply.get_by_text(REASONING)).to_be_visible()
    assert page.locator("img").count() == 0 and page.title() == "Planish"
    assert all(request.url.startswith(server.url) for request in requests)
    assert requests[-1].post_data_json["messages"][1]["content"] == ANSWER
    if path := os.environ.get("PLANISH_TEST_SCREENSHOT"):
        page.screenshot(path=path)
    page.get_by_text("New chat").click()
    expect(page.locator("article")).to_have_count(0)


def test_a_reply_streams_and_can_be_stopped(page, actor):
    def without_end(route):
        route.continue_(post_data=route.request.post_data_json | {"ignore_eos": True})

    with Server(actor) as server:
        page.route("**/completions", without_end)
        page.goto(server.url)
        say(page, "Go on.")
        expect(page.locator(".speed")).to_contain_text("tokens/s")
        expect(page.locator(".assistant .text")).to_contain_text("sunny")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".speed")).to_contain_text("stopped")
        eventually(lambda: server.metric("replies_cancelled_total") == 1)


def test_a_message_that_is_refused_is_not_lost(page, actor):
    with Server(actor, "--max-queue", 1, env={"PLANISH_API_KEY": "k"}) as server:
        page.goto(server.url)
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("API key").fill("k")
        key = {"x-api-key": "k"}
        with server.connect(raw_request("/v1/completions", ENDLESS, **key)):
            eventually(lambda: server.metric("replies_running", **key))
            say(page, "Hello")
            expect(page.get_by_role("alert")).to_contain_text("the queue is full")
        expect(page.locator("#prompt")).to_have_value("Hello")
        eventually(lambda: not server.metric("replies_running", **key))
        page.keyboard.press("Enter")
        expect(page.locator(".assistant")).to_contain_text("It is sunny")


def test_an_image(page, babbler):
    with Server(babbler, "-c", 48) as server:
        page.goto(server.url)
        file = encode(Image.fromarray(picture(64, 64)), "PNG")
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Image").click()
        chooser.value.set_files(dict(name="a.png", mimeType="image/png", buffer=file))
        expect(page.locator("#pictures img")).to_be_visible()
        with page.expect_response("**/completions") as response:
            say(page, "What?")
        assert response.value.ok and "data:image/png" in response.value.request.post_data
        expect(page.locator(".user img")).to_be_visible()
