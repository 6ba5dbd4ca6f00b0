"""The test plays the server here, for what real ones cannot be made to do on demand."""

import base64
import random
import socket

import pytest

from tests.adapters.irc.client import HOST, PATIENCE, Peer
from tests.daemon import Daemon

BOT = ":evalbot!evalbot@host"
ALICE = ":alice!alice@host"


@pytest.fixture
def start(enter):
    """Starts a daemon, and returns it with the server's end of its connection."""

    def start(**settings):
        listener = enter(socket.create_server((HOST, 0)))
        listener.settimeout(PATIENCE)
        network = {"host": HOST, "port": listener.getsockname()[1], "tls": False, "channels": ["#test"]}
        daemon = enter(Daemon(network | {"send_interval": 0} | settings))
        return daemon, enter(Peer(listener.accept()[0]))

    return start


def let_in(server, features="CHANTYPES=#"):
    server.expect("USER")
    server.send(":srv 001 evalbot :hello", f":srv 005 evalbot {features} :are supported", ":srv 422 evalbot :no MOTD")
    server.expect("JOIN")
    server.send(f"{BOT} JOIN #test")


def test_malformed_lines_are_survived(start):
    daemon, server = start()
    let_in(server, "PREFIX= CHANMODES TARGMAX=odd MAXLIST=b:x - STATUSMSG=@")
    commands = "QUIT NICK JOIN PART KICK MODE INVITE PRIVMSG NOTICE CAP BATCH 005 311 317 318 353 433 474"
    words = [b"", b":", b"#other", b"alice", b"+o", b"@", b"\xff", b"\0", b"a\rb", b"\x01", b"*"]
    chance = random.Random(1)
    for _ in range(1000):
        prefix = chance.choice(["", "@ ", "@a=\\;;= ", ":srv ", f"{ALICE} ", ":! "]) + chance.choice(commands.split())
        server.send(b" ".join([prefix.encode(), *chance.choices(words, k=chance.randrange(6))]))
    server.send("", " ", ":", "PING", "PING :a\rQUIT", f"{ALICE} PRIVMSG @#test :> 1+1")
    assert [line.raw for line in server.until("PRIVMSG")] == [b"PRIVMSG @#test :alice: 2"]
    assert daemon.log.count("connecting") == 1


def test_only_people_in_served_channels_are_answered(start):
    _, server = start()
    let_in(server)
    slow = "> time.sleep(0.3) or 'last'"
    server.send(
        f"{BOT} PRIVMSG #test :> 'its own line, echoed by a bouncer'",
        ":srv PRIVMSG #test :> 'a server'",
        ":*status!znc@znc.in PRIVMSG evalbot :> 'a bouncer'",
        f"{BOT} JOIN #forced",
        f"{ALICE} PRIVMSG #forced :> 'a channel that it was forced into'",
        f"{ALICE} PRIVMSG $* :> 'a broadcast'",
        f"@batch=1 {ALICE} PRIVMSG evalbot :> 'played back by a bouncer'",
        f"{ALICE} PRIVMSG #test :{slow}",
    )
    assert server.read().raw == b"PRIVMSG #test :alice: 'last'"


def test_no_private_definitions_where_whois_does_not_tell_clients_apart(start):
    _, server = start()
    let_in(server)

    def ask(text):
        server.send(f"{ALICE} PRIVMSG evalbot :{text}")
        server.expect("WHOIS")
        server.send(":srv 311 evalbot alice alice host * :Alice", ":srv 318 evalbot alice :end")
        return server.expect("PRIVMSG").params[-1]

    assert not ask("@let x = 1").startswith("Defined")
    assert ask("> 1+1") == "2"


def test_a_capability_that_comes_late_is_requested(start):
    daemon, server = start(admins=["boss"])
    let_in(server)
    server.send(":znc CAP evalbot NEW :away-notify sasl=PLAIN account-tag")
    assert server.read().raw == b"CAP REQ :account-tag"
    server.send(":znc CAP evalbot ACK :account-tag", f"@account=boss {ALICE} PRIVMSG #test :@status")
    assert server.read().params[-1].startswith("alice: Up for")
    assert "ACK for account-tag" in daemon.log


WHO, END = ":srv 311 evalbot alice alice host * :Alice", ":srv 318 evalbot alice :end"
SIGNED_ON = ":srv 317 evalbot alice 1 1000 :seconds idle, signon time"


