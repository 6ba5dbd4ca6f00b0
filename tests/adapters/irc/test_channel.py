"""What people type in a channel, through ngircd and the installed daemon."""

import itertools

import pytest

from tests.adapters.irc.checks import assert_unanswered, is_refused
from tests.daemon import Daemon

LONG_CHANNEL = "#" + "long" * 12


@pytest.fixture(scope="module")
def daemon(ngircd):
    network = ngircd.network(
        channels=["#test", "#Other", "#a[b]", "#a{b}", "#../../up", LONG_CHANNEL],
        ignore=["troll", "*!~spam@*", "[x]*"],
        bridges=["relay!~relay@127.0.0.1"],
    )
    with Daemon(network, sandbox={"time_limit": 2, "modules": ["matplotlib"]}) as daemon:
        daemon.wait_for("joined", times=6)
        yield daemon


@pytest.fixture
def alice(ngircd, daemon, connect):
    return connect(ngircd, "alice", "#test")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("> 1*100+1", "101"),
        ("@run 1 + 1", "2"),
        ("?eval 1 + 2", "3"),
        ("EvalBot: > 2 + 2", "4"),
        ("evalbot: 1+1", "2"),
        ("evalbot, @run 1+1", "2"),
        ("> 1/0", "ZeroDivisionError: division by zero"),
        ("> len(“a”)", "1"),
        ("> 1 « 4", "16"),
        ("> `6 * 7`", "42"),
        ("> \x0304,01\x026\x02 * \x04FF00AA7\x0f", "42"),
        ("\x0303> 5", "5"),
        (r"> def f():\n    return len('\n')\nf()", "1"),
        ("> len('\x10n')", "2"),
        ("> len('a\x01b\x01c')", "5"),
        (b"> ord('\xe9')", "233"),
        (":t [1]", "list[int]"),
    ],
)
def test_answers(alice, text, answer):
    assert alice.ask("#test", text) == answer


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("> 5—3", "5--3"),
        (r'> print("\ud800")', r"\ud800"),
        ('> while 1: print("x")', "output limit"),
        ("> 10**5000", "@more"),
        ("> input()", "EOFError"),
        ("@doc len", "Return the number of items"),
        ("@timeit 1 + 1", "ns"),
        ("@check lambda n: n < 5", "5"),
        ("@help", "line break."),
        ("evalbot: help", "@let"),
        ("> import matplotlib.pyplot as plt; plt.plot([1, 2]); None", "1 image"),
    ],
)
def test_answers_say(alice, text, part):
    assert part in alice.ask("#test", text)


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        (r'print("a\r\nJOIN #x")', r"a\r"),
        (r'print("a\rPRIVMSG #test :forged")', r"a\rPRIVMSG #test :forged"),
        (r'print("a\0b")', r"a\x00b"),
        (r'print("\x01ACTION hi\x01")', r"\x01ACTION hi\x01"),
        (r'raise ValueError("\x03\x1b[2J\u202e")', r"\x03\x1b[2J\u202e"),
        ("print(*map(chr, range(32)))", r"\x1f"),
    ],
)
def test_control_characters_are_shown_in_one_line(alice, code, shown):
    answer = alice.ask("#test", f"> {code}")
    assert shown in answer
    assert answer.isprintable()
    alice.say("#test", "> 'next'")
    assert alice.reply().params == ["#test", "alice: 'next'"]
    assert "#x" not in alice.whois("evalbot")["319"][-1].replace("@", "").split()


@pytest.mark.parametrize("command", ["!op me", "> 1", "@let x = 1", "?run 1", ".ban bob", "otherbot: op me"])
def test_a_reply_is_no_command(alice, command):
    answer = alice.ask("#test", f"> print({command!r})")
    assert command in answer
    assert not answer.lstrip().startswith(command[0])
    assert_unanswered(alice, "#test", alice, f"PRIVMSG #test :{answer}")


