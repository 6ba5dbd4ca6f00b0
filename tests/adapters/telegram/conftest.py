import itertools
from contextlib import ExitStack

import pytest

from tests.adapters.telegram.standin import StandIn, supergroup
from tests.daemon import TelegramDaemon

OPERATOR = 99  # in the shared daemon's `admins`


@pytest.fixture(scope="package")
def shared():
    """One daemon for all the tests that do it no harm."""
    with StandIn() as standin, TelegramDaemon(standin, telegram={"admins": [OPERATOR]}) as daemon:
        yield standin, daemon.connected(), itertools.count(1)


@pytest.fixture
def telegram(shared):
    return shared[0]


@pytest.fixture
def daemon(shared):
    return shared[1]


@pytest.fixture
def chat(shared):
    """A supergroup that no other test has used."""
    return supergroup(next(shared[2]))


@pytest.fixture
def ignored(telegram, chat):
    """Whether a message gets no answer. A sender's messages are answered in order, so a later one shows when."""

    def ignored(text, sender=None, **fields):
        message = telegram.say(text, chat, sender, **fields)
        assert telegram.ask("> 'later'", chat) == "'later'"
        return not telegram.answers_to(message)

    return ignored


@pytest.fixture
def standin():
    with StandIn() as standin:
        yield standin


@pytest.fixture
def start(standin, tmp_path):
    """Starts a daemon of this test's own on `standin`. Those of one test share their definitions."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(TelegramDaemon(standin, folder=tmp_path, **settings))
