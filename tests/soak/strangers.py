"""People who try to stall, fill or spoil a channel's definitions, among bystanders who check and time each reply."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from tests.adapters.irc.client import Client

CHANNELS = ["#values", "#slow", "#hangs", "#full", "#crowd", "#quiet"]
# Entries can tell from it that the daemon has restarted, as they could from the clock.
BEFORE, AFTER = {"prelude": "restarted = False"}, {"prelude": "restarted = True"}
FORTY_HANG = "the first reply after forty entries hang"
VALUES = "uuid.uuid4(), time.time(), datetime.datetime.now(), secrets.token_hex()"


class Person(Client):
    def __init__(self, port, nick, channel):
        super().__init__(port, nick)
        self.channel = channel
        self.join(channel)
        self.socket.settimeout(120)  # a slow channel takes long to load

    def tell(self, text):
        self.say(self.channel, text)

    def hear(self):
        """The next reply that is for this person."""
        while True:
            line = self.read()
            if line.nick == self.bot and (text := line.params[-1]).startswith(f"{self.nick}: "):
                return text.removeprefix(f"{self.nick}: ")

    def timed(self, text):
        started = time.monotonic()
        self.tell(text)
        return self.hear(), time.monotonic() - started

    def gets(self, text, expected):
        """Returns the seconds that it took."""
        reply, seconds = self.timed(text)
        assert expected in reply, (text, reply)
        return seconds


class Strangers:
    """The daemon must serve CHANNELS, with the prelude BEFORE. `waits` gains what others had to wait."""

    def __init__(self, daemon, port, time_limit):
        self.daemon, self.port, self.time_limit = daemon, port, time_limit
        self.nicks = (f"s{number}" for number in itertools.count())
        self.people, self.waits = [], {}

    def person(self, channel):
        self.people.append(Person(self.port, next(self.nicks), channel))
        return self.people[-1]

    @contextmanager
    def bystander(self, name):
        person, over = self.person("#quiet"), Event()

        def keep_asking():
            waits = []
            while not (waits and over.wait(0.2)):
                waits.append(person.gets(f"> {len(waits)} + 1000", str(len(waits) + 1000)))
            return max(waits)

        with ThreadPoolExecutor(1) as thread:
            longest = thread.submit(keep_asking)
            try:
                yield
            finally:
                over.set()
            self.waits[name] = longest.result()

    def run(self):
        try:
            with self.bystander("a bystander, while strangers define"):
                owner, values = self.define_values()
                self.fill_and_spoil()
                early = self.define_slow_entries()
                self.define_entries_that_will_hang()
            self.restart()
            assert owner.timed("> kept")[0] == values
            self.load_the_hanging_channel()
            with self.bystander("a bystander, while sixteen wait for a slow channel"):
                self.load_the_slow_channel()
            with self.bystander("a bystander, during slow undos"):
                self.undo_in_the_slow_channel(early)
            self.crowd()
        finally:
            for person in self.people:
                person.close()
        return self.waits

    def restart(self):
        self.daemon.process.kill()
        self.daemon.process.wait()
        self.daemon.configure(sandbox=self.daemon.config["sandbox"] | AFTER)
        self.daemon.start()
        for channel in CHANNELS:
            self.daemon.wait_for(f"joined {channel}")

    def define_values(self):
        alice, mallory = self.person("#values"), self.person("#values")
        mallory.gets("@let early = 1", "Defined")
        alice.gets(f"@let kept = {VALUES}", "Defined")
        alice.gets("@let rng = random.Random()", "rng may depend on the clock or entropy")
        values = alice.timed("> kept")[0]
        assert "UUID" in values
        mallory.gets("@undo", "Took back")
        assert alice.timed("> kept")[0] == values
        return alice, values

    def fill_and_spoil(self):
        alice, mallory = self.person("#full"), self.person("#full")
        for number in range(4):
            mallory.gets(rf"@let globals()['\U00020000' * 90000 + '_{number}'] = 0", "Refused")
        alice.gets("@let mine = 1", "Defined")
        mallory.gets("@let import cmath as math; mine = 2", f"replaces {alice.nick}'s mine")
        alice.gets("> math.sqrt(4)", f"math is {mallory.nick}'s")

    def define_slow_entries(self):
        """Returns two people who have an entry from before those."""
        early = self.person("#slow"), self.person("#slow")
        for person in early:
            person.gets(f"@let early_{person.nick} = 1", "Defined")
        code = f"time.sleep({0.8 * self.time_limit})"
        replies = [self.person("#slow").timed(f"@let a{number} = {code}")[0] for number in range(6)]
        assert all(reply.startswith("Defined") for reply in replies[:3]) and "your share" in replies[-1], replies
        return early

    def define_entries_that_will_hang(self):
        alice = self.person("#hangs")
        for first in range(0, 40, 4):
            mallory = self.person("#hangs")
            for number in range(first, first + 4):
                mallory.gets(f"@let p{number} = restarted and time.sleep(99)", "Defined")
            alice.gets(f"@let b{first} = {first}", "Defined")

    def load_the_hanging_channel(self):
        bob, names = self.person("#hangs"), ", ".join(f"b{first}" for first in range(0, 40, 4))
        self.waits[FORTY_HANG] = bob.gets(f"> sum([{names}])", "180")
        bob.gets("@let c = 1", "Defined")

    def load_the_slow_channel(self):
        askers = [self.person("#slow") for _ in range(16)]
        for person in askers:
            person.tell("> a0, a2")
        for person in askers:
            assert person.hear() == "(None, None)"

    def undo_in_the_slow_channel(self, early):
        alice = self.person("#slow")
        alice.gets("@let newest = 1", "Defined")
        self.waits["undoing the newest entry of a slow channel"] = alice.gets("@undo", "Took back")
        for person in early:
            person.tell("@undo")
        time.sleep(0.2)
        self.waits["a definition during two slow undos"] = alice.gets("@let later = 1", "Defined")
        for person in early:
            assert person.hear().startswith("Took back")
        alice.gets("> later, a0", "(1, None)")

    def crowd(self):
        crowd, newcomers = [self.person("#crowd") for _ in range(48)], [self.person("#quiet") for _ in range(20)]
        for person in crowd:
            for text in ("> 1", "> time.sleep(9)") * 3:
                person.tell(text)
        waits = []
        for person in newcomers:
            time.sleep(self.time_limit / 5)
            waits.append(person.gets("> 1+1", "2"))
        self.waits["a newcomer, among 48 who alternate quick and endless code"] = max(waits)
