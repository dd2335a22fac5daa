"""planish/reply.h, over each family's real chat template and a small tokenizer with its markers."""

import ctypes
import json
import re
from dataclasses import dataclass, field

from c_api import c, made, structs
from constraints import Constraint, byte_tokenizer
from package import planish


@dataclass
class Family:
    template: str  # in llama.cpp's collection
    controls: str
    added: str = ""  # markers that are not control tokens
    ends: str = "<|im_end|>"
    reasons: bool = False
    most_calls: int = 2
    writes_text: bool = True  # before calls
    variables: dict = field(default_factory=dict)


CHATML, THINK, TAGS = "<|im_start|>", "<think> </think>", "<tool_call> </tool_call>"
LLAMA = "<|start_header_id|> <|end_header_id|> <|python_tag|>"
MISTRAL = "[INST] [/INST] [TOOL_CALLS]"
GLM = "<|user|> <|assistant|>", f"{THINK} {TAGS} <arg_key> </arg_key> <arg_value> </arg_value>"
DEEPSEEK = (
    "<｜User｜> <｜Assistant｜>",
    f"{THINK} <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜>"
    " <｜tool▁sep｜>",
    "<｜end▁of▁sentence｜>",
)
FAMILIES = {
    "qwen2.5": Family("Qwen-Qwen2.5-7B-Instruct", CHATML, TAGS),
    "qwen3": Family("Qwen-Qwen3-0.6B", CHATML, f"{THINK} {TAGS}", reasons=True),
    "qwen3-coder": Family("Qwen3-Coder", CHATML, TAGS),
    "qwen3.5": Family("Qwen3.5-4B", CHATML, f"{THINK} {TAGS}", reasons=True),
    "llama3.1": Family(
        "meta-llama-Llama-3.1-8B-Instruct", LLAMA, "", "<|eot_id|>", False, 1, writes_text=False
    ),
    "llama3.2": Family(
        "meta-llama-Llama-3.2-3B-Instruct", LLAMA, "", "<|eot_id|>", False, 1, writes_text=False
    ),
    "mistral-nemo": Family(
        "mistralai-Mistral-Nemo-Instruct-2407", MISTRAL, "", "</s>", writes_text=False
    ),
    "mistral-small3.2": Family(
        "Mistral-Small-3.2-24B-Instruct-2506",
        f"{MISTRAL} [CALL_ID] [ARGS]",
        ends="</s>",
        writes_text=False,
    ),
    "ministral3": Family(
        "mistralai-Ministral-3-14B-Reasoning-2512",
        f"{MISTRAL} [ARGS] [THINK] [/THINK]",
        ends="</s>",
    ),
    "gemma4": Family(
        "google-gemma-4-31B-it",
        '<|turn> <|channel> <channel|> <|tool_call> <tool_call|> <|"|>',
        ends="<turn|> <|tool_response>",
        reasons=True,
        variables={"enable_thinking": True},
    ),
    "gpt-oss": Family(
        "openai-gpt-oss-120b",
        "<|start|> <|end|> <|channel|> <|message|> <|constrain|>",
        ends="<|return|> <|call|>",
        reasons=True,
        most_calls=1,
        writes_text=False,
    ),
    "deepseek-v3.1": Family("deepseek-ai-DeepSeek-V3.1", *DEEPSEEK),
    "deepseek-r1": Family("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", *DEEPSEEK, writes_text=False),
    "glm4.6": Family("GLM-4.6", *GLM, "<|observation|>", reasons=True),
    "glm4.7": Family("GLM-4.7-Flash", *GLM, "<|observation|>", reasons=True),
    "nemotron2": Family(
        "NVIDIA-Nemotron-Nano-v2", "<SPECIAL_11>", "", "<SPECIAL_12>", writes_text=False
    ),
    "nemotron3": Family(
        "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", CHATML, f"{THINK} {TAGS}", reasons=True
    ),
    "lfm2.5": Family(
        "LFM2.5-8B-A1B", f"{CHATML} <|tool_call_start|> <|tool_call_end|>", THINK, reasons=True
    ),
}


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    stop: str | None = None


