import subprocess

import pytest
from aiohttp.test_utils import make_mocked_request

from evalbot.adapters.web.access import AccessControl, Refusal
from evalbot.adapters.web.config import WebConfig
from tests.adapters.web.client import TOKEN, Client, answer_on
from tests.daemon import Server
from tests.support import EVALBOT, free_port, wait_until


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example", "Origin": "http://localhost.rebound.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(server, headers, status):
    assert server.request("POST", "/api/eval", {"code": "1"}, headers).status == status


def test_the_page_has_a_strict_policy(server):
    policy = server.request("GET", "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "*" not in policy


def test_a_token_guards_all_but_the_page():
    with Server("--allow-host", "Python.example", token=TOKEN) as server:
        for header in "", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer \xff":
            stranger = Client(server.port, {"Authorization": header})
            answers = stranger.post("eval", code="1"), stranger.post("sessions"), stranger.request("GET", "/metrics")
            assert [answer.status for answer in answers] == [401] * 3
        assert stranger.request("GET", "/").status == 200
        site = {"Host": "python.example", "Origin": "https://python.example"}
        assert server.request("POST", "/api/eval", {"code": "1"}, site).status == 200
        assert TOKEN not in server.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--host 192.0.2.1", "--public"),
        ("--trust-proxy 127.0.0.1", "--public"),
        ("--token hunter2", "16 to 256"),
        ("--port 70000", "port"),
        ("--public --trust-proxy nonsense", "nonsense"),
        ("--allow-host https://a.example", "bare name"),
        ("--config /no/such/file", "No such file"),
    ],
)
def test_unsafe_or_wrong_flags_are_refused(flags, cause):
    done = subprocess.run([EVALBOT, "serve", *flags.split()], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert cause in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "python.example"])
def test_other_addresses_need_a_token_or_public(host):
    with pytest.raises(ValueError, match="token"):
        WebConfig(host=host)
    assert WebConfig(host=host, public=True).exposed


def test_an_exposed_server_answers_to_addresses_but_not_to_strange_names():
    access = AccessControl(WebConfig(host="0.0.0.0", public=True))
    access.check_site(make_mocked_request("GET", "/", {"Host": "192.0.2.1:8080", "Origin": "http://192.0.2.1:8080"}))
    with pytest.raises(Refusal, match="--allow-host"):
        access.check_site(make_mocked_request("GET", "/", {"Host": "rebound.example:8080"}))


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("192.0.2.1", "192.0.2.9", "192.0.2.1"),
        ("10.0.0.1", "192.0.2.9, 192.0.2.1, 10.0.0.2", "192.0.2.1"),
        ("10.0.0.1", "192.0.2.1:5000", "192.0.2.1"),
        ("10.0.0.1", "::ffff:192.0.2.1", "192.0.2.1"),
        ("10.0.0.1", "2001:db8::1:2", "2001:db8::/64"),
        ("10.0.0.1", "192.0.2.9, nonsense", "10.0.0.1"),
    ],
)
def test_only_trusted_proxies_name_the_client(peer, forwarded, client):
    access = AccessControl(WebConfig(public=True, trusted_proxies=("10.0.0.0/8",)))
    request = make_mocked_request("GET", "/", {"X-Forwarded-For": forwarded}).clone(remote=peer)
    assert access.client(request) == client


def test_a_taken_port_is_a_clear_error(server):
    done = subprocess.run([EVALBOT, "serve", "--port", str(server.port)], capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "in use" in done.stderr and "Traceback" not in done.stderr


def test_the_daemon_serves_too_and_stops_politely(config):
    port = free_port()
    with Server(port=port, command=["run", "--config", config(f"web: {{port: {port}}}")]) as server:
        with server.stream("input()", server.session()) as waiting:
            waiting.until("prompt")
            one_off = server.send("POST", "/api/eval", {"code": "time.sleep(2); 7"})
            wait_until(lambda: server.metric("evalbot_running") == 1)
            server.process.terminate()
            assert "the server stopped" in waiting.until("error")
        assert answer_on(one_off).json["value"] == "7"
        assert server.process.wait(30) == 0
