"""Other ways to evaluate an expression. Each takes code and gives the text of its value."""

import os
import subprocess
import sys
from functools import partial

from tests.support import PYEVAL

_SYSTEM = [path for path in ("/usr", "/lib", "/lib64", "/bin", "/etc/fonts") if os.path.exists(path)]
BUBBLEWRAP = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--dev", "/dev", "--tmpfs", "/tmp"]
for _path in [*_SYSTEM, sys.base_prefix, sys.prefix]:
    BUBBLEWRAP += ["--ro-bind", _path, _path]


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def python(code: str, before: str = "pass", wrapper: list[str] = ()) -> str:
    return output_of(*wrapper, sys.executable, "-c", f"{before}\nprint(repr({code}))")


bubblewrap = partial(python, wrapper=BUBBLEWRAP)


def pyeval(code: str, *flags: str) -> str:
    return output_of(PYEVAL, *flags, "-e", code)


def mueval(code: str) -> str:
    return output_of("mueval", "--time-limit", "30", "-e", code)


def monty(pool, code: str, **options) -> str:
    with pool.checkout() as session:
        return repr(session.feed_run(code, **options))


class BareFork:
    """The floor for a fresh process: a small, unconfined interpreter that forks for each expression."""

    PROGRAM = """if True:
        import os
        while code := os.read(0, 65536):
            if not os.fork():
                os.write(1, repr(eval(code)).encode())
                os._exit(0)
            os.wait()
    """

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._process = subprocess.Popen([sys.executable, "-S", "-c", self.PROGRAM], **pipes)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def __call__(self, code: str) -> str:
        self._process.stdin.write(code.encode())
        return self._process.stdout.read(65536).decode()
