import base64
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.web.client import answer_on
from tests.adapters.web.cluster import cluster
from tests.support import wait_until


@pytest.fixture(scope="module")
def replicas():
    with cluster("--requests-per-minute", 20) as running:
        yield running


def test_killing_a_replica_under_load_loses_only_its_sessions():
    with cluster("--requests-per-minute", 0) as (front, a, _), ThreadPoolExecutor(8) as threads:
        sessions = [front.session() for _ in range(6)]
        for session in sessions:
            front.evaluate(f"me = {session!r}", session)
        lost, kept = ([session for session in sessions if session.startswith(name)] for name in ("a.", "b."))
        assert lost and kept
        answered, done = [], threading.Event()

        def load(padding):
            for number in itertools.count():
                assert front.evaluate(f"time.sleep(0.02); {number} + 1 #{padding}")["data"] == number + 1
                answered.append(number)
                if done.is_set():
                    return

        def use_survivors():
            for session in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(kept)):
                assert front.evaluate("me", session)["data"] == session

        def carry_on():
            enough = len(answered) + 100
            wait_until(lambda: len(answered) > enough or any(worker.done() for worker in workers), 90)

        workers = [threads.submit(load, padding) for padding in ["", "я" * 30_000] * 3]
        workers.append(threads.submit(use_survivors))
        try:
            cut_off = front.send("POST", "/api/eval", {"code": "time.sleep(100)", "session": lost[0]})
            carry_on()
            wait_until(lambda: a.metric("evalbot_running") > 1)
            a.process.kill()
            told = [answer_on(cut_off), *(front.post("eval", code="me", session=session) for session in lost)]
            carry_on()
        finally:
            done.set()
        for worker in workers:
            worker.result()
        told += [front.request("GET", f"/api/sessions/{session}") for session in lost]
        assert all(answer.status == 404 and "expired" in answer.json["error"] for answer in told), told
        assert [front.evaluate("me", session)["data"] for session in kept] == kept
        assert front.session().startswith("b.")


def test_every_request_of_a_session_reaches_its_replica(replicas):
    front, *_ = replicas
    for session in [front.session() for _ in range(4)]:
        with front.stream("answer = input()", session) as stream:
            stream.until("prompt")
            front.post("input", session=session, text="yes")
            stream.until("result")
        assert front.evaluate(f"answer #{'я' * 30_000}", session)["data"] == "yes"
        assert front.post("complete", session=session, text="answ").json["completions"] == ["answer"]
        assert front.request("DELETE", f"/api/sessions/{session}").status == 204


@pytest.mark.parametrize("accept", ["application/json", "application/x-ndjson"])
def test_leaving_stops_an_evaluation_behind_the_proxy(replicas, accept):
    front, a, b = replicas
    body = {"code": "time.sleep(100)", "session": front.session()}
    connection = front.send("POST", "/api/eval", body, {"Accept": accept})
    wait_until(lambda: a.metric("evalbot_running") + b.metric("evalbot_running") == 1)
    connection.close()
    wait_until(lambda: a.metric("evalbot_running") + b.metric("evalbot_running") == 0)


def test_rate_limits_see_the_real_client(replicas):
    front, *_ = replicas
    noisy = front.elsewhere("127.0.0.3")
    invented = ({"X-Forwarded-For": f"192.0.2.{number}"} for number in range(70))
    assert 429 in [noisy.request("POST", "/api/eval", {"code": "1"}, headers).status for headers in invented]
    assert all(front.evaluate("1")["ok"] for _ in range(10))


def test_a_body_larger_than_the_proxys_buffer_reaches_its_session(replicas):
    front, *_ = replicas
    files = {"a.bin": base64.b64encode(bytes(2_000_000)).decode()}
    for session in [front.session() for _ in range(4)]:
        answer = front.post("eval", session=session, code="len(open('a.bin').read())", files=files)
        assert answer.json.get("data") == 2_000_000, answer.json
