"""All the sessions of this replica: how many there may be, how large, and for how long."""

import asyncio
import secrets
from functools import partial
from time import monotonic

from evalbot import AsyncSandbox
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.refusal import Refusal
from evalbot.adapters.web.turns import Turns
from evalbot.adapters.web.visit import Visit
from evalbot.rates import Recent

ID_BYTES = 24
RETRY_SECONDS = 30  # sessions come free at the pace of people
EXPIRED = "this session has expired"


class Visits:
    def __init__(self, config: WebConfig, box: AsyncSandbox, turns: Turns) -> None:
        self._config, self._box, self._turns = config, box, turns
        self._by_id: dict[str, Visit] = {}
        self._by_address: dict[str, set[Visit]] = {}
        self._endings: Recent[str, str] = Recent()
        # Half, or as much of the memory as the address may have of the sessions. One full session always fits.
        share = max(1 / 2, config.max_sessions_per_address / config.max_sessions)
        self._share_mb = max(share * box.settings.state_memory_mb, box.settings.memory_limit_mb)

    def __len__(self) -> int:
        return len(self._by_id)

    def open(self, address: str, replica: str) -> Visit:
        """The id starts with the replica's name, if it has one, so that a balancer can route by the id alone."""
        most, most_each = self._config.max_sessions, self._config.max_sessions_per_address
        if len(self._by_address.get(address, ())) >= most_each:
            raise Refusal(429, f"your address already has {most_each} sessions, which is the limit", RETRY_SECONDS)
        if len(self) >= most:
            raise Refusal(503, f"the server is full: it has {most} sessions", RETRY_SECONDS)
        secret = secrets.token_urlsafe(ID_BYTES)
        id = f"{replica}.{secret}" if replica else secret
        visit = Visit(id, address, self._box, self._turns, partial(self._keep_to_share, address))
        self._by_id[visit.id] = visit
        self._by_address.setdefault(address, set()).add(visit)
        return visit

    def find(self, id: str) -> Visit:
        if (visit := self._by_id.get(id)) is None:
            raise Refusal(404, self._endings.get(id, f"{EXPIRED}: this server does not have it"))
        visit.last_used = monotonic()
        return visit

    def close(self, visit: Visit, cause: str) -> None:
        if self._by_id.pop(visit.id, None) is None:
            return
        neighbours = self._by_address[visit.address]
        neighbours.remove(visit)
        if not neighbours:
            del self._by_address[visit.address]
        self._endings.put(visit.id, reason := f"{EXPIRED}: {cause}")
        visit.close(Refusal(404, reason))

    def close_all(self) -> None:
        for visit in list(self._by_id.values()):
            self.close(visit, "the server stopped")

    def _keep_to_share(self, address: str) -> None:
        """Past its share of memory an address loses its largest session, so a class does not pay for one student."""
        while sum(visit.memory_bytes for visit in self._by_address.get(address, ())) > self._share_mb * 2**20:
            largest = max(self._by_address[address], key=lambda visit: visit.memory_bytes)
            self.close(largest, f"it was the largest when your address's sessions passed {self._share_mb:g} MB")

    async def expire_idle(self) -> None:
        """Runs until it is cancelled."""
        minutes = self._config.session_idle_minutes
        while True:
            await asyncio.sleep(min(10, minutes * 60 / 4))
            for visit in list(self._by_id.values()):
                if not visit.is_running and monotonic() - visit.last_used > minutes * 60:
                    self.close(visit, f"it was idle for {minutes:g} minutes")
