"""Conversations and tools that reach the branches of chat templates."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "oven",
            "description": 'Sets the "oven" <now> & waits.\nTakes °C.',
            "parameters": {
                "type": "object",
                "properties": {
                    "heat": {"type": "number", "description": "Degrees", "maximum": 287.5},
                    "fan": {"type": "boolean", "description": "Fan on", "default": False},
                    "Mode": {"type": "string", "description": "How", "enum": ["bake", "grill"]},
                    "racks": {"type": "array", "description": "At", "items": {"type": "integer"}},
                },
                "required": ["heat"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "clock",
            "description": "Tells the time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


SYSTEM = says("system", " Be brief. /no_think ")
QUESTION = says("user", "Why does bread rise?")
BAKE = call(1, "oven", {"heat": 220.0, "fan": True, "Mode": 'it\'s "hot"', "racks": [1, 2]})
BAKED = says("tool", '{"ok": true}', tool_call_id="call00001", name="oven")

CONVERSATIONS = {
    "question": [QUESTION],
    "system": [SYSTEM, QUESTION],
    "turns": [
        SYSTEM,
        says("user", "\u3000 Crème brûlée? 🍮\r\n{{ x }}\t"),
        says("assistant", "\n  Oui.  \n"),
        says("user", ""),
    ],
    "thoughts": [
        QUESTION,
        says("assistant", "<think>\nGas.\n</think>\n\nYeast."),
        says("user", "And cake?"),
        says("assistant", "Soda.", reasoning_content="\nNo yeast.\n"),
    ],
    "one call": [QUESTION, says("assistant", "", tool_calls=[BAKE]), BAKED],
    "two calls": [
        SYSTEM,
        QUESTION,
        says("assistant", "Wait.", tool_calls=[BAKE, call(2, "clock", {})]),
        BAKED,
        says("tool", "noon", tool_call_id="call00002", name="clock"),
        says("assistant", "Done."),
        says("user", "Thanks"),
    ],
    "call without content": [QUESTION, says("assistant", None, tool_calls=[BAKE]), BAKED],
    "parts": [
        says("system", [{"type": "text", "text": "Look."}]),
        says("user", [{"type": "image"}, {"type": "text", "text": " What? "}, {"type": "video"}]),
    ],
    "out of turn": [QUESTION, QUESTION, SYSTEM],
}
