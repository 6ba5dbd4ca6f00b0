"""An answer follows the edits of its message."""

import time

from tests.adapters.telegram.standin import user


def texts(telegram, message):
    return [answer["text"] for answer in telegram.answers_to(message)]


def test_editing_a_message_edits_the_answer(telegram, chat):
    message = telegram.say("> 1", chat)
    first = telegram.answer_to(message)["message_id"]
    telegram.edit(message, "> 2")
    telegram.wait(lambda: texts(telegram, message) == ["2"])
    assert telegram.answer_to(message)["message_id"] == first


def test_edits_that_overtake_the_answer_leave_only_the_last(telegram, chat):
    message = telegram.say("> time.sleep(0.2) or 1", chat)
    for number in range(2, 6):
        telegram.edit(message, f"> {number}")
    telegram.wait(lambda: texts(telegram, message) == ["5"])


def test_an_edit_that_changes_nothing_runs_nothing(telegram, chat):
    message = telegram.say("> random.random()", chat)
    first = telegram.answer_to(message)["text"]
    telegram.edit(message, message["text"])
    telegram.ask("> 1", chat)
    assert texts(telegram, message) == [first]


def test_an_edit_with_the_same_answer_adds_no_message(telegram, chat):
    message = telegram.say("> 2", chat)
    telegram.answer_to(message)
    telegram.edit(message, "> 1+1")
    telegram.ask("> 1", chat)
    assert texts(telegram, message) == ["2"]


def test_an_edit_never_runs_a_let_twice(telegram, chat):
    telegram.ask("/let n = 0", chat)
    message = telegram.say("/let n += 1", chat)
    telegram.answer_to(message)
    for text in "/let n += 1", "/let n += 1  # again", "> 1", "/let n += 1":
        telegram.edit(message, text)
        assert telegram.ask("> n", chat) == "1"


def test_an_edit_mends_a_let_that_failed(telegram, chat):
    message = telegram.say("/let n = 1 +", chat)
    telegram.answer_to(message)
    telegram.edit(message, "/let n = 1 + 1")
    telegram.wait(lambda: texts(telegram, message)[0].startswith("Defined"))
    assert telegram.ask("> n", chat) == "2"


def test_an_edit_does_not_run_a_let_again_after_a_restart(standin, start):
    first = start()
    standin.ask("/let n = 0")
    message = standin.say("/let n += 1")
    standin.answer_to(message)
    first.stop()
    start()
    standin.edit(message, "/let n += 1 ")
    assert standin.ask("> n") == "1"


def test_an_answer_comes_and_goes_with_the_request(telegram, chat):
    message = telegram.say("1+1", chat)
    telegram.edit(message, "> 1+1")
    assert telegram.answer_to(message)["text"] == "2"
    telegram.edit(message, "never mind")
    telegram.wait(lambda: not telegram.answers_to(message))


def test_an_answer_that_was_deleted_is_sent_afresh(telegram, chat):
    message = telegram.say("> 1", chat)
    del telegram.shown[telegram.answer_to(message)["message_id"]]
    telegram.edit(message, "> 2")
    assert telegram.answer_to(message)["text"] == "2"


def test_a_reaction_to_an_old_message_brings_no_answer(telegram, chat):
    old = {"message_id": 10**6, "date": int(time.time()) - 86400, "chat": chat, "from": user(1)}
    telegram.edit(old, "> 1")
    telegram.ask("> 2", chat)
    assert not telegram.answers_to(old)
