"""@version, @py, @compare and a channel's own Python, against a bare interpreter of another version."""

import platform
import re
import subprocess
import sys

import pytest

from evalbot import AsyncSandbox
from evalbot.chat.network import ChannelSettings
from tests.adapters.irc.client import Client
from tests.adapters.irc.servers import Ngircd
from tests.adapters.telegram.standin import TOKEN, StandIn, supergroup
from tests.chat.room import TELEGRAM
from tests.daemon import Daemon
from tests.support import EVALBOT, bare_python

OURS = f"{sys.version_info.major}.{sys.version_info.minor}"
OTHER = "3.14" if OURS == "3.15" else "3.15"
MINOR = "sys.version_info.minor"


@pytest.fixture(scope="module")
def box():
    python = bare_python(OTHER)
    box = AsyncSandbox(pythons={OTHER: python, "twin": python}, modules=["yaml"], time_limit=30)
    yield box
    box.sync.close()


@pytest.fixture
def room(open_room, box):
    return open_room(box)


async def test_version(room):
    offer = "Also on offer, by @py and @compare:"
    assert (
        await room.say("@version") == f"Python {platform.python_version()}. {offer} {OTHER}, twin. Added modules: yaml."
    )
    there = await room.say("@version", settings=ChannelSettings(python=OTHER))
    assert there.startswith(f"Python {OTHER}.") and there.endswith(f"{OURS}, twin. Added modules: none.")


async def test_py_sees_the_definitions_and_an_entry_that_fails_there_is_skipped_there_alone(room):
    await room.say("@let a = 100")
    assert await room.say(f"@py {OTHER} a + {MINOR}") == f"1{OTHER[2:]}"
    await room.say("@let import yaml as y")
    assert (await room.say(f"@py {OTHER} `a`")).startswith("100 (skipped entry 2")
    assert await room.say("> y.safe_load('1')") == "1"
    assert await room.say("/py twin", platform=TELEGRAM, replied_to="> 1 + 1", scope=None) == "2"
    assert await room.say("@py 2.7 1") == f"Refused: there is no Python called '2.7'; there is {OURS}, {OTHER}, twin"
    assert await room.say("@py twin") == await room.say("@py") == "Usage: @py NAME CODE"


async def test_compare_groups_those_that_agree_whatever_their_addresses(room):
    assert await room.say(f"@compare {MINOR} == {OTHER[2:]}") == f"{OURS}: False; {OTHER}, twin: True"
    assert re.fullmatch(rf"{OURS}, {OTHER}, twin: <object object at 0x\w+>", await room.say("@compare object()"))
    assert ";" in await room.say(f"@compare hex({MINOR} << 40)")
    assert (await room.say("@compare import yaml")).startswith(f"{OURS}: (no output); {OTHER}, twin: ")
    blocks = await room.say(f"/compare print(1); {MINOR}", platform=TELEGRAM)
    assert blocks == f"{OURS}:\n1\n{OURS[2:]}\n{OTHER}, twin:\n1\n{OTHER[2:]}"


async def test_compare_runs_them_at_once_and_counts_as_one_request(open_room, box):
    room = open_room(box, requests_per_minute=1)
    comparing = room.start("@compare time.sleep(3)")
    await room.until_running(3)
    assert await comparing == f"{OURS}, {OTHER}, twin: None"


async def test_a_channels_own_python_evaluates_and_the_default_one_defines(room):
    there = {"settings": ChannelSettings(python=OTHER)}
    assert await room.say("@let a = 1", **there) == f"Defined a (entry 1; checked under {OURS})"
    assert await room.say(f"> a * {MINOR}", **there) == OTHER[2:]
    assert await room.say(f"@py default {MINOR}", **there) == OURS[2:]
    assert f"/{OTHER}/library/" in await room.say("@doc len", **there)


async def test_a_python_that_cannot_start_spoils_only_its_own_answer_and_its_path_is_not_shown(open_room, tmp_path):
    async with AsyncSandbox(pythons={"gone": tmp_path / "python"}) as box:
        room = open_room(box)
        assert await room.say("@compare 1") == f"{OURS}: 1; gone: (a fault on my side)"
        for text in "@py gone 1", "@version":
            reply = await room.say(text, settings=ChannelSettings(python="gone"))
            assert reply == "Something went wrong on my side. My log has the details."


def test_check_reports_a_bad_path(tmp_path):
    (tmp_path / "config.yaml").write_text("sandbox: {pythons: {gone: ./python}}")
    done = subprocess.run([EVALBOT, "run", "--check", "-c", tmp_path / "config.yaml"], capture_output=True, text=True)
    assert done.returncode == 2 and str(tmp_path / "python") in done.stderr


def test_on_each_network():
    with Ngircd() as server, StandIn() as standin, Client(server.port, "alice") as alice:
        group = supergroup(1)
        network = server.network(channels=[{"name": "#test", "python": OTHER}])
        telegram = {"token": TOKEN, "api_url": standin.url, "groups": [{"id": group["id"], "python": OTHER}]}
        with Daemon(network, telegram=telegram, sandbox={"pythons": {OTHER: str(bare_python(OTHER))}}) as daemon:
            daemon.wait_for("joined #test")
            alice.join("#test")
            for ask in lambda text: alice.ask("#test", text), lambda text: standin.ask(text, group):
                assert ask(f"> {MINOR}") == OTHER[2:]
                assert ask(f"@py {OURS} {MINOR}") == OURS[2:]
                assert ask(f"@compare {MINOR}") == f"{OURS}: {OURS[2:]}; {OTHER}: {OTHER[2:]}"
                assert ask("@version").startswith(f"Python {OTHER}.")
