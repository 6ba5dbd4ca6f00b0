"""What people type, and what their clients make of it."""

import random

import pytest

from evalbot.chat.repair import unwrap
from tests.chat.room import IRC, TELEGRAM


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("> 1*100+1", "101"),
        ("@run 1+1", "2"),
        ("?eval 1+1", "2"),
        ("@EVAL   1+1  ", "2"),
        ("> x = 2; x * 3", "6"),
        ("> len(“a”)", "1"),
        ("> 1 « 4", "16"),
        (">\xa01\xa0+\xa01", "2"),
        ("> '“a” — «b»'", "'“a” — «b»'"),
        ("> 5—3", "8 (read as: 5--3)"),
        ("> `1+1`", "2"),
        (">`1+1`", "2"),
        (">1+1", "2"),
        (">9000", None),
        (">5 people came", None),
        (">w<", None),
        ("> ``'`'``", "'`'"),
        ("> ```1+1```", "2"),
        ("> ```python 1+1```", "2"),
        (r"> ```py\n1+1\n```", "2"),
        ("> >>> 1+1", "2"),
        ("> `>>> 1+1`", "2"),
        (">>> 1+1", "2"),
        ("»> 1+1", "2"),
        ("\x0304,01> \x021\x02+\x03121\x0f", "2"),
        ("> \x04ff00001\x1d+\x1f1", "2"),
        (r"> def f():\n  return 'a\nb'\nlen(f())", "3"),
        ("> x = 1", "(no output)"),
        ("> print('  ')", "(blank output)"),
        ("> None", "None"),
        ("> print(1); 2", "1 ⏎ 2"),
        ("> print(1); 1/0", "1 ⏎ ZeroDivisionError: division by zero"),
    ],
)
async def test_one_line_of_code_runs(room, text, expected):
    assert await room.say(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "/eval\nx = 1\nx + 1",
        "/eval\n\n    x = 1\n    x + 1\n",
        "/eval ```\nx = 1\nx + 1\n```",
        "/eval```python\nx = 1\nx + 1```",
        "/eval\n```Python3\r\nx = 1\r\nx + 1\r\n```\n",
        "/eval ```py\n  x = 1\n  x + 1\n```",
        "/eval ```py\nx = 1\nx + 1",
        "/eval ```x = 1\nx + 1```",
        "> >>> x = 1\n>>> x + 1\n77",
        ">>> def f():\n...     return 2\n...\n>>> f()",
        "> >>> x = 1\nx + 1",
        "/eval why's this 2?\n```py\nx = 1\nx + 1\n```\nI don't see it",
        "/eval first ```x = 1``` and then ```x + 1```",
        "/eval what does `1 + 1` give?",
        "> ```1 + 1``` like so",
        "/eval s = '''\n```py\n1\n```'''\n2",
        "/eval len('```1```') - 5",
        "/eval 2  # not ```1```",
    ],
)
async def test_several_lines_run_however_they_are_wrapped(room, text):
    assert await room.say(text, platform=TELEGRAM) == "2"


async def test_a_fence_round_one_word_is_not_a_language(room):
    assert await room.say("/eval ```True\n```", platform=TELEGRAM) == "True"


async def test_a_backslash_is_no_line_break_where_messages_have_lines(room):
    assert "SyntaxError" in await room.say(r"/eval x = 1\nx", platform=TELEGRAM)


def test_code_without_wrapping_is_not_changed():
    pieces = ["x = '''", "'''", "```", ">>> 1", "... 2", "   ", "if x:", "    y", "`a`", "py"]
    generator = random.Random(1)
    for _ in range(2000):
        code = "\n".join(["x", *generator.choices(pieces, k=5), "y"])
        assert unwrap(code) == code


PROSE = [
    "I agree with that",
    "this is fine",
    "that's not what I said, is it?",
    "“well” — maybe not…",
    "it works (mostly) :)",
    "see https://example.org/a?b=c for more",
    "Python 3.11 is well-known",
    "import taxes are high!",
    "> nested quoting too",
    "the first line\n> and the second\nand my answer",
    "this is **really** __very__ *nice*",
    "just use `sorted` there",
    "see [the docs](https://example.org/a_b) first",
    "я не согласен",
    "I agree 👍",
    "_ <",
    ":)",
]


