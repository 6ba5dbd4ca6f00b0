import pytest

from evalbot import AsyncSandbox
from tests.chat.room import Room


def _sandbox(**settings):
    box = AsyncSandbox(**settings)
    yield box
    box.sync.close()


@pytest.fixture(scope="package")
def patient_box():
    """Code that sleeps here is still running whenever a test looks, however loaded the machine is."""
    yield from _sandbox(time_limit=60, max_running=6)


@pytest.fixture(scope="package")
def hasty_box():
    yield from _sandbox(time_limit=1)


@pytest.fixture
def open_room(patient_box, tmp_path):
    rooms = []

    def open_room(box=patient_box, folder=tmp_path / "definitions", **limits):
        rooms.append(Room(box, folder, **limits))
        return rooms[-1]

    yield open_room
    for room in rooms:
        room.store.close()


@pytest.fixture
def room(open_room):
    return open_room()
