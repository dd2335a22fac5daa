"""Writes the seeds of the schema and reply fuzzers: constraint_seeds.py FOLDER"""

import json
import sys
from pathlib import Path

PARAMETERS = {
    "type": "object",
    "properties": {
        "a": {"type": ["string", "null"], "maxLength": 9, "pattern": "^(?!x)\\w"},
        "b": {"anyOf": [{"$ref": "#"}, {"enum": [1.5, "é", [True]]}]},
    },
    "required": ["a"],
}
TOOLS = [{"name": "f", "parameters": PARAMETERS, "strict": True}, {"function": {"name": "g"}}]
SCHEMAS = [
    PARAMETERS,
    {"type": "number", "minimum": -2.5, "exclusiveMaximum": 1e3, "multipleOf": 0.25},
    {"prefixItems": [{"format": "date"}, False], "items": {"const": {}}, "minItems": 1},
    {"items": {"maxLength": 1, "type": ["string", "integer"]}, "uniqueItems": True, "minItems": 2},
    {
        "$id": "/a/b",
        "$ref": "../c#d",
        "$defs": {"c": {"$id": "/c", "$anchor": "d", "minProperties": 2}},
    },
    {"patternProperties": {"^a": {"type": "integer"}}, "propertyNames": {"minLength": 2}},
    {"additionalProperties": {"not": {}}, "minProperties": 1, "maxProperties": 2},
    {
        "oneOf": [{"$ref": "#/$defs/a"}, {"type": "object", "properties": {"k": {"const": 2}}}],
        "$defs": {"a": {"allOf": [{"maxItems": 3}], "properties": {"k": {"const": 1}}}},
        "type": "object",
    },
    {
        "if": {"properties": {"a": {"enum": [1, "x"]}}, "required": ["a"]},
        "then": {"not": {"additionalProperties": False, "items": {"minimum": 1}}},
        "else": {"oneOf": [{"required": ["b"]}, {"pattern": "b"}], "unevaluatedItems": False},
        "dependentRequired": {"a": ["c"]},
        "unevaluatedProperties": {"format": "ipv4network"},
    },
]
REGEXES = [
    r"(?is)\bé.\B(?-i:[^a-c])",
    r"^(?=.{2,9}$)[^\d\s-]+?(?:\.\u00e9|\x41){1,3}",
    r"(?<n>a|b*)\p{Lu}[\ud83d\ude00-\u{1F64F}]$",
]
XML_CALL = "<tool_call>\n<function=f>\n<parameter=a>\nv\n</parameter>\n</function>\n</tool_call>"
REPLIES = {
    "</think><function=<parameter=": f"<think>a</think>\n{XML_CALL}",
    "<tool_call>": 'Hi <tool_call>{"name": "f", "arguments": {"a": "\\u00e9", "b": [1e3]}}',
    "<tool_call><arg_key>": "<tool_call>f<arg_key>b</arg_key><arg_value>1</arg_value></tool_call>",
    "[TOOL_CALLS][ARGS]": '[TOOL_CALLS]f[ARGS]{"a": null}[TOOL_CALLS]g[ARGS]{}',
    "[TOOL_CALLS]": '[TOOL_CALLS][{"name": "g", "arguments": {}, "id": "1"}]',
    "<|tool_call>": '<|tool_call>call:f{a:<|"|>x<|"|>,b:{a:None}}<tool_call|>',
    "<|channel|>final<|message|>functions.": " to=functions.g<|channel|>commentary<|message|>{}",
    "<|tool_call_start|>": "<|tool_call_start|>[f(a='x\\'', b=[True]), g()]<|tool_call_end|>",
    "<｜tool▁sep｜>": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>g<｜tool▁sep｜>{}",
    '<|start_header_id|>"parameters": ': '{"name": "g", "parameters": {}}',
}

if __name__ == "__main__":
    seeds = {
        "schema": [*map(json.dumps, SCHEMAS), *REGEXES],
        "reply": [f"{signs}\0{json.dumps(TOOLS)}\0{reply}" for signs, reply in REPLIES.items()],
    }
    for name, texts in seeds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(texts):
            (folder / f"seed-{number}").write_bytes(text.encode())
