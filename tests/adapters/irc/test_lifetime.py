"""Coming, staying and going, on ngircd."""

import re
import signal

from tests.adapters.irc.servers import Ngircd
from tests.daemon import Daemon
from tests.support import free_port, wait_until


def test_it_outlives_a_server_while_serving_another(enter, connect):
    steady, shaky = enter(Ngircd()), enter(Ngircd())
    absent = steady.network(name="absent", port=free_port())
    daemon = enter(Daemon(absent, steady.network(name="steady"), shaky.network(name="shaky")))
    daemon.wait_for("joined #test", times=2)
    alice = connect(steady, "alice", "#test")
    bob = connect(shaky, "bob", "#test")
    assert bob.ask("#test", "@let kept = 1").startswith("Defined")
    bob.say("#test", "> time.sleep(1) or 'interrupted'")
    bob.sync()

    shaky.kill()
    wait_until(lambda: re.search("shaky: .*trying again", daemon.log))
    assert "NameError" in alice.ask("#test", "> kept"), "a channel of the same name, on another network"
    shaky.start()
    daemon.wait_for("shaky: joined #test", times=2)
    assert connect(shaky, "bob", "#test").ask("#test", "> kept") == "1"
    assert daemon.log.count("steady: connected") == 1
    daemon.wait_for("absent: cannot connect", times=2)
    first, second, *_ = map(int, re.findall(r"absent: .*trying again in (\d+) s", daemon.log))
    assert second >= 2 * first >= 4
    assert "Traceback" not in daemon.log
    assert daemon.stop() == 0


def test_a_quiet_server_is_kept_and_a_frozen_one_is_left(enter, connect):
    quiet, frozen = enter(Ngircd()), enter(Ngircd())
    daemon = enter(Daemon(quiet.network(name="quiet", ping_timeout=2), frozen.network(name="frozen", ping_timeout=3)))
    daemon.wait_for("joined #test", times=2)
    frozen.processes[0].send_signal(signal.SIGSTOP)
    daemon.wait_for("frozen: ping timeout")
    frozen.processes[0].send_signal(signal.SIGCONT)
    daemon.wait_for("frozen: joined #test", times=2)
    assert connect(frozen, "alice", "#test").ask("#test", "> 1") == "1"
    assert "quiet: ping timeout" not in daemon.log


def test_sigterm_finishes_what_is_running_and_definitions_last(enter, connect):
    server = enter(Ngircd())
    daemon = enter(Daemon(server.network()))
    daemon.wait_for("joined #test")
    alice, bob = connect(server, "alice", "#test"), connect(server, "bob", "#test")
    for text in "@let a = 1", "@let b = a + 1", "@undefine a":
        alice.ask("#test", text)
    alice.say("#test", "> time.sleep(1) or 'finished'")
    alice.sync()
    assert bob.ask("#test", "> 'so the bot has heard alice'")
    assert daemon.stop() == 0
    *_, answer, goodbye = alice.until("QUIT")
    assert answer.params == ["#test", "alice: 'finished'"]
    assert "Shutting down" in goodbye.params[-1]

    daemon.start()
    daemon.wait_for("joined #test")
    assert alice.ask("#test", "> b") == "2"


def test_a_nick_in_use_is_regained(enter, connect):
    seen, unseen = enter(Ngircd()), enter(Ngircd())
    squatters = [connect(seen, "evalbot", "#test"), connect(unseen, "evalbot")]
    connect(unseen, "evalbot_")
    # With no shared channel the bot can only keep trying, so there its rounds are made short.
    daemon = enter(Daemon(seen.network(name="seen"), unseen.network(name="unseen", ping_timeout=2)))
    daemon.wait_for("joined #test", times=2)
    alice, bob = connect(seen, "alice", "#test", bot="evalbot_"), connect(unseen, "bob", "#test")
    assert alice.ask("evalbot_", "> 1") == "1"
    for squatter, watcher in zip(squatters, [alice, bob], strict=True):
        squatter.quit()
        assert watcher.expect("NICK").params == ["evalbot"]
        watcher.bot = "evalbot"
        assert watcher.ask("evalbot", "> 2") == "2"


def test_passwords_work_and_stay_out_of_the_debug_log(enter, connect):
    server = enter(Ngircd("[Global]\nPassword = open sesame 93"))
    alice = connect(server, "alice", "#locked", "#test", password="open sesame 93")
    alice.send("MODE #locked +k channel-key-17")
    channels = [{"name": "#locked", "password": "${KEY}"}, "#test"]
    right = server.network(password="open sesame 93", channels=channels)
    wrong = server.network(name="wrong", nick="other", password="not the password")
    daemon = enter(Daemon(right, wrong, log_level="debug", environment={"KEY": "channel-key-17"}))
    daemon.wait_for("joined", times=2)
    daemon.wait_for("wrong: the server hung up")
    alice.send("MODE #locked +k changed-key-29")
    assert alice.ask("#locked", "> 1") == "1"
    assert daemon.stop() == 0
    for secret in "sesame", "not the password", "channel-key-17", "changed-key-29":
        assert secret not in daemon.log


def test_it_waits_at_a_closed_channel_and_stays_out_after_a_kick(enter, connect):
    server = enter(Ngircd())
    alice = connect(server, "alice", "#closed", "#test", "#unasked")
    alice.send("MODE #closed +i")
    daemon = enter(Daemon(server.network(channels=["#closed", "#test"], ping_timeout=1.5)))
    daemon.wait_for("#closed: Cannot join")
    daemon.wait_for("joined #test")
    alice.send("KICK #test evalbot", "INVITE evalbot #unasked", "MODE #closed -i")
    daemon.wait_for("joined #closed")
    assert alice.ask("#closed", "> 1") == "1"
    assert alice.whois("evalbot")["319"][-1].split() == ["#closed"]
    alice.send("INVITE evalbot #test")
    daemon.wait_for("joined #test", times=2)
    assert alice.ask("#test", "> 1") == "1"
