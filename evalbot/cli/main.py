"""`evalbot`: picks a subcommand, and imports only that one so that each starts quickly."""

import sys

from evalbot.cli.streams import run_command

COMMANDS = {
    "run": "start the bot: on the console, or as a config file says",
    "serve": "start the web page and the HTTP API",
    "jail": "run a program with limited rights and resources",
    "doctor": "try each layer of the sandbox on this host",
}


def usage() -> str:
    rows = "".join(f"  {name:8}{summary}\n" for name, summary in COMMANDS.items())
    return f"usage: evalbot COMMAND [--help]\n\n{rows}"


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    # The jail's statuses below 125 are those of the program that it runs.
    return run_command("evalbot", lambda: dispatch(command, arguments), 125 if command == "jail" else 1)


def dispatch(command: str, arguments: list[str]) -> int:
    if command in COMMANDS:
        module = __import__(f"evalbot.cli.{command}", fromlist=["main"])
        return int(module.main(arguments))
    if command in ("-h", "--help"):
        sys.stdout.write(usage())
        return 0
    if command == "--version":
        from importlib.metadata import version

        print("evalbot", version("evalbot"))
        return 0
    sys.stderr.write(usage())
    return 2
