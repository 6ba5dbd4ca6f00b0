"""Real IRC servers on loopback. Each is a context manager, and needs no pytest fixture.

with Ngircd() as server, Daemon(server.network()) as daemon, Client(server.port, "alice") as alice:
    daemon.wait_for("joined #test")
    alice.join("#test")
    alice.ask("#test", "> 1+1")
"""

import contextlib
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

from tests.adapters.irc.client import HOST, Client
from tests.support import ROOT, free_port, need, wait_until


class Server:
    def __init__(self):
        self.port = free_port()
        self.processes = []

    def __enter__(self):
        # Not pytest's folder, which only its owner may enter: under root, the servers run as nobody.
        self.folder = Path(tempfile.mkdtemp(prefix="evalbot-irc-", dir="/tmp"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        raise NotImplementedError

    def kill(self):
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()

    def network(self, **settings):
        """An entry for the config's `irc:` list."""
        plain = {"name": "test", "host": HOST, "port": self.port, "tls": False, "channels": ["#test"]}
        return plain | {"send_interval": 0, "realname": "a bot under test"} | settings

    def spawn(self, program, *arguments, ready):
        identity = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in [self.folder, *self.folder.rglob("*")]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        output = self.folder / f"{program}.out"
        with output.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen([need(program), *map(str, arguments)], cwd=self.folder, **streams, **identity)
        self.processes.append(process)
        wait_until(lambda: process.poll() is not None or ready())
        assert process.poll() is None, output.read_text()

    def listening(self):
        with contextlib.suppress(ConnectionError), socket.create_connection((HOST, self.port)):
            return True
        return False


class Ngircd(Server):
    """Quick, and plain: no accounts and no tags. `extra` is more of its config."""

    def __init__(self, extra=""):
        super().__init__()
        self.extra = extra

    def start(self):
        config = self.folder / "ngircd.conf"
        config.write_text(f"""
            [Global]
            Name = irc.test
            Info = test
            Listen = {HOST}
            Ports = {self.port}
            MotdPhrase = hello
            [Limits]
            MaxConnectionsIP = 0
            MaxJoins = 0
            MaxNickLength = 30
            MaxPenaltyTime = 0
            [Options]
            DNS = no
            Ident = no
            PAM = no
            {self.extra}
        """)
        self.spawn("ngircd", "--nodaemon", "--config", config, ready=self.listening)


class Hybrid(Server):
    """OFTC's software. It allows one `WHOIS nick nick` a second, for all its clients together."""

    UNPACKED = ROOT / ".servers/ircd-hybrid/usr"  # by tests.sh

    def start(self):
        original = need(str(self.UNPACKED / "sbin/ircd-hybrid"))
        # The modules' folder is compiled in, and no setting overrides it. So a copy of the program gets another.
        shutil.copytree(self.UNPACKED / "lib/ircd-hybrid/modules", self.folder, dirs_exist_ok=True)
        program, installed = Path(shutil.copy(original, self.folder)), b"/usr/lib/ircd-hybrid/modules"
        program.write_bytes(program.read_bytes().replace(installed, bytes(self.folder).ljust(len(installed), b"/")))
        config = self.folder / "ircd.conf"
        config.write_text(f"""
            serverinfo {{ name = "irc.test"; sid = "0HY"; description = "test"; network_name = "test";
                max_nick_length = 30; }};
            class {{ name = "users"; ping_time = 90 seconds; number_per_ip_local = 100; number_per_ip_global = 100;
                max_number = 100; sendq = 100 kbytes; }};
            listen {{ host = "{HOST}"; port = {self.port}; }};
            auth {{ user = "*@*"; class = "users"; flags = can_flood; }};
            general {{ disable_auth = yes; throttle_time = 0; pace_wait_simple = 1 second; }};
        """)
        files = [f"-{kind}file {self.folder / kind}" for kind in ("kline", "dline", "xline", "resv", "log", "pid")]
        self.spawn(
            str(program),
            "-foreground",
            "-configfile",
            config,
            *" ".join(files).split(),
            ready=self.listening,
        )


class Znc(Server):
    """A bouncer that keeps `evalbot` in #test on another server."""

    PASSWORD = "evalbot/test:bouncer-password"

    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream

    def start(self):
        (self.folder / "configs").mkdir()
        (self.folder / "configs/znc.conf").write_text(f"""
            Version = 1.8.2
            ConnectDelay = 1
            ServerThrottle = 0
            <Listener plain>
                Host = {HOST}
                Port = {self.port}
                IPv6 = false
            </Listener>
            <User evalbot>
                Pass = plain#{self.PASSWORD.partition(":")[2]}
                Nick = evalbot
                <Network test>
                    FloodRate = 0
                    Server = {HOST} {self.upstream.port}
                    <Chan #test>
                    </Chan>
                </Network>
            </User>
        """)
        self.spawn("znc", "--foreground", "--datadir", self.folder, ready=self.listening)


def make_certificate(path, address=HOST):
    """Write a self-signed certificate and its key to one file."""
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"]
    names = ["-subj", f"/CN={path.stem}", "-addext", f"subjectAltName=IP:{address}"]
    made = subprocess.run([need("openssl"), *request, *names, "-keyout", "-"], capture_output=True, check=True)
    path.write_bytes(made.stdout)
    return path


class Inspircd(Server):
    """With TLS (`tls_port`, `certificate`), tags, bot mode and history; and accounts, if `services` are on."""

    MODULES = (
        "ssl_gnutls sslinfo cap ircv3 ircv3_accounttag ircv3_batch ircv3_ctctags ircv3_servertime namesx "
        "botmode chanhistory spanningtree services_account sasl"
    )
    SERVICES_MODULES = (
        "protocol/inspircd backend/opensex crypto/pbkdf2v2 nickserv/main nickserv/register nickserv/identify "
        "nickserv/logout nickserv/cert saslserv/main saslserv/plain saslserv/external"
    )

    def __init__(self, services=True, without=(), certified_for=HOST):
        super().__init__()
        self.services = services
        self.without = without
        self.certified_for = certified_for
        self.tls_port = free_port()
        self.link_port = free_port()

    def start(self):
        folder = self.folder
        self.certificate = make_certificate(folder / "server.pem", self.certified_for)
        modules = "".join(f'<module name="{name}">' for name in self.MODULES.split() if name not in self.without)
        config = folder / "inspircd.conf"
        config.write_text(f"""
            <server name="irc.test" description="test" network="Test" id="001">
            <admin name="test" nick="test" email="test@irc.test">
            <path configdir="{folder}" datadir="{folder}" logdir="{folder}" runtimedir="{folder}">
            <dns server="{HOST}" sourceip="{HOST}" timeout="1">
            <bind address="{HOST}" port="{self.port}" type="clients">
            <bind address="{HOST}" port="{self.tls_port}" type="clients" sslprofile="tls">
            <bind address="{HOST}" port="{self.link_port}" type="servers">
            <connect allow="*" resolvehostnames="no" useident="no" localmax="100" globalmax="100"
                threshold="1000" commandrate="100000" fakelag="no" recvq="65536" pingfreq="120">
            <sslprofile name="tls" provider="gnutls" certfile="server.pem" keyfile="server.pem" hash="sha256"
                requestclientcert="yes">
            <sasl target="services.test" requiressl="no">
            <link name="services.test" ipaddr="{HOST}" port="{self.link_port}" allowmask="{HOST}"
                sendpass="link" recvpass="link">
            <uline server="services.test" silent="yes">
            <chanhistory bots="yes">
            {modules}
        """)
        self.spawn("inspircd", "--nofork", "--nopid", "--config", config, ready=self.listening)
        if self.services:
            self.start_services()

    def start_services(self):
        folder = self.folder
        modules = "".join(f'loadmodule "modules/{name}";\n' for name in self.SERVICES_MODULES.split())
        config = folder / "atheme.conf"
        config.write_text(f"""
            {modules}
            serverinfo {{ name = "services.test"; desc = "test"; numeric = "00A"; recontime = 1; netname = "Test";
                hidehostsuffix = "test"; adminname = "test"; adminemail = "test@irc.test";
                registeremail = "test@irc.test"; auth = none; casemapping = rfc1459; maxlogins = 20; maxusers = 50; }};
            uplink "irc.test" {{ host = "{HOST}"; port = {self.link_port}; password = "link"; }};
            nickserv {{ nick = "NickServ"; user = "NickServ"; host = "services.test"; real = "nicks"; }};
            saslserv {{ nick = "SaslServ"; user = "SaslServ"; host = "services.test"; real = "logins"; }};
            general {{ commit_interval = 5; }};
        """)
        files = ["-c", config, "-D", folder, "-l", folder / "atheme.log", "-p", folder / "atheme.pid"]
        with Client(self.port, "watcher") as watcher:
            self.spawn("atheme-services", "-n", *files, ready=lambda: watcher.is_on("NickServ"))

    def secure_network(self, **settings):
        return self.network(**{"port": self.tls_port, "tls": True, "ca_file": str(self.certificate)} | settings)

    def secure_client(self, nick, certificate):
        context = ssl.create_default_context(cafile=self.certificate)
        context.load_cert_chain(certificate)
        return Client(self.tls_port, nick, tls=context)
