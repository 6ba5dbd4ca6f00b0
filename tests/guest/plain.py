"""The reference for differential tests: programs run by plain CPython, each in a fork of one fresh interpreter."""

import json
import subprocess
import sys

_RUNNER = """
import io, json, os, sys, types
for program in json.load(sys.stdin):
    if os.fork():
        os.wait()
        continue
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if "__annotations__" in globals():  # before Python 3.14
        main.__annotations__ = {}
    sys.stdout, error = io.StringIO(), None
    try:
        exec(compile(program, "<input>", "exec"), vars(main))
    except BaseException as raised:
        error = type(raised).__name__
    print(json.dumps([sys.stdout.getvalue(), error]), file=sys.__stdout__, flush=True)
    os._exit(0)
"""


def run_plainly(programs):
    """For each program, what it printed and the name of what it raised."""
    command = [sys.executable, "-I", "-c", _RUNNER]
    done = subprocess.run(command, input=json.dumps(programs), capture_output=True, text=True, check=True)
    return [tuple(json.loads(line)) for line in done.stdout.splitlines()]


def outcome(result):
    """The same, of a Result."""
    if result.status == "error":
        return result.output, result.error.partition(":")[0].rpartition(".")[2]
    return result.output, None if result.ok else result.status
