"""Running the bot without restarts: reloads, admins' and moderators' commands, the log, links, health and metrics."""

import re
import socket
import time

import pytest

from evalbot.service.listeners import MAX_CONNECTIONS
from tests.adapters.irc.checks import assert_unanswered
from tests.adapters.irc.client import HOST
from tests.adapters.irc.servers import Ngircd
from tests.daemon import Daemon
from tests.support import fetch, free_port, wait_until


@pytest.fixture
def start(enter):
    def start(*networks, **sections):
        daemon = enter(Daemon(*networks, **sections))
        daemon.wait_for("joined #test")
        return daemon

    return start


def restart(daemon):
    assert daemon.stop() == 0
    daemon.start()
    daemon.wait_for("joined #test")


def test_sighup_changes_channels_ignores_and_rates_on_the_same_connection(ngircd, start, connect):
    daemon = start(ngircd.network(channels=["#test", "#old"]), definitions=None)
    alice, eve = connect(ngircd, "alice", "#test", "#old", "#new"), connect(ngircd, "eve", "#test")
    assert alice.ask("#test", "@let kept = 7").startswith("Defined")
    channels = ["#test", {"name": "#new", "password": "new-secret"}]
    daemon.reload(irc=[ngircd.network(channels=channels, ignore=["eve"])])
    daemon.wait_for("left #old")
    daemon.wait_for("joined #new")
    assert alice.ask("#new", "> 'new-secret'") == "'new-secret'"
    assert_unanswered(alice, "#test", eve, "PRIVMSG #test :> 1")
    assert alice.ask("#test", "> kept") == "7"
    daemon.reload(chat={"requests_per_minute": 1})
    assert [alice.ask("#test", "> 1")[:9] for _ in range(2)] == ["1", "Slow down"]
    assert daemon.log.count("connected as") == 1
    assert "restart" not in daemon.log and "new-secret" not in daemon.log


def test_a_bad_file_changes_nothing_and_what_needs_a_restart_is_named(ngircd, start, connect):
    daemon = start(ngircd.network())
    alice = connect(ngircd, "alice", "#test")
    daemon.reload(irc=[ngircd.network(ignore=["alice"])], chat={"rate": 1})
    assert "nothing has changed" in daemon.log and "chat.rate: unknown key" in daemon.log
    assert alice.ask("#test", "> 1") == "1"
    networks = [ngircd.network(nick="other"), ngircd.network(name="second")]
    for times in 1, 2:
        daemon.reload(irc=networks, chat={}, sandbox={"time_limit": 1})
        assert daemon.log.count("needed for irc[test].nick, adding irc[second], sandbox.time_limit\n") == times
    assert alice.ask("#test", "> time.sleep(1.2) or 1") == "1"


def test_admins_join_part_and_ignore_and_it_outlasts_a_restart(inspircd, start, connect):
    boss, alice = connect(inspircd, "boss", "#test", "#old", "#new"), connect(inspircd, "alice", "#test")
    boss.register("correct-horse-battery")
    boss.send("MODE #new +k channel-key")
    daemon = start(inspircd.network(channels=["#test", "#old"]))
    assert boss.ask("#test", "@status") == "Only admins may use @status here."
    network = inspircd.network(channels=["#test", "#old"], admins=["boss"])
    daemon.reload(irc=[network])
    for command in "@join #x", "@part #test", "@reload", "@status":
        assert alice.ask("evalbot", command).startswith("Only admins")
    assert re.match(r"Up for \w+; irc/test is connected; 5 requests", boss.ask("#test", "@status"))
    assert boss.ask("#test", "@reload") == "Reloaded the configuration."
    assert boss.ask("#test", "@join #a,#b").startswith("Name one channel")
    assert boss.ask("#test", "@join #NEW channel-key") == "Joining #NEW"
    daemon.wait_for("joined #new")
    assert boss.ask("#old", "@part #OLD") == "Leaving #OLD"
    daemon.wait_for("left #old")
    assert boss.ask("evalbot", "@ignore alice") == "Ignoring alice everywhere"
    assert "channel-key" not in daemon.log

    restart(daemon)
    daemon.wait_for("joined #new")
    assert boss.ask("#new", "> 1") == "1"
    assert "#old" not in daemon.log
    alice.rename("alicia")
    assert_unanswered(boss, "#test", alice, "PRIVMSG #test :> 1", "PRIVMSG evalbot :> 1")
    assert boss.ask("#test", "@unignore alice") == "No longer ignoring alice everywhere"
    assert alice.ask("#test", "> 1") == "1"

    boss.send("KICK #new evalbot")
    daemon.wait_for("kicked")
    boss.ask("#test", "@join #new channel-key")
    daemon.wait_for("joined #new", 2)
    # Once the file agrees with a command, the file decides again.
    daemon.reload(irc=[network | {"channels": ["#test"]}])
    daemon.reload(irc=[network])
    daemon.wait_for("joined #old")


