"""Reloads, ignores, each group's settings, and health."""

from tests.adapters.telegram.standin import group, supergroup, too_many_requests, user
from tests.support import fetch, free_port, wait_until

ADMIN, MODERATOR, EVE = user(9), user(8), user(7, username="Eve")
HERE, THERE = supergroup(1), supergroup(2)


def is_answered(standin, chat, sender, text="> 1"):
    message = standin.say(text, chat, sender)
    for _ in range(2):
        standin.ask("> time.sleep(0.05)", sender=ADMIN)
    return bool(standin.answers_to(message))


def test_ignores_hold_where_their_author_moderates_and_outlast_a_restart_and_a_migration(standin, start):
    old = group(1)
    standin.admins |= {(old["id"], MODERATOR["id"]), (HERE["id"], MODERATOR["id"])}
    first = start(telegram={"admins": [9]})
    spam = standin.say("> 1", old, EVE)
    assert standin.ask("/ignore 8", old, EVE).startswith("Only moderators")
    assert standin.ask("/ignore 2h", old, MODERATOR, reply_to_message=spam) == "Ignoring 7 here for 2h"
    standin.migrate(old, HERE)
    standin.ask("> 1", HERE)
    first.stop()
    start(telegram={"admins": [9]})
    assert not is_answered(standin, HERE, EVE) and is_answered(standin, THERE, EVE)
    assert standin.ask("/unignore @eve", HERE, MODERATOR) == "No longer ignoring @eve here"
    assert is_answered(standin, HERE, EVE)

    assert standin.ask("/ignore @eve", sender=ADMIN) == "Ignoring @eve everywhere"
    assert standin.ask("/unignore @eve", HERE, MODERATOR).startswith("Only an admin")
    renamed = user(7, username="fresh")
    assert not is_answered(standin, THERE, renamed) and not is_answered(standin, None, renamed)
    assert not standin.inline_answer(standin.type_inline("1", renamed))["results"]


def test_chats_admins_and_settings_change_by_reload_and_by_command(standin, start):
    daemon = start(telegram={"admins": [9], "chats": [HERE["id"]]}).connected()
    assert not is_answered(standin, THERE, EVE)
    own = {"id": THERE["id"], "prefixes": "!", "let": "moderators"}
    daemon.configure(telegram=daemon.config["telegram"] | {"chats": [THERE["id"]], "groups": [own], "ignore": [3]})
    assert standin.ask("/reload", sender=ADMIN) == "Reloaded the configuration."
    assert not is_answered(standin, HERE, EVE) and not is_answered(standin, THERE, user(3))
    assert not is_answered(standin, THERE, EVE, "/eval 1")
    assert standin.ask("/eval@ThisBot 1", THERE) == standin.ask("!eval 1", THERE) == "1"
    assert standin.ask("!let a = 1", THERE) == "Only moderators may use !let here."

    standin.ask(f"/join {HERE['id']}", sender=ADMIN)
    standin.ask(f"/part {THERE['id']}", sender=ADMIN)
    daemon.stop()
    daemon.start()
    assert is_answered(standin, HERE, EVE) and not is_answered(standin, THERE, EVE)


def test_health_follows_the_connection(standin, start):
    health = f"http://127.0.0.1:{(port := free_port())}/healthz"
    start(monitoring={"port": port}).connected().wait_for("serving health")
    assert fetch(health)[0] == 200
    standin.go_down()
    wait_until(lambda: fetch(health)[0] == 503)
    standin.come_up()
    wait_until(lambda: fetch(health)[0] == 200, 20)


def test_what_cannot_be_answered_in_time_is_not_run_and_its_sender_is_told(standin, start):
    start().connected()
    standin.fail("sendMessage", too_many_requests(3))
    messages = [standin.say(f"/let a{number} = 1", HERE, user(100 + number)) for number in range(45)]
    answers = [standin.answer_to(message)["text"] for message in messages]
    assert all(answer.startswith("Defined") for answer in answers[:40])
    assert all("have not run that" in answer for answer in answers[40:])
    assert standin.ask("/defs", HERE).startswith("40 names")
