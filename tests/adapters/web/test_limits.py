import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import IncompleteRead

import pytest

from evalbot.adapters.web.limits import MAX_CONNECTIONS_PER_ADDRESS, MAX_WAITING, MAX_WAITING_PER_CLIENT
from tests.daemon import Server
from tests.support import wait_until

SLEEP = {"code": "time.sleep(100)"}


def assert_overloaded(answer, status, cause):
    assert answer.status == status
    assert cause in answer.json["error"]
    assert int(answer.headers["Retry-After"]) >= 1


def test_a_class_behind_one_address_can_all_sit_at_input(server):
    sessions = [server.session() for _ in range(30)]
    with ExitStack() as stack:
        streams = [stack.enter_context(server.stream("int(input()) * 2", session)) for session in sessions]
        for stream in streams:
            stream.until("prompt")
        assert server.evaluate("1 + 1")["value"] == "2"
        for number, session in enumerate(sessions):
            server.post("input", session=session, text=str(number))
        assert [stream.until("result")["value"] for stream in streams] == [str(number * 2) for number in range(30)]
    for session in sessions:
        server.request("DELETE", f"/api/sessions/{session}")


def test_floods_are_refused_and_starve_nobody(config):
    with Server("--config", config("sandbox: {max_running: 4, time_limit: 120}")) as server, ExitStack() as stack:

        def flood(client, count, waiting):
            for _ in range(count):
                stack.enter_context(closing(client.send("POST", "/api/eval", SLEEP)))
            wait_until(lambda: server.metric("evalbot_queue_depth") == waiting)

        flood(server, 2 + MAX_WAITING_PER_CLIENT, waiting=MAX_WAITING_PER_CLIENT)
        assert_overloaded(server.post("eval", code="1"), 429, "your address")
        assert server.evaluate("1", server.session())["ok"]
        assert server.elsewhere("127.0.0.2").evaluate("1")["ok"]

        # The same address fills its share with a session, and still leaves room.
        stack.enter_context(server.stream(SLEEP["code"], server.session())).until("started")
        stack.enter_context(closing(server.send("POST", "/api/eval", {**SLEEP, "session": server.session()})))
        wait_until(lambda: server.metric("evalbot_queue_depth") == MAX_WAITING_PER_CLIENT + 1)
        assert server.elsewhere("127.0.0.2").evaluate("1")["ok"]

        # Only many addresses together fill the server.
        for number in range(MAX_WAITING + 1):
            flood(server.elsewhere(f"127.0.1.{number + 1}"), 1, waiting=MAX_WAITING_PER_CLIENT + 1 + number)
        assert_overloaded(server.elsewhere("127.0.0.2").post("eval", code="1"), 503, "busy")

        stack.close()
        wait_until(lambda: server.metric("evalbot_queue_depth") == server.metric("evalbot_running") == 0)
        assert server.evaluate("1")["ok"]


def test_rates_and_session_counts():
    with Server("--requests-per-minute", 5, "--max-sessions", 3, "--max-sessions-per-address", 2) as server:
        other = server.elsewhere("127.0.0.2")
        noisy, quiet = server.session(), server.session()
        assert_overloaded(server.post("sessions"), 429, "2 sessions")
        other.session()
        assert_overloaded(other.post("sessions"), 503, "full")

        for session in None, noisy:
            for number in range(8):
                invented = {"X-Forwarded-For": f"192.0.2.{number}"}
                answer = server.request("POST", "/api/eval", {"code": "1", "session": session}, invented)
            assert_overloaded(answer, 429, "5 a minute")
        assert server.evaluate("1", quiet)["ok"]
        assert other.evaluate("1")["ok"]

        server.request("DELETE", f"/api/sessions/{noisy}")
        assert server.session()


def test_idle_sessions_expire_even_at_a_prompt_but_not_while_they_run(config):
    with Server("--config", config("web: {session_idle_minutes: 0.02}")) as server:
        with server.stream("input()", session := server.session()) as waiting:
            assert server.evaluate("time.sleep(2)", server.session())["ok"]
            assert "idle for" in waiting.until("error")
        assert "idle for 0.02 minutes" in server.post("eval", code="1", session=session).json["error"]
        wait_until(lambda: server.metric("evalbot_sessions") == server.metric("evalbot_live_states") == 0)


def test_memory_is_shared_out(config):
    def hold(client, megabytes):
        session = client.session()
        return session, client.post("eval", code=f"x = b'a' * ({megabytes} << 20)", session=session)

    with Server("--config", config("sandbox: {state_memory_mb: 160, memory_limit_mb: 80}")) as server:
        (largest, _), (small, _), (last, _) = (hold(server, megabytes) for megabytes in (55, 1, 30))
        assert "largest" in server.post("eval", code="1", session=largest).json["error"]
        assert server.evaluate("len(x) >> 20", small)["value"] == "1"
        assert server.evaluate("len(x) >> 20", last)["value"] == "30"

        assert hold(server.elsewhere("127.0.0.2"), 60)[1].status == 200
        session, answer = hold(server.elsewhere("127.0.0.3"), 60)
        assert_overloaded(answer, 503, "no room")
        with server.stream("x = b'a' * (60 << 20)", session) as stream:
            assert "no room" in stream.until("error")


def test_memory_held_at_a_prompt_counts_too(config):
    with (
        Server("--config", config("sandbox: {state_memory_mb: 160, memory_limit_mb: 80}")) as server,
        ExitStack() as stack,
    ):
        largest = server.session()
        for session, megabytes in (largest, 55), (server.session(), 30):
            stack.enter_context(server.stream(f"x = b'a' * ({megabytes} << 20); input()", session)).until("prompt")
        assert "largest" in server.request("GET", f"/api/sessions/{largest}").json.get("error", "")


def test_one_address_cannot_take_every_connection(server):
    def connect():
        return socket.create_connection(("127.0.0.1", server.port), 30, ("127.0.0.7", 0))

    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS_PER_ADDRESS):
            stack.enter_context(connect())
        assert stack.enter_context(connect()).recv(1) == b""
        assert server.is_up()
    wait_until(server.elsewhere("127.0.0.7").is_up)


def test_unread_replies_do_not_pile_up(server):
    with ExitStack() as stack:
        responses = []
        for _ in range(6):  # 24 MB each
            connection = stack.enter_context(closing(server.send("POST", "/api/eval", {"code": "'\\0' * 4_000_000"})))
            responses.append(connection.getresponse())
        with pytest.raises((IncompleteRead, ConnectionError)):
            responses[0].read()
        assert len(json.load(responses[-1])["data"]) == 4_000_000


def test_large_bodies_wait_for_memory_and_hold_up_nobody_else(config):
    body = {"code": "time.sleep(100)", "files": {"a": "A" * 1_000_000}}
    with Server("--config", config("sandbox: {scratch_mb: 1, time_limit: 120}")) as server:
        with closing(server.send("POST", "/api/eval", body)):
            wait_until(lambda: server.metric("evalbot_running") == 1)
            second = ThreadPoolExecutor().submit(server.post, "eval", **body | {"code": "1"})
            assert server.elsewhere("127.0.0.2").post("eval", **body | {"code": "1"}).json["ok"]
            assert server.evaluate("1")["ok"]
            assert not second.done()
        assert second.result().json["ok"]
