"""Who a request is from, whether it is allowed, and how one is refused."""

import hmac
import ipaddress
import logging
import math
import re
import socket
from typing import Self

from aiohttp import web

from evalbot import SandboxBusy, SandboxError, SandboxUnsupported
from evalbot.adapters.web.config import WebConfig, is_loopback

log = logging.getLogger(__name__)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
REPLICA_NAME = re.compile(r"[A-Za-z0-9_-]{1,32}")


class Refusal(Exception):
    """Becomes an HTTP status and `{"error": reason}`. `retry_after` is in seconds."""

    def __init__(self, status: int, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = {} if retry_after is None else {"Retry-After": str(math.ceil(retry_after))}

    @classmethod
    def of_fault(cls, error: SandboxError) -> Self:
        """The error's own text may name things on this host, so it goes only to the log."""
        if isinstance(error, SandboxBusy):
            return cls(503, "the server has no room for more variables, so this line was undone", retry_after=30)
        if isinstance(error, SandboxUnsupported):
            return cls(503, str(error))
        log.error("the sandbox failed: %s", error)
        return cls(503, "the sandbox could not run this", retry_after=5)


class AccessControl:
    def __init__(self, config: WebConfig) -> None:
        self._token = config.token.reveal().encode() if config.token else None
        self._exposed = config.exposed
        self._proxies = [ipaddress.ip_network(proxy) for proxy in config.trusted_proxies]
        self._allowed_hosts = {name.lower() for name in config.allowed_hosts}
        self._own_names = {"localhost", config.host.lower(), *self._allowed_hosts}
        if self._exposed:
            machine = socket.gethostname().lower()
            self._own_names |= {machine, f"{machine}.local"}

    def check_site(self, request: web.Request) -> None:
        """Refuse other sites' pages, whether they use DNS rebinding or a cross-origin request."""
        host = request.headers.get("Host", "").lower()
        if not self._is_own(name := host_name(host)):
            raise Refusal(403, f"this server does not answer to {name[:100]!r}; its owner can add it with --allow-host")
        origin = request.headers.get("Origin")
        if origin is not None:
            authority = origin.lower().partition("://")[2]
            # A proxy may have replaced Host with this replica's address.
            proxied = name not in self._allowed_hosts and authority in self._allowed_hosts
            if authority != host and not proxied:
                raise Refusal(403, "requests from other sites' pages are refused")

    def _is_own(self, name: str) -> bool:
        # DNS rebinding needs a name, so an IP address in Host is safe.
        return name in self._own_names or is_loopback(name) or (self._exposed and parse_address(name) is not None)

    def check_token(self, request: web.Request) -> None:
        if self._token is None:
            return
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode(errors="replace"), self._token):
            refusal = Refusal(401, "this server needs its token, as `Authorization: Bearer TOKEN`")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            raise refusal

    def is_proxy(self, text: str) -> bool:
        address = parse_address(text) if self._proxies else None
        return address is not None and any(address in network for network in self._proxies)

    def client(self, request: web.Request) -> str:
        """The address that limits count against: the nearest hop that is not a trusted proxy."""
        hop = request.remote or ""
        # Proxies append, so anything to the left of the first untrusted hop may be forged.
        earlier = ",".join(request.headers.getall("X-Forwarded-For", ())).split(",")
        while earlier and self.is_proxy(hop) and (address := parse_address(host_name(earlier.pop().strip()))):
            hop = str(address)
        return subscriber(hop)

    def replica_name(self, request: web.Request) -> str:
        """What a trusted proxy calls this replica, or nothing."""
        name = request.headers.get("X-Replica", "")
        return name if REPLICA_NAME.fullmatch(name) and self.is_proxy(request.remote or "") else ""


def host_name(authority: str) -> str:
    """`authority` without its port and brackets."""
    match = AUTHORITY.fullmatch(authority)
    return match["ipv6"] or match["name"] if match else authority


def parse_address(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def subscriber(address: str) -> str:
    """An IPv6 subscriber has a whole /64 to pick addresses from, so that counts as one."""
    return str(ipaddress.ip_network((address.partition("%")[0], 64), strict=False)) if ":" in address else address
