"""Which of the host's files a run sees, read-only: the system's, its command, its working directory and --read."""

from __future__ import annotations

import os
import stat

from evalbot.runner import files
from evalbot.runner.chown import Trees
from evalbot.runner.files import Given
from evalbot.runner.run import Options

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys", "/snap"),
    *("/nix/store", "/gnu/store", "/var/cache/fontconfig", "/var/lib/gems", "/var/lib/ghc", "/var/lib/texmf"),
    "/etc/resolv.conf",  # often a link into /run
)
_PROJECT_FOLDERS = "/opt", "/usr/src", "/usr/local/src"  # system folders in which people also keep their own work
_PYTHON_PARTS = "bin", "lib", "lib64", "include", "share/zoneinfo"
_MAX_LINKS = 40


class View:
    """The run may use the `public` paths as their modes allow, and read all that the caller can in `readable`.

    `links` has the symbolic links that lead to them, with their targets.
    """

    def __init__(self, options: Options, trees: Trees) -> None:
        self._trees = trees
        self.hidden = list(options.hidden)
        self.public: list[str] = []
        self.readable = [Given("--read", path) for path in options.readable]
        self.links: dict[str, str] = {}
        self.start = _working_directory()
        if options.public_files:
            self.public.append("/")
        else:
            self._add_system()
            self._add_working_directory()
        for given in *trees, *self.readable:
            self._follow(os.path.join(self.start, given.given))  # it may start with a link in /, such as /home
        for given in list(self.readable):
            if os.path.isfile(f"{given.path}/pyvenv.cfg"):
                self._add_base_of(given.path)
        self._add_command(options.command[0], options.environment["PATH"])

    def _add_system(self) -> None:
        for path in filter(os.path.exists, _SYSTEM):
            real = self._follow(path)
            if not _within_any(real, self.public):
                self.public.append(real)

    def _add_working_directory(self) -> None:
        start = self.start
        if start in ("/", "/dev") or _within_any(start, ["/proc", *self.hidden]):
            return
        project = next((path for path in files.prefixes(start) if os.path.dirname(path) in _PROJECT_FOLDERS), start)
        if not self._is_given(start) and _is_open_to_all(start):
            self.public.append(start)
        if project != start and not self._is_given(project):
            self.hidden.append(project)

    def _add_command(self, name: str, search: str) -> None:
        """A link is followed only within its folder, since a student's could lead to the model solution."""
        candidates = [name] if "/" in name else [os.path.join(folder, name) for folder in search.split(":")]
        path = next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)
        if path is None or self._is_given(os.path.normpath(path := os.path.join(self.start, path))):
            return
        real = self._follow(path)
        is_covered = self._is_given(real) or _within_any(real, [*_SYSTEM, *self.hidden])
        if is_covered or os.path.dirname(real) != os.path.realpath(os.path.dirname(path)):
            return
        if not self._add_python(real) and os.access(real, os.R_OK):
            self.readable.append(Given("the command", real))

    def _add_base_of(self, environment: str) -> None:
        """A virtual environment is of no use without the installation that it was made from."""
        with open(f"{environment}/pyvenv.cfg", errors="surrogateescape") as file:
            rows = [line.partition("=") for line in file.read(1 << 16).splitlines()]
        homes = [value.strip() for key, _, value in rows if key.strip() == "home"]
        for interpreter in f"{environment}/bin/python", *(f"{home}/python3" for home in homes[:1]):
            if os.path.isfile(interpreter):
                self._add_python(self._follow(interpreter))

    def _add_python(self, interpreter: str) -> bool:
        """Show the usual parts of its installation, through no link. False if it has none."""
        prefix = os.path.dirname(os.path.dirname(interpreter))
        if not interpreter.startswith(f"{prefix}/bin/python") or not (landmark := _standard_library(prefix)):
            return False
        for path in (f"{prefix}/{part}" for part in _PYTHON_PARTS):
            is_covered = self._is_given(path) or _within_any(path, _SYSTEM)
            if is_covered or not os.path.isdir(path) or os.path.realpath(path) != path:
                continue
            if os.stat(landmark).st_mode & stat.S_IROTH and os.stat(path).st_mode & stat.S_IXOTH:
                self.public.append(path)  # which saves searching it for private files
            else:
                self.readable.append(Given("the interpreter", path))
        return True

    def _is_given(self, path: str) -> bool:
        return _within_any(path, [given.path for given in (*self._trees, *self.readable)])

    def _follow(self, path: str) -> str:
        """As realpath does, and record the links on the way."""
        real, names, followed = "/", path.split("/"), 0
        while names:
            step = os.path.normpath(os.path.join(real, names.pop(0)))
            if followed < _MAX_LINKS and os.path.islink(step):
                target = self.links[step] = os.readlink(step)
                real, names, followed = "/" if target[0] == "/" else real, target.split("/") + names, followed + 1
            else:
                real = step
        return real


def _within_any(path: str, folders: list[str] | tuple[str, ...]) -> bool:
    return any(files.is_within(path, folder) for folder in folders)


def _standard_library(prefix: str) -> str | None:
    """The file by which Python itself recognises its installation."""
    names = os.listdir(f"{prefix}/lib") if os.access(f"{prefix}/lib/", os.R_OK) else []
    return next(filter(os.path.isfile, (f"{prefix}/lib/{name}/os.py" for name in names if "python" in name)), None)


def _is_open_to_all(folder: str) -> bool:
    return all(os.path.exists(path) and os.stat(path).st_mode & stat.S_IXOTH for path in files.prefixes(folder))


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"
