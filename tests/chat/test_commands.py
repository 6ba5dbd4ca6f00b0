import asyncio
import logging
import re

import pytest

from evalbot import AsyncSandbox
from evalbot.chat.messages import always
from tests.chat.room import TELEGRAM

pytestmark = pytest.mark.quick

ELSEWHERE = ("test", "#b")


async def test_let_lasts_and_evaluation_does_not(room):
    assert await room.say("@let a, b = [1], 2") == "Defined a, b (entry 1)"
    assert await room.say(r"@define def f():\n  return a") == "Defined f (entry 2)"
    assert await room.say("> a.append(2); f()") == "[1, 2]"
    room.restart()
    assert await room.say("> f()", "bob") == "[1]"
    assert (await room.say("> a", scope=ELSEWHERE)).startswith("NameError")


async def test_let_shows_what_it_printed_and_what_it_guessed(room):
    assert await room.say("@let x = 5—3; print(x)") == "Defined x ⏎ 8 (entry 1; read as: x = 5--3; print(x))"


async def test_a_failed_let_keeps_nothing(room):
    assert await room.say("@let a = 1; 1/0") == "ZeroDivisionError: division by zero"
    assert await room.say("@defs") == "Nothing is defined here."


@pytest.mark.parametrize("code", ["print = None", "math.pi = 3"])
async def test_let_refuses_to_spoil_python_for_others(room, code):
    assert (await room.say(f"@let {code}")).startswith("Refused: ")


@pytest.mark.parametrize("code", ["from datetime import datetime", "numbers = [1, 2]"])
async def test_let_may_hide_a_module(room, code):
    assert (await room.say(f"@let {code}")).startswith("Defined")


async def test_undefine_leaves_values_that_were_made_from_the_name(room):
    await room.say("@let a = 1")
    await room.say("@let b = a + 1")
    assert await room.say("@undefine a") == "Undefined a"
    room.restart()
    assert await room.say("> b") == "2"
    assert (await room.say("@undefine a")).startswith("Refused: ")


async def test_undefine_names_what_still_uses_the_name(room):
    await room.say("@let a = 1")
    await room.say("@let f = lambda: a")
    assert await room.say("@undefine `a`") == "Undefined a, but f still uses a"


async def test_undo_goes_by_owner_and_not_by_name(room):
    await room.say("@let a = 1", owner="account:alice")
    assert (await room.say("@undo", "impostor", name="alice")).startswith("Refused: ")
    assert await room.say("@undo", "alice_away", owner="account:alice") == "Took back entry 1 (a)"
    assert (await room.say("> a")).startswith("NameError")


async def test_undo_is_refused_if_a_later_entry_would_fail(room):
    await room.say("@let a = 1")
    await room.say("@let b = a + 1", "bob")
    reply = await room.say("@undo")
    assert reply.startswith("Refused: ") and "entry 2" in reply
    assert await room.say("> a") == "1"


async def test_defs_and_src(room):
    await room.say("@let a = 1")
    await room.say("/let def f():\n    return a", "bob", platform=TELEGRAM)
    assert await room.say("@defs") == "2 names: a, f"
    assert await room.say("@src a") == "Entry 1 by alice: a = 1"
    assert await room.say("/src f", platform=TELEGRAM) == "Entry 2 by bob:\ndef f():\n    return a"
    assert await room.say("@src g") == "Not defined here: g"
    assert await room.say("@src \N{FULLWIDTH LATIN SMALL LETTER A}") == "Entry 1 by alice: a = 1"


async def test_only_moderators_revert_and_reset(room):
    await room.say("@let a = 1")
    await room.say("@let b = a + 1")
    assert await room.say("@revert 1") == "Only moderators may use @revert here."
    assert await room.say("@reset") == "Only moderators may use @reset here."
    reverted = await room.say("@revert 1", "op", is_moderator=always)
    assert reverted.startswith("Took back entry 1 (a). No longer loading: entry 2, NameError")
    assert "skipped (NameError" in await room.say("@src b")
    assert (await room.say("@reset", "op", is_moderator=always)).startswith("Reset")
    assert await room.say("@defs") == "Nothing is defined here."


