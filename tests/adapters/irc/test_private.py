"""Private definitions of people with no account. Each successor has the very same nick!user@host and real name."""

import pytest

from tests.daemon import Daemon


@pytest.fixture(scope="module")
def daemon(ngircd):
    with Daemon(ngircd.network()) as daemon:
        daemon.wait_for("joined #test")
        yield daemon


@pytest.fixture(params=[(), ("#test",)], ids=["unseen", "in a channel"])
def channels(request):
    return request.param


@pytest.fixture
def alice(ngircd, daemon, connect, channels):
    alice = connect(ngircd, "alice", *channels)
    answer = alice.ask("evalbot", "@let mine = 'private ' * 200")
    assert answer.startswith("Defined")
    assert "memory" in answer
    assert "@more" in alice.ask("evalbot", "> mine")
    return alice


def assert_knows_nothing(successor):
    for text in "@more", "@src mine", "> mine":
        assert "private " not in (answer := successor.ask("evalbot", text))
    assert "NameError" in answer


def test_they_are_one_persons_and_never_on_disk(ngircd, daemon, alice, connect, channels):
    bob = connect(ngircd, "bob", "#test", user="alice")
    assert_knows_nothing(bob)
    assert "NameError" in bob.ask("#test", "> mine")
    assert not any(b"mine" in path.read_bytes() for path in daemon.folder.glob("definitions/**/*") if path.is_file())

    alice.send("PART #test" if channels else "JOIN #test")
    assert alice.ask("evalbot", "> len(mine)") == "1600"
    alice.ask("evalbot", "@reset")
    assert "NameError" in alice.ask("evalbot", "> mine")


def test_they_do_not_pass_on_after_a_quit(ngircd, alice, connect, channels):
    alice.quit()
    assert_knows_nothing(connect(ngircd, "alice", *channels))


def test_they_do_not_pass_on_after_a_change_of_nick(ngircd, alice, connect, channels):
    successor = connect(ngircd, "successor", *channels, user="alice")
    alice.rename("away")
    successor.rename("alice")
    assert_knows_nothing(successor)
    if channels:
        assert alice.ask("evalbot", "> len(mine)") == "1600"


def test_they_do_not_pass_on_after_slipping_out_of_sight(ngircd, daemon, connect):
    alice = connect(ngircd, "alice", "#test")
    assert alice.ask("evalbot", "@let mine = 'private '").startswith("Defined")
    alice.send("PART #test")
    alice.quit()
    assert_knows_nothing(connect(ngircd, "alice", "#test"))


def test_a_slow_reply_follows_its_asker_and_not_the_nick(ngircd, daemon, connect):
    alice = connect(ngircd, "alice", "#test")
    successor = connect(ngircd, "successor", "#test")
    assert "SyntaxError" in alice.ask("evalbot", "> I agree with that")
    alice.say("evalbot", "> time.sleep(1) or 'for alice'")
    alice.rename("away")
    successor.rename("alice")
    assert alice.reply().params == ["away", "'for alice'"]


def test_a_slow_reply_to_someone_out_of_sight_is_kept_from_their_successor(ngircd, daemon, connect):
    alice = connect(ngircd, "alice")
    assert alice.ask("evalbot", "> time.sleep(0.6) or 'slow'") == "'slow'"
    alice.send("PRIVMSG evalbot :> 'heard'", "PRIVMSG evalbot :> time.sleep(2) or 'for alice'")
    assert alice.reply().params[-1] == "'heard'"
    alice.quit()
    successor = connect(ngircd, "alice")
    # The two share a user@host, so this waits its turn behind her evaluation.
    twin = connect(ngircd, "twin", "#test", user="alice")
    assert twin.ask("#test", "> 'done'") == "'done'"
    successor.say("evalbot", "> 'for the successor'")
    assert successor.reply().params[-1] == "'for the successor'"


def test_pasted_lines_are_answered_in_order(ngircd, daemon, connect):
    alice = connect(ngircd, "alice")
    alice.send(*(f"PRIVMSG evalbot :> {number}" for number in range(6)))
    assert [alice.reply().params for _ in range(6)] == [["alice", str(number)] for number in range(6)]
