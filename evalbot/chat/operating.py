"""The commands with which moderators and admins run the bot. They need no sandbox, and run in the event loop."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from evalbot.chat.limits import Refused
from evalbot.chat.messages import Message
from evalbot.chat.network import Network
from evalbot.chat.overrides import Ignore, Membership, TooManyIgnores
from evalbot.chat.replies import Answer, say

log = logging.getLogger(__name__)

UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile(r"(?:[0-9]{1,5}[wdhms]){1,5}", re.IGNORECASE)


class Control(Protocol):
    """The daemon. Each method returns its report."""

    async def reload(self) -> str: ...

    def status(self) -> str: ...


class Order(NamedTuple):
    message: Message
    argument: str
    control: Control | None

    @property
    def network(self) -> Network[Any]:
        if self.message.network is None:
            raise Refused("That command is for IRC and Telegram.")
        return self.message.network

    @property
    def daemon(self) -> Control:
        if self.control is None:
            raise Refused("That command needs a bot that `evalbot run` started.")
        return self.control

    @property
    def place(self) -> tuple[tuple[str, ...], str]:
        """Where the sender's ignores hold, and how to say that."""
        if self.message.is_admin:
            return self.network.key, "everywhere"
        if self.message.private or self.message.scope is None:
            raise Refused("Use that in the channel or group that you moderate.")
        return self.message.scope, "here"

    def done(self, text: str, joined: str | None = None) -> Answer:
        log.info("%s: %s (by %s)", self.network.name, text, self.message.user)
        self.network.on_change(joined)
        notes = () if self.network.overrides.path else ("until the bot restarts, as it has no definitions folder",)
        return Answer(text, notes=notes, changed=True)


Operation = Callable[[Order], Awaitable[Answer]]


async def ignore(order: Order) -> Answer:
    (place, where), overrides = order.place, order.network.overrides
    words = order.argument.split()
    if order.message.replied_sender and all(map(_DURATION.fullmatch, words)):
        words.insert(0, order.message.replied_sender)
    if not words:
        ignored = ", ".join(who + _time_left(each) for who, each in overrides.ignores(place).items())
        return Answer(f"Ignored {where}: {ignored or 'nobody'}")
    who, *rest = words
    if len(rest) > 1 or not all(map(_DURATION.fullmatch, rest)):
        raise Refused("Name one user, and then a duration such as 30m, 2h or 7d if it is not for good.")
    seconds = sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", "".join(rest).lower()))
    entry = Ignore(_masks(order, who), order.message.user, time.time() + seconds if rest else None)
    try:
        await overrides.ignore(place, who.casefold(), entry, bounded=not order.message.is_admin)
    except TooManyIgnores:
        raise Refused("Too many are ignored already. Unignore someone first.") from None
    return order.done(f"Ignoring {who} {where}{f' for {duration(seconds)}' if rest else ''}")


async def unignore(order: Order) -> Answer:
    place, where = order.place
    if not (who := order.argument or order.message.replied_sender):
        raise Refused("Name the user, as the list from the ignore command does.")
    masks = set(_masks(order, who))
    overrides = order.network.overrides
    if await overrides.unignore(place, lambda named, each: named == who.casefold() or bool(masks & set(each.masks))):
        return order.done(f"No longer ignoring {who} {where}")
    if who.casefold() in overrides.ignores(order.network.key):
        return Answer(f"Only an admin can lift that: {who} is ignored everywhere")
    return Answer(f"Nothing changed: no command has ignored {who}")


def _masks(order: Order, who: str) -> tuple[str, ...]:
    try:
        return order.network.masks_for(who)
    except ValueError as error:
        raise Refused(str(error)) from None


def _time_left(entry: Ignore) -> str:
    return "" if entry.until is None else f" ({duration(entry.until - time.time())} more)"


def duration(seconds: float) -> str:
    """In its two largest units, as in 2d3h."""
    parts, left = [], round(seconds)
    for unit, length in UNITS.items():
        count, left = divmod(left, length)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"


async def join(order: Order) -> Answer:
    name, _, password = order.argument.partition(" ")
    await _set_membership(order, name, Membership(joined=True, password=password.strip() or None))
    return order.done(f"Joining {name}", name)


async def part(order: Order) -> Answer:
    was_served = await _set_membership(order, order.argument, Membership(joined=False))
    return order.done(f"Leaving {order.argument}") if was_served else Answer(f"I do not serve {order.argument}")


async def _set_membership(order: Order, name: str, membership: Membership) -> bool:
    """Returns whether the channel was served before."""
    network = order.network
    try:
        channel = network.channel_named(name, membership.password)
    except ValueError as error:
        raise Refused(str(error)) from None
    was_served = network.serves(channel)
    as_configured = membership == Membership(joined=network.is_configured(channel))
    await network.overrides.set_membership(network.name, channel, None if as_configured else membership)
    return was_served


async def reload(order: Order) -> Answer:
    return Answer(await order.daemon.reload())


async def status(order: Order) -> Answer:
    return say(order.daemon.status())