class Chat:
    """A checkpoint that holds a tokenizer and a template."""

    def __init__(self, folder, family, source, words=(), response_template=None):
        ends = family.ends.split()
        self.markers = [*family.controls.split(), *ends, *family.added.split()]
        self.tokenizer = byte_tokenizer(
            folder, words, [*family.controls.split(), *ends], family.added.split()
        )
        self.words = {word: 256 + i for i, word in enumerate(words)}
        self.ends = [self.tokenizer.find(end) for end in ends]
        self.tokenizer.end = self.ends[0]
        config = dict(chat_template=source, response_template=response_template, eos_token=ends[0])
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        checkpoint = made("checkpoint", "open", bytes(folder), None)
        self.handle = made("chat_template", "load", checkpoint, self.tokenizer.handle)

    def ids(self, text, random=None):
        """A token for each marker; and for each byte, or else for random words. Bytes are taken to
        spell a marker without being one."""
        if isinstance(text, bytes):
            return list(text)
        tokens = []
        for part in re.split(f"({'|'.join(map(re.escape, self.markers))})", text):
            rest = b"" if part in self.markers else part.encode()
            tokens += [self.tokenizer.find(part)] * (part in self.markers)
            while rest:
                word = rest[: random.randint(1, 6) if random else 1]
                word = word if word in self.words else word[:1]
                tokens.append(self.words.get(word, word[0]))
                rest = rest[len(word) :]
        return tokens

    def options(self, prompt="", tools=None, stop=(), answer=None, **others):
        def array(kind, items):
            return (kind * len(items))(*items)

        return structs.pln_reply_options(
            prompt=array(ctypes.c_int32, self.ids(prompt)),
            prompt_count=len(self.ids(prompt)),
            end_tokens=array(ctypes.c_int32, self.ends),
            end_token_count=len(self.ends),
            tools=tools and json.dumps(tools).encode(),
            answer=answer and answer.value,
            stop=array(ctypes.c_char_p, [text.encode() for text in stop]),
            stop_count=len(stop),
            **others,
        )

    def constraint(self, **options):
        handle = planish._handle.Handle(c.constraint_free)
        c.reply_constraint_new(self.handle, self.options(**options), handle)
        return Constraint(handle, self.tokenizer) if handle.value else None

    def stream(self, tokens, **options):
        """For each token, and for the end, its parts as (kind, text, name, id, index)."""
        parser = made("reply_parser", "new", self.handle, self.options(**options))
        parts, count = ctypes.c_void_p(), ctypes.c_size_t()
        for token in [*tokens, None]:
            if token is None:
                c.reply_parser_finish(parser, parts, count)
            else:
                c.reply_parser_push(parser, token, parts, count)
            given = (
                ctypes.cast(parts, ctypes.POINTER(structs.pln_reply_part))[: count.value]
                if parts
                else []
            )
            yield [(p.kind, text_of(p), p.name, p.id, p.index) for p in given]

    def parse(self, *pieces, **options):
        """Each piece is text, bytes or a list of ids."""
        tokens = [
            t for piece in pieces for t in (piece if type(piece) is list else self.ids(piece))
        ]
        reply = Reply()
        for kind, text, name, _, index in sum(self.stream(tokens, **options), []):
            assert text and index == len(reply.calls) and not reply.stop
            if kind == c.PART_CALL:
                reply.calls.append((name.decode(), json.loads(text)))
            elif kind == c.PART_STOP:
                reply.stop = text
            elif kind == c.PART_TEXT:
                reply.text += text
            else:
                reply.reasoning += text
        return reply


def text_of(part):
    address = ctypes.c_void_p.from_buffer(part, structs.pln_reply_part.text.offset)
    return ctypes.string_at(address, part.length).decode()
