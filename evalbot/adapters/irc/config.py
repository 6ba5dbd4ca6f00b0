"""One entry of the config file's `irc:` list: a network."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from evalbot.chat.network import ChannelSettings
from evalbot.service.secret import Secret

# These values go into protocol lines as they are, so each must fit in a line and hold no separator.
WORD = re.compile(r"[^\x00-\x20\x7f:,][^\x00-\x20\x7f,]{0,99}")
PHRASE = re.compile(r"[^\x00-\x1f\x7f]+")
PHRASE_BYTES = 400
NICK = re.compile(r"(?![\d-])[\w\[\]\\`^{|}-]{1,50}")
CHANNEL = re.compile(r"[#&+!][^\x00-\x20\x7f,]{0,63}")
HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*:[\da-fA-F.]*:[\da-fA-F:.]*(%\w+)?")


class Channel(ChannelSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    password: Secret | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not CHANNEL.fullmatch(self.name):
            raise ValueError(
                'each of `channels` must be one name that starts with #, such as "#python", '
                'or {name: "#python", password: "..."}'
            )
        if self.password is not None and not WORD.fullmatch(self.password.reveal()):
            raise ValueError(f"the `password` of {self.name} must be one word, with no comma")


class Sasl(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    mechanism: Literal["plain", "external"] = "plain"
    account: str = ""
    password: Secret | None = None

    def __post_init__(self) -> None:
        if self.external and self.password:
            raise ValueError("SASL EXTERNAL logs in by `client_cert`, and takes no `password`")
        password = self.password.reveal() if self.password else ""
        if not self.external and not (WORD.fullmatch(self.account) and PHRASE.fullmatch(password)):
            raise ValueError("SASL PLAIN needs an `account` (one word) and a `password` (one line)")

    @property
    def external(self) -> bool:
        return self.mechanism == "external"


class IrcConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: str
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=100)] | None = None  # see `network`
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None  # 6697, or 6667 without TLS
    tls: bool = True
    ca_file: Path | None = None  # authorities to trust in place of the system's
    client_cert: Path | None = None  # PEM, for SASL EXTERNAL
    client_key: Path | None = None  # if it is not in client_cert
    password: Secret | None = None  # the server's own, or a bouncer's
    sasl: Sasl | None = None
    nick: str = "evalbot"
    username: str = "evalbot"
    realname: str | None = None  # by default it says that this is a bot, and names the admins
    channels: tuple[str | Channel, ...] = ()
    admins: tuple[str, ...] = ()  # services accounts, never nicks
    ignore: tuple[str, ...] = ()  # masks that get no answer: nick, nick!user@host with * and ?, or $a:account
    bridges: tuple[str, ...] = ()  # masks of relays that say `<name> text` for other people
    # Seconds between lines after a short burst; 0 turns pacing off. This is Libera's stated rate.
    send_interval: Annotated[float, msgspec.Meta(ge=0, le=60)] = 2.0
    # A request is not run if its reply would wait longer than this to be sent. It would only confuse the channel.
    stale_after: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 30.0
    # Seconds of silence that end a connection. Servers allow their clients about as long.
    ping_timeout: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 120.0

    def __post_init__(self) -> None:
        if not HOST.fullmatch(self.host):
            raise ValueError("`host` must be a bare name or address, such as irc.example.org; the port goes in `port`")
        if not NICK.fullmatch(self.nick):
            raise ValueError("`nick` must be up to 50 letters, digits or _-[]\\`^{|}, and not start with a digit or -")
        if not NICK.fullmatch(self.username):
            raise ValueError("`username` must be one word of letters and digits")
        for key, text in ("password", self.password.reveal() if self.password else None), ("realname", self.realname):
            if text is not None and not (PHRASE.fullmatch(text) and len(text.encode()) <= PHRASE_BYTES):
                raise ValueError(f"`{key}` must be one line of 1 to {PHRASE_BYTES} bytes")
        for key, words in ("admins", self.admins), ("ignore", self.ignore), ("bridges", self.bridges):
            for word in words:
                if not WORD.fullmatch(word):
                    raise ValueError(f"each of `{key}` must be one word, which {word!r} is not")
        for admin in self.admins:
            if set(admin) & set("!@*?"):
                raise ValueError(f"`admins` are services accounts, and {admin!r} looks like a mask")
        if self.client_cert is None and (self.client_key or (self.sasl and self.sasl.external)):
            raise ValueError("`client_key` and SASL EXTERNAL need a `client_cert`")
        if not self.tls and (self.ca_file or self.client_cert):
            raise ValueError("`ca_file` and `client_cert` need `tls: true`")
        # Called only for their errors, so that --check finds a wrong channel or certificate.
        self.joins()
        if self.ca_file or self.client_cert:
            self.tls_context()

    @property
    def network(self) -> str:
        """The network's name in the log and in the names of definitions files."""
        return self.name or self.host

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (6697 if self.tls else 6667)

    @property
    def contacts(self) -> str:
        """Whom to ask about this bot, as far as the config tells."""
        return ", ".join(self.admins[:3]) or (self.sasl.account if self.sasl else "")

    @property
    def effective_realname(self) -> str:
        return self.realname or "Python evaluator bot" + (f", run by {self.contacts}" if self.contacts else "")

    def joins(self) -> list[Channel]:
        return [Channel(name=channel) if isinstance(channel, str) else channel for channel in self.channels]

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ValueError(f"`ca_file` {self.ca_file} must be a readable PEM file: {error}") from None
        if self.ca_file:
            # Python 3.13 turned this on. It refuses an authority with no key usage, as `openssl req -x509` makes them.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.client_cert:
            try:
                # Given no passphrase at all, OpenSSL would wait for one on the terminal.
                context.load_cert_chain(self.client_cert, self.client_key, password="")
            except OSError as error:
                raise ValueError(
                    f"`client_cert` {self.client_cert} must be a readable PEM file, "
                    f"with its unencrypted key in it or in `client_key`: {error}"
                ) from None
        return context
