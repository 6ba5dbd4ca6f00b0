import base64
import itertools
import json
import random
import socket
import zlib

import msgspec
import pytest

from evalbot.adapters.web import api, snekbox
from tests.adapters.web.client import STOPPED, answer_on
from tests.daemon import Server
from tests.support import ROOT, bare_python, wait_until


def test_a_one_off_gives_its_result_and_leaves_nothing(server):
    result = server.evaluate("print('hi'); x = [1, 2]; x")
    assert (result["status"], result["output"], result["value"], result["data"]) == ("ok", "hi\n", "[1, 2]", [1, 2])
    assert server.evaluate("x")["error"].startswith("NameError")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("1/0", "error"),
        ("import ssl", "rejected"),
        ("while True: print(1)", "output_limit"),
        ("#" * 70_000, "rejected"),
    ],
    ids=lambda text: text[:20],
)
def test_every_status_is_a_200(server, code, status):
    assert server.evaluate(code)["status"] == status


def test_inputs_are_bound(server):
    assert server.post("eval", code="price * 2", inputs={"price": 21}).json["data"] == 42


@pytest.mark.parametrize("in_session", [False, True])
def test_files_stdin_inputs_and_a_time_limit(server, session, in_session):
    def evaluate(code, **fields):
        return server.post("eval", code=code, session=session if in_session else None, **fields).json

    code = "open('out', 'w').write(open('in/a').read() + input() + end); exit(3)"
    result = evaluate(code, files={"in/a": "YQ=="}, stdin="b\n", inputs={"end": "c"})
    assert (result["files"], result["exit_code"]) == ({"out": "YWJj"}, 3)
    assert evaluate("time.sleep(60)", time_limit=0.2)["status"] == "timeout"
    assert "inside the working folder" in evaluate("1", files={"../a": ""})["error"]


def test_a_whole_cell_is_never_incomplete(server, session):
    assert (
        server.post("eval", code="for i in 1, 2:\n    print(i)", session=session, whole=True).json["output"] == "1\n2\n"
    )
    assert "never closed" in server.post("eval", code="print(", session=session, whole=True).json["error"]


def test_thirty_megabytes_go_in_and_come_out(server):
    content = random.Random(0).randbytes(30_000_000)
    files = {"a": base64.b64encode(content).decode()}
    result = server.post("eval", code="os.rename('a', 'b')", files=files).json
    assert result["files"] == {"b": files["a"]}


@pytest.mark.parametrize("spelling", [{"/": "\\/"}, {"+": "\\u002b", "A": "\\u0041"}, {"Q": "Q\\n"}])
def test_base64_may_be_escaped_as_json_allows(server, spelling):
    content = random.Random(1).randbytes(3_000_001)
    text = base64.b64encode(content).decode().translate(str.maketrans(spelling))
    body = f'''{{"code": "zlib.crc32(open('a', 'rb').read())", "files": {{"a": "{text}"}}}}'''
    assert server.request("POST", "/api/eval", body.encode()).json["data"] == zlib.crc32(content)


def test_the_python_can_be_chosen(config):
    with Server("--config", config(f"sandbox: {{pythons: {{new: {bare_python('3.15')}}}}}")) as server:
        default, new = server.request("GET", "/api/info").json["pythons"]
        code, session = "sys.version_info.minor", server.session()
        assert server.post("eval", code=code, python=new).json["data"] == 15
        assert server.post("eval", code=code, python=new, session=session).json["data"] == 15
        assert server.evaluate(code, session)["data"] == 15
        assert server.post("eval", code=code, python=default, session=session).status == 409


def test_a_seed_repeats_a_sessions_random_numbers(server):
    def draw(**fields):
        session = server.post("sessions", **fields).json["id"]
        server.post("eval", code="random.random(); time.sleep(60)", session=session, time_limit=0.2)
        drawn = [server.evaluate("random.random()", session)["data"] for _ in range(2)]
        server.request("DELETE", f"/api/sessions/{session}")
        return drawn

    plain = random.Random(7)
    assert draw(seed=7) == [plain.random(), plain.random()] != draw()


