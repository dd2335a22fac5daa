"""A chat model that follows a script: it reasons, calls two tools if it has any, and answers.

Its head scores what follows the last token. Each attention head looks for one token anywhere
before, and nudges the script down another branch if it is there.

Run as a script, it writes the request fuzzer's model and seeds: actor_model.py FOLDER
"""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = """\
{%- if tools %}<|im_start|>system\n<tools>{{ tools | tojson }}</tools><|im_end|>\n{% endif %}
{%- for m in messages %}
  {%- if m.role == 'system' and not loop.first %}{{ raise_exception('a late system') }}{% endif %}
  {%- if m.role == 'tool' %}<|im_start|>user\n<tool_response>{{ m.content }}</tool_response>
  {%- else %}<|im_start|>{{ m.role + '\\n' }}
    {%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
    {{- m.content or '' }}
    {%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
    {%- endfor %}
  {%- endif %}<|im_end|>{{ '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}
  {%- if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""
CONTROLS = ["<|im_start|>", "<|im_end|>"]
MARKERS = ["<think>", "</think>", "<tools>", "<tool_call>", "</tool_call>", "<tool_response>"]

REASONING = "Look outside."
MARKUP = "<img src=x onerror=\"document.title='forged'\">"
ANSWER = f"It is sunny 🌞 {MARKUP} in `Bern`."
CALLS = [("weather", {"city": "Zürich"}), ("clock", {"zone": "CET"})]
TOOLS = [
    {
        "name": name,
        "description": f"Tells the {name}.",
        "parameters": {
            "type": "object",
            "properties": {
                key: {"type": "string", "enum": [value]} for key, value in example.items()
            },
            "required": list(example),
            "additionalProperties": False,
        },
    }
    for name, example in CALLS
]


def spelled(text):
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return splitter.pre_tokenize_str(text)[0][0]


SUN = spelled(" 🌞")
THOUGHTS = [spelled("Look"), spelled(" outside.")]
WORDS = [*map(spelled, ["It", " is", " sunny"]), SUN[:3], SUN[3:]]  # two share a character
WORDS += map(spelled, [f" {MARKUP}", " in `Bern`."])
FIRST, SECOND = (
    spelled(f"\n{json.dumps(dict(name=name, arguments=arguments), ensure_ascii=False)}\n")
    for name, arguments in CALLS
)
TOKENS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *THOUGHTS, *WORDS, FIRST, SECOND]
TOKENS += CONTROLS + MARKERS
END = TOKENS.index("<|im_end|>")

SCRIPT = [spelled("\n"), "<think>", *THOUGHTS, "</think>", *WORDS, "<|im_end|>", WORDS[0]]
FOLLOWS = dict.fromkeys(pairwise(SCRIPT), 10) | {
    ("</think>", "<tool_call>"): 7,
    ("<tool_call>", FIRST): 10,
    ("<tool_call>", SECOND): 7,
    (FIRST, "</tool_call>"): 10,
    (SECOND, "</tool_call>"): 10,
    ("</tool_call>", "<tool_call>"): 4,
    ("</tool_call>", "<|im_end|>"): 7,
    ("y", WORDS[3]): 10,  # for an answer that the client has begun
}
NUDGES = {
    "<tools>": "<tool_call>",
    "<tool_response>": WORDS[0],
    FIRST: SECOND,
    SECOND: "<|im_end|>",
}
WIDTH, HEAD, CONTEXT = 128, 32, 1 << 17


def weights():
    """Column 0 is set for every token, 1 for the unscripted, and the last four by attention."""
    column = {token: i for i, token in enumerate(sorted({x for x, _ in FOLLOWS} | set(NUDGES)), 2)}
    embedding, head = np.zeros((2, len(TOKENS), WIDTH))
    for i, token in enumerate(TOKENS):
        embedding[i, [0, column.get(token, 1)]] = 1
    for (token, following), score in FOLLOWS.items():
        head[TOKENS.index(following), column[token]] = score
    q, k, v, o, nothing = np.zeros((5, WIDTH, WIDTH))
    for i, (seen, nudged) in enumerate(NUDGES.items()):
        unrotated = (i + 1) * HEAD - 1
        q[unrotated, 0] = k[unrotated, column[seen]] = 2
        v[unrotated, column[seen]], o[-1 - i, unrotated] = 1, 1 / 8
        head[TOKENS.index(nudged), -1 - i] = 5
    layer = {f"self_attn.{name}_proj": x for name, x in zip("qkvo", (q, k, v, o), strict=True)}
    layer |= {f"mlp.{name}_proj": nothing for name in ("gate", "up", "down")}
    layer |= {f"{name}_layernorm": np.ones(WIDTH) for name in ("input", "post_attention")}
    tensors = {"model.embed_tokens": embedding, "model.norm": np.ones(WIDTH), "lm_head": head}
    tensors |= {f"model.layers.0.{name}": x for name, x in layer.items()}
    return {f"{name}.weight": x.astype(np.float32) for name, x in tensors.items()}


def write_actor(folder):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights(), folder / "model.safetensors")
    config = dict(model_type="llama", vocab_size=len(TOKENS), eos_token_id=END, rope_theta=1e12)
    config |= dict(hidden_size=WIDTH, intermediate_size=WIDTH, max_position_embeddings=CONTEXT)
    config |= dict(num_hidden_layers=1, num_attention_heads=4, tie_word_embeddings=False)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(TOKENS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


if __name__ == "__main__":
    from agent_requests import BODIES

    seeds = write_actor(Path(sys.argv[1], "actor")).with_name("request")
    seeds.mkdir(exist_ok=True)
    for i, (path, body) in enumerate(BODIES.items()):
        (seeds / path.replace("/", "-").lstrip("-")).write_text(f"{i}{json.dumps(body)}")
