"""What the user typed is what runs."""

import random
import re

import pytest
from telegram import MessageEntity

from evalbot.adapters.telegram.incoming import as_typed
from tests.adapters.telegram.standin import entity, units

ROW = "> row = types.SimpleNamespace(id=2); 3row.id + 42"


@pytest.mark.parametrize(
    ("text", "marked", "answer"),
    [
        ("> 32 + 42", [("bold", "2 + 4")], "25"),
        ("/eval@thisbot 32 + 42", [("bot_command", "/eval@thisbot"), ("bold", "2 + 4")], "25"),
        ("> 3  2 + 4  2", [("bold", " 2 + 4 ")], "25"),
        ("> len('🙂🙂') + 32 + 42", [("bold", "2 + 4")], "27"),
        ("> int.name", [("url", "int.name"), ("italic", "name")], "'int'"),
        ("> 1 + 2", [("strikethrough", "1 + ")], "3"),
        ("> len('abc')", [("spoiler", "b")], "7"),
        ("> len('abc')", [("code", "b")], "5"),
        ("> 3**2 + 4**2", [("code", "3**2 + 4**2")], "25"),
        ("> len('`')", [("code", "len('`')")], "1"),
        ("/eval x = 5\nx**2", [("pre", "x = 5\nx**2")], "25"),
        ("/eval\nif 1:\n    x = 5\nx**2", [("pre", "if 1:\n    x = 5\nx**2")], "25"),
        ("> (1\n-2)", [("blockquote", "-2)")], "True"),
        (ROW, [("bold", "row.id"), ("url", "row.id"), ("bold", " + 4")], "25"),
        (ROW, [("bold", "row.id"), ("url", "row.id"), ("bold", "+ 4")], "25"),
        ("> len('a b')", [("bold", "a"), ("bold", "b")], "11"),
        ("1+1", [("blockquote", "1+1")], "2"),
        ("x = 5\nx * x", [("expandable_blockquote", "x = 5\nx * x")], "25"),
        ("32 + 42", [("blockquote", "32 + 42"), ("bold", "2 + 4")], "25"),
    ],
)
def test_markers_are_put_back(telegram, chat, text, marked, answer):
    assert telegram.ask(text, chat, entities=[entity(kind, text, part) for kind, part in marked]) == answer


@pytest.mark.parametrize(("language", "code"), [("python", "x = 5\nx**2"), ("Python", "5**2"), ("x=5", "x**2")])
def test_a_block_s_language_is_dropped_unless_it_is_code(telegram, chat, language, code):
    text = f"/eval {code}"
    assert telegram.ask(text, chat, entities=[entity("pre", text, code, language=language)]) == "25"


def test_a_call_that_became_a_link_is_an_error_and_not_another_name(telegram, chat):
    text = "/eval f0 = 5; f0"
    link = {"type": "text_link", "offset": len(text) - 1, "length": 1, "url": "http://x.id/"}
    assert "SyntaxError" in telegram.ask(text, chat, entities=[link])


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ("To be, or not to be", "To be, or not to be"),
        ("Hello", "Hello"),
        ("/help", "/help"),
        ("1+1\nwhy would you ask that?", "1+1"),
        ("/help\ndoes not work", "/help"),
    ],
)
def test_a_quotation_that_is_not_code_gets_silence(ignored, text, quoted):
    assert ignored(text, entities=[entity("blockquote", text, quoted)])


def test_any_text_survives_a_client_that_pairs_markers_anywhere():
    kinds = {"**": "bold", "__": "italic", "~~": "strikethrough", "||": "spoiler", "`": "code"}
    pair = re.compile(r"(\*\*|__|~~|\|\||`)(.+?)\1")
    generator = random.Random(4)
    for _ in range(2000):
        pieces = [generator.choice([*kinds, ""]) + generator.choice("a2 é🙂\n") for _ in range(12)]
        typed = "".join(pieces)
        text, entities, done = "", [], 0
        for match in pair.finditer(typed):
            text += typed[done : match.start()]
            entities.append(MessageEntity(kinds[match[1]], units(text), units(match[2])))
            text += match[2]
            done = match.end()
        assert as_typed(text + typed[done:], entities) == typed


def test_nested_markers_close_in_order():
    entities = [MessageEntity("italic", 3, 1), MessageEntity("bold", 1, 3)]
    assert as_typed("2a.n3", entities) == "2**a.__n__**3"