def test_moderators_ignore_in_their_own_channel_for_a_time(ngircd, start, connect):
    op = connect(ngircd, "op", "#test")
    daemon = start(ngircd.network(channels=["#test", "#else"]))
    eve = connect(ngircd, "eve", "#test", "#else")
    assert eve.ask("#test", "@ignore op").startswith("Only moderators")
    assert eve.ask("evalbot", "@ignore op").startswith("Use that in the channel")
    assert op.ask("#test", "@ignore eve soon").startswith("Name one user")
    assert op.ask("#test", "@ignore EVE 1h30m") == "Ignoring EVE here for 1h30m"
    restart(daemon)
    eve.rename("evie")
    assert_unanswered(op, "#test", eve, "PRIVMSG #test :> 1", "PRIVMSG #test :@unignore eve")
    assert eve.ask("#else", "> 1") == "1"
    assert op.ask("#test", "@ignore").startswith("Ignored here: eve (1h")
    op.ask("#test", "@ignore *")
    assert op.ask("#test", "@unignore *") == "No longer ignoring * here"
    op.ask("#test", "@unignore eve")
    op.ask("#test", "@ignore evie 1s")
    time.sleep(1.1)
    assert eve.ask("#test", "> 1") == "1"


def test_a_change_that_cannot_be_saved_is_not_made(ngircd, start, connect):
    op = connect(ngircd, "op", "#test")
    daemon = start(ngircd.network())
    (daemon.folder / "definitions/overrides.new").mkdir()
    assert op.ask("#test", "@ignore op").startswith("Nothing changed, as I cannot save")
    assert op.ask("#test", "> 1") == "1"


def test_each_channel_has_its_own_settings(ngircd, start, connect):
    op = connect(ngircd, "op", "#own")
    own = {"name": "#own", "prefixes": "!", "code_prefix": "py>", "time_limit": 0.2, "let": "moderators"}
    start(ngircd.network(channels=[own, {"name": "#accounts", "let": "accounts"}, "#test"]))
    alice = connect(ngircd, "alice", "#test", "#own", "#accounts")
    assert_unanswered(alice, "#test", alice, "PRIVMSG #own :> 1", "PRIVMSG #own :@run 1", "PRIVMSG #test :!run 1")
    assert "py> 1 + 1. Commands: !eval" in alice.ask("#own", "!help")
    assert alice.ask("#own", "py> time.sleep(0.5)") == "Stopped: time limit exceeded (0.2 s)"
    assert op.ask("#own", "!let a = time.sleep(0.5)") == "Stopped: time limit exceeded (0.2 s)"
    assert alice.ask("#test", "> time.sleep(0.5) or 1") == "1"
    assert op.ask("#own", "!let a = 1").startswith("Defined")
    assert alice.ask("#own", "!let a = 2") == "Only moderators may use !let here."
    assert alice.ask("#own", "!undefine a") == "Only moderators may use !undefine here."
    assert "logged in to an account" in alice.ask("#accounts", "@let a = 2")


def test_the_log_says_who_ran_what_but_no_private_code(ngircd, start, connect):
    daemon = start(ngircd.network())
    alice = connect(ngircd, "alice", "#test")
    alice.ask("#test", "> 1/0  # \x1b[2J")
    assert alice.ask("evalbot", "'con' + 'fidential'") == "'confidential'"
    assert "@let" in alice.ask("evalbot", "help")
    assert r"irc/test/#test: 'alice' (irc/test/~alice@127.0.0.1) eval '1/0  # \x1b[2J': error in " in daemon.log
    assert "irc/test in private: 'alice' (irc/test/~alice@127.0.0.1) eval: ok in " in daemon.log
    daemon.reload(log_requests=False)
    alice.ask("#test", "> 'fidential'")
    assert "fidential" not in daemon.log


