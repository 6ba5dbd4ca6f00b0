"""What an evaluation means: its value, its names and its modules."""

import pytest

from evalbot import CompileError, HostError, Sandbox
from evalbot.protocol.modules import AUTOMATIC


@pytest.fixture(scope="module", params=[True, False], ids=["warm", "cold"])
def either_box(request):
    with Sandbox(warm=request.param) as box:
        yield box


@pytest.mark.parametrize(
    ("code", "value", "output"),
    [
        ("1*100+1", "101", ""),
        ("x = 2; x * 3", "6", ""),
        ("x = 2", None, ""),
        ("", None, ""),
        ("# nothing", None, ""),
        ("None", "None", ""),
        ("x = []; x.append(1)", None, ""),
        ("print('a')", None, "a\n"),
        ("print('a'); 2", "2", "a\n"),
        ("   1 + 1", "2", ""),
        ("\n    s = '''a\n    b'''\n    if s:\n        s += 'c'\n    s\n", "'a\\n    bc'", ""),
        ("\ufeffx = 1\r\nx + 1\r\n", "2", ""),
        ("*'ab', 1", "('a', 'b', 1)", ""),
        ("eval, input.__name__", "(<built-in function eval>, 'input')", ""),
        ("__name__", "'__main__'", ""),
        ("+".join(["1"] * 2000), "2000", ""),
        ("x = 0; " + "+".join(["1"] * 1200), "1200", ""),
        ("math.pi and " + "+".join(["1"] * 1200), "1200", ""),
        ("sys.getrecursionlimit()", "1000", ""),
        ("def f(n): return n and f(n - 1) + 1\nf(990)", "990", ""),
        ("len(str(2**100000))", "30103", ""),
        ("await asyncio.sleep(0.01, 'up')", "'up'", ""),
        ("q = asyncio.Queue()\nt = asyncio.create_task(q.put(4))\nx = await q.get()\nawait t or x", "4", ""),
        ("async def f(): return 1\nasyncio.run(f())", "1", ""),
    ],
    ids=lambda each: str(each)[:30],
)
def test_value_and_output(box, code, value, output):
    result = box.evaluate(code)
    assert (result.status, result.error, result.value, result.output) == ("ok", None, value, output)


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("math.floor(2.5)", "2"),
        ("urllib.parse.quote('a b')", "'a%20b'"),
        ("isinstance([], collections.abc.Sized)", "True"),
        ("def f(): return fractions.Fraction(1, 2)\nf()", "Fraction(1, 2)"),
        ("class C:\n    root = cmath.sqrt(-1)\nC.root", "1j"),
        ("eval('string.digits')", "'0123456789'"),
        ("html.parser.HTMLParser.__name__", "'HTMLParser'"),
        ("time = 3; time", "3"),
        ("time = 3; del time; time.gmtime(0).tm_year", "1970"),
        ("from datetime import datetime; datetime(2020, 1, 2).day", "2"),
        ("import math as m; m.sin is math.sin", "True"),
        ("from urllib import parse; parse is urllib.parse", "True"),
        ("datetime.datetime.strptime('2020-02-03', '%Y-%m-%d').strftime('%d %b')", "'03 Feb'"),
        ("'é'.encode('cp037').hex(), 'ü.de'.encode('idna')", "('51', b'xn--tda.de')"),
        ("datetime.datetime(2020, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Paris')).tzname()", "'CEST'"),
        ("'\\N{SNOWMAN}'", "'☃'"),
    ],
)
def test_modules(either_box, code, value):
    result = either_box.evaluate(code)
    assert (result.error, result.value) == (None, value)


@pytest.mark.parametrize("name", sorted(set(AUTOMATIC) - {"__future__"}))
def test_every_automatic_module_needs_no_import(either_box, name):
    assert either_box.evaluate(f"{name}.__name__").data == name


@pytest.mark.parametrize("before", ["", "queue.Queue, string.digits, math.e"], ids=["unused", "used elsewhere"])
@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("0.9 if queue else 1", "queue"),
        ("string.upper()", "string"),
        ("def f(): return [queue for _ in 'a']\nf()", "queue"),
        ("math.pi; m = math", "math"),
        ("queue.size = 3", "queue"),
    ],
)
def test_a_missing_name_is_not_taken_for_a_module(box, before, code, name):
    with box.session() as repl:
        assert repl.evaluate(before).ok
        assert repl.evaluate(code).error.startswith(f"NameError: name '{name}' is not defined")


