"""docs/language.md says what the code does."""

import re
from pathlib import Path

from evalbot.guest.forbidden import INTERNALS, JUDGED_WHEN_READ
from evalbot.protocol.modules import STANDARD

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def section(title):
    return PAGE.partition(f"# {title}\n")[2].partition("\n#")[0]


def test_the_examples(box):
    examples = re.findall(r"^\| `(.+?)` \| (?:`(.+?)`|nothing)", section("What an evaluation means"), re.MULTILINE)
    assert len(examples) > 5
    assert [(code, box.evaluate(code).value or "") for code, _ in examples] == examples


def test_the_whitelist():
    rows = re.findall(r"^\| .+ \| (.+, .+) \|$", section("The whitelist"), re.MULTILINE)
    assert sorted(", ".join(rows).replace("\\", "").split(", ")) == sorted(STANDARD)


def test_the_internals():
    assert set(re.findall(r"`(\w+)`", re.search(r"\| the internals .+?\|", PAGE)[0])) == INTERNALS - JUDGED_WHEN_READ
    assert all(f"`{name}`" in section("The policy") for name in JUDGED_WHEN_READ)
