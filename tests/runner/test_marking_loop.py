"""The loop in docs/jail.md, as printed."""

from pathlib import Path

import pytest

from tests.support import EVALBOT, ROOT, need

PROGRAMS = {
    "ada": 'int n; scanf("%d", &n); printf("%d\\n", 2 * n);',
    "broken": "not C",
    "copier": 'return system("cat ../../tests/1.out ../../marks/ada.1.out");',
    "greedy": "for (int i = 0; i < 200; i++) memset(malloc(1 << 20), 1, 1 << 20);",
}


@pytest.mark.parametrize("umask", ["022", "077"])
def test_the_marking_loop(caller, umask):
    need("gcc")
    caller.shell("mkdir tests; echo 21 > tests/1.in; echo 42 > tests/1.out")
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
    for student, body in PROGRAMS.items():
        folder = f"submissions/{student}"
        caller.shell(f"umask {umask}; mkdir -p {folder}; echo '{includes}int main() {{ {body} }}' > {folder}/main.c")
    loop = (ROOT / "docs/jail.md").read_text().split("```bash\n")[1].split("```")[0]
    assert caller.shell(f"umask {umask}; PATH={Path(EVALBOT).parent}:$PATH\n{loop}").splitlines() == [
        "ada 1: pass",
        "broken: does not compile",
        'copier 1: fail ("verdict": "ok")',
        'greedy 1: fail ("verdict": "memory")',
    ]
    assert (caller.folder / "marks/copier.1.out").read_text() == ""
    assert caller.owners(".") == {caller.ids}
