"""What is answered, and where."""

import re

import pytest

from tests.adapters.telegram.conftest import OPERATOR
from tests.adapters.telegram.standin import BOT, SECRET, ApiError, entity, supergroup, units, user

ANONYMOUS_ADMIN = user(1087968824, is_bot=True)
CHANNEL_POSTER = user(136817688, is_bot=True)
CHANNEL = {"id": -1009999999999, "type": "channel", "title": "A channel"}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("> 1+1", "2"),
        ("/eval 1", "1"),
        ("/eval@thisbot 1", "1"),
        ("/eval@ThisBot\n1", "1"),
        ("/run 2*3", "6"),
        ("@run 2*3", "6"),
        ("/type [1]", "list[int]"),
        ("/eval 'a  b'", "'a  b'"),
        ("/eval 'me@otherbot'", "'me@otherbot'"),
        ("> def f(x):\n    return x + 1\nf(2)", "3"),
        ("/eval\nfor i in range(2):\n    print(i)", "0\n1"),
        ("> len(“a”)", "1"),
        ("> 1 « 4", "16"),
        ("> 1\xa0+ 1", "2"),
        ("> len('“”')", "2"),
        ("/eval »> 1 + 1", "2"),
    ],
)
def test_code_is_answered_in_groups_and_in_private(telegram, chat, text, answer):
    assert telegram.ask(text, chat) == answer
    assert telegram.ask(text) == answer


def test_a_guessed_repair_is_shown(telegram, chat):
    answer = telegram.ask("> 5—3", chat)
    assert "8" in answer
    assert "5--3" in answer


@pytest.mark.parametrize(
    "text",
    [
        "/eval@otherbot 1",
        "/start",
        "/unknown 1",
        "hello",
        "@ThisBot hello there",
        "> I agree with that",
        ">_<",
        ">",
        "?run 1",
    ],
)
def test_what_is_not_for_the_bot_gets_silence(ignored, text):
    assert ignored(text)


def test_prose_gets_its_error_in_private(telegram):
    assert "Error" in telegram.ask("> I agree with that")


@pytest.mark.parametrize(
    "fields",
    [
        {"via_bot": BOT},
        {"is_automatic_forward": True},
        {"forward_origin": {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}},
        {"sender": user(1, is_bot=True)},
    ],
    ids=["inline result", "linked channel", "forwarded", "another bot"],
)
def test_only_people_s_own_words_are_run(ignored, fields):
    assert ignored("> 1+1", **fields)


def test_updates_that_hold_no_text_or_cannot_be_read_are_passed_over(telegram, daemon, chat):
    telegram.say(None, chat, rich_message={"blocks": []})
    telegram.push(something_new={})
    telegram.push(message={"message_id": 1, "date": 1, "chat": {"no": "id"}})
    assert telegram.ask("> 1+1", chat) == "2"
    assert "could not be read" in daemon.log


def test_start_gives_help_in_telegram_s_spelling(telegram):
    answer = telegram.ask("/start")
    assert "/let" in answer
    assert "@let" not in answer


def test_the_commands_are_in_the_menu(telegram):
    (call,) = telegram.wait(lambda: telegram.calls_of("setMyCommands"))
    menu = {item["command"]: item["description"] for item in call["commands"]}
    assert {"eval", "let", "undefine", "undo", "defs", "src", "revert", "reset", "more", "help"} <= set(menu)
    assert all(re.fullmatch("[a-z0-9_]{1,32}", name) and 0 < len(line) <= 256 for name, line in menu.items())


def test_an_answer_stays_in_its_forum_topic(telegram, chat):
    question = telegram.say("> 1", {**chat, "is_forum": True}, is_topic_message=True, message_thread_id=7)
    assert telegram.answer_to(question)["message_thread_id"] == 7


