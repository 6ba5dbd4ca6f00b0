import itertools
from contextlib import ExitStack

import pytest

from tests.telegram.daemon import Daemon
from tests.telegram.standin import StandIn, supergroup

OPERATOR = 99  # in the shared daemon's `admins`


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """One daemon for all the tests that do it no harm."""
    folder = tmp_path_factory.mktemp("telegram")
    with StandIn() as standin, Daemon(standin, folder, telegram={"admins": [OPERATOR]}) as daemon:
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
        yield lambda **settings: stack.enter_context(Daemon(standin, tmp_path, **settings))