class TestALineWithAnId:
    def test_it_runs_once_however_often_it_is_sent(self, server, session):
        server.evaluate("n = 0", session)
        body = {"code": "time.sleep(0.2); n += 1; n", "session": session, "line": "a"}
        connections = [server.send("POST", "/api/eval", body) for _ in range(3)]
        assert [answer_on(each).json["data"] for each in connections] + [server.post("eval", **body).json["data"]] == [
            1
        ] * 4
        assert server.post("eval", **body | {"code": "2"}).status == 409
        server.post("eval", code="0", session=session, line="b")
        assert "already run" in server.post("eval", **body).json["error"]
        assert server.evaluate("n", session)["data"] == 1

    def test_it_outlives_its_connection(self, server, session):
        code = "print('a'); x = input(); print('b'); x + input()"
        with server.stream(code, session, line="a") as stream:
            stream.until("prompt")
        first = stream.event["event"]
        assert server.post("input", session=session, text="1", event=first).status == 204
        with server.stream(code, session, line="a", after=first) as stream:
            stream.until("prompt")
            assert server.post("input", session=session, text="1", event=first).status == 409
            server.post("input", session=session, text="2", event=stream.event["event"])
            assert (stream.until("result")["value"], stream.output) == ("'12'", "b\n")

    def test_a_stop_hits_it_alone_even_before_it_comes(self, server, session):
        with server.stream("input()", session, line="a") as stream:
            stream.until("prompt")
            server.post("stop", session=session, line="b")
            server.post("input", session=session, text="on")
            assert stream.until("result")["value"] == "'on'"
        assert server.post("eval", code="x = 1", session=session, line="b").json["error"] == STOPPED


def test_a_body_saved_on_windows_is_read(server):
    body = '{"code": "x = 1\\r\\nx + 1"}\r\n'.encode("utf-8-sig")
    assert server.request("POST", "/api/eval", body).json["value"] == "2"


def test_results_are_strict_json(server):
    body = server.post("eval", code="[float('nan'), 10**5000, '\\ud800', b'\\0', {1: 2}]").body
    assert json.loads(body, parse_constant=pytest.fail)["status"] == "ok"


def test_the_largest_source_fits_in_a_body(server):
    assert server.evaluate(f"len('{'я' * 32_000}')")["value"] == "32000"


def test_sessions_keep_their_own_names_until_deleted(server, session):
    other = server.session()
    server.evaluate("x = 41", session)
    assert server.evaluate("x + 1", session)["value"] == "42"
    assert server.evaluate("x", other)["error"].startswith("NameError")
    assert len(other) >= 32 and other != session
    assert server.request("DELETE", f"/api/sessions/{other}").status == 204
    for answer in server.post("eval", code="1", session=other), server.request("GET", f"/api/sessions/{other}"):
        assert (answer.status, answer.json) == (404, {"error": "this session has expired: it was deleted"})


def test_an_unfinished_line_says_what_is_open(server, session):
    result = server.evaluate("class Foo:", session)
    assert (result["status"], result["indent"], result["block"]) == ("incomplete", 1, "class")


def test_lines_sent_at_once_all_run(server, session):
    server.evaluate("n = 0", session)
    connections = [server.send("POST", "/api/eval", {"code": "n += 1; n", "session": session}) for _ in range(10)]
    assert sorted(answer_on(connection).json["data"] for connection in connections) == list(range(1, 11))


def test_completion(server, session):
    server.evaluate("velocity = 1", session)
    assert server.post("complete", session=session, text="1 + velo").json == {"completions": ["velocity"]}


def test_input_is_asked_after_the_output_before_it(server, session):
    with server.stream("print('hello'); input('name? ') * 2", session) as stream:
        assert (stream.until("prompt"), stream.output) == ("name? ", "hello\n")
        assert server.post("input", session=session, text="ab").status == 204
        assert stream.until("result")["value"] == "'abab'"
    assert server.post("input", session=session, text="late").status == 409


def test_input_ends_with_null_or_without_a_stream(server, session):
    with server.stream("input()", session) as stream:
        stream.until("prompt")
        server.post("input", session=session, text=None)
        assert stream.until("result")["error"].startswith("EOFError")
    assert server.evaluate("input()", session)["error"].startswith("EOFError")


@pytest.mark.parametrize(("code", "event"), [("while True: pass\n", "output"), ("input()", "prompt")])
class TestALineThatWouldNotEnd:
    @pytest.fixture
    def stream(self, server, session, code, event):
        server.evaluate("x = 1", session)
        with server.stream(f"x = 2\nprint(x, flush=True)\n{code}", session) as stream:
            stream.until(event)
            yield stream

    def test_stop_undoes_it(self, server, session, stream):
        assert server.post("stop", session=session).status == 204
        assert stream.until("result")["error"] == f"{STOPPED}; this line was undone"
        assert server.evaluate("x", session)["value"] == "1"

    def test_a_dropped_connection_stops_it(self, server, session, stream):
        stream.close()
        wait_until(lambda: server.metric("evalbot_running") == 0 and server.metric("evalbot_live_states") == 1)
        assert server.post("input", session=session, text="").status == 409
        assert server.evaluate("x", session)["value"] == "1"

    def test_deleting_the_session_stops_it(self, server, session, stream):
        server.request("DELETE", f"/api/sessions/{session}")
        assert (stream.until("error"), stream.event["status"]) == ("this session has expired: it was deleted", 404)
        wait_until(lambda: server.metric("evalbot_live_states") == 0)


