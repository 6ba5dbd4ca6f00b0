"""A private chat on standard input and output: in a terminal, or through a pipe with one line for each reply."""

import asyncio
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress

from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message, Platform
from evalbot.service.tasks import until_set

PAGE_SIZE = 2000  # one screen of 80 by 25
GREETING = "evalbot: try `> 1 + 1`, `@let x = 2` or `@help`. Ctrl-C stops an evaluation, and Ctrl-D leaves."
HINT = "(That gets no reply. `@help` lists the commands.)"


async def serve(bot: Bot, stopping: asyncio.Event) -> None:
    """Answer each line before reading the next, until the input ends."""
    converse = _in_terminal if os.isatty(0) and os.isatty(1) else _through_pipe
    with suppress(BrokenPipeError):  # as after `| head`
        await converse(bot, stopping)


async def _through_pipe(bot: Bot, stopping: asyncio.Event) -> None:
    platform = Platform(escaped_newlines=True, rate_limited=False)
    lines = _lines(bot.source_limit + 1)
    while (line := await until_set(stopping, _next_in_thread(lines))) is not None:
        await _answer(bot, platform, line)


async def _in_terminal(bot: Bot, stopping: asyncio.Event) -> None:
    from prompt_toolkit import PromptSession  # slow to import, and a pipe does not need it

    platform = Platform(multiline=True, escaped_newlines=True, rate_limited=False)
    session: PromptSession[str] = PromptSession("you: ")

    async def read() -> str | None:
        try:
            return await session.prompt_async(handle_sigint=False)
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None

    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    _write(GREETING)
    while (line := await until_set(stopping, read())) is not None:
        interrupted.clear()
        if bot.wants(line, platform, addressed=True):
            await until_set(interrupted, _answer(bot, platform, line, addressed=True))
            if interrupted.is_set():
                _write(" Stopped.")
        elif line.strip():
            _write(HINT)


async def _answer(bot: Bot, platform: Platform, line: str, addressed: bool = False) -> None:
    message = Message(
        platform=platform,
        text=line,
        scope=("console",),
        user="console",
        name="console",
        page_size=PAGE_SIZE,
        private=True,
        is_admin=True,
        addressed=addressed,
    )
    if reply := await bot.handle(message):
        _write(reply.text)


def _write(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def _lines(longest: int) -> Iterator[str]:
    """Standard input's lines, each cut to `longest` characters."""
    # A buffer of its own: Python aborts at exit if a thread is still waiting in that of sys.stdin.
    buffer = io.BufferedReader(sys.stdin.buffer.raw)  # type: ignore[union-attr]
    with io.TextIOWrapper(buffer, encoding="utf-8-sig", errors="surrogateescape") as source:
        while line := source.readline(longest):
            rest = line
            while rest and not rest.endswith("\n"):
                rest = source.readline(longest)
            yield line.removesuffix("\n")


async def _next_in_thread(lines: Iterator[str]) -> str | None:
    """The event loop cannot wait on a plain file, and a pool's thread that waits on a pipe would prevent exit."""
    outcome: Future[str | None] = Future()
    outcome.set_running_or_notify_cancel()

    def read() -> None:
        try:
            outcome.set_result(next(lines, None))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(outcome)