async def test_moderators_are_looked_up_only_when_it_matters(room):
    asked = []

    async def is_moderator():
        asked.append(True)
        return False

    for text in "> 1", "@let a = 1", "@undo", "@defs":
        await room.say(text, is_moderator=is_moderator)
    assert not asked
    await room.say("@reset", is_moderator=is_moderator)
    assert asked == [True]


async def test_an_entry_that_no_longer_loads_is_reported_once_and_stays(room):
    await room.say("@let a = 1")
    (file,) = room.folder.rglob("*.py")
    file.write_text(file.read_text().replace("a = 1", "import gone"))
    room.restart()
    first = await room.say("> 1+1")
    assert first.startswith("2 (skipped entry 1") and "gone" in first
    assert await room.say("> 1+1") == "2"
    assert "Skipped: entry 1" in await room.say("@defs")
    assert "import gone" in file.read_text()


async def test_the_tools_see_definitions(room):
    await room.say(r'@let def twice(x: int):\n  "Doubles it."\n  return [x, x]')
    assert await room.say(":t twice(1)") == await room.say("@type twice(1)") == "list[int]"
    documentation = await room.say("@doc twice")
    assert "twice(x: int)" in documentation and "Doubles it." in documentation
    assert "per loop" in await room.say("@timeit twice(1)")
    assert "the first is" in await room.say("@timeit twice(1) ;; sum(range(10**5))")
    assert "x=5" in (await room.say("@check lambda x: sum(twice(x)) < 10")).replace(" ", "")


@pytest.mark.parametrize(
    ("text", "usage"),
    [
        ("@let", "@let CODE"),
        ("@run ``````", "@eval CODE"),
        (":t", "@type CODE"),
        ("@undo 3", "@undo"),
        ("@reset x", "@reset"),
        ("@revert", "@revert N"),
        ("@revert ²", "@revert N"),
        ("@revert " + "9" * 5000, "@revert N"),
    ],
)
async def test_wrong_arguments_get_the_usage(room, text, usage):
    assert await room.say(text, is_moderator=always) == f"Usage: {usage}"


async def test_help_is_in_the_platforms_spelling_and_covers_the_menu(room):
    irc, telegram = await room.say("?help"), await room.say("@help", platform=TELEGRAM, page_size=1500)
    assert len(room.bot.menu()) == 19
    for name, _ in room.bot.menu():
        assert f"@{name}" in irc and f"/{name}" in telegram
    assert "(@more)" not in irc and "@" not in telegram
    assert (await room.say("/help /define", platform=TELEGRAM)).startswith("Use /let CODE to evaluate")


async def test_a_memory_only_scope_says_so_and_can_be_forgotten(room):
    assert "memory only" in await room.say("@let secret = 'x' * 500", persistent=False)
    assert (await room.say("> secret", persistent=False)).endswith("(@more)")
    assert not list(room.folder.rglob("*.py"))
    room.bot.forget(("test", "#a"))
    assert await room.say("@more", persistent=False) == "There is nothing more."
    assert (await room.say("> secret", persistent=False)).startswith("NameError")


async def test_forgetting_covers_requests_that_are_running_or_waiting(room):
    pending = [room.start(text, persistent=False) for text in ("> time.sleep(50)", "@let secret = 1")]
    await room.until_running(1)
    room.bot.forget(("test", "#a"))
    assert await asyncio.gather(*pending) == [None, None]
    assert (await room.say("> secret", persistent=False)).startswith("NameError")


async def test_definitions_move_with_their_scope(room):
    await room.say("@let a = 1")
    for _ in range(2):
        await room.bot.move(("test", "#a"), ELSEWHERE)
    assert await room.say("> a", scope=ELSEWHERE) == "1"
    assert (await room.say("> a")).startswith("NameError")


async def test_with_no_scope_there_are_no_definitions(room):
    assert await room.say("@let a = 1", scope=None) == "There are no definitions here."
    assert await room.say("> 2**10", scope=None) == "1024"
    assert await room.say("@defs", scope=None) == "Nothing is defined here."