def test_an_input_may_have_the_name_of_a_module_that_the_prelude_uses():
    with Sandbox(prelude="def epoch(): return time.gmtime(0).tm_year", warm=False) as box:
        found, missing = box.compile("time or epoch()").map([{"time": 1}, {}])
        assert found.data == 1
        assert missing.error.startswith("NameError: name 'time' is not defined")


def test_help_and_dir_need_no_import(either_box):
    assert either_box.evaluate("'sqrt' in dir(math)").data is True
    assert "rgb_to_hsv(r, g, b)" in either_box.evaluate("help(colorsys)").output


def test_a_program_brings_its_submodules(either_box):
    assert either_box.compile("xml.dom.minidom.parseString('<a/>').firstChild.tagName").run().data == "a"


@pytest.mark.parametrize(("zone", "hour"), [("Asia/Tokyo", 9), ("JST-9", 9), ("<-03>3", 21), ("UTC", 0)])
def test_the_time_zone(zone, hour):
    with Sandbox(timezone=zone, warm=False) as box:
        assert box.evaluate("time.localtime(0).tm_hour, datetime.datetime.fromtimestamp(0).hour").data == (hour, hour)


def test_auto_import_can_be_turned_off():
    with Sandbox(auto_import=False, warm=False) as box:
        assert box.evaluate("math.pi").error.startswith("NameError: name 'math' is not defined")
        assert box.evaluate("import math; math.floor(1.5)").value == "1"


def test_star_imports_never_hide_a_builtin():
    with Sandbox(star_imports=["math", "operator", "urllib.parse"], auto_import=False, warm=False) as box:
        assert box.evaluate("sqrt(4), add(1, 2), pow(2, 3, 5), math.floor(e), quote(' ')").data == (2, 3, 3, 2, "%20")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"star_imports": ["ssl"]}, "'ssl' is not on the whitelist"),
        ({"modules": ["evalbot_has_no_such_module"]}, "evalbot_has_no_such_module"),
        ({"prelude": "x = 1\n1 / 0"}, "(?s)line 2.*ZeroDivisionError"),
        ({"prelude": "import ssl"}, "'ssl' is not on the whitelist"),
        ({"timezone": "Mars/Olympus"}, "timezone: 'Mars/Olympus'"),
        ({"timezone": "zone.tab"}, "timezone"),
        ({"timezone": None}, "timezone"),
    ],
)
def test_bad_settings_say_why(settings, reason):
    with pytest.raises(ValueError, match=reason), Sandbox(warm=False, **settings):
        pass


def test_prelude_inputs_and_host_functions():
    def price(sku):
        if sku != "A1":
            raise HostError("no such article")
        return 12

    with Sandbox(prelude="def net(x): return x / 1.2", host={"price": price}, warm=False) as box:
        assert box.evaluate("net(price(sku))", {"sku": "A1"}).data == 10
        assert box.evaluate("price('B')").error == "HostError: no such article"
        assert box.evaluate("try: price('B')\nexcept HostError as e: said = str(e)\nsaid").data == "no such article"
        assert "1.2" not in box.evaluate("net(None)").traceback


def test_each_row_of_a_program_starts_from_the_prelude():
    with Sandbox(prelude="n = 0\ndef count():\n    global n\n    n += 1\n    return n", warm=False) as box:
        program = box.compile("seen = 'y' in globals()\ny = math.floor(1 / x)\nseen, count(), y")
        results = program.map([{"x": 1}, {"x": 0}, {"x": 0.5}, {}])
        assert [result.data for result in results] == [(False, 1, 1), None, (False, 1, 2), None]
        assert "y = math.floor(1 / x)" in results[1].traceback
        assert results[3].error == "NameError: name 'x' is not defined"


@pytest.mark.parametrize("code", ["1 +", "import socket"])
def test_a_program_is_checked_when_compiled(box, code):
    with pytest.raises(CompileError):
        box.compile(code)


def test_random_is_fresh_in_each_evaluation(either_box):
    either_box.evaluate("random.seed(1)")
    assert len({either_box.evaluate("random.random()").data for _ in range(5)}) == 5
