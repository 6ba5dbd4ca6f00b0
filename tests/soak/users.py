"""People on IRC who check every reply."""

import itertools
import random
import re
from collections import Counter

from tests.adapters.irc.client import Client
from tests.support import wait_until

BREAKERS = [
    ("while 1: pass", "time limit"),
    ("time.sleep(9)", "time limit"),
    *[("bytes(10**10)", "memory limit"), ("ctypes.string_at(0)", "crashed")] * 4,
    *[("print('x' * 10**5)", "output limit"), ("f = lambda: f(); f()", "RecursionError")] * 3,
]
# What a user may be told while faults are injected. Never a wrong value, or a name that has gone missing.
EXCUSES = re.compile(r"Stopped: |Refused: |Something went wrong|I have no room")
MOST_EXTRA_REQUESTS = 10_000  # while waiting for every kind of fault to have happened
REQUEST_ID = re.compile(r"id\d+x\d+")


class User:
    """Alone in a few channels, asking one thing at a time: a missing, repeated or stray reply cannot go unseen."""

    def __init__(self, number, port, channels):
        self.number, self.port, self.channels = number, port, channels
        self.random = random.Random(number)
        self.ids = (f"id{number}x{count}" for count in itertools.count())
        self.acknowledged = {channel: [] for channel in channels}
        self.tally = Counter()
        self.connect()
        for channel in channels:
            assert self.ask(channel, f"@let tag = lambda text: '{channel}:' + text").startswith("Defined")

    def connect(self):
        self.client = Client(self.port, f"user{self.number}")
        for channel in self.channels:
            self.client.join(channel)
            wait_until(lambda channel=channel: self.sees_bot_in(channel), 120)
        # The answer to a question that was cut off may still come, and a fault may hit the marker's own.
        while True:
            self.client.say(self.channels[0], f"> '{(marker := next(self.ids))}'")
            while marker not in (reply := self.client.reply().params[-1]) and not EXCUSES.search(reply):
                pass
            if marker in reply:
                return

    def sees_bot_in(self, channel):
        self.client.send(f"NAMES {channel}")
        return any("evalbot" in line.params[-1] for line in self.client.until("366") if line.command == "353")

    def reconnected(self):
        self.client.close()
        try:
            self.connect()
        except (ConnectionError, EOFError):
            return False
        return True

    def ask(self, channel, text):
        self.client.say(channel, text)
        target, reply = self.client.reply().params
        assert target == channel, (channel, text, target, reply)
        return reply.removeprefix(f"{self.client.nick}: ")

    def work(self, requests, faults):
        for count in range(requests + MOST_EXTRA_REQUESTS):
            if count >= requests and not (faults and faults.are_due):
                return
            try:
                self.request(faults)
            except (ConnectionError, EOFError):
                assert faults
                self.tally["cut off by the server's restart"] += 1
                wait_until(self.reconnected, 120)
        raise AssertionError("some faults were never injected")

    def request(self, faults):
        channel, name, chance = self.random.choice(self.channels), next(self.ids), self.random.random()
        if chance < 0.05:
            breaker, expected = self.random.choice(BREAKERS)
            kind, text, wanted = "limit breakers", f"> print('{name}')\\n{breaker}", [name, expected]
        elif chance < 0.06:
            kind, text, wanted = "definitions", f"@let {name} = '{name}'", [f"Defined {name} "]
        elif chance < 0.3 and self.acknowledged[channel]:
            old = self.random.choice(self.acknowledged[channel])
            kind, text, wanted = "answers", f"> tag('{name}' * ({old} > ''))", [f"'{channel}:{name}'"]
        else:
            kind, text, wanted = "answers", f"> tag('{name}')", [f"'{channel}:{name}'"]
        reply = self.ask(channel, text)
        if all(part in reply for part in wanted):
            self.tally[kind] += 1
            self.acknowledged[channel] += [name] * (kind == "definitions")
        else:
            assert faults and EXCUSES.search(reply) and set(REQUEST_ID.findall(reply)) <= {name}, (text, reply)
            self.tally["told of a fault"] += 1

    def check_definitions(self):
        for channel, names in self.acknowledged.items():
            for start in range(0, len(names), 20):
                some = names[start : start + 20]
                assert self.ask(channel, f"> len({{{', '.join(some)}}})") == str(len(some)), some
        assert not [line for line in self.client.sync() if line.command == "PRIVMSG"]
