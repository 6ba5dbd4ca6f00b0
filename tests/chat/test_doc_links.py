"""@doc's links, against the index and the pages of Debian's copy of the manual. `pytest -s` prints the figures."""

import builtins
import re
import zlib
from functools import cache
from pathlib import Path

import pytest

from evalbot import Sandbox
from evalbot.chat.commands import MANUAL
from evalbot.guest.tools.manual import KEYWORDS
from evalbot.protocol.modules import ALLOWED, AUTOMATIC
from tests.chat.room import TELEGRAM

HTML = Path("/usr/share/doc/python3/html")
# These act when they are imported, or are newer than the manual.
UNCHECKED = ("this", "antigravity", "__main__", "annotationlib", "compression", "profiling")


@pytest.fixture(scope="module")
def index():
    """Where the manual describes each Python name."""
    if not HTML.exists():
        pytest.skip("python3-doc is not installed")
    rows = zlib.decompress((HTML / "objects.inv").read_bytes().split(b"\n", 4)[4]).decode()
    return {name: place.replace("$", name) for name, place in re.findall(r"(?m)^(\S+) py:\w+ \S+ (\S+)", rows)}


@cache
def anchors(page):
    return set(re.findall(r' id="([^"]+)"', (HTML / page).read_text()))


def exists(place):
    page, _, anchor = place.partition("#")
    return (HTML / page).exists() and anchor in anchors(page)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("len", "library/functions.html#len"),
        ("dict", "library/stdtypes.html#dict"),
        ("''.join", "library/stdtypes.html#str.join"),
        ("s.upper", "library/stdtypes.html#str.upper"),
        ("[].append", "library/stdtypes.html#typesseq-mutable"),
        ("None", "library/constants.html#None"),
        ("KeyError", "library/exceptions.html#KeyError"),
        ("os.path.join", "library/os.path.html#os.path.join"),
        ("itertools", "library/itertools.html#module-itertools"),
        ("math.pi", "library/math.html#math.pi"),
        ("it.chain", "library/itertools.html#itertools.chain"),
        ("join", "library/os.path.html#os.path.join"),
        ("choice", "library/random.html#random.choice"),
        ("Counter.most_common", "library/collections.html#collections.Counter.most_common"),
        ("Counter.get", "library/stdtypes.html#dict.get"),
        ("pathlib.Path.name", "library/pathlib.html#pathlib.PurePath.name"),
        ("asyncio.gather", "library/asyncio-task.html#asyncio.gather"),
        ("object.__repr__", "reference/datamodel.html#object.__repr__"),
        ("lambda", "reference/expressions.html#lambda"),
        ("mine", None),
        ("s", None),
    ],
)
async def test_doc_ends_with_the_link(room, index, name, place):
    imports = "import itertools as it; from os.path import join; from random import choice"
    await room.say(f"@let {imports}; from collections import Counter; s = 'a'")
    await room.say("@let def mine(): pass")
    answer = await room.say(f"@doc {name}", page_size=300)
    if place is None:
        assert MANUAL not in answer and "Error" not in answer
    else:
        version = room.box.version.rpartition(".")[0]
        assert answer.endswith(f" {MANUAL}{version}/{place}") and exists(place)


async def test_the_link_is_outside_the_code_and_users_cannot_choose_it(room):
    reply = await room.reply("/doc len", platform=TELEGRAM)
    assert reply.text.startswith(f"{reply.code}\n{MANUAL}")
    forged = await room.say("@doc type(sys)('os.x @everyone evil.example')")
    assert MANUAL not in forged


SURVEY = """
import builtins, pkgutil
manual = sys.modules["evalbot.guest.tools.manual"]
def place(name):
    try:
        builtin = hasattr(builtins, first := name.partition(".")[0])
        root, subject = (pkgutil.resolve_name("builtins:" * builtin + each) for each in (first, name))
    except Exception:  # not on this system, or an attribute of instances only
        return False
    return manual.place_of(name, root, subject)
[place(name) for name in names]
"""


def test_nearly_all_of_the_index_agrees_and_no_link_leads_to_a_missing_page(index):
    modules = {name.partition(".")[0] for name in AUTOMATIC} | set(vars(builtins))
    names = [name for name in index if name.partition(".")[0] in modules]
    tops = [name for name in ALLOWED if name not in index and name not in UNCHECKED]
    with Sandbox(policy="kernel-only", time_limit=120, prelude="import evalbot.guest.tools.manual") as box:
        result = box.evaluate(SURVEY, {"names": names + tops})
    assert result.ok, result.error
    places = {name: place for name, place in zip(names + tops, result.data, strict=True) if place is not False}
    assert [name for name, place in places.items() if place and not (HTML / place.partition("#")[0]).exists()] == []
    known = [name for name in names if name in places]
    same = [name for name in known if places[name] == index[name]]
    wrong = {name: places[name] for name in known if not exists(places[name] or "none")}
    print(f"of {len(known)} names, {len(same)} as in the index; {len(wrong)} with no such anchor: {wrong}")
    assert len(same) > 0.97 * len(known) > 3000
    assert all(exists(f"reference/{page}.html#{keyword}") for keyword, page in KEYWORDS.items())
