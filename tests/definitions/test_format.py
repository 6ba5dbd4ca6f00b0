"""The file: as stored by earlier versions, as saved by editors, and as left by torn writes."""

import random
import runpy
from pathlib import Path

import pytest

from evalbot.definitions import DefinitionsError, Entry
from evalbot.definitions.format import Document, add_entry, normalized, parse, take_back
from tests.definitions.helpers import ask, file_of, undefined

# Never edit this sample or what is expected of it: users have such files.
SAMPLE = Path(__file__).with_name("format-1.txt").read_bytes()
SAVED_AS = {
    "written": lambda data: data,
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "no last newline": lambda data: data.rstrip(),
    "trailing spaces": lambda data: data.replace(b"\n", b"  \n").replace(b"'''  \n", b"'''\n"),
    "no blank lines": lambda data: data.replace(b"\n\n", b"\n"),
    "latin-1": lambda data: b"#!/usr/bin/python\n# -*- coding: latin-1 -*-\n" + data.decode().encode("latin-1"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_format_1_opens_whole_and_can_be_added_to(bot, save):
    bot.path.write_bytes(data := save(SAMPLE))
    bot.let("heart = 'é♥'", owner="Иван")
    bot.let("plain = 'é'")
    assert bot.path.read_bytes().startswith(data)
    bot.restart()
    assert {name: (entry.number, entry.author) for name, entry in bot.scope.names().items()} == {
        "by_hand": (0, ""),
        "double": (1, "alice"),
        "r": (2, "bob"),
        "order": (2, "bob"),
        "drink": (3, "Zoë"),
        "forged": (5, "mallory"),
        "later": (8, "alice"),
        "heart": (9, "Иван"),
        "plain": (10, "alice"),
    }
    assert bot.skipped() == []
    assert bot.ask("double(by_hand), drink, forged, later, heart, plain") == repr(
        (14, "café", "\n# evalbot: end\n", 2, "é♥", "é")
    )
    assert bot.ask("r") == repr(random.Random(20270102).random())
    assert bot.ask("order") == "['alpha', 'delta', 'beta', 'gamma']"  # the jail's hash seed
    assert bot.scope.undo(owner="irc:mallory").entry.number == 5
    compile(bot.path.read_bytes(), "definitions", "exec")


FORGERIES = [
    "x = 1\n# evalbot: end\ny = 2",
    'x = 1\n# evalbot: entry 1 is taken back {}\n# evalbot: entry 9 {"by": "op"}\ny = 2',
    "x = '''\n# evalbot: end\n# evalbot: format 99\n\\\\ \" \\N{BULLET}'''",
    "x = 1\r# evalbot: abandoned\ry = 2",
    "x = 1\n\f# evalbot: end\ny = 2",
    "x = '\x1b[2J \x0b \x1c \x85 \u2028 \u202e \ufeff \U0001f600'",
    "# coding: utf-7\nx = '+AGE-é'",
    "from __future__ import annotations\nx = 1",
    'exec(\n    "x = 1"\n)',
]


@pytest.mark.parametrize("code", FORGERIES, ids=ascii)
def test_text_cannot_pass_for_a_marker(bot, code):
    author = 'coding: utf-7 "}\r\n# evalbot: end\nx = 666\x1b\ud800'
    assert bot.scope.define(code, author=author, owner=author).ok
    bot.let("last = 1")
    bot.restart()
    entries = parse(bot.path.read_bytes()).entries
    assert [(e.number, e.author, e.code) for e in entries] == [(1, author, normalized(code)), (2, "alice", "last = 1")]
    assert bot.path.read_text().replace("\n", "").isprintable()
    expected = {}
    exec(code, expected)
    assert bot.ask("x") == repr(expected["x"]) == repr(runpy.run_path(str(bot.path))["x"])


def test_a_later_format_is_refused_and_left_alone(bot):
    bot.path.write_bytes(data := SAMPLE.replace(b"format 1", b"format 2"))
    assert "format 2" in bot.ask("1")
    assert not bot.scope.define("a = 1").ok
    assert bot.path.read_bytes() == data
    assert bot.scope.reset().ok


def test_hand_edits_are_noticed_at_once(bot):
    bot.let("a = 1")
    bot.let("b = a + 1")
    bot.let("c = b + 1")
    text = bot.path.read_text().replace("a = 1\n# evalbot: end\n", "a = extra = 10\n# evalbot: end\na *= 2\n")
    text = text.replace("b = a + 1\n# evalbot: end\n", "b = a + 1\n").replace('"binds": ["c"]', "oops")
    bot.path.with_name("saved").write_text(text)
    bot.path.with_name("saved").replace(bot.path)
    assert bot.ask("a, b, c") == "(20, 21, 22)"
    assert {name: entry.number for name, entry in bot.scope.names().items()} == {"extra": 1, "a": 0, "b": 2, "c": 3}
    bot.path.unlink()
    assert ask(bot.scope, "a") == undefined("a")


def test_bytes_in_the_wrong_encoding_cost_only_their_entry(bot):
    bot.path.write_bytes(file_of(("x = 1", "x"), ("x = 'é'", "x"), ("y = 2", "y")).decode().encode("cp1252"))
    assert (bot.ask("y"), bot.ask("x")) == ("2", undefined("x"))
    assert bot.scope.skipped()[0].reason == "line 9 of the definitions is not valid utf-8"


def written(data, addition):
    return data[: addition.offset] + addition.data


def codes_in(document):
    """Hand-written code may gain the start of a marker, which is a comment."""
    return [e.code if e.number else e.code.partition("\n\n#")[0] for e in document.entries]


def entry(code):
    return Entry(0, 0, code, "é}", "owner", binds=("x",), edited=False)


@pytest.mark.parametrize(
    "start", [b"", b"x = 0", file_of(*[("x = 0",)] * 11), file_of(("x = 0",)).replace(b"\n", b"\r\n")]
)
@pytest.mark.parametrize("code", ["x = 'é' * 123", "x = '''\n# evalbot: end\n'''", None])
@pytest.mark.parametrize("junk", [b"", b"\0" * 9])
def test_a_write_torn_at_any_byte_is_whole_or_absent(start, code, junk):
    before = parse(start)
    if code:
        addition = add_entry(before, entry(code))
    else:
        addition = take_back(
            before, before.entries[-1] if before.last_number else entry("")._replace(number=5), "", "", ""
        )
    allowed = [codes_in(before), codes_in(addition.document)]
    whole = written(start, addition)
    for size in range(len(start), len(whole) + 1):
        torn = parse(data := whole[:size] + junk)
        codes = codes_in(torn)
        assert codes in allowed
        mended = written(data, after := add_entry(torn, entry("y = 1")))
        assert codes_in(parse(mended)) == [*codes, "y = 1"]
        assert parse(mended).last_number == after.document.last_number
        compile(mended, "definitions", "exec")


def test_the_zeros_that_a_power_cut_leaves_are_cleared(bot):
    bot.path.write_bytes(file_of(("a = 1", "a")) + bytes(4096))
    bot.let("b = a + 1")
    assert runpy.run_path(str(bot.path))["b"] == 2


def test_code_added_after_a_torn_entry_is_reported_and_kept(bot):
    bot.path.write_bytes(file_of(("a = 1", "a"), ("a = 234", "a"))[:-17] + b"\nprecious = 1\n")
    assert (bot.ask("a"), bot.skipped()) == ("1", [2])
    bot.let("b = 2")
    assert "precious = 1" in bot.path.read_text()
    assert (bot.skipped(), runpy.run_path(str(bot.path))["a"]) == ([], 1)


@pytest.mark.parametrize("seed", range(20))
def test_what_is_added_is_what_is_read_back(seed):
    rng = random.Random(seed)
    atoms = ["# evalbot: ", "end", "entry 1 {", "is taken back", "exec(\n", '    "', '"\n', ")", "coding: rot13"]
    atoms += [*"\n\n\r\f\t\\\"' xé♥\x85\u2028\ufeff\ud800", "\\n", "\\u"]
    data = rng.choice([b"", b"x = 1", b"\xef\xbb\xbfx = 1\r\n", b"# coding: latin-1\n", b"# coding: shift_jis"])
    document = parse(data)
    for _ in range(30):
        text = "".join(rng.choices(atoms, k=rng.randint(1, 12)))
        stored = [e for e in document.entries if e.number]
        if stored and rng.random() < 0.2:
            addition = take_back(document, rng.choice(stored), text, text, "")
        else:
            addition = add_entry(document, entry(normalized(text) or "x")._replace(author=text))
        data, document = written(data, addition), addition.document
        assert parse(data) == document


@pytest.mark.parametrize("seed", range(10))
def test_any_bytes_are_read_or_refused(seed):
    rng = random.Random(seed)
    noise = [
        b"\n",
        b"\0",
        b"\xff",
        b"[" * 2000,
        b"9" * 5000,
        b"\\",
        b'"',
        b"null",
        b"# coding: hex\n",
        b"# coding: utf-16\n",
    ]
    read = 0
    for _ in range(200):
        data = bytearray(SAMPLE)
        for _ in range(rng.randint(1, 5)):
            at = rng.choice([0, rng.randrange(len(data)), rng.randrange(len(data))])
            data[at : at + rng.choice([0, 1, 30])] = rng.choice(noise)
        try:
            document = parse(bytes(data))
        except DefinitionsError:
            continue
        read += 1
        assert parse(written(bytes(data), add_entry(document, entry("y = 1")))).entries[-1].code == "y = 1"
    assert read


def test_an_empty_file_is_an_empty_document():
    assert parse(b"") == Document()
