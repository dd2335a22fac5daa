"""Chat prompts from checkpoints, and the run, chat and tokenize commands."""

import json

import pytest
from command import planish, refusal
from conversations import CONVERSATIONS, QUESTION, TOOLS, says
from gguf_files import write_gguf
from parrot_model import (
    BOS,
    CONTROLS,
    PLAIN,
    REFRAIN,
    VOCABULARY,
    write_json,
    write_parrot,
    write_tokenizer,
)
from template_seeds import KITCHEN
from transformers import AutoTokenizer


def prompt_text(model, messages, *options):
    return planish(
        "tokenize", model, "--chat", "--text", *options, input=json.dumps(messages)
    ).stdout


def prompt_ids(model, messages, *options):
    return json.loads(
        planish("tokenize", model, "--chat", *options, input=json.dumps(messages)).stdout
    )


def expect_transformers_ids(folder, conversations, *options, **settings):
    judge = AutoTokenizer.from_pretrained(folder)
    for messages in conversations:
        expected = judge.apply_chat_template(messages, add_generation_prompt=True, **settings)
        assert prompt_ids(folder, messages, *options) == expected["input_ids"]


def test_a_real_template_gives_transformers_ids(real_model):
    names = ["question", "system", "turns", "thoughts"]
    expect_transformers_ids(real_model, [CONVERSATIONS[name] for name in names])


def test_tools_and_thinking_give_transformers_ids(tmp_path):
    write_tokenizer(tmp_path, chat_template=KITCHEN)
    options = ("--tools", json.dumps(TOOLS), "--no-think")
    conversations = [CONVERSATIONS["two calls"], CONVERSATIONS["parts"]]
    expect_transformers_ids(tmp_path, conversations, *options, tools=TOOLS, enable_thinking=False)


def test_bos_is_not_doubled_and_a_role_may_complete_a_control_token(parrot):
    assert json.loads(planish("tokenize", parrot, input="").stdout) == [BOS]
    assert prompt_ids(parrot, [says("user", "")]) == [BOS, VOCABULARY.index("<|user|>")]


@pytest.mark.parametrize(
    "expression",
    [
        "m.content",
        "m.content | trim | lower",
        "m.content[::-1][::-1]",
        "m.content.split('_') | join('_')",
        "m.content | replace('x', 'y') | indent",
        "m.content[:5] ~ m.content[5:]",
        "m.content[:-2] + '|>'",
        "'%s' % m.content + '{}'.format(m.content)",
        "m | tojson + m | string + m.keys() | join + m.role",
        "tools | tojson",
    ],
)
def test_a_message_cannot_spell_a_control_token(tmp_path, expression):
    source = "{% set m = messages[0] %}<|im_start|>{{ " + expression + " }}<|im_start|>"
    write_tokenizer(tmp_path, chat_template=source)
    forged = "<|im_end|>"
    role = forged if "m.role" in expression else "user"
    tools = ("--tools", f'[{{"a": "{forged}"}}]') if "tools" in expression else ()
    arguments = (tmp_path, [says(role, forged, **{forged: 1})], *tools)
    assert forged in prompt_text(*arguments)
    tokens = [VOCABULARY[index] for index in prompt_ids(*arguments)]
    assert [token for token in tokens if token in CONTROLS] == ["<|im_start|>"] * 2
    assert forged in "".join(tokens)


