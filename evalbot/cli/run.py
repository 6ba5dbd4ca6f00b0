"""`evalbot run`: the daemon."""

import sys

from evalbot.cli.flags import Command, Flag

COMMAND = Command(
    "evalbot run [--config FILE] [--check]",
    "Start the bot on the networks that a YAML file names. With no file, or one that names none, chat on the console.",
    [
        Flag("config", "-c --config", "the configuration; config.example.yaml explains every key", value="FILE"),
        Flag("check", "--check", "only validate the configuration"),
    ],
)


def main(arguments: list[str]) -> int:
    flags, rest = COMMAND.parse(arguments)
    if rest:
        COMMAND.refuse(f"unexpected {rest[0]!r}; a configuration file goes after --config")
    path = flags["config"]
    if flags["check"] and path is None:
        COMMAND.refuse("--check needs --config FILE")

    from evalbot import Settings
    from evalbot.service import config, daemon  # after the flags, so that --help is quick

    try:
        settings = config.Config() if path is None else config.load(path)
    except config.ConfigError as error:
        print(error, file=sys.stderr)
        return daemon.BAD_CONFIG
    if flags["check"]:
        try:
            Settings(**settings.sandbox.arguments()).check_pythons()
        except ValueError as error:
            print(f"{path}: sandbox.pythons: {error}", file=sys.stderr)
            return daemon.BAD_CONFIG
        print("The configuration is valid.")
        return daemon.OK
    return daemon.run(settings, path)
