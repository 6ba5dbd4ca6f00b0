"""Whatever the code does, the reply is harmless, fits, and loses nothing."""

import random
import re

import pytest

from evalbot import AsyncSandbox
from evalbot.chat.replies import GUARD, Answer, Pager, Voice
from evalbot.text import visible
from tests.chat.room import IRC, TELEGRAM


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (r"a\r\nJOIN #x", r"a\r ⏎ JOIN #x"),
        (r"a\0b", r"a\x00b"),
        (r"\x01ACTION hi\x01", r"\x01ACTION hi\x01"),
        (r"\x1b[2J\x9b\x7f", r"\x1b[2J\x9b\x7f"),
        (r"a\u202eb\u2028", r"a\u202eb\u2028"),
        (r"\ud800", r"\ud800"),
    ],
)
async def test_control_characters_are_made_visible(room, printed, shown):
    assert await room.say(f'> print("{printed}")') == GUARD + shown


async def test_a_platform_with_lines_keeps_lines_and_expands_tabs(room):
    assert await room.say(r'> print("a\n\tb\rc")', platform=TELEGRAM) == "a\n        b\\rc"


def test_visible_leaves_ordinary_writing_alone():
    text = "é 日本語 עברית می\u200cخواهم 👩\u200d💻 ❤️ \xa0 \\n"
    assert visible(text) == text
    assert visible("a\n\t", keep="\n") == "a\n\\t"


async def test_an_author_and_an_error_are_harmless_too(room):
    await room.say("@let x = 1", name="eve\r\nQUIT")
    assert (await room.say("@src x")).isprintable()
    assert (await room.say(r'> raise Exception("\r\nQUIT")')).isprintable()


COMMANDS = [
    "!op me",
    "> 1",
    "@reset",
    "?more",
    ".ban bob",
    "  !op me",
    ":t 1",
    "/quit",
    "otherbot: part",
    "otherbot op",
]


@pytest.mark.parametrize("command", [*COMMANDS, "[bot]: part", "<alice> > 1", "\u200b!op me", "Errors: part", "-8ball"])
async def test_output_cannot_be_read_as_a_command(room, command):
    assert await room.say(f"> print({command!r})") == GUARD + command


@pytest.mark.parametrize("command", ["/ban bob", "> 1", "\n@reset"])
async def test_output_is_no_command_on_a_platform_with_lines(room, command):
    assert await room.say(f"> print({command!r})", platform=TELEGRAM) == f"→\n{command}"


async def test_a_class_name_or_a_later_page_cannot_be_a_command(room):
    assert await room.say("> raise type('!op', (Exception,), {})('me')") == GUARD + "!op: me"
    assert await room.say(":t type('!op me', (), {})()") == GUARD + "!op me"
    await room.say("> print('1' + '!' * 500)")
    assert (await room.say("@more")).startswith(GUARD + "!")


@pytest.mark.parametrize(
    "value",
    [
        "-1.5",
        "-1e-07",
        "-1e+30",
        "'a b'",
        "b'a'",
        "[True, False]",
        "{1: None}",
        "{'a': 1}",
        "(1, 2)",
        "range(0, 3)",
        "set()",
    ],
)
async def test_plain_values_go_bare(room, value):
    assert await room.say(f"> {value}") == value


def body(page, prefix="@"):
    return page.removeprefix(GUARD).removesuffix(f" … ({prefix}more)")


async def test_more_gives_the_rest_with_nothing_lost(room):
    pages = [await room.say('> "♥" * 400')]
    while pages[-1].endswith("(@more)"):
        pages.append(await room.say("@more"))
    assert len(pages) == 4
    assert all(len(page.encode()) <= 400 for page in pages)
    assert "".join(map(body, pages)) == repr("♥" * 400)
    assert await room.say("@more") == "There is nothing more."


@pytest.mark.parametrize("platform", [IRC, TELEGRAM])
def test_any_text_pages_whole_and_within_the_size(room, platform):
    generator = random.Random(2)
    for _ in range(300):
        text = "".join(
            generator.choices(["a", " ", "é", "♥", "😀", "e\u0301", "👩\u200d💻"], k=generator.randrange(400))
        )
        text, pager, pages = f"1{text}.", Pager(), []
        message = room.message("", platform=platform, page_size=generator.randrange(40, 300))
        pages.append(pager.first(Answer(text, Voice.PROGRAM), message).text)
        while pages[-1].endswith("more)"):
            pages.append(pager.next(message).text)
        assert all(platform.measure(page) <= message.page_size for page in pages)
        bodies = [body(page, platform.prefixes[0]) for page in pages]
        assert re.fullmatch(" ?".join(map(re.escape, bodies)), text), "only a space at a page's end is dropped"
        assert not any(page.startswith(("\u0301", "\u200d", "💻")) for page in bodies)


@pytest.mark.parametrize("page_size", range(100, 108))
async def test_a_flag_is_not_cut_in_two(room, page_size):
    page = await room.say("> print('🇩🇪' * 100)", page_size=page_size)
    assert page.count("🇩") == page.count("🇪") > 0


async def test_pages_belong_to_one_user_in_one_scope_and_outlast_short_replies(room):
    await room.say("> '1' * 500")
    assert await room.say("@more", "bob") == "There is nothing more."
    assert await room.say("@more", scope=("test", "#b")) == "There is nothing more."
    assert await room.say("> 1") == "1"
    assert await room.say("@more", edited=True) is None
    assert (await room.say("@more")).endswith("111'")