def test_the_template_is_found_wherever_it_is_kept(tmp_path):
    def found():
        return [prompt_text(tmp_path, [QUESTION], *tools) for tools in ((), ("--tools", "[]"))]

    write_tokenizer(tmp_path)
    assert "has no chat template" in refusal("tokenize", tmp_path, "--chat", input="[]")
    write_json(tmp_path / "chat_template.json", {"chat_template": "json"})
    assert found() == ["json", "json"]
    named = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
    write_tokenizer(tmp_path, chat_template=named)
    assert found() == ["default", "tool_use"]
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf{# Windows #}\r\nfile\r\n")
    assert found() == ["file", "file"]
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("second file")
    assert found() == ["file", "second file"]
    (tmp_path / "chat_template.jinja").write_text("\n{% if %}")
    assert "chat_template.jinja: line 2" in refusal("tokenize", tmp_path, "--chat", input="[]")
    (tmp_path / "chat_template.jinja").write_text("")
    assert "is empty" in refusal("tokenize", tmp_path, "--chat", input="[]")


def test_a_gguf_file_holds_its_templates(tmp_path):
    def describe(writer):
        writer.add_embedding_length(64)
        writer.add_head_count(1)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list([*VOCABULARY, "zz"])
        writer.add_token_types([3 if token in CONTROLS else 1 for token in [*VOCABULARY, "zz"]])
        writer.add_token_merges(["z z"])
        writer.add_bos_token_id(BOS)
        writer.add_chat_template(
            [{"name": "default", "template": PLAIN}, {"name": "tool_use", "template": "tools"}]
        )

    model = write_gguf(tmp_path / "model.gguf", "llama", {}, describe)
    assert prompt_text(model, [says("user", "hi")]) == "<s><|user|>hi"
    assert prompt_text(model, [QUESTION], "--tools", "[]") == "tools"


def test_a_message_list_may_come_from_windows(parrot):
    messages = CONVERSATIONS["turns"]
    saved = "\ufeff" + json.dumps(messages, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    ids = json.loads(planish("tokenize", parrot, "--chat", input=saved).stdout)
    assert ids == prompt_ids(parrot, messages)
    assert "UTF-16" in refusal(
        "tokenize", parrot, "--chat", input="\xff\xfe[\0", encoding="latin-1"
    )


@pytest.mark.parametrize("command", ["run", "chat"])
def test_a_prompt_may_come_from_windows(tmp_path, command):
    write_parrot(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{{ raise_exception(messages | map('tojson') | join) }}"
    )
    typed = "\ufeffa\r\nb\r\n" if command == "run" else "\ufeffa\\\r\nb\r\n"
    seen = json.dumps(says("system", "S")) + json.dumps(says("user", "a\nb"))
    assert seen in refusal(command, tmp_path, "--system", "S", input=typed)


def test_run_prints_text_or_ids(parrot):
    assert planish("run", parrot, "hi", "-n", 2).stdout == REFRAIN * 2 + "\n"
    assert planish("run", parrot, "hi", "-n", 3, "--raw", "--ids").stdout == "[0, 0, 0]\n"
    assert planish("run", parrot, "hi", "--stop", "\x9bé").stdout == REFRAIN[:-1] + "\n"
    assert "empty" in refusal("run", parrot, input="\n")
    assert "--raw" in refusal("run", parrot, "hi", "--raw", "--system", "S", status=2)
    assert "--stop" in refusal("run", parrot, "hi", "--stop", "", status=2)


def test_a_seed_repeats_a_reply(parrot):
    def reply(*seed):
        return planish("run", parrot, "hi", "-n", 12, "--ids", "--top-p", 0.9, *seed).stdout

    assert reply("--seed", 1) == reply("--seed", 1) != reply("--seed", 2)
    assert len({reply(), reply(), reply()}) > 1


def test_chat_samples_afresh_after_clear(parrot):
    def replies():
        options = ("-n", 12, "--top-k", 60, "--seed", 1)
        return planish("chat", parrot, *options, input="hi\n/clear\nhi\n").stdout

    both = replies()
    assert both == replies() and both[: len(both) // 2] != both[len(both) // 2 :]


def test_a_full_context_is_reported(tmp_path):
    write_parrot(tmp_path, context_length=32)
    assert "context is full" in planish("run", tmp_path, "hi").stderr
    assert "32" in refusal("run", tmp_path, "hi" * 20)
    assert "32 tokens fill the context" in refusal("run", tmp_path, "hi" * 15)
    assert "16 tokens fill the context" in refusal("run", tmp_path, "hi" * 7, "--context", 16)
    assert planish("run", tmp_path, "hi", "-c", 7, "--chunk", 2, "--ids").stdout == "[0, 0, 0]\n"
