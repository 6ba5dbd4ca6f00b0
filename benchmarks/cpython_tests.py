"""Runs CPython's own test modules outside the jail and in the default sandbox, and compares them test by test.

    python -m benchmarks.cpython_tests [MODULE ...]

It needs an interpreter that has its `test` package. A test counts if it passes outside, in a run where no other
process can be started. The sandbox has the default settings, but for a longer time limit and output limit.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from evalbot import Sandbox

# Each is test.test_NAME.
MODULES = """
abc argparse array ast asyncgen atexit base64 binascii bisect bool builtin bytes bz2 calendar class cmath cmd code
codecs collections complex configparser contextlib contextlib_async context copy coroutines cprofile csv dataclasses
dbm_dumb decorators defaultdict deque descr dict difflib dis doctest email enum enumerate exceptions exception_group
file filecmp fileinput fileio float fnmatch format fractions frame fstring functools gc generators genericpath getopt
gettext glob grammar graphlib gzip hashlib heapq hmac html htmlparser http_cookies inspect int ipaddress iter itertools
json keyword linecache list locale long lzma marshal math memoryio memoryview mimetypes minidom mmap operator
ordered_dict os pathlib patma pickle pkgutil platform plistlib posixpath pprint property queue random range re reprlib
runpy sched scope secrets select set shelve shlex shutil sort sqlite3 stat statistics string strptime struct super
symtable syntax sys_settrace tarfile tempfile textwrap threading threading_local time timeit tokenize tomllib
traceback tuple types typing unicodedata urlparse uuid warnings wave weakref with xml_etree zipfile zipimport zlib
zoneinfo asyncio.test_locks asyncio.test_queues asyncio.test_taskgroups asyncio.test_threads asyncio.test_timeouts
""".split()  # noqa: SIM905
_SECONDS = 120

# Each outcome is printed as it comes, so those before a crash still count.
_RUN = """
import importlib, json, os, sys, unittest
report = os.fdopen(os.dup(1), "w")
class Result(unittest.TestResult):
    def startTest(self, test):
        self.before = len(self.errors), len(self.failures), len(self.skipped)
        super().startTest(test)
    def stopTest(self, test):
        super().stopTest(test)
        kinds = self.errors, self.failures, self.skipped
        problems = [text for kind, seen in zip(kinds, getattr(self, "before", (0, 0, 0))) for _, text in kind[seen:]]
        problem = (problems[0].strip() or "skipped").splitlines()[-1][:150] if problems else None
        print("\\n@@" + json.dumps([test.id(), problem]), file=report, flush=True)
import test.support
test.support.use_resources, test.support.verbose = {}, 0
unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(name)).run(result := Result())
for test, text in result.errors:
    if not isinstance(test, unittest.TestCase):
        print("\\n@@" + json.dumps(["setup", text.strip().splitlines()[-1][:150]]), file=report, flush=True)
"""
_NO_PROCESSES = """
import sys
def refuse(event, arguments):
    if event in ("subprocess.Popen", "os.fork", "os.forkpty", "os.system", "os.posix_spawn", "os.exec"):
        raise PermissionError("it needs another process")
sys.addaudithook(refuse)
"""


def compare(box: Sandbox, module: str) -> dict[str, str | None]:
    """For each test that passes outside, why it does not inside, or None."""
    code = f"name = 'test.test_{module}'\n{_RUN}"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        command = [sys.executable, "-I", "-X", "utf8", "-c", _NO_PROCESSES + code]
        try:
            subprocess.run(
                command, cwd=folder, env={}, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            pass  # the tests that it got through still count
        output.seek(0)
        outside = _outcomes(output.read().decode(errors="replace"))
    result = box.evaluate(code)
    inside = _outcomes(result.output)
    not_run = f"not run: {result.error or inside.get('setup') or 'not loaded'}"
    return {test: inside.get(test, not_run) for test, problem in outside.items() if problem is None}


def _outcomes(output: str) -> dict[str, str | None]:
    return dict(json.loads(line[2:]) for line in output.split("\n") if line.startswith('@@["') and line.endswith("]"))


def open_sandbox() -> Sandbox:
    return Sandbox(modules=["test"], time_limit=_SECONDS, output_limit=2**23)


def main() -> None:
    modules, passed, total = sys.argv[1:] or MODULES, 0, 0
    with open_sandbox() as box, ThreadPoolExecutor(2) as pool:
        for module, problems in zip(modules, pool.map(lambda each: compare(box, each), modules), strict=True):
            causes = Counter(problems.values())
            passed, total = passed + (good := causes.pop(None, 0)), total + len(problems)
            print(f"{module}: {good} of {len(problems)}", flush=True)
            for cause, count in causes.most_common(5):
                example = next(test for test in problems if problems[test] == cause).rpartition(".")[2]
                print(f"    {count} ({example}) {cause}")
    print(f"{passed} of {total} tests that pass outside pass inside: {passed / total:.1%}")


if __name__ == "__main__":
    main()
