"""The list of chats, and groups that become supergroups."""

import time

import pytest

from tests.adapters.telegram.standin import group, supergroup, user

OLD, NEW = group(5), supergroup(5)


def test_only_listed_chats_and_admins_are_served(standin, start):
    daemon = start(telegram={"chats": [NEW["id"], 2], "admins": [3]})
    standin.say("> 1", OLD)
    standin.say("> 1")
    standin.type_inline("1")
    standin.migrate(group(6), supergroup(6))
    standin.say("> 1", supergroup(6))
    assert standin.ask("> 1", NEW) == standin.ask("> 1", sender=user(2)) == standin.ask("> 1", sender=user(3)) == "1"
    assert standin.inline_answer(standin.type_inline("1", user(2)))["results"]
    daemon.stop()
    assert {call["chat_id"] for call in standin.calls_of("sendMessage")} == {NEW["id"], 2, 3}
    assert len(standin.calls_of("answerInlineQuery")) == 1
    assert daemon.log.count("ignoring chat 1,") == 1


@pytest.mark.parametrize("chats", [None, [OLD["id"]]], ids=["all chats", "listed"])
def test_definitions_move_with_the_group_and_stay_after_a_restart(standin, start, chats):
    first = start(telegram={"chats": chats})
    standin.ask("/let a = 1", OLD)
    standin.say("/let b = time.sleep(0.3) or 2", OLD, user(2))  # still running when the group moves
    standin.migrate(OLD, NEW)
    assert standin.ask("> a + b", NEW) == "3"
    assert standin.ask("/let c = 4", NEW).startswith("Defined")
    assert ("Update telegram.chats" in first.log) == bool(chats)
    first.stop()
    start(telegram={"chats": chats})
    assert standin.ask("> a + b + c", NEW) == "7"


@pytest.mark.parametrize(
    ("chats", "announce"),
    [(None, True), ([OLD["id"]], False), ([NEW["id"]], True)],
    ids=["in the backlog", "listed, and too long ago for the backlog", "already listed by its new id"],
)
def test_a_migration_during_downtime_is_followed(standin, start, chats, announce):
    first = start()
    standin.ask("/let a = 1", OLD)
    first.stop()
    standin.migrate(OLD, NEW, announce=announce, date=int(time.time()) - 3600)
    start(telegram={"chats": chats})
    assert standin.ask("> a", NEW) == "1"


def test_a_migration_that_sigkill_cuts_short_is_finished(standin, start):
    first = start(sandbox={"time_limit": 60})
    standin.ask("/let a = 1", OLD)
    standin.say("> time.sleep(50)", OLD, user(2))  # the move waits for it
    standin.migrate(OLD, NEW)
    for _ in range(2):  # the second comes in a later batch, so the migration's is confirmed
        assert standin.ask("> 1", group(6)) == "1"
    assert f"group {OLD['id']} is moving" in first.log
    first.process.kill()
    first.process.wait()
    second = start()
    assert standin.ask("> a", NEW) == "1"
    second.stop()
    assert "moving" not in start().connected().log


def test_a_missed_migration_is_mended_by_renaming_the_file(standin, start, tmp_path):
    first = start()
    standin.ask("/let a = 1", OLD)
    first.stop()
    folder = tmp_path / "definitions"
    (folder / f"telegram,{OLD['id']}.py").rename(folder / f"telegram,{NEW['id']}.py")
    start()
    assert standin.ask("> a", NEW) == "1"


def test_a_reply_to_the_old_id_follows_the_group(telegram):
    old, new = group(10**6 + 1), supergroup(10**6 + 1)
    telegram.ask("/let a = 41", old)
    telegram.migrate(old, new, announce=False)
    telegram.say("> a + 1", old)
    (answer,) = telegram.wait(lambda: [sent for sent in telegram.shown.values() if sent["chat_id"] == new["id"]])
    assert answer["text"] == "42"
    assert "reply_parameters" not in answer
    assert telegram.ask("> a", new) == "41"