def test_a_chain_of_replies_is_not_taken_for_a_topic(telegram, chat):
    answer = telegram.answer_to(telegram.say("> 1", chat, message_thread_id=8))
    assert "message_thread_id" not in answer
    assert answer["reply_parameters"]["allow_sending_without_reply"]


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("3**2 + 4**2", None),
        ("> 3**2 + 4**2", None),
        ("/eval@otherbot 3**2 + 4**2", None),
        ("32 + 42", ("bold", "2 + 4")),
        ("3**2 + 4**2", ("code", "3**2 + 4**2")),
        ("🙂 why is this so?\nx = 5\nx * x\nThanks", ("pre", "x = 5\nx * x")),
    ],
)
def test_eval_as_a_reply_runs_that_message_s_code(telegram, chat, text, marked):
    entities = [entity(marked[0], text, marked[1])] if marked else []
    original = {"message_id": 1, "date": 1, "chat": chat, "from": user(2), "text": text, "entities": entities}
    assert telegram.ask("/eval", chat, reply_to_message=original) == "25"
    assert telegram.ask("/eval 1", chat, reply_to_message=original) == "1"


def test_eval_as_a_reply_runs_the_selected_part_or_a_caption(telegram, chat):
    original = {"message_id": 1, "date": 1, "chat": chat, "caption": "6 * 7"}
    assert telegram.ask("/eval", chat, reply_to_message=original) == "42"
    quote = {"text": "7", "position": 4, "is_manual": True}
    assert telegram.ask("/eval", chat, reply_to_message=original, quote=quote) == "7"


def test_definitions_belong_to_one_chat(telegram, chat):
    assert telegram.ask("/let mine = 1", chat).startswith("Defined")
    assert telegram.ask("> mine", chat, user(2)) == "1"
    assert "NameError" in telegram.ask("> mine", supergroup(10**6))
    assert "NameError" in telegram.ask("> mine")


@pytest.mark.parametrize(
    ("who", "may"),
    [("member", False), ("channel", False), ("group admin", True), ("anonymous admin", True), ("operator", True)],
)
def test_only_moderators_reset(telegram, chat, who, may):
    telegram.admins.add((chat["id"], 3))
    sender, sender_chat = {
        "member": (user(2), None),
        "channel": (CHANNEL_POSTER, CHANNEL),
        "group admin": (user(3), None),
        "anonymous admin": (ANONYMOUS_ADMIN, chat),
        "operator": (user(OPERATOR), None),
    }[who]
    telegram.ask("/let kept = 1", chat)
    telegram.ask("/reset", chat, sender, sender_chat=sender_chat)
    assert telegram.ask("> 'kept' in globals()", chat) == str(not may)


def test_nobody_is_a_moderator_because_the_check_failed(telegram, chat):
    telegram.ask("/let kept = 1", chat)
    telegram.fail("getChatMember", ApiError(500, "Internal Server Error"))
    telegram.ask("/reset", chat)
    assert telegram.ask("> kept", chat) == "1"


def test_a_user_moderates_their_private_chat(telegram):
    telegram.ask("/let kept = 1", sender=user(4))
    telegram.ask("/reset", sender=user(4))
    assert "NameError" in telegram.ask("> kept", sender=user(4))


def test_channels_are_told_apart_though_they_share_a_user(telegram, chat):
    telegram.ask("/let kept = 1", chat, CHANNEL_POSTER, sender_chat=CHANNEL)
    telegram.ask("/undo", chat, CHANNEL_POSTER, sender_chat={**CHANNEL, "id": CHANNEL["id"] + 1})
    assert telegram.ask("> kept", chat) == "1"
    telegram.ask("/undo", chat, CHANNEL_POSTER, sender_chat=CHANNEL)
    assert "NameError" in telegram.ask("> kept", chat)


def outside_code(answer):
    (code,) = answer["entities"]
    assert code["type"] in ("code", "pre")
    assert code["offset"] == 0
    return answer["text"].encode("utf-16-le")[2 * code["length"] :].decode("utf-16-le")


@pytest.mark.parametrize("text", ["🙂 @someone https://example.com", "<b>x</b> *y* `z` [a](b)\n#tag /ban"])
def test_output_is_sent_as_code(telegram, chat, text):
    answer = telegram.answer_to(telegram.say(f"> print({text!r})", chat))
    assert answer["text"] == text
    assert outside_code(answer) == ""
    assert "parse_mode" not in answer
    assert answer["link_preview_options"] == {"is_disabled": True}