def test_unread_pages_are_bounded_and_the_oldest_go_first(room):
    pager = Pager()
    for number in range(300):
        pager.first(Answer("x" * 65536), room.message("", str(number)))
    assert pager.next(room.message("", "0")).text == "There is nothing more."
    assert "xxx" in pager.next(room.message("", "299")).text


async def test_a_huge_number_shows_its_first_digits(room):
    reply = await room.say("> 10**5000")
    assert reply.startswith("1000000") and reply.endswith("… (@more)")


async def test_with_no_scope_a_cut_reply_offers_no_more(room):
    assert (await room.say("> 10**5000", scope=None)).endswith("000 …")


async def test_the_first_page_names_the_limit_that_stopped_a_flood(room):
    assert (await room.say('> while 1: print("x")')).startswith("Stopped: output limit")


async def test_a_long_guess_leaves_room_for_the_answer(room):
    reply = await room.say("> 5—3" + " + 0" * 300)
    assert reply.startswith("8 (read as: 5--3 + 0") and len(reply.encode()) <= 400


@pytest.mark.parametrize("code", ["math.factorial(10**8)", "sum(range(10**12))"])
async def test_the_time_limit_is_named(open_room, hasty_box, code):
    assert (await open_room(hasty_box).say(f"> {code}")).startswith("Stopped: time limit")


async def test_there_is_no_input(room):
    assert "EOFError" in await room.say("> input()")


async def test_users_text_is_marked_as_code_and_the_bots_words_are_not(room):
    cut = await room.reply("> '@x ' * 500", platform=TELEGRAM)
    assert cut.text == cut.code + " (/more)"
    assert (await room.reply("/help", platform=TELEGRAM, page_size=4096)).code == ""
    missing = await room.reply("/src @everyone", platform=TELEGRAM)
    assert missing.code == missing.text


async def test_images_are_sent_where_they_can_be_and_mentioned_elsewhere(open_room):
    pytest.importorskip("matplotlib")
    async with AsyncSandbox(modules=["matplotlib"], time_limit=60) as box:
        room, code = open_room(box), "> import matplotlib.pyplot as plt; _ = plt.plot([1, 2])"
        shown, noted = await room.reply(code, platform=TELEGRAM), await room.reply(code)
    assert [image[:4] for image in shown.images] == [b"\x89PNG"] and shown.text == "(1 image)"
    assert not noted.images and noted.text == "(1 image, which cannot be shown here)"


def pages_of(room, text, **fields):
    pager, message = Pager(), room.message("", **fields)
    pages = [pager.first(Answer(text, Voice.PROGRAM), message).text]
    while pages[-1].endswith("more)"):
        pages.append(pager.next(message).text)
    return pages


@pytest.mark.parametrize(
    "piece", ["1234567 ", "1,234,567 ", "12345,", "🇩🇪", "\u1112\u1161\u11ab", "क्षि", "\x1b", r"\u202e", "\\\\"]
)
def test_a_page_ends_between_words_or_else_between_graphemes(room, piece):
    whole = re.escape(visible(piece.strip()))
    for page_size in range(100, 125):
        pages = pages_of(room, piece * 120, page_size=page_size)
        assert len(pages) > 1 and all(re.fullmatch(f"(?:{whole} ?)+", body(page)) for page in pages)


def test_a_word_longer_than_a_page_does_not_leave_the_page_before_it_empty(room):
    assert len(pages_of(room, "a " + "1" * 1000)[0]) > 350


@pytest.mark.parametrize("code", [r"print('a\n' * 700)", r"print('/a\n' * 700, 5—3)", "print('a\\n' * 13)\n1/0"])
async def test_a_page_has_no_more_lines_than_the_chat_allows(room, code):
    page = await room.say(f"/eval {code}", platform=TELEGRAM, page_lines=15)
    assert page.count("\n") == 14 and "(/more)" in page
    assert ("ZeroDivisionError" in page) == ("1/0" in code)
    assert (await room.say("/more", platform=TELEGRAM, page_lines=15)).count("\n") <= 14


@pytest.mark.parametrize(
    ("code", "line", "shown"),
    [
        ("a = 1\n" * 5 + "a / 0\na", 6, ["a / 0", "~^~", "ZeroDivisionError"]),
        ("1/0\n2", 1, ["line 1"]),
        ("a = 1\nif a\n    pass", 2, ["if a\n", "^", "SyntaxError: expected ':'"]),
        (
            "try: 1/0\nexcept Exception as e: raise KeyError from e",
            2,
            ["ZeroDivisionError", "direct cause", "KeyError"],
        ),
    ],
)
@pytest.mark.parametrize("command", ["@run", "@let"])
async def test_an_error_says_where(room, command, code, line, shown):
    assert (await room.say(f"{command} " + code.replace("\n", r"\n"))).endswith(f" (line {line})")
    traceback = await room.say(f"{command} {code}", platform=TELEGRAM, page_size=1500)
    assert all(part in traceback for part in shown), traceback


@pytest.mark.parametrize("platform", [IRC, TELEGRAM])
async def test_an_error_in_one_line_of_code_stands_alone(room, platform):
    assert await room.say(r"> len('\n') / 0", platform=platform) == "ZeroDivisionError: division by zero"