def test_a_new_line_ends_an_unanswered_input(server, session):
    with server.stream("input()", session) as forgotten:
        forgotten.until("prompt")
        assert server.evaluate("1 + 1", session)["value"] == "2"
        assert forgotten.until("result")["error"] == f"{STOPPED}; this line was undone"


def test_a_dropped_connection_stops_a_one_off(server):
    connection = server.send("POST", "/api/eval", {"code": "while True: pass"})
    wait_until(lambda: server.metric("evalbot_running") == 1)
    connection.close()
    wait_until(lambda: server.metric("evalbot_running") == 0)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "truncated"),
        (b"code=1", 400, "malformed"),
        (b"[]", 400, "Expected `object`"),
        (b"{}", 400, "`code`"),
        (b'{"code": 1}', 400, "$.code"),
        (b'{"code": "1", "sesion": "a"}', 400, "`sesion`"),
        (b'{"code": "\xff"}', 400, "UTF-8"),
        (b'{"code": "1", "line": "a"}', 400, "needs a `session`"),
        (b'{"code": "1", "time_limit": 121}', 400, "limit of 120"),
        (b'{"code": "1", "time_limit": 0}', 400, "time_limit"),
        (b'{"code": "1", "python": "/bin/sh"}', 400, "no Python called"),
        (b'{"code": "1", "files": {"a": "abc"}}', 400, "base64"),
        (b'{"code": "1", "files": {"a": "ab?d"}}', 400, "base64"),
        (b'{"code": "1", "files": {"a": 123456}}', 400, "base64"),
        (b'{"code": "1", "inputs": {"a": ' + b"[" * 100_000, 400, "nested"),
        (b'{"code": "1", "session": ""}', 404, "expired"),
        (b"[" + b"0," * 300_000, 413, "262,144 commas"),
        (iter([b" " * 1_000_000] * 90), 413, "89,740,629"),
    ],
    ids=itertools.count(),
)
def test_a_bad_body_is_refused_with_its_cause(server, body, status, cause):
    answer = server.request("POST", "/api/eval", body)
    assert answer.status == status
    assert cause in answer.json["error"]


def test_damaged_bodies_never_fail_the_server(server, session):
    chance = random.Random(5)
    for _ in range(200):
        path, fields = chance.choice([("eval", {"code": "a", "inputs": {"a": [1.5, {}]}}), ("complete", {"text": "a"})])
        body = bytearray(json.dumps(fields if path == "eval" else {**fields, "session": session}).encode())
        body[chance.randrange(len(body))] = chance.choice(b'\0\xff\\"{}[],:e-9')
        answer = server.request("POST", f"/api/{path}", bytes(body))
        assert answer.status == 200 or (answer.status in (400, 404) and answer.json["error"]), body


def test_unknown_requests_get_json(server):
    assert server.request("GET", "/static/../adapter.py").status == 404
    answer = server.request("GET", "/api/eval")
    assert (answer.status, answer.headers["Allow"]) == (405, "POST")
    assert "not allowed" in answer.json["error"]


def test_broken_http_is_refused_and_not_logged(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /api/sessions/an-id HTTP/9x\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "an-id" not in server.log


def test_metrics_count_evaluations(server, session):
    def read():
        return server.metric("evalbot_evaluations_total", status="error"), server.metric(
            "evalbot_evaluation_seconds_count"
        )

    errors, count = read()
    server.evaluate("1/0")
    server.evaluate("1", session)
    assert read() == (errors + 1, count + 2)
    assert (server.metric("evalbot_sessions"), server.metric("evalbot_live_states")) == (1, 1)


def test_the_schema_describes_the_server(server, session):
    schema = server.request("GET", "/openapi.json").json
    described = schema["components"]["schemas"]
    assert described["Result"]["properties"].keys() == server.evaluate("1").keys()
    for body in api.Evaluate, api.Open, api.Complete, api.Input, api.Interrupt, api.Transcript, api.Entry, snekbox.Job:
        fields = msgspec.structs.fields(body)
        assert described[body.__name__]["properties"].keys() == {field.name for field in fields}
        assert described[body.__name__]["required"] == [field.name for field in fields if field.required]
    manual = (ROOT / "docs/web.md").read_text()
    for path, methods in schema["paths"].items():
        allowed = server.request("PUT", path.format(id=session)).headers["Allow"].lower().split(",")
        assert set(allowed) - {"head"} == methods.keys() - {"parameters"}
        assert path.format(id="ID") in manual
