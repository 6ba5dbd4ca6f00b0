"""What needs InspIRCd and Atheme: TLS, SASL, accounts, bot mode, STATUSMSG and history."""

import base64

import pytest

from tests.adapters.irc.checks import assert_unanswered, is_refused
from tests.adapters.irc.client import Client
from tests.adapters.irc.servers import Inspircd, make_certificate
from tests.daemon import Daemon

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def people(inspircd):
    """The same few clients for every test, since this server takes a second to let one in."""
    nicks = ["alice", "boss", "carol", "robot", "guest", "evalbot"]
    clients = {nick: Client(inspircd.port, nick, wait=False) for nick in nicks}
    for client in clients.values():
        client.registered()
    for nick in "alice", "boss", "carol", "evalbot":
        clients[nick].register(PASSWORD)
    clients.pop("evalbot").quit()
    for client in clients.values():
        client.join("#test")
    yield clients
    for client in clients.values():
        client.close()


@pytest.fixture(scope="module")
def daemon(inspircd, people):
    network = inspircd.secure_network(
        sasl={"account": "evalbot", "password": "${IRC_PASSWORD}"},
        channels=["#test", "#A[b]"],
        admins=["Boss"],
        ignore=["$a:carol"],
    )
    del network["realname"]
    with Daemon(network, log_level="debug", environment={"IRC_PASSWORD": PASSWORD}) as daemon:
        daemon.wait_for("joined", times=2)
        yield daemon


def test_it_logs_in_over_tls_and_says_whose_bot_it_is(daemon, people):
    assert people["alice"].ask("#test", "> 1*100+1") == "101"
    whois = people["alice"].whois("evalbot")
    assert whois["330"][2] == "evalbot"
    assert "671" in whois, "a secure connection"
    assert "335" in whois, "a bot"
    assert whois["311"][-1] == "Python evaluator bot, run by Boss"


def test_the_password_is_not_in_the_debug_log(daemon):
    assert PASSWORD not in daemon.log
    assert base64.b64encode(f"\0evalbot\0{PASSWORD}".encode()).decode() not in daemon.log


def test_sasl_external(inspircd, people, enter, tmp_path):
    certificate = make_certificate(tmp_path / "bot.pem")
    with inspircd.secure_client("certified", certificate) as owner:
        owner.register(PASSWORD)
        owner.say("NickServ", "CERT ADD")
        while "Added fingerprint" not in owner.expect("NOTICE").params[-1]:
            pass
    network = inspircd.secure_network(
        nick="external", channels=[], client_cert=str(certificate), sasl={"mechanism": "external"}
    )
    enter(Daemon(network)).wait_for("connected as external")
    assert people["alice"].whois("external")["330"][2] == "certified"


def test_a_failed_login_or_an_unverified_server_goes_no_further(inspircd, ngircd, people, enter):
    misnamed = enter(Inspircd(services=False, certified_for="127.0.0.2"))
    login = {"account": "evalbot", "password": PASSWORD}
    untrusted = inspircd.network(name="untrusted", port=inspircd.tls_port)
    del untrusted["tls"]
    networks = {
        "wrong: the SASL login failed": inspircd.network(name="wrong", sasl=login | {"password": "not-the-one"}),
        "are `port` and `tls` right?": inspircd.network(name="mistaken", port=inspircd.tls_port),
        "plain: the server does not offer SASL": ngircd.network(name="plain", sasl=login),
        "serviceless: the server does not offer SASL": misnamed.network(name="serviceless", sasl=login),
        "untrusted: cannot connect: [SSL: CERTIFICATE_VERIFY_FAILED]": untrusted,
        "misnamed: cannot connect: [SSL: CERTIFICATE_VERIFY_FAILED]": misnamed.secure_network(name="misnamed"),
    }
    people["alice"].sync()
    daemon = enter(Daemon(*(network | {"nick": "refused"} for network in networks.values())))
    for complaint in networks:
        daemon.wait_for(complaint, times=2)
    assert "connected as" not in daemon.log
    assert not [line for line in people["alice"].sync() if line.nick.startswith("refuse")]


def test_admins_are_accounts_and_not_nicks(daemon, people):
    boss, guest = people["boss"], people["guest"]
    assert is_refused(guest, "#test")
    boss.rename("incognito")
    guest.rename("boss")
    assert is_refused(guest, "#test")
    assert not is_refused(boss, "#test")
    guest.rename("guest")
    boss.rename("boss")


def test_private_definitions_belong_to_the_account(inspircd, daemon, people, connect):
    first = connect(inspircd, "dora")
    first.register(PASSWORD)
    answer = first.ask("evalbot", "@let mine = 7")
    assert answer.startswith("Defined")
    assert "memory" not in answer
    assert first.ask("evalbot", "> time.sleep(0.6) or mine") == "7", "slow enough that the bot checks who is there"
    assert "NameError" in people["alice"].ask("evalbot", "> mine")
    first.say("NickServ", "LOGOUT")
    first.expect("901")
    assert "NameError" in first.ask("evalbot", "> mine")

    assert daemon.stop() == 0
    daemon.start()
    daemon.wait_for("joined", times=2)
    first.rename("elsewhere")
    first.log_in("dora", PASSWORD)
    assert first.ask("evalbot", "> mine") == "7"


def test_other_bots_and_ignored_accounts_get_silence(daemon, people):
    robot = people["robot"]
    assert robot.ask("#test", "> 1") == "1"
    robot.send("MODE robot +B")
    for speaker in robot, people["carol"]:
        assert_unanswered(people["alice"], "#test", speaker, "PRIVMSG #test :> 1", "PRIVMSG evalbot :> 1")


def test_a_message_to_operators_is_answered_to_operators(daemon, people):
    alice, guest = people["alice"], people["guest"]
    alice.send("MODE #test +o evalbot")
    assert alice.ask("#test", "@let shared = 5").startswith("Defined")
    guest.sync()
    for target in "@#test", "+#test":
        alice.say(target, "> shared")
        assert alice.reply().params == [target, "alice: 5"]
    assert not [line for line in guest.sync() if line.command == "PRIVMSG"]


def test_rfc1459_case_mapping(inspircd, daemon, people, enter):
    alice = people["alice"]
    alice.join("#x{y}")
    enter(Daemon(inspircd.network(nick="b[t", channels=["#X[Y]"]))).wait_for("joined #x{y}")
    alice.say("#x{y}", "B{T: > 1")
    assert alice.expect("PRIVMSG", nick="b[t").params == ["#x{y}", "alice: 1"]


@pytest.mark.parametrize("without", ["ircv3_servertime", "ircv3_batch"])
def test_replayed_history_is_not_answered(enter, connect, without):
    server = enter(Inspircd(services=False, without=[without]))
    latecomer = enter(Client(server.port, "latecomer", wait=False))
    alice = connect(server, "alice", "#test")
    alice.send("MODE #test +H 10:1d", "PRIVMSG #test :@let replayed = 1", "PRIVMSG #test :> 1")
    alice.sync()
    latecomer.send("JOIN #test")
    assert latecomer.expect("PRIVMSG").params[-1] == "@let replayed = 1", "the server does replay"

    enter(Daemon(server.network())).wait_for("joined #test")
    alice.say("#test", "> replayed")
    assert "NameError" in alice.reply().params[-1]
