"""The folders show the trust boundary, and the manual's links lead somewhere."""

import ast
import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "evalbot"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def parts_imported_by(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("evalbot.")}


def test_imports_respect_the_wall():
    allowed = {"guest": {"guest", "kernel", "wire"}, "kernel": {"kernel"}, "wire": {"wire"}}
    for path in PACKAGE.rglob("*.py"):
        part, imported = path.relative_to(PACKAGE).parts[0], parts_imported_by(path)
        assert imported <= allowed[part] if part in allowed else "guest" not in imported, path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
