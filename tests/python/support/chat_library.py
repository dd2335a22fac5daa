"""chat.h's rendering, and transformers' to judge it by."""

import json

from c_api import c, made, structs, text_from
from transformers.utils.chat_template_utils import render_jinja_template


def ours(source, messages, tools=None, thinking=None, prompt=True, variables_text="", **variables):
    options = structs.pln_chat_options(
        tools=None if tools is None else json.dumps(tools).encode(),
        variables=(variables_text or json.dumps(variables)).encode(),
        thinking={None: c.THINKING_DEFAULT, True: c.THINKING_ON, False: c.THINKING_OFF}[thinking],
        no_generation_prompt=not prompt,
    )
    chat = made("chat_template", "new", source.encode(), None)
    return text_from(c.chat_render_json, chat, json.dumps(messages), options)


def theirs(source, messages, tools=None, thinking=None, prompt=True, **variables):
    if thinking is not None:
        variables["enable_thinking"] = thinking
    rendered, _ = render_jinja_template(
        [messages], tools=tools, chat_template=source, add_generation_prompt=prompt, **variables
    )
    return rendered[0]
