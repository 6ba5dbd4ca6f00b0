"""What goes wrong. Only the daemon's own processes, descriptors and private disk are touched."""

import os
import random
import resource
import signal
import time
from collections import Counter
from contextlib import suppress

from evalbot.confine import processes
from tests.sandbox.processes import family, stat_of


class NoVictim(Exception):
    """There is no such process at the moment."""


class Faults:
    def __init__(self, daemon, server, disk):
        self.daemon, self.server, self.disk = daemon, server, disk
        self.random = random.Random(0)
        self.tally = Counter()
        self.are_due = True  # the load goes on until this is false

    def inject(self, is_over):
        """Each kind at least once, and then at random until the load is over."""
        rare = [self.kill_the_base_state, self.stop_the_base_state, self.fill_the_disk, self.use_up_descriptors]
        common = [self.kill_a_child, self.kill_a_state, self.stop_a_child]
        due = [*common, *rare, self.restart_the_server]
        while not is_over():
            fault = due[0] if due else self.random.choice(rare if self.random.random() < 0.08 else common)
            with suppress(NoVictim):
                fault()
                self.tally[fault.__name__.replace("_", " ")] += 1
                del due[:1]
            time.sleep(0.2)
            self.are_due = bool(due)

    def signal(self, number, choose):
        """`choose` gets the base state and the others, and gives those to pick from."""
        _, *guests = family(self.daemon.process.pid)
        victims = choose(guests[1], guests[2:]) if len(guests) > 1 else []
        if not victims or (pidfd := processes.open_member(self.random.choice(victims), session=guests[0])) is None:
            raise NoVictim
        processes.send(pidfd, number)
        os.close(pidfd)

    def kill_a_child(self):
        self.signal(signal.SIGKILL, lambda base, others: in_state(others, "RS"))

    def stop_a_child(self):
        self.signal(signal.SIGSTOP, lambda base, others: in_state(others, "RS"))

    def kill_a_state(self):
        self.signal(signal.SIGKILL, lambda base, others: in_state(others, "T"))

    def kill_the_base_state(self):
        self.signal(signal.SIGKILL, lambda base, others: [base])

    def stop_the_base_state(self):
        self.signal(signal.SIGSTOP, lambda base, others: [base])

    def fill_the_disk(self):
        filler = self.disk / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            for _ in range(10_000):
                file.write(bytes(4096))
        time.sleep(1)
        filler.unlink()

    def use_up_descriptors(self):
        pid = self.daemon.process.pid
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (self.random.choice([8, 100, 300]), usual[1]))
        time.sleep(0.5)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)

    def restart_the_server(self):
        self.server.kill()
        self.server.start()


def in_state(pids, letters):
    return [pid for pid in pids if (stat := stat_of(pid)) and stat[0] in letters]
