"""ircd-hybrid's limit on WHOIS, a bouncer, and a private authority."""

import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalbot.adapters.irc.config import IrcConfig
from tests.adapters.irc.client import HOST
from tests.adapters.irc.servers import Hybrid, Znc, make_certificate
from tests.daemon import Daemon
from tests.support import need, wait_until


def test_private_requests_outlast_a_limit_on_whois_for_the_whole_server(enter, connect):
    server = enter(Hybrid())
    enter(Daemon(server.network())).wait_for("joined #test")
    users = [connect(server, f"user{number}") for number in range(4)]
    users[0].send(*["WHOIS user1 user1"] * 2)
    assert users[0].expect("263"), "the server does refuse"
    for text, answer in ("@let mine = '{}'", "Defined mine"), ("> mine", "'{}'"), ("> mine", "'{}'"):
        for user in users:
            user.say("evalbot", text.format(user.nick))
        for user in users:
            assert user.answer().startswith(answer.format(user.nick))


def test_behind_a_bouncer_it_answers_what_is_new_and_not_what_is_played_back(ngircd, enter, connect):
    alice = connect(ngircd, "alice", "#test")
    bouncer = enter(Znc(ngircd))
    alice.expect("JOIN", nick="evalbot")
    alice.say("#test", "@let replayed = 1")
    alice.say("evalbot", "\x01VERSION\x01")
    alice.expect("NOTICE", nick="evalbot")  # the bouncer's own answer, so it has the line before too
    daemon = enter(Daemon(bouncer.network(password=Znc.PASSWORD)))
    wait_until(lambda: "joined #test" in daemon.log)
    assert "NameError" in alice.ask("#test", "> replayed")
    assert alice.ask("evalbot", "1+1") == "2"


@pytest.mark.parametrize("trusted", [True, False])
def test_an_authority_made_by_plain_openssl_is_accepted_as_on_older_pythons(tmp_path, monkeypatch, trusted):
    authority, other = (make_certificate(tmp_path / f"{name}.pem") for name in ("authority", "other"))
    signing = [need("openssl"), "req", "-x509", "-CA", authority, "-key", other, "-subj", "/CN=server"]
    made = subprocess.run([*signing, "-addext", f"subjectAltName=IP:{HOST}"], capture_output=True, check=True)
    (tmp_path / "server.pem").write_bytes(made.stdout)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "server.pem", other)

    def as_since_3_13(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def is_accepted(client):
        ours, theirs = socket.socketpair()
        with ours, theirs, ThreadPoolExecutor() as pool:
            pool.submit(server.wrap_socket, theirs, server_side=True)
            try:
                client.wrap_socket(ours, server_hostname=HOST).close()
            except ssl.SSLCertVerificationError:
                return False
        return True

    assert not is_accepted(as_since_3_13(cafile=authority))
    monkeypatch.setattr(ssl, "create_default_context", as_since_3_13)
    assert is_accepted(IrcConfig(host=HOST, ca_file=authority if trusted else other).tls_context()) == trusted