@pytest.mark.parametrize("channel", ["#test", LONG_CHANNEL])
def test_a_long_reply_fits_as_relayed_and_more_gives_the_rest(ngircd, daemon, connect, channel):
    alice = connect(ngircd, "alice", channel)
    hearts = 0
    for text in itertools.chain(['> "♥" * 400'], itertools.repeat("@more", 10)):
        alice.say(channel, text)
        line = alice.reply()
        assert len(line.raw) <= 510
        assert b"[CUT]" not in line.raw
        hearts += line.params[-1].count("♥")
        if "@more" not in line.params[-1]:
            break
    assert hearts == 400


def test_chatter_notices_and_ctcp_get_silence(alice):
    chatter = [
        "hello",
        "> I agree with that",
        "> this is fine",
        ">_<",
        ">.>",
        ">>",
        ">",
        "evalbot: thanks a lot",
        "@nosuch 1",
        "bob: > 1",
    ]
    assert_unanswered(
        alice,
        "#test",
        alice,
        *(f"PRIVMSG #test :{text}" for text in chatter),
        "NOTICE #test :> 1",
        "NOTICE evalbot :> 1",
        "PRIVMSG #test :\x01ACTION > 1\x01",
        "PRIVMSG #test :\x01VERSION\x01> 1",
        "PRIVMSG evalbot :\x01PING 1",
    )


def test_any_bytes_are_survived(ngircd, daemon, alice, connect):
    noisy = connect(ngircd, "noisy", "#Other")
    for byte in set(range(1, 256)) - set(b"\r\n"):
        noisy.say("#other", bytes([byte, 0xC3, byte]))
        noisy.send(b"TOPIC #other :" + bytes([byte]))
    noisy.send("TOPIC #other :", b"QUIT :\xff\xfe")
    while noisy.lines.readline():
        pass
    assert alice.ask("#test", "> 1") == "1"
    assert "Traceback" not in daemon.log
    assert daemon.log.count("connected as") == 1


@pytest.mark.parametrize(("nick", "user"), [("TROLL", "someone"), ("eve", "spam"), ("[x]y", "someone")])
def test_ignored_masks_get_silence(ngircd, alice, connect, nick, user):
    ignored = connect(ngircd, nick, "#test", user=user)
    assert_unanswered(alice, "#test", ignored, "PRIVMSG #test :> 1", "PRIVMSG evalbot :> 1")


def test_brackets_in_a_mask_are_letters(ngircd, daemon, connect):
    assert connect(ngircd, "xy", "#test").ask("#test", "> 1") == "1"


def test_an_endless_loop_holds_up_nobody_else(ngircd, alice, connect):
    bob = connect(ngircd, "bob", "#test")
    alice.say("#test", "> sum(range(10**12))")
    alice.sync()
    assert bob.ask("#test", "> 1+1") == "2"
    assert "time limit" in bob.answer("alice")


def test_each_channel_has_its_own_definitions(ngircd, daemon, connect):
    # This server's case mapping is ascii, so the brackets differ.
    channels = ["#OTHER", "#a[b]", "#a{b}", "#../../up"]
    alice = connect(ngircd, "alice", "#test", *channels)
    for channel in channels:
        assert alice.ask(channel, f"@let here = {channel!r}").startswith("Defined")
    for channel in channels:
        assert alice.ask(channel.lower(), "> here") == repr(channel)
    assert "NameError" in alice.ask("#test", "> here")
    files = [path for path in daemon.folder.rglob("*.py") if "here = " in path.read_text()]
    assert len(files) == len(channels)
    assert all(path.is_relative_to(daemon.folder / "definitions") for path in files)


def test_commands_on_definitions(ngircd, alice, connect):
    bob = connect(ngircd, "bob", "#test")
    assert alice.ask("#test", "@let base = 20").startswith("Defined")
    assert alice.ask("#test", r"@define def twice():\n    return base * 2").startswith("Defined")
    assert bob.ask("#test", "> twice()") == "40"
    assert "twice" in bob.ask("#test", "@defs")
    assert "alice" in bob.ask("#test", "@src base")
    assert not bob.ask("#test", "@let print = None").startswith("Defined")
    bob.ask("#test", "@undo")
    assert bob.ask("#test", "> twice()") == "40"
    assert "twice" in alice.ask("#test", "@undefine base")
    assert "NameError" in alice.ask("#test", "> twice()")
    alice.ask("#test", "@undo")
    assert alice.ask("#test", "> twice()") == "40"


