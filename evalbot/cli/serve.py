"""`evalbot serve`: the daemon with only its web section, which flags can fill in."""

import os
import sys
from typing import Any

import msgspec
from msgspec import structs

from evalbot.adapters.web.config import WebConfig
from evalbot.cli.flags import Command, Flag
from evalbot.service import daemon
from evalbot.service.config import Config, ConfigError, SandboxConfig, load
from evalbot.service.secret import Secret

DEFAULT = WebConfig()

# Each key is the name of the setting that the flag overrides.
COMMAND = Command(
    "evalbot serve [--host H] [--port P] [FLAGS]",
    "Serve a Python prompt for browsers, and an HTTP API. On any address but loopback it needs a token or --public.",
    [
        Flag("host", "--host", f"the address to listen on (default {DEFAULT.host})", value="H"),
        Flag("port", "-p --port", f"the port (default {DEFAULT.port}; 0 picks a free one)", value="P", convert=int),
        Flag("config", "-c --config", "take the web: and sandbox: sections from this file; flags win", value="FILE"),
        Flag(
            "token",
            "--token",
            "what callers must show. Prefer the variable EVALBOT_TOKEN, which other users of this machine cannot list",
            value="TOKEN",
            convert=Secret,
        ),
        Flag("public", "--public", "let in everyone who can reach the address"),
        Flag("allowed_hosts", "--allow-host", "a name that visitors use; repeatable", value="NAME", repeat=True),
        Flag(
            "trusted_proxies",
            "--trust-proxy",
            "believe X-Forwarded-For from this address or network; repeatable",
            value="ADDRESS",
            repeat=True,
        ),
        Flag(
            "modules",
            "-s --trust --module",
            "add an installed module, such as numpy or matplotlib, to the whitelist; repeatable",
            value="NAME",
            repeat=True,
        ),
        Flag("time_limit", "-t --time-limit", "for each evaluation", value="SECONDS", convert=float),
        Flag("memory_limit_mb", "--memory-limit", "for each evaluation or session", value="MB", convert=int),
        Flag(
            "requests_per_minute",
            "--requests-per-minute",
            f"for each session, and each address's one-offs (default {DEFAULT.requests_per_minute}; 0 for no limit)",
            value="N",
            convert=int,
        ),
        Flag("max_sessions", "--max-sessions", f"default {DEFAULT.max_sessions}", value="N", convert=int),
        Flag(
            "max_sessions_per_address",
            "--max-sessions-per-address",
            f"default {DEFAULT.max_sessions_per_address}",
            value="N",
            convert=int,
        ),
    ],
)


def main(arguments: list[str]) -> int:
    flags, rest = COMMAND.parse(arguments)
    if rest:
        COMMAND.refuse(f"unexpected {rest[0]!r}")
    if flags["token"] is None and "EVALBOT_TOKEN" in os.environ:
        flags["token"] = Secret(os.environ["EVALBOT_TOKEN"])
    try:
        file = Config() if flags["config"] is None else load(flags["config"])
        web: WebConfig = overridden(file.web or DEFAULT, flags)
        sandbox: SandboxConfig = overridden(file.sandbox, flags)
    except ConfigError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except msgspec.ValidationError as error:
        COMMAND.refuse(str(error).replace("`$.", "`"))
    return daemon.run(Config(log_level=file.log_level, sandbox=sandbox, web=web))


def overridden(section: msgspec.Struct, flags: dict[str, Any]) -> Any:
    """`section`, checked again with the flags that were given. Those that repeat add to its lists."""
    values = {name: value for name, value in structs.asdict(section).items() if value is not msgspec.UNSET}
    for name in section.__struct_fields__:
        given = flags.get(name)
        if isinstance(given, list):
            values[name] = [*values.get(name, ()), *given]
        elif given is not None and given is not False:
            values[name] = given
    return msgspec.convert(values, type(section))
