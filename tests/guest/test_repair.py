"""Code as phones and chat clients deliver it."""

import pytest

from evalbot.protocol.messages import Evaluate


@pytest.mark.parametrize(
    ("code", "data", "read_as"),
    [
        ("len(“a”)", 1, None),
        ("‘a’ + „b“ + ”c”", "abc", None),
        ("“it’s — «fine»”", "it’s — «fine»", None),
        ('‘say "a"’ + “it\'s”', 'say "a"it\'s', None),
        ("“a\" + 'b’", "ab", None),
        ("f“{1 + 1}” + “”", "2", None),
        ("d = {‘k’: 1}; f“{d[‘k’]}”", "1", None),
        ("“““a\n“b” c”””", "a\n“b” c", None),
        ("1 « 4", 16, None),
        ("16 » 2  # it’s 4", 4, None),
        ("1\u00a0+\u200b 1", 2, None),
        ("\u00a0x = 1\n\u00a0x", 1, None),
        ("… is ...", True, None),
        ("6 × 2 ÷ 4 − 1 ≤ 2", True, None),
        ("max（1，2）", 2, None),
        ("5—3", 8, "5--3"),
        ("5 – 3, '—'", (2, "—"), "5 - 3, '—'"),
        ("'“a” — « \u00a0'", "“a” — « \u00a0", None),
        ("'“a”' * (1 « 1)", "“a”“a”", None),
        ("def f():\\n  return 'a\\nb'\\nf()", "a\nb", None),
        ("x = 1  # one\\nx", 1, None),
        ("x = “a\\nb”\\nx", "a\nb", None),
    ],
)
def test_repaired(box, code, data, read_as):
    request = Evaluate(code, wants_data=True, repair=True, escaped_newlines=True)
    result = box.send(request)
    assert (result.error, result.data, result.read_as) == (None, data, read_as)


def test_each_repair_must_be_asked_for(box):
    assert box.send(Evaluate("1\\n2", repair=True)).status == "error"
    assert box.send(Evaluate("1 « 4", escaped_newlines=True)).status == "error"


def test_the_error_is_the_one_that_repair_leaves(box):
    result = box.send(Evaluate("len(“a”", repair=True))
    assert result.error == "SyntaxError: '(' was never closed"


@pytest.mark.parametrize("unit", ["“", "‘‘‘", "“\\", "'’", '"""“', "#\\n«"])
def test_long_nonsense_is_refused_in_time(box, unit):
    code = "(" + unit * (60000 // len(unit.encode()))
    assert box.send(Evaluate(code, repair=True)).status == "error"
