"""A channel for tests to talk in: the real Bot on the real jail, with no network."""

import asyncio

from evalbot.chat.bot import Bot
from evalbot.chat.limits import ChatLimits
from evalbot.chat.messages import Message, Platform, utf8_length, utf16_length
from evalbot.definitions import Store

IRC = Platform(measure=utf8_length, escaped_newlines=True, links=True)
TELEGRAM = Platform(prefixes="/@", measure=utf16_length, multiline=True, files=True)


class Room:
    def __init__(self, box, folder=None, links=None, **limits):
        self.box, self.folder, self.links = box, folder, links
        self.limits = ChatLimits(**{"requests_per_minute": 100_000} | limits)
        self.store = None
        self.restart()

    def restart(self):
        if self.store:
            self.store.close()
        self.store = Store(self.box.sync, self.folder)
        self.bot = Bot(self.box, self.store, self.limits, self.links)

    def message(self, text, user="alice", **fields):
        defaults = {"platform": IRC, "scope": ("test", "#a"), "name": user, "page_size": 400}
        return Message(text=text, user=user, **defaults | fields)

    async def reply(self, text, user="alice", **fields):
        return await self.bot.handle(self.message(text, user, **fields))

    async def say(self, text, user="alice", **fields):
        reply = await self.reply(text, user, **fields)
        return reply and reply.text

    def start(self, text, user="alice", **fields):
        return asyncio.create_task(self.say(text, user, **fields))

    async def until_running(self, count):
        async with asyncio.timeout(30):
            while self.box.stats().running != count:
                await asyncio.sleep(0.005)