@pytest.mark.parametrize("prose", PROSE)
async def test_quoted_prose_gets_silence_in_a_group_only(room, prose):
    assert await room.say(f"> {prose}") is None
    assert "Error" in await room.say(f"> {prose}", private=True)
    assert "Error" in await room.say(f"@run {prose}") or "`" in prose
    assert await room.say(prose, candidate=True, private=True) is None


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("1 +", "SyntaxError"),
        ("foo", "NameError"),
        ("foo - 1", "NameError"),
        ("foo(1, 2)", "NameError"),
        ("foo **2 + bar **2", "NameError"),
        ("foo * bar * 2", "NameError"),
        ("(foo, bar)", "NameError"),
        ("[a for a in b]", "NameError"),
        ("1 2", "SyntaxError"),
        ("True and false", "NameError"),
        ("x is None", "NameError"),
        ('print "hello"', "SyntaxError"),
        ("for x in xs: pass", "NameError"),
        ("not None", "True"),
        ("raise ValueError", "ValueError"),
        ("import socket", "Refused: "),
    ],
)
async def test_code_gets_its_answer_in_a_group(room, code, expected):
    assert (await room.say(f"> {code}")).startswith(expected)


@pytest.mark.parametrize(
    "text",
    [
        ">_<",
        ">.>",
        ">>",
        ">>>",
        ">",
        ">  ",
        ">:(",
        ">implying",
        "",
        "@",
        "@nonsense 1",
        "@runner 1",
        "/eval 1",
        ":tada",
    ],
)
async def test_chatter_gets_silence_even_in_private(room, text):
    assert not room.bot.wants(text, IRC)
    assert await room.say(text, private=True) is None


@pytest.mark.parametrize(("text", "expected"), [("1+1", "2"), ("ok", None), ("50% off, and more!", None), ("", None)])
async def test_a_candidate_is_answered_only_if_it_is_code(room, text, expected):
    assert await room.say(text, candidate=True, platform=TELEGRAM) == expected


async def test_a_candidate_that_is_code_gets_its_error(room):
    assert (await room.say("1/0", candidate=True)).startswith("ZeroDivisionError")
    assert (await room.say("foo(1)", candidate=True)).startswith("NameError")


@pytest.mark.parametrize("original", ["6*7", "> 6*7", "/eval 6*7", "```py\n6*7\n```"])
async def test_a_bare_command_runs_the_message_that_it_answers(room, original):
    assert await room.say("/eval", platform=TELEGRAM, replied_to=original) == "42"
    assert await room.say("/eval 1", platform=TELEGRAM, replied_to=original) == "1"


@pytest.mark.parametrize("filler", ["`", " ", "a ", "a.", "\n>>> ", "\x03", "é"])
async def test_a_huge_message_is_refused(room, filler):
    assert "source limit" in await room.say("@run 1" + filler * 1_000_000 + "1")


@pytest.mark.parametrize("private", [False, True])
async def test_what_is_addressed_to_the_bot_needs_no_prefix(room, private):
    async def say(text):
        return await room.say(text, addressed=True, private=private)

    assert [await say(text) for text in ("1+1", "> 1+1", "@run 1+1", "`1+1`")] == ["2"] * 4
    assert await say("help") == await say("Help!") == await say("@help")
    assert await say("help let") == await say("@help let")
    assert "Return the number of items" in await say("help(len)")
    assert "say help" in await say("hello")
    assert ("say help" in (await say("how do I use you?") or "")) == private
    assert [await say(text) for text in ("@nonsense", ">_<", ":)", " ")] == [None] * 4


@pytest.mark.parametrize(
    ("pasted", "shown"),
    [
        (">>> 1+1\n2\n>>> 2+2\n4", "2\n4"),
        (">>> 'a'\n>>> None\n>>> print(_)", "'a'\na"),
        (">>> for n in 1, 2:\n...     n\n...\n>>> x = 1", "1\n2"),
        (">>> def f():\n...     'doc'\n...     5\n>>> f()\n>>> f.__doc__", "'doc'"),
        (">>> import math\n>>> [][0]\nTraceback\n>>> math.e > 2", "IndexError: list index out of range\nTrue"),
    ],
)
async def test_a_transcript_shows_what_the_prompt_would(room, pasted, shown):
    assert await room.say(pasted, platform=TELEGRAM) == shown


async def test_a_transcript_on_one_line(room):
    assert await room.say(r">>> 1+1\n>>> len('\n')") == "2 ⏎ 1"
