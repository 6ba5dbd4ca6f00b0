"""What commands have changed, over and above the config file: who is ignored, and channels joined or left."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

FILE_NAME = "overrides.json"
# Anyone can start a Telegram group and moderate it, so what moderators add is bounded. What admins add is not.
MAX_IGNORES_IN_CHANNEL, MAX_IGNORES = 200, 20_000


class Ignore(msgspec.Struct, frozen=True, omit_defaults=True):
    masks: tuple[str, ...]
    by: str
    until: float | None = None  # by time.time

    @property
    def holds(self) -> bool:
        return self.until is None or time.time() < self.until


class Membership(msgspec.Struct, frozen=True, omit_defaults=True):
    joined: bool
    password: str | None = None


class Saved(msgspec.Struct, omit_defaults=True):
    ignores: dict[str, dict[str, Ignore]] = {}  # by network or channel, then by whom the command named
    channels: dict[str, dict[str, Membership]] = {}  # by network, then by channel
    moves: list[tuple[tuple[str, ...], tuple[str, ...]]] = []  # old and new keys of the scopes that are yet to move


class TooManyIgnores(Exception):
    pass


def matches(masks: Iterable[str], identities: Iterable[str]) -> bool:
    """In a mask, * and ? are wildcards, and [ is an ordinary letter."""
    return any(fnmatchcase(identity, mask.replace("[", "[[]")) for mask in masks for identity in identities)


class Overrides:
    """A place is a network's or a scope's key. A change is on disk before it takes effect, or raises OSError."""

    def __init__(self, folder: Path | None = None) -> None:
        """With no folder, changes last until a restart. Raises OSError or msgspec.DecodeError."""
        self.path = folder / FILE_NAME if folder else None
        self._saved = Saved()
        self._changing = asyncio.Lock()
        if self.path:
            with suppress(FileNotFoundError):
                self._saved = msgspec.json.decode(self.path.read_bytes(), type=Saved)

    def ignores(self, place: tuple[str, ...]) -> dict[str, Ignore]:
        return {who: each for who, each in self._saved.ignores.get("/".join(place), {}).items() if each.holds}

    def is_ignored(self, place: tuple[str, ...], identities: tuple[str, ...]) -> bool:
        return any(matches(each.masks, identities) for each in self.ignores(place).values())

    async def ignore(self, place: tuple[str, ...], who: str, ignore: Ignore, *, bounded: bool) -> None:
        async with self._change() as saved:
            here = saved.ignores.setdefault("/".join(place), {})
            here[who] = ignore
            if bounded and (len(here) > MAX_IGNORES_IN_CHANNEL or sum(map(len, saved.ignores.values())) > MAX_IGNORES):
                raise TooManyIgnores

    async def unignore(self, place: tuple[str, ...], is_meant: Callable[[str, Ignore], bool]) -> list[str]:
        """Lift ignores in this place and the channels under it. Returns whom they named."""
        lifted = []
        async with self._change() as saved:
            for name, here in saved.ignores.items():
                if f"{name}/".startswith("/".join((*place, ""))):
                    for who in [who for who, each in here.items() if is_meant(who, each)]:
                        lifted.append(who)
                        del here[who]
        return list(dict.fromkeys(lifted))

    def memberships(self, network: str) -> Mapping[str, Membership]:
        return self._saved.channels.get(network, {})

    async def set_membership(self, network: str, channel: str, membership: Membership | None) -> None:
        async with self._change() as saved:
            here = saved.channels.setdefault(network, {})
            if membership:
                here[channel] = membership
            else:
                here.pop(channel, None)

    async def reconcile(self, network: str, is_configured: Callable[[str], bool]) -> None:
        """Forget what the config file now says too, so that later edits of the file take effect."""
        async with self._change() as saved:
            saved.channels[network] = {
                channel: membership
                for channel, membership in self.memberships(network).items()
                if membership.password or membership.joined != is_configured(channel)
            }

    @property
    def moves(self) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        return self._saved.moves

    async def begin_move(self, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        """Keep it in `moves` until `move` is called, so that a crash in between does not lose it."""
        async with self._change() as saved:
            saved.moves = [*dict.fromkeys([*saved.moves, (old, new)])]

    async def move(self, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        """Give a channel's ignores and membership to its new key."""
        async with self._change() as saved:
            saved.moves = [move for move in saved.moves if move != (old, new)]
            saved.ignores.setdefault("/".join(new), {}).update(saved.ignores.pop("/".join(old), {}))
            channels = saved.channels.get("/".join(old[:-1]), {})
            if membership := channels.pop(old[-1], None):
                channels.setdefault(new[-1], membership)

    @asynccontextmanager
    async def _change(self) -> AsyncIterator[Saved]:
        async with self._changing:
            draft = _tidy_copy(self._saved)
            yield draft
            draft = _tidy_copy(draft)
            if self.path and draft != self._saved:
                await asyncio.to_thread(_replace, self.path, msgspec.json.format(msgspec.json.encode(draft)) + b"\n")
            self._saved = draft


def _tidy_copy(saved: Saved) -> Saved:
    """Without the ignores that have run out, and the places that have nothing."""
    ignores = {place: {who: each for who, each in here.items() if each.holds} for place, here in saved.ignores.items()}
    return Saved(
        {place: here for place, here in ignores.items() if here},
        {network: dict(here) for network, here in saved.channels.items() if here},
        saved.moves,
    )


def _replace(path: Path, content: bytes) -> None:
    """A crash leaves the old file or the new one. It may hold channels' passwords, so only its owner can read it."""
    draft = path.with_suffix(".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