async def test_an_edit_evaluates_again(room):
    assert await room.say("> 1", id=1) == "1"
    assert await room.say("> 2", id=1, edited=True) == "2"


async def test_edits_change_definitions_once_at_most(room):
    await room.say("@let log = []")
    versions = ["@let log.apend(1)", "@let log.append(1)", "@let log.append(2)", "> 1", "@let log.append(3)", "@undo"]
    replies = await asyncio.gather(*(room.start(text, id=7, edited=n > 0) for n, text in enumerate(versions)))
    assert [reply.split()[0] for reply in replies] == ["AttributeError:", "Defined", "An", "1", "An", "An"]
    room.restart()
    assert (await room.say("@let log.append(4)", id=7, edited=True)).startswith("An edit changes no definitions")
    assert await room.say("> log") == "[1]"


async def test_a_fault_is_logged_and_its_text_stays_out_of_the_reply(room, caplog):
    async def is_moderator():
        raise RuntimeError("bot123:token")

    with caplog.at_level(logging.ERROR):
        assert await room.say("@reset", is_moderator=is_moderator) == (
            "Something went wrong on my side. My log has the details."
        )
    assert "RuntimeError" in caplog.text
    assert await room.say("> 1+1") == "2"


async def test_a_closed_sandbox_gives_a_reply_and_no_exception(open_room):
    box = AsyncSandbox()
    room = open_room(box)
    await box.close()
    assert (await room.say("> 1+1")).startswith("Something went wrong")


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("f", "f(x: int, y=1) -> str"),
        ("functools.cache(f)", "f(x: int, y=1) -> str"),
        ("lambda *a: 1", "lambda(*a)"),
        ("len", "len(obj, /)"),
        ("int", "type"),
    ],
)
async def test_the_type_of_a_function_is_its_signature(room, code, shown):
    await room.say("@let def f(x: int, y=1) -> str: pass")
    assert await room.say(f":t {code}") == shown


@pytest.mark.parametrize(
    "code",
    [
        "l.clear() ;; l[0]",
        "l[0] ;; l.clear()",
        "m = [1]; l.append(2); assert len(l) == 2 ;;; m.clear() ;; m[0]",
        "from math import *; n = 0 ;;; n += pi ;; n -= e",
    ],
)
async def test_neither_side_of_a_timing_sees_the_others_effects(room, code):
    await room.say("@let l = [1]")
    assert re.fullmatch(r"[\d.]+ \w+ vs [\d.]+ \w+ per loop: .*", await room.say(f"@timeit {code}"))


async def test_the_setup_is_not_timed(room):
    assert re.fullmatch(r"[\d.]+ [nµ]s per loop \(.*\)", await room.say("@timeit time.sleep(0.2) ;;; 1"))
    assert "the second is" in await room.say("@timeit time.sleep(0.02) ;; 1")


async def test_files_are_bounded_and_their_names_are_harmless(room):
    async def made(files):
        code = f"for name, size in {files!r}.items(): pathlib.Path(name).write_bytes(bytes(size))"
        return await room.reply(f"/eval os.mkdir('d')\n{code}", platform=TELEGRAM)

    hostile = await made({"d/a.csv": 1, 'b"\r\n\u202egnp.exe': 1, ".é": 1, "x" * 200 + ".PNG": 1})
    assert [file.name for file in hostile.files] == ["e.txt", "b___gnp.exe.txt", "a.csv", "x" * 56 + ".PNG"]
    assert hostile.text == "(4 files)"
    many = await made({"empty": 0, "a-huge": 9 << 20} | {f"{number}.txt": 3 << 20 for number in range(3)})
    assert [file.name for file in many.files] == ["0.txt", "1.txt"] and "3 files left out" in many.text
    assert len((await made(dict.fromkeys("pqrstuv", 1))).files) == 4
    assert await room.say("> _ = open('a', 'w').write('x')") == "(1 file, which cannot be shown here)"
