"""`evalbot run`, as installed."""

import json
import os
import pty
import resource
import select
import signal
import socket
import subprocess
import sys
import termios
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.adapters.irc.client import Client
from tests.adapters.irc.servers import Ngircd
from tests.daemon import Daemon, launch
from tests.sandbox.processes import in_session, stat_of
from tests.support import EVALBOT, free_port, wait_until


@pytest.fixture
def configured(tmp_path):
    def configured(text):
        (tmp_path / "config.yaml").write_text(text)
        return "--config", str(tmp_path / "config.yaml")

    return configured


def run(*arguments, text=b"", **options):
    return subprocess.run([EVALBOT, "run", *arguments], input=text, capture_output=True, timeout=120, **options)


def ask(daemon, line):
    daemon.stdin.write(line + b"\n")
    return daemon.stdout.readline()


@pytest.mark.quick
def test_piped_input_is_answered_in_order_completely_and_at_any_rate():
    lines = ["@let n = 1000", "chatter", "", *(f"> n + {number}" for number in range(300))]
    done = run(text="\n".join(lines).encode())
    defined, *answers = done.stdout.decode().splitlines()
    assert defined.startswith("Defined n")
    assert answers == [str(1000 + number) for number in range(300)]
    assert (done.returncode, done.stderr) == (0, b"")


def test_any_bytes_in_a_file_get_one_line_each(tmp_path):
    lines = [b"\xef\xbb\xbf> 1", "> 'é'".encode(), b"> '\xff'", b"> 1" + b" " * 10**7 + b"+ 1", b"> print('a\\nb')"]
    (tmp_path / "input").write_bytes(b"\r\n".join(lines))
    with (tmp_path / "input").open("rb") as file:
        done = run(text=None, stdin=file, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    one, accented, undecodable, long, two_lines = done.stdout.decode().splitlines()
    assert (one, accented, two_lines) == ("1", "'é'", "→ a ⏎ b")
    assert "Error" in undecodable and "source limit" in long


@pytest.mark.quick
def test_definitions_outlast_a_restart_and_the_config_sets_the_limits(configured):
    flags = configured("definitions: kept\nsandbox: {output_limit: 100}\ndefinition_limits: {file_mb: 0.001}")
    run(*flags, text=b"@let a = 1\n@let b = a + 1\n@undefine a\n")
    done = run(*flags, text=b"> b\n> print('x' * 200)\n@let c = '" + b"x" * 2000 + b"'")
    value, flood, large = done.stdout.decode().splitlines()
    assert value == "2" and "output limit" in flood and "size limit" in large


def test_check_only_validates(configured, tmp_path):
    done = run(*configured("definitions: kept"), "--check", text=b"> 1+1")
    assert (done.returncode, done.stdout) == (0, b"The configuration is valid.\n")
    assert not (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("chat: {rate: 1}", b"config.yaml:1: chat.rate: unknown key"),
        ("sandbox: {prelude: 1/0}", b"sandbox: the prelude failed"),
        ("definitions: config.yaml/kept", b"definitions: cannot use the folder"),
    ],
)
def test_a_wrong_config_exits_with_its_cause(configured, config, message):
    done = run(*configured(config))
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("arguments", [["--check"], ["config.yaml"], ["--config", "/no/such/file"]])
def test_wrong_usage_exits_with_2(arguments):
    done = run(*arguments)
    assert done.returncode == 2 and done.stderr and b"Traceback" not in done.stderr


def test_sigterm_finishes_what_is_running(configured):
    with launch("run", *configured("log_level: debug")) as daemon:
        daemon.stdin.write(b"> time.sleep(1) or 42\n> 43\n")
        assert b"asks for eval" in daemon.stderr.readline()
        daemon.terminate()
        assert daemon.stdout.read() == b"42\n"
        assert daemon.wait(30) == 0


def test_a_second_signal_does_not_wait(configured):
    with launch("run", *configured("log_level: debug\nsandbox: {time_limit: 600}")) as daemon:
        daemon.stdin.write(b"> time.sleep(500)\n")
        daemon.stderr.readline()
        daemon.terminate()
        assert b"finishing" in daemon.stderr.readline()
        daemon.send_signal(signal.SIGINT)
        assert daemon.wait(60) == 0
        assert daemon.stderr.read() == b""


