"""docs/language.md says what the code does."""

import re
from pathlib import Path

from evalbot.protocol.messages import Evaluate
from evalbot.protocol.modules import AUTOMATIC, STRICT

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def section(title):
    return PAGE.partition(f"# {title}\n")[2].partition("\n#")[0].strip()


def names(paragraph):
    return set(re.findall(r"[\w.]+", paragraph.replace("\\", "").removesuffix(".")))


def test_the_examples(box):
    examples = re.findall(r"^\| `(.+?)` \| (?:`(.+?)`|nothing)", section("What an evaluation means"), re.MULTILINE)
    assert len(examples) > 5
    assert [(code, box.send(Evaluate(code, preview_iterators=True)).value or "") for code, _ in examples] == examples


def test_the_lists_of_modules():
    automatic = {name.partition(".")[0] for name in AUTOMATIC} - {"__future__"}
    assert names(section("Modules that need no import").partition("\n\n")[0]) == automatic
    assert names(section("The strict policy").rpartition("\n\n")[2]) == set(STRICT)
