import contextlib

import pytest

from tests.adapters.irc.client import Client
from tests.adapters.irc.servers import Inspircd, Ngircd


@pytest.fixture
def enter():
    """Enters context managers for the length of one test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="module")
def ngircd():
    with Ngircd() as server:
        yield server


@pytest.fixture(scope="module")
def inspircd():
    with Inspircd() as server:
        yield server


@pytest.fixture
def connect():
    """Connects a client and joins it to channels. It quits after the test, so that its nick is free for the next."""
    clients = []

    def connect(server, nick, *channels, **options):
        clients.append(client := Client(server.port, nick, **options))
        for channel in channels:
            client.join(channel)
        return client

    yield connect
    for client in clients:
        with contextlib.suppress(OSError, EOFError):
            client.quit()
        client.close()
