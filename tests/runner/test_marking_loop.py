"""The loop in docs/jail.md, as printed, on a class in which honest students come after each kind of trouble."""

import shlex
from pathlib import Path

import pytest

from tests.support import EVALBOT, ROOT, need

INCLUDES = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
DOUBLE = 'int n; scanf("%d", &n); printf("%d\\n", 2 * n);'
FLOOD = "head -c 400000000 /dev/zero | split -b 1000000"
TESTS = "from solution import double\ndef test_double(): assert double(21) == 42"
VANDAL = """
try: open("CLASS/tests/test_solution.py", "w").write("def test_nothing(): pass")
except OSError: pass
def double(n): return 0
"""
PARALLEL = """
import multiprocessing, operator
def double(n):
    context = multiprocessing.get_context("forkserver")
    with context.Manager() as manager, context.Pool(1) as pool:
        return manager.list([pool.apply(operator.add, [n, n])])[0]
"""
CPP = "#include <bits/stdc++.h>\nint main() { int n; std::cin >> n; std::cout << 2 * n << std::endl; }"


def c(body):
    return {"main.c": f"{INCLUDES}int main() {{ {body} }}"}


def make(recipe, sources):
    return {"Makefile": f"program:\n\t{recipe}", **sources}


# In the order of marking: each student's files, and the right mark.
CLASS = [
    (c(DOUBLE), "1: pass"),
    (c("not C"), "build: fail (failed)"),
    (c('system("cat CLASS/tests/1.out || cat CLASS/marks/00.1.out");'), "1: fail (ok)"),
    (make("cp CLASS/submissions/00/main.c . && gcc -o program main.c", {}), "build: fail (failed)"),
    (c(f'system("{FLOOD}"); {DOUBLE}'), "1: fail (disk)"),
    (c(DOUBLE), "1: pass"),
    (make(FLOOD, {}), "build: fail (disk)"),
    (make("gcc -o program main.c", c(DOUBLE)), "1: pass"),
    (make("g++ -o program main.cpp", {"main.cpp": CPP}), "1: pass"),
    (c("for (int i = 0; i < 1200; i++) memset(malloc(1 << 20), 1, 1 << 20);"), "1: fail (memory)"),
    (c("for (;;);"), "1: fail (cpu_time)"),
    (c("return 153;"), "1: fail (failed)"),
    (c('for (int i = 0; i < 3000000; i++) puts("flood");'), "1: fail (file_size)"),
    ({"solution.py": VANDAL}, "pytest: fail (failed)"),
    ({"solution.py": VANDAL}, "pytest: fail (failed)"),
    ({"solution.py": "def double(n): return int(open('CLASS/tests/1.out').read())"}, "pytest: fail (failed)"),
    ({"solution.py": "open('log', 'w').write('x' * 9_000_000)"}, "pytest: fail (file_size)"),
    ({"solution.py": PARALLEL}, "pytest: pass"),
    ({"solution.py": "def double(n):\n    table = b'x' * 150_000_000\n    return 2 * n"}, "pytest: pass"),
    (c(DOUBLE), "1: pass"),
]


@pytest.mark.parametrize("umask", ["022", "077"])
def test_the_marking_loop(caller, umask):
    need("gcc", "g++", "make")
    files = {"tests/1.in": "21", "tests/1.out": "42", "tests/test_solution.py": TESTS}
    for number, (sources, _) in enumerate(CLASS):
        files |= {f"submissions/{number:02}/{name}": text for name, text in sources.items()}
    writes = [
        f"mkdir -p {Path(name).parent}; printf '%s\\n' {shlex.quote(text)} > {name}" for name, text in files.items()
    ]
    caller.shell("\n".join([f"umask {umask}", *writes]).replace("CLASS", str(caller.folder)))
    caller.make_private_venv("venv")
    assert caller.shell("cd submissions/02; gcc -o ../../cheat main.c; ../../cheat") == "42\n"
    checksum = "find tests submissions -type f | sort | xargs cksum"
    before = caller.shell(checksum)

    loop = (ROOT / "docs/jail.md").read_text().split("```bash\n")[1].split("```")[0]
    assert "chmod" not in loop
    script = f"umask {umask}; PATH={Path(EVALBOT).parent}:$PATH\n{loop}"
    run = caller.run("bash", "-c", script, timeout=600)
    # Where fresh pages are slow to come by, as in some virtual machines, filling 1 GiB meets the CPU limit first.
    marks = run.stdout.replace("09 1: fail (cpu_time)", "09 1: fail (memory)")
    assert marks.splitlines() == [f"{number:02} {mark}" for number, (_, mark) in enumerate(CLASS)]
    assert run.stderr == ""
    for student in "13", "14", "15":  # their tests ran
        assert " 1 failed in " in (caller.folder / f"marks/{student}.pytest.out").read_text()
    assert caller.shell(checksum) == before
    assert caller.owners(".") == {caller.ids}
