"""A small blocking IRC client. It shares no code with the adapter, so that the two cannot share a mistake."""

import socket
import time
from typing import NamedTuple

HOST = "127.0.0.1"
PATIENCE = 30


class Heard(NamedTuple):
    raw: bytes  # without tags or the line's end
    tags: str
    nick: str
    command: str
    params: list[str]


class Peer:
    """One end of a connection that speaks in lines."""

    def __init__(self, connection):
        self.socket = connection
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(PATIENCE)
        self.lines = self.socket.makefile("rb")
        self.heard = []  # the latest lines, for a failure's report

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.lines.close()
        self.socket.close()

    def send(self, *lines):
        self.socket.sendall(b"".join((line if isinstance(line, bytes) else line.encode()) + b"\r\n" for line in lines))

    def read(self):
        """The next line. It must be UTF-8, as all that the bot says is."""
        raw = self.lines.readline()
        if not raw:
            raise EOFError(f"hung up after {self.heard}")
        raw, tags = raw.removesuffix(b"\r\n"), b""
        if raw.startswith(b"@"):
            tags, raw = raw[1:].split(b" ", 1)
        self.heard = [*self.heard[-9:], raw]
        source, rest = raw.decode()[1:].split(" ", 1) if raw.startswith(b":") else ("", raw.decode())
        middle, colon, last = rest.partition(" :")
        command, *params = middle.split()
        if command == "PING":
            self.on_ping(last or params[0])
        return Heard(raw, tags.decode(), source.partition("!")[0], command, [*params, last] if colon else params)

    def on_ping(self, token):
        self.send(f"PONG :{token}")

    def until(self, *commands, nick=None):
        """Every line up to and including the next with one of these commands."""
        deadline = time.monotonic() + PATIENCE
        lines = []
        try:
            while time.monotonic() < deadline:
                lines.append(line := self.read())
                if line.command in commands and nick in (None, line.nick):
                    return lines
        except TimeoutError:
            pass
        raise TimeoutError(f"no {commands} from {nick or 'anyone'} after {self.heard}")

    def expect(self, *commands, nick=None):
        return self.until(*commands, nick=nick)[-1]


class Client(Peer):
    def __init__(self, port, nick, *, user=None, password=None, capabilities="", tls=None, bot="evalbot", wait=True):
        """With `wait` off, several can register at once: call registered() on each."""
        connection = socket.create_connection((HOST, port))
        super().__init__(tls.wrap_socket(connection, server_hostname=HOST) if tls else connection)
        self.nick = nick
        self.bot = bot
        if password:
            self.send(f"PASS :{password}")
        if capabilities:
            self.send(f"CAP REQ :{capabilities}", "CAP END")
        self.send(f"NICK {nick}", f"USER {user or ''.join(filter(str.isalnum, nick))} 0 * :a tester")
        if wait:
            self.registered()

    def registered(self):
        line = self.expect("376", "422", "432", "433")
        assert line.command in ("376", "422"), line

    def sync(self):
        """Wait until the server has acted on all that was sent. Returns what came meanwhile."""
        self.send("PING :sync")
        return self.until("PONG")

    def join(self, channel):
        self.send(f"JOIN {channel}")
        self.expect("366")

    def rename(self, nick):
        self.send(f"NICK {nick}")
        self.expect("NICK", nick=self.nick)
        self.nick = nick

    def quit(self):
        self.send("QUIT")
        self.expect("ERROR")
        self.close()

    def is_on(self, nick):
        self.send(f"ISON {nick}")
        return bool(self.expect("303").params[-1].strip())

    def whois(self, nick):
        """Each numeric of the answer, with its parameters."""
        self.send(f"WHOIS {nick}")
        return {line.command: line.params for line in self.until("318")}

    def register(self, password):
        """Make a services account named as the nick, and be logged in to it."""
        self.say("NickServ", f"REGISTER {password} someone@example.com")
        self.expect("900")

    def log_in(self, account, password):
        self.say("NickServ", f"IDENTIFY {account} {password}")
        self.expect("900")

    def say(self, target, text):
        self.send(f"PRIVMSG {target} :".encode() + (text if isinstance(text, bytes) else text.encode()))

    def reply(self):
        """The bot's next message."""
        return self.expect("PRIVMSG", "NOTICE", nick=self.bot)

    def answer(self, name=None):
        """The text of the bot's next message. In a channel, that must start with this client's nick, or `name`."""
        target, text = self.reply().params
        greeting = "" if target == self.nick else f"{name or self.nick}: "
        assert text.startswith(greeting), text
        return text.removeprefix(greeting)

    def ask(self, target, text, name=None):
        """Say something, and return the answer. What the bot said to others before is skipped."""
        self.sync()
        self.say(target, text)
        return self.answer(name)
