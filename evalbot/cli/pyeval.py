"""`pyeval`: one evaluation, or a REPL. Imports are late and few, since starting is most of what a user waits for."""

from __future__ import annotations

import os
import sys

from evalbot import Result, Sandbox, SandboxError, Settings
from evalbot.cli.flags import Command, Flag
from evalbot.cli.streams import run_command, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from evalbot.definitions import Scope

OK, FAILED, NO_SANDBOX, INTERRUPTED = 0, 1, 3, 130
DEFAULT = Settings()

COMMAND = Command(
    "pyeval [FLAGS] [-e CODE]",
    "Evaluate Python in a jail. Without -e the code is standard input, or a terminal gets a REPL. "
    "Exit status: 0 if the code succeeded, 1 if not, 2 for wrong usage, 3 if no sandbox can be built.",
    [
        Flag("code", "-e --expression", "the code to evaluate", value="CODE"),
        Flag(
            "time_limit", "-t --time-limit", f"by the wall clock ({DEFAULT.time_limit})", value="SECONDS", convert=float
        ),
        Flag(
            "memory_limit_mb",
            "--memory-limit",
            f"what the code may use ({DEFAULT.memory_limit_mb})",
            value="MB",
            convert=float,
        ),
        Flag(
            "star_imports", "-m --module", "bind a whitelisted module and its public names", value="NAME", repeat=True
        ),
        Flag("modules", "-s --trust", "add an installed module to the whitelist", value="NAME", repeat=True),
        Flag("python", "--python", "evaluate under this interpreter: any CPython from 3.11 on", value="PATH"),
        Flag("no_imports", "-n --no-imports", "modules need an import"),
        Flag("file", "-l --load-file --loadfile", "definitions to load first, in the same jail", value="FILE"),
        Flag("define", "--define", "with -l: append the code to the file, if it succeeds"),
        Flag("with_type", "-i --inferred-type", "show the type with the value"),
        Flag("type_only", "-T --type-only", "show the type alone"),
        Flag("rlimits", "-r --resource-limits --rlimits", "accepted as in mueval; limits are always on"),
        Flag(
            "policy",
            "--policy",
            f"{DEFAULT.policy} (the default); strict, for formulas only; or kernel-only: any module, but the same jail",
            value="POLICY",
        ),
        Flag("json", "--json", "print the whole result as one JSON object"),
        Flag("files", "--file", "put this file in the working folder; repeatable", value="PATH", repeat=True),
        Flag("save_files", "--save-files", "write the files that the code made to this folder", value="DIR"),
        Flag("images", "--save-images", "write figures to this folder", value="DIR"),
    ],
)


def main() -> NoReturn:
    # All is flushed and closed by then, and the interpreter's own clean-up would add a tenth to the time.
    os._exit(run_command("pyeval", run))


def run() -> int:
    flags, words = COMMAND.parse(sys.argv[1:])
    if words:
        COMMAND.refuse(f"unexpected {words[0]!r}: give the code with -e, in quotes")
    interactive = flags["code"] is None and os.isatty(0)
    if flags["define"] and (flags["file"] is None or interactive):
        COMMAND.refuse("--define needs -l FILE, and code from -e or standard input")
    if flags["define"] and flags["files"]:
        COMMAND.refuse("--define cannot have --file: the definition would not load without it")
    names = "time_limit", "memory_limit_mb", "star_imports", "modules", "policy", "python"
    given = {name: flags[name] for name in names if flags[name] is not None}
    try:
        settings = Settings(**given, auto_import=not flags["no_imports"], timezone=own_timezone(), warm=interactive)
        if flags["files"]:
            from evalbot.cli import files

            flags["files"] = files.read(flags["files"], settings.scratch_limit)
    except ValueError as error:
        COMMAND.refuse(str(error))
    try:
        return start(settings, flags, interactive)
    except SandboxError as error:
        write(sys.stderr, f"pyeval: {error}\n`evalbot doctor` tries each layer on this host.\n")
        return NO_SANDBOX
    except KeyboardInterrupt:
        return INTERRUPTED


def own_timezone() -> str:
    """The caller's zone, as the C library finds it."""
    zone = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if not zone.startswith("/"):
        return zone or "UTC"
    if name := os.path.realpath(zone).partition("/zoneinfo/")[2]:
        return name.replace("Etc/UTC", "UTC")
    try:
        with open(zone, "rb") as file:  # a copy of a zone's file, which ends in a line with its current rule
            return file.read(1 << 20).split(b"\n")[-2].decode() or "UTC"
    except (OSError, IndexError, UnicodeError):
        return "UTC"


def start(settings: Settings, flags: dict[str, Any], interactive: bool) -> int:
    try:
        settings.interpreter()
    except ValueError as error:
        return report(Result("rejected", error=str(error)), flags)
    with Sandbox.starting(settings) as box:  # it starts up while this process imports the rest
        scope = None
        if flags["file"] is not None:
            from evalbot.definitions import open_file

            scope = open_file(box, flags["file"], missing_ok=flags["define"])
        try:
            box.wait_until_ready()
        except ValueError as error:
            return report(Result("rejected", error=str(error)), flags)
        if scope:
            loaded = scope.load()
            for skipped in scope.take_unreported():
                write(sys.stderr, f"pyeval: skipped {skipped.entry.label}: {skipped.reason}\n")
            if not loaded.ok:
                return report(loaded, flags)
        if not interactive:
            return report(evaluate(box, scope, flags), flags)
        from evalbot.cli.repl import Repl

        Repl(box, scope.take_state() if scope else None, lambda result: report(result, flags)).run(flags["files"])
        return OK


def evaluate(box: Sandbox, scope: Scope | None, flags: dict[str, Any]) -> Result:
    code = flags["code"]
    if code is None:
        from importlib.util import decode_source

        source = sys.stdin.buffer.read(box.settings.source_limit + 1)
        if too_long := box.settings.source_error(source):
            return Result("rejected", error=too_long)
        try:
            code = decode_source(source)
        except (SyntaxError, UnicodeError, LookupError) as error:
            return Result("error", error=f"standard input is not UTF-8, nor what a coding line names: {error}")
    if scope and flags["define"]:
        change = scope.define(code)
        if change.ok:
            change.result.value = f"Defined {', '.join(change.names)}".rstrip()
        return change.result
    from evalbot.protocol.messages import Evaluate, ShowType

    request = Evaluate(code, wants_data=flags["json"], preview_iterators=True, wants_files=True)
    return (scope.ask if scope else box.send)(ShowType(code) if flags["type_only"] else request, files=flags["files"])


def report(result: Result, flags: dict[str, Any]) -> int:
    saved = True
    if result.images or result.files:
        from evalbot.cli import files

        saved = files.save(result, flags["images"], flags["save_files"], quiet=flags["json"])
    if flags["json"]:
        import json

        print(json.dumps(result.to_json()), flush=True)
    else:
        show(result, flags)
    return OK if result.ok and saved else FAILED


def show(result: Result, flags: dict[str, Any]) -> None:
    lines = [result.output.removesuffix("\n")] if result.output else []
    if result.type is not None and flags["type_only"]:
        lines.append(result.type)
    elif result.type is not None and flags["with_type"]:
        lines += [f"Expression type: {result.type}", f"result: {result.value}"]
    elif result.value is not None:
        lines.append(result.value)
    write(sys.stdout, "".join(f"{line}\n" for line in lines))
    if not result.ok:
        write(sys.stderr, f"{(result.traceback or result.error or result.status).rstrip()}\n")
