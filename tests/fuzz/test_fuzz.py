"""The fuzzer's seeds, and all that it has found."""

from pathlib import Path

import pytest

from tests.fuzz.seeds import SEEDS
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_replay(name):
    found = [path.read_bytes() for path in (Path(__file__).parent / "found").glob(f"{name}-*")]
    for content in SEEDS[name] + found:
        TARGETS[name](content)