@pytest.mark.parametrize("ending", [[], [END]], ids=["hybrid", "solanum"])
def test_definitions_outlast_a_server_that_refuses_whois_for_a_remote_user(start, ending):
    _, server = start()
    let_in(server)

    def ask(text, refusals):
        server.send(f"{ALICE} PRIVMSG evalbot :{text}")
        while (line := server.read()).command == "WHOIS":
            if len(line.params) == 1:
                server.send(WHO, END)
            elif (refusals := refusals - 1) >= 0:
                server.send(":srv 263 evalbot WHOIS :try again", *ending)
            else:
                server.send(WHO, SIGNED_ON, END)
        return line.params[-1]

    assert ask("@let x = 7", 0).startswith("Defined")
    assert ask("> x", 2) == "7"
    if ending:  # once is enough, as it takes QUERY_SECONDS
        assert "have not run that" in ask("@let x = 8", 1000)
        assert ask("> x", 0) == "7"


def test_changing_nicks_piles_up_no_queries(start):
    _, server = start(send_interval=0.5)
    let_in(server)
    for number in range(100):
        server.send(f":eve{number}!eve@host PRIVMSG evalbot :> 1", f":eve{number}!eve@host NICK eve{number + 1}")
    server.send(f"{ALICE} PRIVMSG evalbot :> 1")
    asked = [server.expect("WHOIS").params[0]]
    while asked[-1] != "alice":
        asked.append(server.expect("WHOIS").params[0])
        assert len(asked) < 20, "a burst, and whatever the pace allowed while the lines came"


def test_a_client_may_put_the_bots_nick_in_bold(start):
    _, server = start()
    let_in(server)
    server.send(f"{ALICE} PRIVMSG #test :\x02evalbot\x02: > 1+1")
    assert server.read().raw == b"PRIVMSG #test :alice: 2"


def test_pong_overtakes_paced_replies_and_sigterm_does_not_wait_for_them(start):
    daemon, server = start(send_interval=60, stale_after=3600)
    let_in(server)
    server.send(*(f"{ALICE} PRIVMSG #test :> {number}" for number in range(5)))
    assert [server.read().params[-1] for _ in range(3)] == ["alice: 0", "alice: 1", "alice: 2"], (
        "with the JOIN, a burst of four"
    )
    server.send(":bob!bob@host PRIVMSG #test :> sum(range(10**7))", "PING :are you there")
    assert server.read().raw == b"PONG :are you there"
    daemon.process.terminate()
    assert server.read().command == "QUIT"
    server.close()
    assert daemon.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("length", "chunks"), [(297, [400, 1]), (350, [400, 72])])
def test_capabilities_over_several_lines_and_a_long_sasl_password(start, length, chunks):
    _, server = start(sasl={"account": "a", "password": "p" * length})
    server.expect("USER")
    server.send("PING :early", ":srv CAP * LS * :batch unknown", ":srv CAP * LS :sasl=PLAIN,EXTERNAL ")
    assert [server.read().raw for _ in range(2)] == [b"PONG :early", b"CAP REQ :batch sasl"]
    server.send(":srv CAP * ACK :batch sasl")
    assert server.read().raw == b"AUTHENTICATE PLAIN"
    server.send("AUTHENTICATE +")
    sent = [server.expect("AUTHENTICATE").params[0] for _ in chunks]
    assert list(map(len, sent)) == chunks
    assert base64.b64decode(sent[0] + sent[1].removeprefix("+")) == b"\0a\0" + b"p" * length


@pytest.mark.parametrize(
    ("settings", "says", "complaint"),
    [
        ({"sasl": {"account": "a", "password": "secret"}}, b":srv 001 evalbot :hi\r\n:srv 422 evalbot :\r\n", "SASL"),
        ({"ping_timeout": 1}, b"", "not let in after 1 s"),
        ({}, b"x" * 70_000, "endless line"),
        ({}, b":srv 432 * evalbot :no\r\n" * 6, "refuses every nick"),
    ],
    ids=["no CAP", "mute", "endless", "no nick"],
)
def test_it_hangs_up_on_a_server_that_will_not_do(start, settings, says, complaint):
    daemon, server = start(**settings)
    server.expect("USER")
    server.socket.sendall(says)
    with pytest.raises((EOFError, ConnectionError)):
        server.expect("JOIN")
    daemon.wait_for(complaint)
