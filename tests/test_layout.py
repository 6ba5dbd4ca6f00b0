"""The folders show the trust boundary, and the manual's links lead somewhere."""

import ast
import graphlib
import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "evalbot"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(module):
    """Every module of ours that it names: at the top, in a function, or for type checkers."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, module
            names |= {name if (name := f"{node.module}.{each.name}") in MODULES else node.module for each in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    return names & MODULES.keys()


def part_of(module):
    return [*module.split("."), "the public API"][1]


ABOVE = {"the public API", "protocol", "text", "definitions", "chat", "service", "adapters"}
MAY_IMPORT = {
    "text": set(),
    "protocol": set(),
    "guest": {"protocol"},
    "confine": {"protocol"},
    "sandbox": {"protocol", "confine", "text"},
    "the public API": {"protocol", "sandbox"},
    "runner": {"confine", "text"},
    "definitions": {"the public API", "protocol"},
    "chat": ABOVE - {"adapters"},
    "service": ABOVE,
    "adapters": ABOVE,
    "cli": ABOVE | {"runner"},
}


@pytest.mark.parametrize("module", MODULES)
def test_imports_respect_the_wall_and_the_public_api(module):
    allowed = MAY_IMPORT[part_of(module)] | {part_of(module)}
    if module == "evalbot.confine.keeper":  # it starts the guest, once the walls are up
        allowed.add("guest")
    assert set(map(part_of, imports_of(module))) <= allowed
    if part_of(module) != "sandbox":
        assert "_supervisor" not in MODULES[module].read_text()


def test_there_is_no_import_cycle():
    graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES}).prepare()


def test_marshal_does_not_cross_the_wall():
    users = {part_of(module) for module, path in MODULES.items() if "import marshal" in path.read_text()}
    assert users.isdisjoint({"protocol", "confine", "sandbox"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_architecture_page_names_real_files_and_all_the_trusted_ones():
    page = (ROOT / "docs/architecture.md").read_text()
    for path in re.findall(r"`((?:\w+/)+\w+\.py)`", page):
        assert (PACKAGE / path).exists() or (ROOT / path).exists(), path
    for folder in "confine", "protocol", "sandbox":
        listed = re.findall(r"([a-z_]+) (\d+)", re.search(rf"\| `{folder}/` \|.*", page)[0])
        sizes = {path.stem: len(path.read_text().splitlines()) for path in (PACKAGE / folder).glob("[a-z]*.py")}
        assert {name: int(lines) for name, lines in listed} == pytest.approx(sizes, rel=0.3, abs=30)
