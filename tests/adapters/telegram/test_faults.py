"""Starting, stopping, and what goes wrong in between. Every daemon's log is also searched for the token."""

import itertools
import time
import urllib.request

from tests.adapters.telegram.standin import HANG_UP, TOKEN, ApiError, StandIn, supergroup, too_many_requests, user
from tests.support import free_port

CONFLICT = ApiError(409, "Conflict: terminated by other getUpdates request")


def test_privacy_mode_is_explained_at_start_up(standin, start, daemon):
    standin.privacy = True
    private = start()
    private.wait_for("privacy mode is on")
    assert "/setprivacy" in private.log
    assert "add it again" in private.log
    assert "privacy" not in daemon.log


def test_429_is_waited_out_in_order_while_other_chats_go_on(telegram, daemon, chat):
    telegram.fail("sendMessage", too_many_requests(2))
    first, second = telegram.say("> 1", chat), telegram.say("> 2", chat)
    daemon.wait_for(f"could not reply in chat {chat['id']}")
    assert telegram.ask("> 3") == "3"
    assert telegram.answer_to(first)["message_id"] < telegram.answer_to(second)["message_id"]
    refused, retried, _ = [call for call in telegram.calls_of("sendMessage") if call["chat_id"] == chat["id"]]
    assert retried["time"] - refused["time"] >= 2


def test_a_long_429_drops_the_reply_and_bounds_what_waits(standin, start):
    daemon = start().connected()
    standin.fail("sendMessage", too_many_requests(3600))
    standin.say("> 0", supergroup(1))
    daemon.wait_for("dropped a reply")
    for number in range(70):
        standin.say(f"> {number}", supergroup(1), user(2 + number))
        assert standin.ask("> 1", sender=user(2 + number)) == "1"  # the same user, so the one before has been evaluated
    assert "too many replies are waiting" in daemon.log
    assert daemon.stop() == 0
    assert sum(call["chat_id"] == supergroup(1)["id"] for call in standin.calls_of("sendMessage")) == 1


def test_a_refused_reply_is_not_sent_again(telegram, chat):
    telegram.fail("sendMessage", ApiError(403, "Forbidden: bot was kicked"), ApiError(400, "Bad Request: TOPIC_CLOSED"))
    refused = [telegram.say("> 1", chat), telegram.say("> 2", chat)]
    assert telegram.ask("> 3", chat) == "3"
    assert not any(map(telegram.answers_to, refused))


def test_a_reply_outlasts_a_broken_connection_and_a_bad_gateway(telegram, chat):
    telegram.fail("sendMessage", HANG_UP, (502, f"<p>No route for /bot{TOKEN}/sendMessage</p>"))
    assert telegram.ask("> 1", chat) == "1"


def test_409_is_explained_and_outlasted(telegram, daemon):
    telegram.fail("getUpdates", CONFLICT, CONFLICT)
    daemon.wait_for("Another program is using this token")
    assert telegram.ask("> 1") == "1"


def test_polling_outlasts_429_and_a_proxy_s_nonsense(telegram):
    telegram.fail("getUpdates", too_many_requests(1), (404, "Not Found"), (200, f"<p>Log in to see {TOKEN}</p>"))
    assert telegram.ask("> 1") == "1"


def test_the_network_may_be_down_at_the_start_and_later(standin, start):
    standin.webhook = True
    standin.fail("setMyCommands", too_many_requests(3600))
    standin.go_down()
    daemon = start()
    daemon.wait_for("could not log in")
    standin.come_up()
    standin.ask("/let n = 0")
    standin.fail("sendMessage", HANG_UP)  # the loss begins in the middle of a reply
    running = standin.say("/let n += 1")
    daemon.wait_for("could not reply")
    standin.go_down()
    meanwhile = standin.say("> n")
    daemon.wait_for("could not fetch updates")
    standin.come_up()
    assert standin.answer_to(running)["text"].startswith("Defined")
    assert standin.answer_to(meanwhile)["text"] == "1"
    standin.go_down()
    assert daemon.stop() == 0


def test_a_proxy_is_taken_from_the_environment(standin, start):
    with StandIn() as proxy:  # which answers the requests itself
        start(environment={"http_proxy": proxy.url, "no_proxy": ""})
        assert proxy.ask("> 1") == "1"
    assert not standin.calls


def test_a_backlog_is_skipped_but_for_its_last_moments(standin, start):
    for number in range(250):
        standin.say(f"/let old = {number}", date=int(time.time()) - 3600)
    recent = standin.say("> 'old' in globals()", date=int(time.time()) - 5)
    daemon = start()
    assert standin.answer_to(recent)["text"] == "False"
    assert len(standin.calls_of("sendMessage")) == 1
    assert daemon.log.count("skipping old requests") == 1


def test_update_ids_may_start_again_after_a_quiet_time(telegram):
    telegram.ask("> 1")
    telegram.wait(lambda: not telegram.pending)
    telegram.fail("getUpdates", {"ok": True, "result": []})
    telegram.wait(lambda: "offset" not in telegram.calls_of("getUpdates")[-1])
    telegram.update_ids = itertools.count(1)
    assert telegram.ask("> 2") == "2"


def test_a_wrong_token_ends_the_daemon_with_the_reason(standin, start):
    standin.revoke_token()
    daemon = start()
    assert daemon.process.wait(60) != 0
    assert "Telegram rejected the token" in daemon.log


def test_401_while_running_ends_the_daemon_with_the_reason(standin, start):
    daemon = start()
    assert standin.ask("> 1") == "1"
    standin.revoke_token()
    assert daemon.process.wait(60) != 0
    assert "Telegram rejected the token" in daemon.log


def test_401_leaves_the_other_adapters_running(standin, start):
    port = free_port()
    daemon = start(web={"port": port})
    assert standin.ask("> 1") == "1"
    standin.revoke_token()
    daemon.wait_for("Telegram rejected the token")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/eval", b'{"code": "6 * 7"}')
    request.add_header("Content-Type", "application/json")
    with direct.open(request) as response:
        assert b'"42"' in response.read()


def test_sigterm_finishes_what_is_running_and_nothing_runs_twice(standin, start):
    first = start()
    standin.ask("/let n = 0")
    running = standin.say("/let n += time.sleep(1) or 1")
    standin.ask("> 1", sender=user(2))
    assert first.stop() == 0
    assert [answer["text"][:7] for answer in standin.answers_to(running)] == ["Defined"]
    start()
    assert standin.ask("> n") == "1"
