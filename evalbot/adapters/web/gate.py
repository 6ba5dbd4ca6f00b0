"""Who a request is from, and whether it may come in."""

import hmac
import ipaddress
import re
import socket

from aiohttp import web

from evalbot.adapters.web.config import WebConfig, is_loopback
from evalbot.adapters.web.refusal import Refusal

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
REPLICA_NAME = re.compile(r"[A-Za-z0-9_-]{1,32}")


class Gate:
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
        """Keep other sites' pages out: by a name that they point at this address, or by a request across origins."""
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
        # Only a name can be pointed here by a stranger. An address is where the browser really went.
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
        # Proxies append, so all to the left of the first stranger is that stranger's invention.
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
