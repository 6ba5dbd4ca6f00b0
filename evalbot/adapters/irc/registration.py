"""Connection registration: capability negotiation, SASL, and finding a free nick."""

import base64
import logging
import random
import textwrap
from collections import deque

from evalbot.adapters.irc.config import IrcConfig, Sasl
from evalbot.adapters.irc.connection import Connection, Line

log = logging.getLogger(__name__)

CAPABILITIES = frozenset(
    {
        "account-tag",  # who is logged in as whom
        "batch",  # marks replayed history
        "server-time",  # shows replayed history where there is no batch
        "message-tags",  # marks other bots
        "multi-prefix",  # all of a member's ranks, so that losing one does not hide another
    }
)
SASL_CHUNK = 400
# If this many nicks are refused, another is unlikely to help.
MAX_NICKS = 6


def sasl_chunks(sasl: Sasl) -> list[str]:
    """What to send after the server's `AUTHENTICATE +`. A short chunk, or a lone +, is the last."""
    secret = f"\0{sasl.account}\0{sasl.password.reveal()}" if sasl.password else ""
    chunks = textwrap.wrap(base64.b64encode(secret.encode()).decode(), SASL_CHUNK)
    return chunks if chunks and len(chunks[-1]) < SASL_CHUNK else [*chunks, "+"]


def _names(capabilities: str) -> set[str]:
    return {name.partition("=")[0] for name in capabilities.split()}


class Registration:
    def __init__(self, config: IrcConfig, connection: Connection) -> None:
        self._config = config
        self._connection = connection
        self._send = connection.send_raw
        self._wanted = CAPABILITIES | {"sasl"} if config.sasl else CAPABILITIES
        self._offered: set[str] = set()
        self._late: deque[set[str]] = deque(maxlen=len(CAPABILITIES))  # requested after CAP NEW, and not yet answered
        self._logged_in = False
        self._refused_nicks = 0
        self.done = False

    def handle(self, line: Line) -> None:
        if line.command == "cap" and line.params[1:2] == ["NEW"]:
            # A bouncer offers some only once it has reached the network.
            if new := _names(line.params[-1]) & CAPABILITIES:
                self._send(f"CAP REQ :{' '.join(sorted(new))}")
                self._late.append(new)
            return
        if line.command == "cap" and line.params[1:2] in (["ACK"], ["NAK"]) and _names(line.params[-1]) in self._late:
            self._late.remove(_names(line.params[-1]))
            log.info("%s: the server answers %s for %s", self._config.network, *line.params[1:3])
            return
        if self.done:
            return
        sasl = self._config.sasl
        match line.command, line.params:
            case "cap", [_, "LS", *more, names]:
                self._offered |= self._wanted & _names(names)
                if not more:
                    self._request()
            case "cap", [_, "ACK", *_, names] if sasl and "sasl" in names.split():
                self._send(f"AUTHENTICATE {sasl.mechanism.upper()}")
            case "cap", [_, "ACK" | "NAK", _]:
                self._end_negotiation()
            case "authenticate", ["+"] if sasl:
                for chunk in sasl_chunks(sasl):
                    self._send(f"AUTHENTICATE {chunk}")
            case "saslsuccess", _:
                self._logged_in = True
                self._end_negotiation()
            case "saslfail" | "sasltoolong" | "saslaborted" | "nicklocked", [*_, why]:
                # Otherwise the server would register the bot without its account.
                self._connection.drop(f"the SASL login failed; check `sasl` in the config ({why})")
            case "nicknameinuse" | "erroneusnickname" | "unavailresource" | "nickcollision", [*_, why]:
                self._try_another_nick(why)
            case "passwdmismatch", [*_, why]:
                self._connection.drop(f"the server wants another `password` ({why})")
            case "yourebannedcreep", [*_, why]:
                self._connection.drop(f"the bot is banned ({why})")
            case "welcome", _:
                # A server without CAP sends this with no negotiation.
                self.done = self._check_login()

    def _request(self) -> None:
        if self._offered:
            self._send(f"CAP REQ :{' '.join(sorted(self._offered))}")
        else:
            self._end_negotiation()
        if self._config.admins and "account-tag" not in self._offered:
            log.warning(
                "%s: the server does not name accounts, so `admins` has no effect until it does", self._config.network
            )

    def _end_negotiation(self) -> None:
        if self._check_login():
            self._send("CAP END")

    def _check_login(self) -> bool:
        """Hang up and return False if SASL is configured and has not succeeded."""
        if self._config.sasl and not self._logged_in:
            self._connection.drop("the server does not offer SASL, and the bot will not go on without its login")
            return False
        return True

    def _try_another_nick(self, why: str) -> None:
        self._refused_nicks += 1
        if self._refused_nicks >= MAX_NICKS:
            self._connection.drop(f"the server refuses every nick ({why})")
            return
        # Nine characters are allowed everywhere.
        wanted = self._config.nick
        nick = f"{wanted}_" if self._refused_nicks == 1 else f"{wanted[:6]}{random.randrange(1000):03}"
        log.warning("%s: the nick was refused (%s); trying %s", self._config.network, why, nick)
        self._send(f"NICK {nick}")
