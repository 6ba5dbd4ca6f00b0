"""The `web:` section of the config file, which the flags of `evalbot serve` fill in too."""

import ipaddress
import re
from typing import Annotated

import msgspec

from evalbot.service.secret import Secret

Count = Annotated[int, msgspec.Meta(ge=1)]

# Wrong guesses are not rate-limited, so the token must be long. These characters need no quoting in a link.
TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,256}")
HOST_NAME = re.compile(r"[\w.-]+")


class WebConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: Annotated[str, msgspec.Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8080
    # Off loopback, callers must show this token, unless `public` lets everyone in.
    token: Secret | None = None
    public: bool = False
    # Names that users reach this server by, beyond localhost and its own address.
    allowed_hosts: tuple[str, ...] = ()
    # Addresses or networks of the proxies whose X-Forwarded-For is believed.
    trusted_proxies: tuple[str, ...] = ()
    # Twenty a second is more than anyone types. 0 lifts the limit.
    requests_per_minute: Annotated[int, msgspec.Meta(ge=0)] = 1200
    # Leaves a fifth of the sandbox's 512 states to lines that are running or waiting for input.
    max_sessions: Count = 400
    # Thirty students with a few tabs each, and still only a quarter of the whole.
    max_sessions_per_address: Count = 100
    # Long enough for a pause in a lesson, and short enough to free one class's sessions for the next.
    session_idle_minutes: Annotated[float, msgspec.Meta(gt=0, le=7 * 24 * 60)] = 30

    def __post_init__(self) -> None:
        if self.token is not None and not TOKEN.fullmatch(self.token.reveal()):
            raise ValueError("token: must be 16 to 256 letters, digits or ._~+/=- (try `openssl rand -hex 16`)")
        for name in self.allowed_hosts:
            if not HOST_NAME.fullmatch(name):
                raise ValueError(f"allowed_hosts: {name!r} is not a bare name, such as python.example.org")
        for proxy in self.trusted_proxies:
            try:
                ipaddress.ip_network(proxy)
            except ValueError as error:
                raise ValueError(f"trusted_proxies: {error}") from None
        if self.exposed and self.token is None and not self.public:
            how = "behind a proxy" if self.trusted_proxies else f"on {self.host}"
            raise ValueError(
                f"serving {how} lets other machines run code here: set a token, or let everyone in "
                "(with flags, EVALBOT_TOKEN or --public; in a config file, `token:` or `public: true`)"
            )

    @property
    def exposed(self) -> bool:
        """Whether requests can come from other machines."""
        return bool(self.trusted_proxies) or not is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
