"""Requests shaped like those of coding agents and evaluation tools, one for each dialect."""

CACHED = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "path": {"type": "string", "pattern": "^/", "maxLength": 4096},
        "limit": {"type": ["integer", "null"], "minimum": 1, "maximum": 2000},
    },
    "required": ["path"],
    "additionalProperties": False,
}
FUNCTION = {"name": "read", "description": "Reads a file.", "parameters": SCHEMA}
CALL = {"name": "read", "arguments": '{"path": "/a"}'}


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


CHAT = {
    "model": "gpt-4o",
    "messages": [
        {"role": "developer", "content": "One."},
        {"role": "developer", "content": [text("Two.", **CACHED)]},
        {"role": "user", "content": [text("Read"), text("it.")]},
        {"role": "system", "content": "Late."},
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Hm.",
            "tool_calls": [{"id": "c1", "type": "function", "function": CALL}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Empty."},
    ],
    "tools": [{"type": "function", "function": FUNCTION}, {"type": "custom", "custom": {}}],
    "tool_choice": "auto",
    "max_tokens": 10**9,
    "stop": ["never"],
    "logit_bias": {"5": -1},
    "logprobs": True,
    "top_logprobs": 2,
    "store": False,
    "user": "u",
    "audio": None,
    "stream": True,
    "stream_options": {"include_usage": True},
}
COMPLETIONS = {
    "prompt": [[1, 2, 3], "abc"],
    "echo": True,
    "logprobs": 1,
    "max_tokens": 2,
    "n": 2,
    "seed": 1234,
    "temperature": 0,
    "structured_outputs": {"regex": "[a-z]+"},
}
RESPONSES = {
    "model": "gpt-5-codex",
    "instructions": "One.",
    "input": [
        {"type": "message", "role": "developer", "content": [text("Two.", "input_text")]},
        {"role": "user", "content": [text("Read", "input_text"), text("it.", "input_text")]},
        {"role": "system", "content": "Late."},
        {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")]},
        {"type": "function_call", "call_id": "c1", **CALL},
        {"type": "function_call_output", "call_id": "c1", "output": "Empty."},
    ],
    "tools": [{"type": "function", "strict": False, **FUNCTION}, {"type": "web_search"}],
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "text": {"format": {"type": "text"}},
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "k",
    "store": False,
    "stream": True,
}
MESSAGES = {
    "model": "claude-sonnet-4-5",
    "system": [text("x-anthropic-billing-header: cch=1;"), text("One.\n\nTwo.", **CACHED)],
    "messages": [
        {"role": "user", "content": [text("Read"), text("it.", **CACHED)]},
        {"role": "system", "content": "Late."},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": ""},
                {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "/a"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [text("Empty.")]}],
        },
    ],
    "tools": [
        {"name": "read", "description": "Reads a file.", "input_schema": SCHEMA},
        {"type": "web_search_20250305", "name": "web_search"},
    ],
    "metadata": {"user_id": "u"},
    "max_tokens": 10**9,
    "thinking": {"type": "enabled", "budget_tokens": 31999},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "stream": True,
}
# In the order of the fuzzer's table.
BODIES = {
    "/v1/chat/completions": CHAT,
    "/v1/completions": COMPLETIONS,
    "/v1/responses": RESPONSES,
    "/v1/messages": MESSAGES,
}