@pytest.mark.parametrize("request_", ["> raise ValueError('@someone')", "/src a", "/defs", "/undefine @someone"])
def test_no_reply_has_users_text_outside_code(telegram, chat, request_):
    telegram.ask("/let a = '@someone'", chat, user(5, first_name="@someone"))
    answer = telegram.answer_to(telegram.say(request_, chat))
    assert "@someone" not in (outside_code(answer) if answer.get("entities") else answer["text"])


@pytest.mark.parametrize(
    ("code", "shown"),
    [(r"print('\ud800')", r"\ud800"), (r"print('a\0b')", r"a\x00b"), (r"print('\u2800')", r"\u2800"), ("print()", "")],
)
def test_output_that_telegram_would_refuse_still_gets_a_reply(telegram, chat, code, shown):
    assert shown in telegram.ask(f"> {code}", chat)


def test_long_output_is_paged_within_the_limit_with_nothing_lost(telegram):
    pages = [telegram.ask("> print('🙂' * 5000)", sender=user(6))]
    while "/more" in pages[-1]:
        pages.append(telegram.ask("/more", sender=user(6)))
    assert all(units(page) <= 4096 for page in pages)
    assert "".join(pages).count("🙂") == 5000


def test_a_slow_evaluation_holds_up_nobody_else(standin, start):
    daemon = start(sandbox={"time_limit": 60})
    slow = standin.say("> time.sleep(59)", supergroup(1), user(2))
    assert standin.ask("> 1+1", supergroup(1)) == "2"
    assert not standin.answers_to(slow)
    daemon.process.kill()  # SIGTERM would wait for it


def test_a_guest_cannot_find_the_token(standin, start):
    start(sandbox={"policy": "kernel-only"})
    code = "> import os, sys; print(os.environ, sys.argv); open(f'/proc/{os.getppid()}/environ').read()"
    answer = standin.ask(code)
    assert "environ(" in answer
    assert SECRET not in answer


def test_a_group_gets_15_lines_at_most_and_tabs_keep_their_columns(telegram, chat):
    assert telegram.ask(r'> print("a\tb\n" * 700)', chat) == "\n".join(["a       b"] * 15) + " … (/more)"
    assert telegram.ask("/help", chat).count("\n") < 15


def test_a_private_message_or_a_mention_needs_no_prefix(telegram, chat):
    assert telegram.ask("1+1") == telegram.ask("@thisbot 1+1", chat) == "2"
    assert "/let" in telegram.ask("help")


def test_prose_round_a_code_block_is_left_out(telegram, chat):
    text = "/eval why is\nx = 2\nx**3\nnot 6?"
    block = {"type": "pre", "offset": text.index("x ="), "length": len("x = 2\nx**3")}
    assert telegram.ask(text, chat, entities=[block]) == "8"


def paragraph(*parts):
    return {"type": "paragraph", "text": list(parts)}


@pytest.mark.parametrize(
    "blocks",
    [
        [paragraph("> len('🙂') * 3", {"type": "bold", "text": "2 + 4"}, "2")],
        [paragraph({"type": "bot_command", "text": "/eval"}, " see"), {"type": "pre", "text": "x = 5\nx**2"}],
        [{"type": "blockquote", "blocks": [paragraph("x = 5"), paragraph("x * x")]}],
        [paragraph("/eval x = 25"), {"type": "heading", "size": 1, "text": "a comment"}, paragraph("x")],
    ],
)
def test_a_rich_message_is_read(telegram, chat, blocks):
    assert telegram.ask(None, chat, rich_message={"blocks": blocks}) == "25"


def test_a_command_can_answer_a_rich_message(telegram, chat):
    original = telegram.say(None, chat, rich_message={"blocks": [paragraph("try"), {"type": "pre", "text": "5**2"}]})
    original.pop("text")
    assert telegram.ask("/eval", chat, reply_to_message=original) == "25"


def test_each_topic_of_a_channels_direct_messages_is_a_private_chat(telegram, daemon, chat):
    chat |= {"is_direct_messages": True}

    def ask(text, number):
        message = telegram.say(text, chat, user(number), direct_messages_topic={"topic_id": number})
        answer = telegram.answer_to(message)
        assert answer["direct_messages_topic_id"] == number
        return answer["text"]

    assert ask("/let mine = 'between us'", 1).startswith("Defined")
    assert "NameError" in ask("> mine", 2)
    assert "between us" not in daemon.log
