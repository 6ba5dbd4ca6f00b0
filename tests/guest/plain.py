"""The reference for differential tests: programs run as scripts by plain CPython, each in an empty folder."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1", "TZ": "UTC"}
_TRACEBACK = "Traceback (most recent call last):\n"


def read_programs(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").removesuffix("\n").split("\n\n")


def run_plainly(programs):
    """For each program, what it printed and the last line of its traceback."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(_run, programs))


def _run(program):
    with tempfile.TemporaryDirectory() as folder:
        script, work = Path(folder, "script.py"), Path(folder, "work")
        script.write_text(program + "\n", encoding="utf-8")
        work.mkdir()
        done = subprocess.run(
            [sys.executable, "-u", script],
            cwd=work,
            env=_ENVIRONMENT | {"PYTHONPATH": str(work)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=60,
        )
    output = done.stdout.decode().replace(str(script), "<input>")
    if not done.returncode:
        return output, None
    printed, _, traceback = output.partition(_TRACEBACK)
    return printed, traceback.removesuffix("\n").rpartition("\n")[2]


def outcome(result):
    """The same, of a Result."""
    report = result.traceback or result.error
    return result.output, report and report.removesuffix("\n").rpartition("\n")[2]
