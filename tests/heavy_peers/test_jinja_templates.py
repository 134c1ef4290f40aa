"""Every real template that the trl package ships, in keel's Jinja engine and in transformers' environment."""

import importlib.util
from pathlib import Path

import pytest

from jinja_peer import compare

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where, such as <Zürich> & 'Bern'"},
        "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "The scale"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "From today", "nullable": True},
        "box": {"type": "object", "properties": {"size": {"type": ["number", "null"]}}, "required": ["size"]},
    },
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Tells it.", "parameters": PARAMETERS}}]
ARGUMENTS = {"city": 'Z"ürich\n', "days": [0, 1], "box": {"size": 1.0, "open": True, "name": None}}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(count, arguments=ARGUMENTS):
    function = {"name": "weather", "arguments": arguments}
    return [{"id": f"call0000{number}", "type": "function", "function": function} for number in range(count)]


def with_tools(content, count, **more):
    results = [message("tool", "12 °C", name="weather", tool_call_id=call["id"]) for call in calls(count)]
    asking = message("assistant", content, tool_calls=calls(count, **more))
    return {"messages": [message("user", "Is it cold?"), asking, *results, message("assistant", "No.")], "tools": TOOLS}


TURNS = [
    message("user", " Grüße 🦀\n"),
    message("assistant", "\nHi "),
    message("user", "More"),
    message("assistant", ""),
]
THINKING = [
    message("user", "Why?"),
    message("assistant", "<think>\nfirst\n</think>\n\nBecause."),
    message("user", "Sure?"),
    message("assistant", "Yes.", reasoning_content="\nlast\n", thinking="last"),
]
PARTS = [
    message("user", [{"type": "image"}, {"type": "text", "text": "What? "}, {"type": "video"}]),
    message("assistant", [{"type": "text", "text": "A crab."}]),
]
CONVERSATIONS = [
    {"messages": TURNS},
    {"messages": [message("system", "Be brief. "), *TURNS]},
    {"messages": TURNS[:3], "add_generation_prompt": True},
    {"messages": THINKING},
    {"messages": THINKING[:3], "add_generation_prompt": True, "enable_thinking": False, "reasoning_effort": "low"},
    {"messages": PARTS},
    {"messages": TURNS, "documents": [{"title": "Crabs", "text": "They walk sideways."}]},
    with_tools("", 1),
    with_tools(None, 1),
    with_tools("Let me look.", 2),
    with_tools("", 1, arguments='{"city": "Bern"}'),
]
COMMON = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None, "add_generation_prompt": False}
CASES = [COMMON | conversation for conversation in CONVERSATIONS]


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.jinja")))
def test_a_real_template_gives_the_same_text_and_generation_blocks(name):
    differences, rendered = compare([(FOLDER / f"{name}.jinja").read_text()], CASES)
    assert [difference[1:] for difference in differences] == []
    assert rendered > 0
