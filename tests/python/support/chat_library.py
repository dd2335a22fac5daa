"""chat.h through ctypes, and transformers' rendering to judge it by."""

import ctypes
import functools
import json
import os
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

BUILD = Path(os.environ.get("PLANISH_BUILD", Path(__file__).parents[3] / "build"))


class ChatError(Exception):
    pass


class Options(ctypes.Structure):
    _fields_ = [
        ("tools", ctypes.c_char_p),
        ("variables", ctypes.c_char_p),
        ("thinking", ctypes.c_int),
        ("no_generation_prompt", ctypes.c_bool),
        ("allow_control_tokens", ctypes.c_bool),
        ("reserved", ctypes.c_uint64 * 6),
    ]


@functools.cache
def library():
    lm = ctypes.CDLL(str(BUILD / "libplanish-lm.so"))
    lm.pln_last_error.restype = ctypes.c_char_p
    return lm


def check(status):
    if status:
        raise ChatError(library().pln_last_error().decode())


def ours(source, messages, tools=None, thinking=None, prompt=True, variables_text="", **variables):
    lm = library()
    options = Options(
        tools=None if tools is None else json.dumps(tools).encode(),
        variables=(variables_text or json.dumps(variables)).encode(),
        thinking={None: 0, True: 1, False: 2}[thinking],
        no_generation_prompt=not prompt,
    )
    chat, text, length = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    check(lm.pln_chat_template_new(source.encode(), None, ctypes.byref(chat)))
    try:
        results = map(ctypes.byref, (options, text, length))
        check(lm.pln_chat_render_json(chat, json.dumps(messages).encode(), *results))
        return ctypes.string_at(text, length.value).decode()
    finally:
        lm.pln_free(text)
        lm.pln_chat_template_free(chat)


def theirs(source, messages, tools=None, thinking=None, prompt=True, **variables):
    if thinking is not None:
        variables["enable_thinking"] = thinking
    rendered, _ = render_jinja_template(
        [messages], tools=tools, chat_template=source, add_generation_prompt=prompt, **variables
    )
    return rendered[0]