def test_a_request_runs_only_if_it_is_answered_and_the_others_are_told(ngircd, start, connect):
    daemon = start(ngircd.network(send_interval=0.2, stale_after=2))
    watcher = connect(ngircd, "watcher", "#test")
    users = [connect(ngircd, f"user{number}", "#test") for number in range(6)]
    for user in users:
        user.send(*(f"PRIVMSG #test :@let {user.nick}_{number} = 1" for number in range(4)))
    defined, told = set(), set()
    while not all(user.nick in told or f"{user.nick}_3" in defined for user in users) or len(defined) < len(
        re.findall(r"let '\w+ = 1': ok", daemon.log)
    ):
        nick, _, text = watcher.reply().params[-1].partition(": ")
        if "have not run that" in text:
            told.add(nick)
        else:
            defined.add(text.split()[1])
    assert told and len(defined) >= 8
    assert set(re.findall(r"user\d_\d", watcher.ask("#test", "@defs"))) == defined


def test_links_serve_long_replies_and_figures_and_nothing_else(ngircd, start, connect, enter):
    pytest.importorskip("matplotlib")
    base = f"http://{HOST}:{(port := free_port())}"
    daemon = start(
        ngircd.network(),
        links={"url": f"{base}/x/", "port": port},
        sandbox={"modules": ["matplotlib"], "time_limit": 30},
    )
    daemon.wait_for("serving links")
    alice = connect(ngircd, "alice", "#test")
    assert alice.ask("#test", "> 1") == "1"
    link = re.fullmatch(r".* … \(@more\) (\S+/x/\w{24})", alice.ask("#test", r"> print('<script>\n' * 500, end='')"))[1]
    assert len(alice.heard[-1]) <= 510
    for _ in range(MAX_CONNECTIONS + 10):  # idle connections shut nobody out
        enter(socket.create_connection((HOST, port)))
    status, headers, body = fetch(link)
    assert (status, headers["Content-Type"], body) == (200, "text/plain; charset=utf-8", b"<script>\n" * 500)
    assert headers["X-Content-Type-Options"] == "nosniff" and "sandbox" in headers["Content-Security-Policy"]

    _, headers, body = fetch(alice.ask("#test", "> _ = plt.plot([1, 2])").removeprefix("(1 image) "))
    assert (headers["Content-Type"], body[:4]) == ("image/png", b"\x89PNG")
    index = alice.ask("#test", "> plt.plot([1]); plt.figure(); _ = plt.plot([2])").removeprefix("(2 images) ")
    assert [fetch(line.split()[1])[2][:4] for line in fetch(index)[2].decode().splitlines()] == [b"\x89PNG"] * 2

    for name, content, served in ("a.html", "'<p>'", "a.html.txt"), ("a.png", "'<p>'", "a.png"):
        link = alice.ask("#test", f"> _ = pathlib.Path({name!r}).write_text({content})").removeprefix("(1 file) ")
        _, headers, body = fetch(link)
        assert (headers["Content-Type"], body) == ("application/octet-stream", b"<p>")
        assert headers["Content-Disposition"] == f'attachment; filename="{served}"'

    for path in "/", "/metrics", "/healthz", "/api/eval", f"/x/{'0' * 24}":
        assert fetch(base + path)[0] == 404
    assert fetch(f"{base}/api/eval", "POST")[0] == 405
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("section", ["monitoring", "web"])
def test_health_and_metrics_cover_chat(start, enter, connect, section):
    server, port = enter(Ngircd()), free_port()
    base = f"http://{HOST}:{port}"
    start(server.network(), **{section: {"port": port}}).wait_for("serving")
    alice = connect(server, "alice", "#test")
    alice.ask("#test", "> 1")
    alice.ask("#test", "> 1/0")
    assert fetch(f"{base}/healthz")[::2] == (200, b"ok\n")
    metrics = fetch(f"{base}/metrics")[2].decode()
    for status in "ok", "error":
        assert f'evalbot_chat_requests_total{{network="irc/test",status="{status}"}} 1.0' in metrics
    assert (fetch(f"{base}/api/eval", "POST")[0] == 404) == (section == "monitoring")
    server.kill()
    wait_until(lambda: fetch(f"{base}/healthz")[::2] == (503, b"1 of 1 chat networks down\n"))
    assert 'evalbot_chat_connected{network="irc/test"} 0.0' in fetch(f"{base}/metrics")[2].decode()