@pytest.mark.parametrize(
    ("prefix", "name"),
    [
        ("<carol> ", "carol"),
        ("<\x0304c\u200barol\x0f> ", "carol"),
        ("[discord] <Carol Smith> ", "Carol Smith"),
        ("<!op carol> ", "→ !op carol"),
        ("<relay, carol> ", "→ relay, carol"),
    ],
)
def test_a_bridge_speaks_for_others(ngircd, daemon, connect, prefix, name):
    relay = connect(ngircd, "relay", "#test")
    assert relay.ask("#test", f"{prefix}> 1+1", name) == "2"
    assert relay.ask("#test", f"{prefix}@let bridged = 1", name).startswith("Defined")
    assert "carol" in relay.ask("#test", f"{prefix}@src bridged", name).lower()


def test_only_what_a_configured_bridge_relays_is_answered(ngircd, alice, connect):
    assert_unanswered(alice, "#test", alice, "PRIVMSG #test :<carol> > 1")
    relay = connect(ngircd, "relay", "#test")
    assert_unanswered(alice, "#test", relay, "PRIVMSG #test :> 1", "PRIVMSG #test :<troll> > 1")
    relay.quit()
    impostor = connect(ngircd, "relay", "#test", user="other")
    assert_unanswered(alice, "#test", impostor, "PRIVMSG #test :<carol> > 1")


def test_the_rate_is_counted_against_the_person(ngircd, connect, enter):
    network = ngircd.network(nick="strict", channels=["#rate"], bridges=["relay"])
    enter(Daemon(network, chat={"requests_per_minute": 2})).wait_for("joined")
    relay = connect(ngircd, "relay", "#rate", bot="strict")
    assert [relay.ask("#rate", "<carol> > 1", "carol") == "1" for _ in range(3)] == [True, True, False]
    assert relay.ask("#rate", "<dave> > 1", "dave") == "1"
    eve = connect(ngircd, "eve", "#rate", bot="strict")
    assert [eve.ask("#rate", "> 1") for _ in range(2)] == ["1", "1"]
    eve.rename("fresh")
    assert eve.ask("#rate", "> 1") != "1"


def test_operators_moderate_their_own_channel_while_they_are_operators(ngircd, connect, enter):
    bot = {"bot": "modbot"}
    founder = connect(ngircd, "founder", "#mod", **bot)
    network = ngircd.network(nick="modbot", channels=["#mod", "#else"], bridges=["relay"], admins=["bob"])
    enter(Daemon(network)).wait_for("joined", times=2)
    bob = connect(ngircd, "bob", "#mod", "#else", **bot)

    def mode(change):
        founder.send(f"MODE #mod {change}")
        founder.sync()

    assert not is_refused(founder, "#mod")
    assert is_refused(bob, "#mod"), "an admin is an account, and this is only a nick"
    mode("+vh bob bob")
    assert is_refused(bob, "#mod")
    mode("+lbo-v 50 nobody!*@* BOB bob")
    assert not is_refused(bob, "#mod")
    assert is_refused(bob, "#else")

    bob.rename("robert")
    assert not is_refused(bob, "#mod")
    assert is_refused(connect(ngircd, "bob", "#mod", **bot), "#mod")
    mode("-lo robert")
    assert is_refused(bob, "#mod")

    for leave in (lambda: bob.send("PART #mod"), lambda: founder.send("KICK #mod robert")):
        mode("+o robert")
        leave()
        bob.expect("PART", "KICK")
        assert is_refused_from_outside(bob, founder)
        bob.join("#mod")
        assert is_refused(bob, "#mod")

    relay = connect(ngircd, "relay", "#mod", **bot)
    mode("+o relay")
    relay.ask("#mod", "<founder> @reset", "→ founder")
    assert relay.ask("#mod", "<founder> > moderated", "→ founder") == "1"


def is_refused_from_outside(outsider, member):
    assert member.ask("#mod", "@let moderated = 1").startswith("Defined")
    outsider.say("#mod", "@reset")
    member.reply()
    return member.ask("#mod", "> moderated") == "1"