def test_an_idle_console_raises_its_descriptor_limit_and_leaves_on_sigterm():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with launch("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))) as daemon:
        assert ask(daemon, b"> 1+1") == b"2\n"
        limits = Path(f"/proc/{daemon.pid}/limits").read_text()
        assert limits.partition("Max open files")[2].split()[:2] == [str(hard), str(hard)]
        daemon.terminate()
        assert daemon.wait(30) == 0


def test_the_sandbox_and_the_definitions_are_rebuilt_if_their_processes_die():
    with launch("run") as daemon:
        assert ask(daemon, b"@let a = 42").startswith(b"Defined")
        stats = {int(name): stat_of(name) for name in os.listdir("/proc") if name.isdigit()}
        (keeper,) = [pid for pid, stat in stats.items() if stat and int(stat[1]) == daemon.pid]
        for pid in in_session(keeper):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not in_session(keeper))
        assert ask(daemon, b"> a") == b"42\n"


def test_a_reader_that_leaves_ends_the_console_quietly():
    with launch("run") as daemon:
        daemon.stdout.close()
        daemon.stdin.write(b"> 1\n")
        assert daemon.wait(60) == 0
        assert daemon.stderr.read() == b""


def test_unused_adapters_are_not_imported():
    script = "import sys; from evalbot.cli.run import main; main([]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], input=b"> 1\n", capture_output=True, timeout=120)
    modules = set(done.stdout.decode().split())
    assert "evalbot.chat.bot" in modules
    assert not modules & {"aiohttp", "telegram", "httpx", "irc", "prompt_toolkit", "hypothesis", "RestrictedPython"}


def test_one_adapters_failure_leaves_the_others_running(configured):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.create_server(("127.0.0.1", 0)) as server:
        web = f"web: {{port: {taken.getsockname()[1]}}}\n"
        irc = f"irc: [{{host: 127.0.0.1, port: {server.getsockname()[1]}, tls: false}}]"
        alone = run(*configured(web))
        assert alone.returncode == 1 and b"web has stopped" in alone.stderr
        with launch("run", *configured(web + irc)) as daemon:
            assert any(b"web has stopped" in line for line in daemon.stderr)
            server.settimeout(60)
            with server.accept()[0] as connection, connection.makefile("rb") as heard:
                connection.sendall(b"PING :still-here\r\n")
                assert any(b"still-here" in line for line in heard)


def test_the_web_is_served_while_a_network_is_down(configured):
    port = free_port()

    def healthy():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{port}/healthz?only=web") as response:
                return response.status == 200
        except OSError:
            return False

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        irc = f"irc: [{{host: 127.0.0.1, port: {refusing.getsockname()[1]}, tls: false}}]"
        with launch("run", *configured(f"web: {{port: {port}}}\n{irc}")) as daemon:
            wait_until(healthy, 60)
            daemon.terminate()
            assert daemon.wait(60) == 0


def test_web_visitors_cannot_take_the_room_that_chat_needs():
    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, **body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/api/{path}", json.dumps(body).encode(), headers)
        with suppress(OSError), opener.open(request, timeout=60) as response:
            return json.load(response)

    sections = {"web": {"port": port}, "sandbox": {"max_states": 1}}
    with Ngircd() as server, Daemon(server.network(), **sections) as daemon, Client(server.port, "alice") as alice:
        daemon.wait_for("joined")
        wait_until(lambda: post("eval", code="1"))
        assert post("eval", code="x = 1", session=post("sessions")["id"])["status"] == "ok"
        alice.join("#test")
        assert alice.ask("#test", "@let y = 2").startswith("Defined")


def test_on_a_terminal_replies_have_lines_and_ctrl_c_stops_only_the_evaluation(configured):
    keyboard, terminal = pty.openpty()

    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([keyboard], [], [], 60)[0], seen
            seen += os.read(keyboard, 1)

    flags = configured("log_level: debug\nsandbox: {time_limit: 600}")
    with launch("run", *flags, stdin=terminal, stdout=terminal, env=os.environ | {"TERM": "dumb"}) as daemon:
        for line, reply in (b"> print(6*7); 6*8", b"42\r\n48"), (b"@nosuch", b"That gets no reply"):
            expect(b"you:")
            os.write(keyboard, line + b"\r")
            expect(reply)
        expect(b"you:")
        os.write(keyboard, b"> time.sleep(500)\r")
        for _ in range(2):
            assert b"asks for eval" in daemon.stderr.readline()
        daemon.send_signal(signal.SIGINT)
        expect(b"Stopped")
        expect(b"you:")
        wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ICANON)  # or the terminal would take the key
        os.write(keyboard, b"\x04")
        assert daemon.wait(60) == 0
    os.close(keyboard)
    os.close(terminal)
