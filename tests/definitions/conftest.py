import pytest

import evalbot
from tests.definitions.helpers import Bot


@pytest.fixture
def bot(box, tmp_path):
    with Bot(box, tmp_path / "definitions") as bot:
        yield bot


@pytest.fixture(scope="package")
def open_box():
    """No language policy, so that entries can be as hostile as the kernel allows, and a short clock."""
    with evalbot.Sandbox(policy="kernel-only", time_limit=1, memory_limit_mb=128) as sandbox:
        yield sandbox


@pytest.fixture
def open_bot(open_box, tmp_path):
    with Bot(open_box, tmp_path / "definitions") as bot:
        yield bot
