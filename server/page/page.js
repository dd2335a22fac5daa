// The chat page: a client of /v1/chat/completions. Whatever the model or the user writes goes into
// text nodes, and is never parsed as HTML.
"use strict";

const $ = (id) => document.getElementById(id);
let messages = [];
let running = null; // the AbortController of the reply that is coming

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Of Markdown, only fenced code, inline code and bold.
function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part[0] === "`" ? element("code", "", part.slice(1, -1)) : element("b", "", part.slice(2, -2));
  });
}

function formatted(text) {
  const parts = text.split(/\n?^ *```.*$\n?/m);
  return parts.flatMap((part, index) => (index % 2 ? [element("pre", "", part)] : inline(part)));
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value.trim()) headers.Authorization = `Bearer ${$("key").value.trim()}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    showSettings(true);
    $("key").focus();
    throw new Error("Enter this server's API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply ended.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((event) => event.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice(6));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

// One reply on the page. Drawing a long one takes a while, so the page rests for longer than that
// between draws, and stays responsive however fast tokens come.
class Reply {
  content = "";
  reasoning = "";
  tokens = 0;
  ending = "";
  rest = 0; // milliseconds
  asked = performance.now();

  constructor() {
    this.thoughts = element("div", "reasoning");
    this.details = element("details", "", element("summary", "", "Reasoning"), this.thoughts);
    this.details.open = this.details.hidden = true;
    this.text = element("div", "text");
    this.speed = element("div", "speed", "Waiting…");
    this.article = element("article", "assistant", this.details, this.text, this.speed);
  }

  add({ choices: [choice], usage }) {
    const { content = "", reasoning_content: reasoning = "" } = choice?.delta ?? {};
    if (content || reasoning) {
      this.tokens++; // a guess, until the usage comes
      this.latest = performance.now();
      this.first ??= this.latest;
    }
    if (content && !this.content) this.details.open = false;
    this.content += content;
    this.reasoning += reasoning;
    if (choice?.finish_reason === "length") this.ending = "cut short";
    if (usage) this.tokens = usage.completion_tokens;
    this.timer ??= setTimeout(() => this.draw(), this.rest);
  }

  draw() {
    const started = performance.now();
    const log = $("log");
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    clearTimeout(this.timer);
    this.timer = null;
    this.details.hidden = !this.reasoning;
    this.thoughts.textContent = this.reasoning;
    this.text.replaceChildren(...formatted(this.content));
    const seconds = (this.latest - this.first) / 1000;
    const facts = [
      `${this.tokens} tokens`,
      seconds > 0 && `${((this.tokens - 1) / seconds).toFixed(1)} tokens/s`,
      this.first && `first after ${((this.first - this.asked) / 1000).toFixed(2)} s`,
      this.ending,
    ];
    this.speed.textContent = facts.filter(Boolean).join(" · ");
    const height = log.scrollHeight; // which lays the page out
    if (follows) log.scrollTop = height;
    this.rest = 25 + 5 * (performance.now() - started);
  }
}

function requestBody() {
  const system = $("system").value.trim();
  return JSON.stringify({
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: $("temperature").value === "" ? undefined : Number($("temperature").value),
    reasoning_effort: $("effort").value || undefined,
    stream: true,
    stream_options: { include_usage: true },
  });
}

function setRunning(controller) {
  running = controller;
  $("send").hidden = Boolean(controller);
  $("stop").hidden = !controller;
}

async function send() {
  const text = $("prompt").value;
  const pictures = [...$("pictures").children];
  if (running || !(text.trim() || pictures.length)) return;
  const parts = pictures.map((picture) => ({ type: "image_url", image_url: { url: picture.src } }));
  const turns = messages; // "New chat" may replace them meanwhile
  turns.push({ role: "user", content: [...parts, { type: "text", text }] });
  const question = element("article", "user", ...pictures, element("div", "text", text));
  const reply = new Reply();
  $("log").append(question, reply.article);
  $("log").scrollTop = $("log").scrollHeight;
  $("prompt").value = $("notice").textContent = "";

  setRunning(new AbortController());
  try {
    const options = { method: "POST", body: requestBody(), signal: running.signal };
    for await (const chunk of chunks(await call("v1/chat/completions", options))) reply.add(chunk);
  } catch (error) {
    reply.ending = running.signal.aborted ? "stopped" : "failed";
    if (!running.signal.aborted) $("notice").textContent = error.message;
  }
  setRunning(null);
  reply.draw();
  if (reply.first || !reply.ending) {
    turns.push({ role: "assistant", content: reply.content, reasoning_content: reply.reasoning });
  } else if (turns === messages) {
    // Nothing came, so the message goes back to where it can be sent again.
    turns.pop();
    $("prompt").value = [text, $("prompt").value].filter(Boolean).join("\n");
    $("pictures").prepend(...pictures);
    question.remove();
    reply.article.remove();
  }
}

function attach(file) {
  const reader = new FileReader();
  reader.onload = () => {
    const picture = Object.assign(new Image(), { src: reader.result, alt: file.name });
    picture.onclick = () => picture.parentNode === $("pictures") && picture.remove();
    $("pictures").append(picture);
  };
  reader.readAsDataURL(file);
}

function showSettings(isShown) {
  $("settings").hidden = !isShown;
  $("toggle").setAttribute("aria-expanded", isShown);
}

async function showModel() {
  try {
    const [model] = (await (await call("v1/models")).json()).data;
    $("model").textContent = model.id;
    $("attach").hidden = !model.takes_images;
    $("notice").textContent = model.task === "chat" ? "" : `${model.id} cannot chat.`;
  } catch (error) {
    $("notice").textContent = error.message;
  }
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
$("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
$("stop").onclick = () => running?.abort();
document.onkeydown = (event) => void (event.key === "Escape" && running?.abort());
$("clear").onclick = () => {
  running?.abort();
  messages = [];
  $("log").replaceChildren();
  $("notice").textContent = "";
  $("prompt").focus();
};
$("toggle").onclick = () => showSettings($("settings").hidden);
$("attach").onclick = () => $("files").click();
$("files").onchange = () => {
  [...$("files").files].forEach(attach);
  $("files").value = "";
};
$("key").onchange = showModel;
showModel();
